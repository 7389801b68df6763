// How `ddprun status` finds the running launchers and hears from them.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/rank_set.h"

namespace ddprun {

struct JobStatus {
  int pid = 0;
  std::string id;
  std::string command;
  std::string interpreter;
  std::string state;  // "checking", "meeting", "running", "stopping", "waiting" or "ending"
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
class StatusServer {
 public:
  StatusServer(os::EventLoop& loop, std::function<JobStatus()> describe);

 private:
  void answer();

  std::function<JobStatus()> describe_;
  std::optional<os::ReadWatch> watch_;
  os::Timer retry_;
};

/// This user's launchers in this network namespace. One that does not answer within two seconds
/// has only its pid and the state "unresponsive".
std::vector<JobStatus> query_launchers();

}  // namespace ddprun
