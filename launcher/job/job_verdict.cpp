#include "launcher/job/job_verdict.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "launcher/job/rendezvous_words.h"
#include "launcher/preflight/network/traits.h"
#include "supervisor/base/text.h"
#include "supervisor/diagnosis/model/cause_ids.h"
#include "supervisor/diagnosis/model/exchange.h"
#include "supervisor/os/environment.h"

namespace ddprun {
namespace {

constexpr size_t kMaxResultBytes = 256 << 10;
constexpr size_t kMinResultBytes = 16 << 10;
constexpr size_t kAllResultsBytes = 32 << 20;
constexpr size_t kMaxRanksInVerdict = 1024;
constexpr size_t kMaxFindingsInVerdict = 64;

Finding release_mismatch(std::string summary, std::string host) {
  return {.id = cause_id::kRendezvousMismatch,
          .severity = Severity::error,
          .summary = std::move(summary),
          .fixes = {"run the same release of ddprun on every node"},
          .host = std::move(host)};
}

}  // namespace

std::string encode_stop_reason(StopReason reason) {
  if (reason == StopReason::lost_peer) return "lost-peer";
  if (reason == StopReason::warned) return "warned";
  return reason == StopReason::timed_out ? "timed-out" : "failure";
}

StopReason stop_reason_of(const rdzv::Stop& stop) {
  if (stop.why == rdzv::Stop::Why::hang) return StopReason::hang;
  for (const StopReason reason :
       {StopReason::lost_peer, StopReason::timed_out, StopReason::warned}) {
    if (stop.payload == encode_stop_reason(reason)) return reason;
  }
  return StopReason::failure;
}

std::string encode_result(const Evidence& evidence, int node_count) {
  return encode_evidence(
      evidence, std::clamp(kAllResultsBytes / node_count, kMinResultBytes, kMaxResultBytes));
}

Evidence merge_results(const rdzv::Judge& judge, const std::optional<OwnResult>& own) {
  Evidence all;
  for (const rdzv::NodePayload& result : judge.results) {
    if (own && own->node_rank == result.node_rank) {
      merge_evidence(all, own->evidence);
    } else if (auto evidence = decode_evidence(result.payload)) {
      merge_evidence(all, std::move(*evidence));
    } else {  // which must not pass for success
      all.findings.push_back(release_mismatch(
          fmt::format("the result from {} cannot be read", result.host), result.host));
    }
  }
  // Every node reports what all of them were told about the network.
  std::set<std::pair<std::string, Severity>> seen;
  std::erase_if(all.findings, [&](const Finding& finding) {
    return finding.host.empty() && !seen.emplace(finding.summary, finding.severity).second;
  });
  for (const rdzv::Problem& problem : judge.problems) all.findings.push_back(finding_from(problem));
  return all;
}

std::string describe_giving_way(const std::vector<std::string>& hosts, const Verdict& cause) {
  const bool has_bad_gpu = cause.id == cause_id::kGpuHardwareFault;
  return printable(fmt::format("{} left the job, {}", fmt::join(hosts, ", "),
                               has_bad_gpu ? "as a GPU there has failed"
                                           : "giving way to a spare after failing twice in a row"));
}

bool allows_restart(const Evidence& evidence) {
  const auto is_final = [](const Finding& finding) {
    return finding.severity == Severity::error && finding.id != cause_id::kNodeLost &&
           finding.id != cause_id::kDiverged && finding.id != cause_id::kFailPattern;
  };
  // The launcher warns only in an allocation that is about to end, unless its limit was raised.
  const auto rules_it_out = [](const RankOutcome& rank) {
    return rank.unkillable || (rank.warning && !rank.warning->cause_id.empty() &&
                               rank.ended_at.value_or(0) <= rank.warning->until);
  };
  return std::ranges::none_of(evidence.findings, is_final) &&
         std::ranges::none_of(evidence.ranks, rules_it_out);
}

std::string encode_verdict(Report report) {
  if (report.ranks.size() > kMaxRanksInVerdict) report.ranks.clear();
  if (report.findings.size() > kMaxFindingsInVerdict) {
    std::ranges::stable_sort(report.findings, std::greater(), &Finding::severity);
    report.findings.resize(kMaxFindingsInVerdict);
  }
  return report_to_json_line(std::move(report), rdzv::kMaxPayloadBytes);
}

Report decode_verdict(const std::string& payload, const std::string& host,
                      const Catalogue& catalogue) {
  auto [report, problem] = report_from_json(payload);
  if (report) return *report;
  return report_from_finding(release_mismatch("the job's verdict cannot be read: " + problem, host),
                             Outcome::failed, catalogue);
}

Report report_from_finding(const Finding& reason, Outcome outcome, const Catalogue& catalogue) {
  Finding located = reason;
  if (located.host.empty()) located.host = os::host_name();
  return {.outcome = outcome,
          .exit_code = 1,
          .root_cause = verdict_from(located, catalogue),
          .findings = {located}};
}

std::vector<Finding> compare_nodes(const std::vector<rdzv::FactsGroup>& groups) {
  std::vector<preflight::TraitGroup> traits;
  for (const auto& [facts, hosts, count] : groups) traits.push_back({facts, hosts, count});
  return groups.size() > 1 ? preflight::compare_traits(traits) : std::vector<Finding>();
}

}  // namespace ddprun
