#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>

#include "launcher/spec/job_spec.h"
#include "supervisor/attempt.h"

namespace ddprun {

/// --preload: a Python process that has imported the modules, and the ranks forked from it. After
/// any trouble it says so once and starts ranks cold.
class Preloader {
 public:
  using Say = std::function<void(std::string)>;

  Preloader(const Services& services, Say say, const JobSpec& spec, Environment common);
  ~Preloader();

  /// Forks a waiting process for each rank, and calls back when they are there or cannot be had.
  void prepare(os::Callback done);
  /// Turns a waiting process into this rank, or else starts it cold.
  Result<pid_t> start_rank(const os::Command& command, const os::Stdio& stdio);
  /// Ends the processes that are still waiting.
  void discard_waiting();

 private:
  struct WaitingRank {
    os::Fd channel;
    pid_t pid = 0;
  };
  std::optional<Error> start_server();
  void request_forks();
  void read_answer();
  void take_pids(std::string_view pids);
  void keep_waiting(int seconds_waited);
  void go_cold(std::string_view reason);
  void end_server();
  void answer();

  Services services_;
  Say say_;
  const JobSpec& spec_;
  Environment common_;
  os::Timer timer_;
  os::Callback done_;
  pid_t server_ = 0;
  bool ready_ = false;
  std::optional<std::string> obstacle_;
  bool said_cold_ = false;
  std::optional<RankOutput> server_output_;
  std::optional<os::ReadWatch> link_;
  std::string received_;
  std::deque<WaitingRank> waiting_;
};

}  // namespace ddprun
