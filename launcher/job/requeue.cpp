#include "launcher/job/requeue.h"

#include <fmt/format.h>

#include <algorithm>

#include "supervisor/base/strings.h"
#include "supervisor/base/text.h"
#include "supervisor/diagnosis/blame/farewell.h"
#include "supervisor/os/helper_process.h"

namespace ddprun {
namespace {

std::optional<double> limit_within(const SlurmJob& job, double lead) {
  if (!job.start_time || !job.end_time || job.preempted) return std::nullopt;
  const auto limit = static_cast<double>(*job.end_time - *job.start_time);
  return limit <= lead ? std::optional(limit) : std::nullopt;
}

std::string why_slurm_refuses(const SlurmJob& job) {
  if (!job.is_batch) return "Slurm requeues only jobs that sbatch submitted";
  return job.allows_requeue ? "" : "Slurm does not allow it; submit the job with sbatch --requeue";
}

}  // namespace

WarningPlan plan_warning(const SlurmJob& job, double lead, int64_t now) {
  if (!job.is_running() || (!job.end_time && !job.preempted)) return {};
  const auto left = static_cast<double>(job.end_time.value_or(now) - now);
  if (job.preempted) return {0, left, cause_id::kSchedulerPreempted};
  // A job that is warned as it starts would be requeued for ever, and never get on.
  if (const auto limit = limit_within(job, lead)) lead = *limit / 2;
  return {std::max(left - lead, 0.0), left, cause_id::kSchedulerTimeLimit};
}

std::optional<Finding> find_requeue_obstacle(const std::optional<SlurmJob>& job, double lead) {
  if (!job) {
    return Finding{.id = cause_id::kNoRequeue,
                   .summary = "--requeue needs scontrol, which is missing here or gives no answer",
                   .fixes = {"put scontrol on PATH; in a container, mount it with Slurm's "
                             "configuration and munge's socket"}};
  }
  if (const std::string why = why_slurm_refuses(*job); !why.empty()) {
    return Finding{.id = cause_id::kNoRequeue,
                   .summary = "the ranks will be warned, but the job cannot be requeued: " + why};
  }
  const auto limit = limit_within(*job, lead);
  if (!limit) return std::nullopt;
  return Finding{.id = cause_id::kNoRequeue,
                 .summary = fmt::format("--requeue {} leaves nothing of the time limit of {}, so "
                                        "the ranks will be warned halfway",
                                        format_duration(lead), format_duration(*limit)),
                 .fixes = {"give --requeue just the time for a step and a save"}};
}

bool calls_for_requeue(const Report& report) {
  const auto& cause = report.root_cause;
  return cause && cause->detail == farewell::kSaved && cause->id != cause_id::kKilledExternally &&
         cause->confidence == Confidence::confirmed;
}

std::optional<RequeueResult> result_without_asking(const SlurmJob& job) {
  if (job.requeued) return RequeueResult{true, "it is in Slurm's queue again already"};
  if (!job.is_running() && !job.timed_out && !job.preempted)
    return RequeueResult{false, "it has been cancelled"};
  const std::string why = why_slurm_refuses(job);
  return why.empty() ? std::nullopt : std::optional(RequeueResult{false, why});
}

RequeueResult requeue_slurm_job(const Environment& environment) {
  // Slurm would requeue a cancelled job too, so its state has to be known.
  const auto job = ask_slurm_job(environment, kScontrolPatient);
  const auto program = os::find_program("scontrol", environment);
  if (!job || !program) return {false, "scontrol is missing or gives no answer"};
  if (auto result = result_without_asking(*job)) return *result;

  // Our reaper takes the exit status, so a shell prints it. Slurm answers with SIGTERM.
  constexpr char kWrapper[] = R"(trap '' TERM; "$0" requeue "$1" 2>&1 && echo accepted)";
  const std::string name = slurm_job_name(environment);
  const std::string output = os::run_helpers(
      {{"/bin/sh", {"-c", kWrapper, *program, name}, environment, /*blocks_signals=*/true}},
      kScontrolPatient)[0];
  const std::string_view said = trim(output);
  if (said.ends_with("accepted") ||
      ask_slurm_job(environment, kScontrolPatient).value_or(SlurmJob{}).requeued)
    return {true, "ddprun ran: scontrol requeue " + name};
  return {false, said.empty() ? "scontrol requeue gave no answer"
                              : "scontrol requeue said: " + printable(said)};
}

void add_requeue_result(const RequeueResult& result, Report& report) {
  Verdict& cause = *report.root_cause;
  if (result.is_requeued) {
    cause.summary += ", and it was requeued";
    cause.evidence.push_back(result.words);
    cause.detail = farewell::kRequeued;
    cause.fixes.clear();
    return;
  }
  cause.summary += ", but it could not be requeued";
  cause.evidence.push_back(result.words);
  // The work is not done, and nothing will go on with it.
  if (report.exit_code == 0) report.exit_code = cause.exit_code = 1;
}

}  // namespace ddprun
