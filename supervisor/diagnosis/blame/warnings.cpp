// Signs that prove nothing alone, but say why a failure happened once it has.
#include <algorithm>

#include "supervisor/base/text.h"
#include "supervisor/diagnosis/blame/inquiry.h"
#include "supervisor/diagnosis/scan/scan.h"
#include "supervisor/diagnosis/scan/vocabulary.h"

namespace ddprun {
namespace {

bool would_explain(const Cause& cause, const Verdict& verdict) {
  return lists_id(cause.leads_to, verdict.id) ||
         (verdict.confidence != Confidence::confirmed && lists_id(cause.explains, verdict.id));
}

/// Scripts check for GPUs in their own words, or divide by their number.
bool hid_the_gpus(const Cause& cause, const Verdict& verdict) {
  return cause.id == "cuda-driver-mismatch" && verdict.id == "python-exception" &&
         verdict.confidence != Confidence::confirmed &&
         scan::contains_any(verdict.summary, {"CUDA", "GPU", "modulo by zero"});
}

/// The old verdict stays as evidence, since it is how the cause showed.
void take_over(Verdict& verdict, const Cause& cause, std::string sign) {
  const std::string subject = cause.whole_job         ? "the job"
                              : verdict.ranks.empty() ? "a rank"
                                                      : format_ranks(verdict.ranks);
  verdict.evidence.insert(verdict.evidence.begin(), {std::move(sign), verdict.summary});
  verdict.id = cause.id;
  verdict.confidence = Confidence::likely;
  verdict.summary = subject + " " + std::string(cause.headline);
}

bool is_on_host(std::string_view host, const Verdict& verdict) {
  return host.empty() || verdict.host.empty() || host == verdict.host;
}

/// The cause that a check warns of.
const Cause* foretold_by(const Finding& finding) {
  const Cause* cause = find_cause(finding.id);
  return cause && !cause->foretells.empty() ? find_cause(cause->foretells) : cause;
}

bool weigh_output(const Inquiry& inquiry, Verdict& verdict) {
  for (const Witness& witness : inquiry.witnesses) {
    if (!inquiry.evidence.saved_log && !is_on_host(witness.outcome->host, verdict)) continue;
    for (const Clue& clue : witness.testimony.clues) {
      // Training that went on shows that the warning did no harm.
      if (clue.progress_after > 0 || clue.force == Force::wrapper ||
          !(would_explain(*clue.cause, verdict) || hid_the_gpus(*clue.cause, verdict)))
        continue;
      take_over(verdict, *clue.cause, clue.quote);
      if (clue.force == Force::scheduler) verdict.confidence = Confidence::confirmed;
      return true;
    }
  }
  return false;
}

bool weigh_kernel_log(const Inquiry& inquiry, Verdict& verdict) {
  const Cause& fault = *find_cause("gpu-hardware-fault");
  for (const NodeEvidence* node : inquiry.nodes) {
    for (const std::string& line : node->kernel_log) {
      if (!reports_hardware_xid(line) && !scan::contains(line, "fallen off the bus")) continue;
      const std::string sign = "kernel log of " + node->host + ": " + line;
      if (verdict.id == fault.id) {
        verdict.evidence.push_back(sign);
      } else if (lists_id(fault.explains, verdict.id) || lists_id(fault.leads_to, verdict.id)) {
        take_over(verdict, fault, sign);
        verdict.summary = "a GPU of " + node->host + " reported a hardware fault";
        if (verdict.host != node->host) {
          verdict.host = node->host;
          verdict.rank.reset();
          verdict.ranks.clear();
        }
      } else {
        verdict.notes.push_back(sign);
        return false;
      }
      return true;
    }
  }
  return false;
}

void weigh_findings(const Inquiry& inquiry, Verdict& verdict, bool may_take_over) {
  for (const Finding* finding : inquiry.findings) {
    const Cause* cause = foretold_by(*finding);
    if (!cause || finding->severity == Severity::error || !is_on_host(finding->host, verdict))
      continue;
    const std::string sign = "seen before launch: " + finding->summary;
    if (cause->id == verdict.id) {
      verdict.evidence.push_back(sign);
    } else if (may_take_over && finding->severity == Severity::warning &&
               would_explain(*cause, verdict) &&
               cause->id != "vgpu-lock") {  // a lock that is in the way says so in the output
      take_over(verdict, *cause, sign);
    } else {
      continue;
    }
    if (!finding->fixes.empty()) verdict.fixes.push_back(finding->fixes[0]);
    return;
  }
}

/// Spawning alone is harmless: scripts start helpers that way.
void weigh_spawning(const Inquiry& inquiry, Verdict& verdict) {
  const auto& log = inquiry.evidence.saved_log;
  if ((log && !log->shows_launcher) ||
      inquiry.select([](const Witness& each) { return each.testimony.spawns; }).empty())
    return;
  const Cause& nested = *find_cause("nested-launch");
  const std::string sign =
      "the script calls mp.spawn, though a launcher had already started its ranks";
  if (would_explain(nested, verdict)) {
    take_over(verdict, nested, sign);
  } else if (verdict.id != nested.id) {
    verdict.notes.push_back(sign + "; if those children are ranks too, use only one of the two");
  }
}

}  // namespace

void weigh_warnings(const Inquiry& inquiry, Verdict& verdict) {
  const bool explained = weigh_kernel_log(inquiry, verdict) || weigh_output(inquiry, verdict);
  weigh_spawning(inquiry, verdict);
  weigh_findings(inquiry, verdict, !explained);
}

void count_gpus_seen(const Inquiry& inquiry, Verdict& verdict) {
  std::optional<int> lowest;
  const NodeEvidence* node = nullptr;
  for (const Witness& witness : inquiry.witnesses) {
    const RankOutcome& rank = *witness.outcome;
    const bool failed =
        rank.rank ? std::binary_search(verdict.ranks.begin(), verdict.ranks.end(), *rank.rank)
                  : witness.failure.has_value();
    if (!failed || !rank.local_rank || (lowest && lowest <= rank.local_rank)) continue;
    lowest = rank.local_rank;
    node = witness.node;
  }
  if (lowest == 0 && verdict.rank > 0) {
    verdict.notes.emplace_back(
        "even local rank 0 failed there, so the script may select its GPU by global rank");
  }
  if (lowest.value_or(0) <= 0) return;
  // A lower rank may have been stopped before it got as far.
  const std::string seen =
      *lowest == 1 ? "only 1 GPU" : "at most " + std::to_string(*lowest) + " GPUs";
  verdict.evidence.push_back("the lowest local rank to fail was " + std::to_string(*lowest) +
                             ", so the script saw " + seen);
  if (node->visible_gpus > lowest) {
    verdict.evidence.push_back(
        "the launcher saw " + std::to_string(*node->visible_gpus) +
        ", so the script changed CUDA_VISIBLE_DEVICES itself or asks for the wrong device");
  } else if (!node->visible_gpus) {
    verdict.notes.emplace_back(
        "if you gave the job more GPUs than that, the script overwrites CUDA_VISIBLE_DEVICES "
        "itself");
  }
}

}  // namespace ddprun
