// One verdict for the job, from what the nodes and the rendezvous saw.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rendezvous/protocol/notice.h"
#include "supervisor/diagnosis/report/report.h"
#include "supervisor/stop_policy.h"

namespace ddprun {

/// What a failing node tells the others.
std::string encode_stop_reason(StopReason reason);
StopReason stop_reason_of(const rdzv::Stop& stop);

/// A node's result, small enough that the coordinator can hold every node's.
std::string encode_result(const Evidence& evidence, int node_count);

struct OwnResult {
  int node_rank;
  const Evidence& evidence;
};
/// The judge's own evidence stands in for its result, which was cut to fit.
Evidence merge_results(const rdzv::Judge& judge, const std::optional<OwnResult>& own);

/// A note for the verdict of a round after which these hosts left.
std::string describe_giving_way(const std::vector<std::string>& hosts, const Verdict& cause);

/// False for failures that a restart would only repeat, or that torchrun does not restart after.
bool allows_restart(const Evidence& evidence);

/// The verdict on its way to every node. The ranks of a very large job are left out.
std::string encode_verdict(Report report);
/// A verdict that cannot be read becomes a failure on `host`.
Report decode_verdict(const std::string& payload, const std::string& host,
                      const Catalogue& catalogue);

/// The report of a job that `reason` ended before or without a diagnosis.
Report report_from_finding(const Finding& reason, Outcome outcome, const Catalogue& catalogue);

/// A warning for each trait in which the nodes differ.
std::vector<Finding> compare_nodes(const std::vector<rdzv::FactsGroup>& groups);

}  // namespace ddprun
