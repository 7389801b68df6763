#include "launcher/job/slurm_ending.h"

#include <algorithm>
#include <csignal>
#include <ctime>

#include "supervisor/base/strings.h"
#include "supervisor/diagnosis/model/cause_ids.h"

namespace ddprun {
namespace {

// The job has one verdict, so a thousand nodes need not all ask the controller.
constexpr int kNodesThatAsk = 4;
constexpr int kUsualKillWait = 30;

int kill_wait_in(std::string_view configuration) {
  for (const std::string_view line : split(configuration, '\n')) {
    const auto parts = words(line);  // KillWait = 30 sec
    if (parts.size() > 2 && parts[0] == "KillWait")
      return to_integer(parts[2]).value_or(kUsualKillWait);
  }
  return kUsualKillWait;
}

double grace_time_in(std::string_view configuration) {
  constexpr std::string_view kKey = " GraceTime=";
  const size_t key = configuration.find(kKey);
  if (key == std::string_view::npos) return 0;
  const std::string_view rest = configuration.substr(key + kKey.size());
  return to_integer(rest.substr(0, rest.find_first_of(" \n"))).value_or(0);
}

}  // namespace

void read_slurm_job(std::string_view description, const Environment& environment,
                    Interruption& interruption) {
  const auto job = parse_slurm_job(description, environment);
  if (!job) return;
  const std::string name = "Slurm job " + lookup(environment, "SLURM_JOB_ID").value_or("");
  interruption.requeued = job->requeued;
  if (job->timed_out) {
    interruption.cause_id = cause_id::kSchedulerTimeLimit;
    interruption.evidence.push_back(name + " reached its time limit of " + job->time_limit);
  } else if (job->preempted) {
    interruption.cause_id = cause_id::kSchedulerPreempted;
    interruption.evidence.push_back(name + " was preempted");
  } else if (job->requeued) {
    interruption.cause_id = cause_id::kSchedulerPreempted;
    interruption.evidence.push_back(
        name +
        " was requeued, as happens on preemption, on a node's failure and with scontrol requeue");
  } else if (job->state == "CANCELLED" || job->state == "COMPLETING") {
    interruption.evidence.push_back(
        name +
        " is ending, though not by its time limit or by preemption: the usual cause is scancel, or "
        "else a failed node or the end of the batch script");
  } else {
    interruption.evidence.push_back(name + " is still " + job->state +
                                    ", so the signal was for this step or task only");
  }
}

std::optional<double> seconds_until_kill(const SlurmJob& job, std::string_view configuration,
                                         int64_t now) {
  if (!job.is_running()) return kill_wait_in(configuration);
  // Preemption's GraceTime begins with SIGTERM, and ends as a time limit does.
  if (!job.preempted) return std::nullopt;
  // Slurm shows no end for a job without a time limit, even then.
  if (!job.end_time) return grace_time_in(configuration) + kill_wait_in(configuration);
  return std::max<int64_t>(*job.end_time - now, 0) + kill_wait_in(configuration);
}

std::optional<double> add_slurm_evidence(Interruption& interruption,
                                         const Environment& environment) {
  const auto number = [&](std::string_view name) {
    return to_integer<int64_t>(lookup(environment, name).value_or(""));
  };
  const auto id = number("SLURM_JOB_ID");
  if (!id || interruption.from_terminal) return std::nullopt;
  const int64_t now = std::time(nullptr);
  const bool asks = number("SLURM_NODEID").value_or(0) < kNodesThatAsk &&
                    number("SLURM_LOCALID").value_or(0) == 0;
  if (asks) {
    const std::string partition = lookup(environment, "SLURM_JOB_PARTITION").value_or("");
    const auto answers = ask_scontrol(
        {job_question(environment), {"show", "config"}, {"show", "PartitionName=" + partition}},
        environment, kScontrolHurried);
    read_slurm_job(answers[0], environment, interruption);
    if (const auto job = parse_slurm_job(answers[0], environment)) {
      return interruption.signal == SIGTERM ? seconds_until_kill(*job, answers[1] + answers[2], now)
                                            : std::nullopt;
    }
  }
  const auto end_time = number("SLURM_JOB_END_TIME");
  if (end_time <= 0) return std::nullopt;
  // The variable does not follow a limit that was raised, so only a close match counts. Slurm
  // checks limits every 30 s.
  constexpr int64_t kLatestAfterLimit = 180;
  const int64_t overdue = now - *end_time;
  if (interruption.signal != SIGTERM || overdue < 0 || overdue > kLatestAfterLimit)
    return std::nullopt;
  interruption.cause_id = cause_id::kSchedulerTimeLimit;
  interruption.evidence.push_back("the time limit of Slurm job " + std::to_string(*id) +
                                  " passed " + std::to_string(overdue) +
                                  " s ago (SLURM_JOB_END_TIME)");
  return asks ? std::optional<double>(kUsualKillWait) : std::nullopt;
}

}  // namespace ddprun
