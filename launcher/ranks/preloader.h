#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/spec/job_spec.h"
#include "supervisor/attempt.h"

namespace ddprun {

/// --preload: a Python process that has imported the modules, and the ranks forked from it. A
/// module that would make them differ from cold ones is left out. After any other trouble it says
/// so once and starts ranks cold.
class Preloader {
 public:
  using Say = std::function<void(std::string)>;

  Preloader(const Services& services, Say say, Say trace, const JobSpec& spec, Environment common);
  ~Preloader();

  /// Forks a waiting process for each rank, and calls back when they are there or cannot be had.
  void prepare(os::Callback done);
  /// Hands the waiting processes over. The starter turns one into each rank, or else starts the
  /// rank cold, and those left over end with it. If a restart may follow, its ranks are forked
  /// while these run.
  RankStarter take_starter();

 private:
  /// It ends when this does, unless it has been sent a rank's command.
  struct WaitingRank {
    explicit WaitingRank(os::Fd fd) : channel(std::move(fd)) {}
    ~WaitingRank();
    os::Fd channel;
    pid_t pid = 0;
  };
  std::optional<Error> start_server();
  void adopt_server(pid_t pid, OpenedStreams streams, os::Fd link);
  void request_forks();
  void read_answers();
  void take_answer(std::string_view line);
  void take_pids(std::string_view pids);
  void keep_waiting(int seconds_waited);
  void go_cold(std::string_view reason);
  void end_server();
  void answer();

  Services services_;
  Say say_;
  Say trace_;
  const JobSpec& spec_;
  Environment common_;
  os::Worker starter_;  // its thread is the server's parent
  os::Timer timer_;
  os::Callback done_;
  pid_t server_ = 0;
  bool ready_ = false;
  bool serves_once_ = false;  // its imports read files, which an attempt may change
  bool is_spent_ = false;
  bool is_forking_ = false;
  std::set<std::string> said_;  // the imports of a later attempt would say it again
  std::optional<std::string> obstacle_;
  bool said_cold_ = false;
  std::optional<RankOutput> server_output_;
  std::optional<os::ReadWatch> link_;
  std::string received_;
  std::deque<WaitingRank> waiting_;
};

}  // namespace ddprun
