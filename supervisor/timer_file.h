#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "supervisor/base/result.h"
#include "supervisor/os/event_loop.h"

namespace ddprun {

/// The server side of torch's FileTimerClient: a FIFO to which ranks write their deadlines.
class TimerFile {
 public:
  struct Timer {
    int pid = 0;
    std::string scope;
    double expires = 0;  // seconds since the epoch; negative cancels
    int signal = 0;
  };
  using OnExpiry = std::function<void(const Timer&)>;

  /// Blocks on the file system. The caller removes the FIFO when the job is over.
  static Result<os::Fd> make_fifo(const std::string& path);
  TimerFile(os::EventLoop& loop, os::Fd fifo, OnExpiry on_expiry);

  /// Forgets every timer, as their processes are gone.
  void clear();

  static std::optional<Timer> parse_request(std::string_view line);

 private:
  void read();
  void fire_and_wait();

  OnExpiry on_expiry_;
  os::ReadWatch watch_;
  os::Timer next_expiry_;
  std::string partial_line_;
  std::map<std::pair<int, std::string>, Timer> timers_;
};

}  // namespace ddprun
