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
std::string encode_trouble(Trouble trouble);
Trouble trouble_behind(const rdzv::Stop& stop);

/// A node's result, small enough that the coordinator can hold every node's.
std::string encode_result(const Evidence& evidence, int node_count);
Evidence merge_results(const rdzv::Judge& judge);

/// False for failures that a restart would only repeat, or that torchrun does not restart after.
bool allows_restart(const Evidence& evidence);

/// The verdict on its way to every node. The ranks of a very large job are left out.
std::string encode_verdict(Report report);

/// The report of a job that `reason` ended before or without a diagnosis.
Report report_from_finding(const Finding& reason, Outcome outcome);

/// A warning if the nodes' torch, driver or NCCL differ.
std::optional<Finding> compare_versions(const std::vector<rdzv::FactsGroup>& groups);

}  // namespace ddprun
