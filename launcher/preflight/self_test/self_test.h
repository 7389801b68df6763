// The NCCL self-test: an all-reduce over the job's GPUs and, if that fails, the search for why.
#pragma once

#include <functional>

#include "launcher/preflight/facts/host_facts.h"
#include "launcher/preflight/self_test/all_reduce_trial.h"

namespace ddprun::preflight {

/// A note with the bandwidth, or an error that names what is broken.
Finding run_self_test(const HostFacts& host, const JobShape& job, const Say& say);

/// Empty if it can.
std::string why_self_test_cannot_run(const HostFacts& host);

/// How long a trial with another node may take.
Clock::duration pair_trial_patience(const HostFacts& host, const JobShape& job);

/// The most time that the whole test takes, where the driver needs `start_up` to start.
Clock::duration self_test_budget(Clock::duration start_up);

/// Gives fewer results than trials once the time for the whole test has run out.
using TrialRunner = std::function<std::vector<TrialResult>(const std::vector<Trial>&)>;

/// Decides which trials to run over GPUs 0 to `gpus` - 1, and what their results mean.
Finding judge_all_reduce(int gpus, const TrialRunner& run, const Say& say);

/// Every pair of GPUs once, in rounds within which no GPU appears twice.
std::vector<std::vector<Trial>> pair_rounds(int gpus);

}  // namespace ddprun::preflight
