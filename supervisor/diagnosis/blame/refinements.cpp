// Signs that prove nothing alone, but say why a failure happened once it has.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "supervisor/diagnosis/blame/diagnosis.h"
#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

bool lists(const std::vector<std::string_view>& ids, const Diagnosis& diagnosis) {
  return std::ranges::count(ids, diagnosis.cause->id) > 0;
}

bool would_explain(const Cause& cause, const Diagnosis& diagnosis) {
  return lists(cause.leads_to, diagnosis) ||
         (diagnosis.confidence != Confidence::confirmed && lists(cause.explains, diagnosis));
}

bool is_explained(const Diagnosis& diagnosis) {
  return std::ranges::any_of(diagnosis.signs,
                             [](const Sign& sign) { return sign.effect != Sign::Effect::none; });
}

/// Scripts check for GPUs in their own words.
bool hid_the_gpus(const Cause& cause, const Diagnosis& diagnosis) {
  return cause.id == cause_id::kCudaDriverMismatch &&
         diagnosis.cause->id == cause_id::kPythonException &&
         diagnosis.confidence != Confidence::confirmed &&
         contains_any(diagnosis.clue->quote, {"CUDA", "GPU"});
}

bool is_on_host(std::string_view host, const Diagnosis& diagnosis) {
  return host.empty() || diagnosis.host.empty() || host == diagnosis.host;
}

void replace_cause(Diagnosis& diagnosis, Sign sign) {
  sign.effect = Sign::Effect::replaces_cause;
  diagnosis.cause = sign.cause;
  diagnosis.confidence = Confidence::likely;
  diagnosis.signs.push_back(std::move(sign));
}

/// The kernel log covers every tenant's GPUs. An NVSwitch serves them all.
bool may_concern_job(const std::string& line, const NodeEvidence& node) {
  if (node.gpu_bus_ids.empty() || contains(line, "SXid")) return node.visible_gpus != 0;
  return std::ranges::any_of(node.gpu_bus_ids, [&](std::string_view id) {
    return scan::mentions_any(line, {id.substr(0, id.rfind('.'))});  // an Xid has no function digit
  });
}

void refine_from_kernel_log(const Analysis& analysis, Diagnosis& diagnosis) {
  const Cause& fault = analysis.catalogue.at(cause_id::kGpuHardwareFault);
  for (const NodeEvidence* node : analysis.nodes) {
    for (const std::string& line : node->kernel_log) {
      if (!reports_hardware_xid(line) && !contains(line, "fallen off the bus")) continue;
      if (!may_concern_job(line, *node)) continue;
      Sign sign{Sign::KernelLine{node->host, line}, &fault};
      if (!lists(fault.explains, diagnosis) && !lists(fault.leads_to, diagnosis)) {
        if (diagnosis.cause == &fault) sign.effect = Sign::Effect::supports_cause;
        return diagnosis.signs.push_back(sign);
      }
      if (diagnosis.host != node->host) {
        diagnosis.host = node->host;
        diagnosis.rank.reset();
        diagnosis.ranks.clear();
      }
      return replace_cause(diagnosis, sign);
    }
  }
}

void refine_from_warnings(const Analysis& analysis, Diagnosis& diagnosis) {
  if (is_explained(diagnosis)) return;
  for (const RankAnalysis& rank : analysis.ranks) {
    if (!analysis.evidence.saved_log && !is_on_host(rank.outcome->host, diagnosis)) continue;
    for (const Clue& clue : rank.output.clues) {
      // Training that went on shows that the warning did no harm.
      if (clue.progress_after > 0 || clue.kind == ClueKind::wrapper ||
          !(would_explain(*clue.cause, diagnosis) || hid_the_gpus(*clue.cause, diagnosis)))
        continue;
      replace_cause(diagnosis, {&clue, clue.cause});
      if (clue.kind == ClueKind::scheduler && !clue.unproven)
        diagnosis.confidence = Confidence::confirmed;
      return;
    }
  }
}

/// Spawning alone is harmless: scripts start helpers that way.
void refine_from_spawning(const Analysis& analysis, Diagnosis& diagnosis) {
  const auto& log = analysis.evidence.saved_log;
  const auto spawns = [](const RankAnalysis& each) { return each.output.spawns; };
  if ((log && !log->shows_launcher) || std::ranges::none_of(analysis.ranks, spawns)) return;
  const Sign sign{Sign::Spawning{}, &analysis.catalogue.at(cause_id::kNestedLaunch)};
  if (would_explain(*sign.cause, diagnosis)) return replace_cause(diagnosis, sign);
  if (diagnosis.cause != sign.cause) diagnosis.signs.push_back(sign);
}

