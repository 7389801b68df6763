#include "launcher/job/job_verdict.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "launcher/job/rendezvous_words.h"
#include "supervisor/diagnosis/model/exchange.h"
#include "supervisor/os/environment.h"

namespace ddprun {
namespace {

constexpr size_t kMaxResultBytes = 256 << 10;
constexpr size_t kMinResultBytes = 16 << 10;
constexpr size_t kAllResultsBytes = 32 << 20;
constexpr size_t kMaxRanksInVerdict = 1024;
constexpr size_t kMaxFindingsInVerdict = 64;
constexpr size_t kMaxVersionGroups = 4;

}  // namespace

std::string encode_trouble(Trouble trouble) {
  if (trouble == Trouble::lost_peer) return "lost-peer";
  return trouble == Trouble::timed_out ? "timed-out" : "failure";
}

Trouble trouble_behind(const rdzv::Stop& stop) {
  if (stop.why == rdzv::Stop::Why::hang) return Trouble::hang;
  for (const Trouble trouble : {Trouble::lost_peer, Trouble::timed_out}) {
    if (stop.payload == encode_trouble(trouble)) return trouble;
  }
  return Trouble::failure;
}

std::string encode_result(const Evidence& evidence, int node_count) {
  return encode_evidence(
      evidence, std::clamp(kAllResultsBytes / node_count, kMinResultBytes, kMaxResultBytes));
}

Evidence merge_results(const rdzv::Judge& judge) {
  Evidence all;
  for (const rdzv::NodePayload& result : judge.results) {
    if (auto evidence = decode_evidence(result.payload)) {
      merge_evidence(all, std::move(*evidence));
    } else {  // which must not pass for success
      all.findings.push_back({"rendezvous-mismatch",
                              Severity::error,
                              fmt::format("the result from {} cannot be read", result.host),
                              {},
                              {"run the same release of ddprun on every node"},
                              result.host});
    }
  }
  for (const rdzv::Problem& problem : judge.problems) all.findings.push_back(finding_from(problem));
  return all;
}

bool allows_restart(const Evidence& evidence) {
  const auto is_final = [](const Finding& finding) {
    return finding.severity == Severity::error && finding.id != "node-lost";
  };
  return std::ranges::none_of(evidence.findings, is_final) &&
         std::ranges::none_of(evidence.ranks, &RankOutcome::unkillable);
}

std::string encode_verdict(Report report) {
  if (report.ranks.size() > kMaxRanksInVerdict) report.ranks.clear();
  if (report.findings.size() > kMaxFindingsInVerdict) {
    std::ranges::stable_sort(report.findings, std::greater(), &Finding::severity);
    report.findings.resize(kMaxFindingsInVerdict);
  }
  return report_to_json(report);
}

Report report_from_finding(const Finding& reason, Outcome outcome) {
  Finding located = reason;
  if (located.host.empty()) located.host = os::host_name();
  return {.outcome = outcome,
          .exit_code = 1,
          .root_cause = verdict_from(located, built_in_catalogue()),
          .findings = {located}};
}

std::optional<Finding> compare_versions(const std::vector<rdzv::FactsGroup>& groups) {
  Finding finding{"version-mismatch",
                  Severity::warning,
                  "the nodes run different versions",
                  {},
                  {"use the same image or environment, and the same driver, on every node"}};
  for (const rdzv::FactsGroup& group : groups) {
    if (group.facts.empty() || finding.evidence.size() == kMaxVersionGroups) continue;
    const auto more = group.count - std::ssize(group.hosts);
    finding.evidence.push_back(fmt::format("{} on {}{}", group.facts, fmt::join(group.hosts, ", "),
                                           more > 0 ? fmt::format(" and {} more", more) : ""));
  }
  if (finding.evidence.size() < 2) return std::nullopt;
  finding.summary += fmt::format(": {}", fmt::join(std::exchange(finding.evidence, {}), "; "));
  return finding;
}

}  // namespace ddprun
