// --requeue: when to warn the ranks, and putting the job back in Slurm's queue.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "launcher/spec/slurm_job.h"
#include "supervisor/diagnosis/report/report.h"

namespace ddprun {

struct WarningPlan {
  std::optional<double> warn_in;  // seconds; unset if no end is in sight
  double seconds_left = 0;
  std::string cause_id;
};

/// `lead` is the flag's TIME, and `now` is Unix time.
WarningPlan plan_warning(const SlurmJob& job, double lead, int64_t now);

/// Why --requeue will not work as asked. `job` is unset if scontrol gave no answer.
std::optional<Finding> find_requeue_obstacle(const std::optional<SlurmJob>& job, double lead);

/// Whether ranks saved and left at the time limit, on preemption or on another's warning.
bool calls_for_requeue(const Report& report);

struct RequeueResult {
  bool is_requeued = false;
  std::string words;  // by whom, or why not
};

/// Nothing if the job is now to be requeued.
std::optional<RequeueResult> result_without_asking(const SlurmJob& job);

/// Blocks for three times `kScontrolPatient` at most.
RequeueResult requeue_slurm_job(const Environment& environment);

void add_requeue_result(const RequeueResult& result, Report& report);

}  // namespace ddprun