void refine_from_checks(const Analysis& analysis, Diagnosis& diagnosis) {
  for (const Finding* finding : analysis.findings) {
    const Cause* cause = analysis.catalogue.find(finding->id);
    if (!cause || finding->severity == Severity::error || !is_on_host(finding->host, diagnosis))
      continue;
    if (!cause->warns_of.empty()) cause = &analysis.catalogue.at(cause->warns_of);
    if (cause == diagnosis.cause)
      return diagnosis.signs.push_back({finding, cause, Sign::Effect::supports_cause});
    // A vGPU lock that is really in the way says so in the output.
    if (finding->severity == Severity::warning && cause->id != cause_id::kVgpuLock &&
        !is_explained(diagnosis) && would_explain(*cause, diagnosis))
      return replace_cause(diagnosis, {finding, cause});
  }
}

/// An uncaught error of another kind, printed well after the last sign of the root's.
const Clue* much_later_error(const Analysis& analysis, const Clue& root) {
  constexpr uint64_t kLinesOfANewRun = 100;
  const Clue* latest = nullptr;
  for (const RankAnalysis& rank : analysis.ranks) {
    for (const Clue& clue : rank.output.clues) {
      if (clue.is_own_uncaught_error() && clue.cause != root.cause &&
          clue.other_lines_after + kLinesOfANewRun <= root.other_lines_after &&
          (!latest || clue.last_seen.line > latest->last_seen.line)) {
        latest = &clue;
      }
    }
  }
  return latest;
}

/// A file that runs are appended to can hold a failure that was mended long ago.
void allow_for_other_runs(const Analysis& analysis, Diagnosis& diagnosis) {
  const auto& log = analysis.evidence.saved_log;
  if (!log) return;
  if (diagnosis.clue) diagnosis.later_error = much_later_error(analysis, *diagnosis.clue);
  if (diagnosis.later_error || log->is_outlived || log->replaces_earlier)
    diagnosis.confidence = std::min(diagnosis.confidence, Confidence::likely);
}

/// "SeqNum=7, OpType=ALLREDUCE, NumelIn=4" as its number and a description.
std::optional<std::pair<int, std::string>> timed_out_call(std::string_view quote) {
  const std::optional<int> number = scan::number_after(quote, "SeqNum=");
  std::string call(scan::leading(scan::after(quote, "OpType="), scan::is_word));
  if (!number || scan::is_one_of(call, {"", "SEND", "RECV", "COALESCED"})) return std::nullopt;
  const std::optional<int> elements = scan::number_after(quote, "NumelIn=");
  if (!elements && !contains(quote, "Timeout(ms)")) return std::nullopt;  // cut short
  if (elements && (call == "ALLREDUCE" || call == "BROADCAST"))
    call += fmt::format(" of {} elements", *elements);
  return std::pair(*number, call);
}

/// NCCL's timeouts may show different calls under one number.
void compare_timed_out_calls(const Analysis& analysis, Diagnosis& diagnosis) {
  if (diagnosis.cause->id != cause_id::kCollectiveTimeout || diagnosis.rank) return;
  std::map<int, std::string> calls;
  for (const RankAnalysis& rank : analysis.ranks) {
    for (const Clue& clue : rank.output.clues) {
      const auto call =
          clue.kind == ClueKind::timed_out ? timed_out_call(clue.quote) : std::nullopt;
      if (!call) continue;
      const std::string& first = calls.insert(*call).first->second;
      if (first == call->second) continue;
      return replace_cause(diagnosis, {Sign::DifferentCalls{call->first, first, call->second},
                                       &analysis.catalogue.at(cause_id::kCollectiveMismatch)});
    }
  }
}

constexpr std::array kRefinements = {
    refine_from_kernel_log, refine_from_warnings,    refine_from_spawning, refine_from_checks,
    allow_for_other_runs,   compare_timed_out_calls, refine_from_saves};

}  // namespace

void refine(const Analysis& analysis, Diagnosis& diagnosis) {
  // What the launcher saw for itself needs no explaining.
  if (!std::holds_alternative<RankFailed>(diagnosis.grounds) &&
      !std::holds_alternative<Stall>(diagnosis.grounds))
    return;
  for (const auto refinement : kRefinements) refinement(analysis, diagnosis);
}

}  // namespace ddprun
