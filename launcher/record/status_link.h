// How `ddprun status` finds the running launchers and hears from them.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "launcher/record/job_event.h"
#include "launcher/spec/job_spec.h"
#include "supervisor/attempt.h"

namespace ddprun {

struct JobStatus {
  int pid = 0;
  std::string id;
  std::string command;
  std::string interpreter;
  std::string slurm_job;  // empty outside Slurm
  std::string state;      // "checking", "meeting", "running", "stopping", "waiting" or "ending"
  int attempt = 0;
  int max_restarts = 0;
  int node_rank = 0;
  int nodes = 0;  // 0 before the first rendezvous
  int world_size = 0;
  double running_seconds = 0;
  std::vector<RankStatus> ranks;
};

/// Answers each connection from our own user. It reads nothing, so a client can ask for nothing
/// else.
class StatusServer final : public JobListener {
 public:
  /// `latest_attempt` gives null before the first.
  StatusServer(os::EventLoop& loop, const JobSpec& spec, std::function<Attempt*()> latest_attempt);

  void hear(const JobEvent& event) override;

 private:
  void accept();
  void answer(const os::Fd& client, const std::vector<RankRecord>& ranks) const;

  JobStatus job_;
  JobState state_ = JobState::checking;
  os::Clock::time_point began_ = os::Clock::now();
  std::function<Attempt*()> latest_attempt_;
  std::optional<os::ReadWatch> watch_;
  os::Timer retry_;
  os::Worker log_reader_;
};

/// This user's launchers in this network namespace. One that does not answer within two seconds
/// has only its pid and the state "unresponsive".
std::vector<JobStatus> query_launchers();

}  // namespace ddprun
