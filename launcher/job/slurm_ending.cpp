#include "launcher/job/slurm_ending.h"

#include <chrono>
#include <csignal>
#include <ctime>

#include "supervisor/base/strings.h"
#include "supervisor/diagnosis/model/cause_ids.h"
#include "supervisor/os/helper_process.h"

namespace ddprun {
namespace {

constexpr std::chrono::milliseconds kScontrolLimit{1800};
// The job has one verdict, so a thousand nodes need not all ask the controller.
constexpr int kNodesThatAsk = 4;

std::string ask_scontrol(const std::string& job, const Environment& environment) {
  const auto program = os::find_program("scontrol", environment);
  if (!program) return "";
  // Slurm may still be sending SIGTERM to everything in the step.
  const os::HelperCommand command{.program = *program,
                                  .arguments = {"--oneliner", "show", "job", job},
                                  .environment = environment,
                                  .blocks_signals = true};
  return os::run_helpers({command}, kScontrolLimit)[0];
}

/// The job's name comes first and is the user's text, so fields are taken from after JobState.
std::string slurm_job_field(std::string_view description, const std::string& name) {
  const size_t state = description.find(" JobState=");
  const size_t start = description.find(" " + name + "=", state);
  if (start == std::string_view::npos) return "";
  description.remove_prefix(start + name.size() + 2);
  return std::string(description.substr(0, description.find_first_of(" \n")));
}

}  // namespace

void read_slurm_job(std::string_view description, const Environment& environment,
                    Interruption& interruption) {
  const auto field = [&](const std::string& name) { return slurm_job_field(description, name); };
  const std::string state = field("JobState");
  if (state.empty()) return;
  const std::string job = "Slurm job " + lookup(environment, "SLURM_JOB_ID").value_or("");
  const std::string preempted_at = field("PreemptTime");
  const auto restarts_at_start =
      to_integer(lookup(environment, "SLURM_RESTART_COUNT").value_or("0"));
  if (state == "TIMEOUT" || (state == "COMPLETING" && field("Reason") == "TimeLimit")) {
    interruption.cause_id = cause_id::kSchedulerTimeLimit;
    interruption.evidence.push_back(job + " reached its time limit of " + field("TimeLimit"));
  } else if (state == "PREEMPTED" || (!preempted_at.empty() && preempted_at != "None")) {
    interruption.cause_id = cause_id::kSchedulerPreempted;
    interruption.evidence.push_back(job + " was preempted");
  } else if (restarts_at_start && to_integer(field("Restarts")) > restarts_at_start) {
    interruption.cause_id = cause_id::kSchedulerPreempted;
    interruption.evidence.push_back(
        job +
        " was requeued, as happens on preemption, on a node's failure and with scontrol requeue");
  } else if (state == "CANCELLED" || state == "COMPLETING") {
    interruption.evidence.push_back(
        job +
        " is ending, though not by its time limit or by preemption: the usual cause is scancel, or "
        "else a failed node or the end of the batch script");
  } else {
    interruption.evidence.push_back(job + " is still " + state +
                                    ", so the signal was for this step or task only");
  }
}

void add_slurm_evidence(Interruption& interruption, const Environment& environment) {
  const auto number = [&](std::string_view name) {
    return to_integer<int64_t>(lookup(environment, name).value_or(""));
  };
  const auto job = number("SLURM_JOB_ID");
  if (!job || interruption.from_terminal) return;
  const size_t known_before = interruption.evidence.size();
  if (number("SLURM_NODEID").value_or(0) < kNodesThatAsk &&
      number("SLURM_LOCALID").value_or(0) == 0) {
    read_slurm_job(ask_scontrol(std::to_string(*job), environment), environment, interruption);
  }
  const auto end_time = number("SLURM_JOB_END_TIME");
  if (interruption.evidence.size() > known_before || end_time <= 0) return;
  // The variable does not follow a limit that was raised, so only a close match counts. Slurm
  // checks limits every 30 s.
  constexpr int64_t kLatestAfterLimit = 180;
  const int64_t overdue = std::time(nullptr) - *end_time;
  if (interruption.signal != SIGTERM || overdue < 0 || overdue > kLatestAfterLimit) return;
  interruption.cause_id = cause_id::kSchedulerTimeLimit;
  interruption.evidence.push_back("the time limit of Slurm job " + std::to_string(*job) +
                                  " passed " + std::to_string(overdue) +
                                  " s ago (SLURM_JOB_END_TIME)");
}

}  // namespace ddprun
