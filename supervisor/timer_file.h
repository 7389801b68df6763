#pragma once

#include <functional>
#include <map>
#include <memory>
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

  static Result<std::unique_ptr<TimerFile>> create(os::EventLoop& loop, const std::string& path,
                                                   OnExpiry on_expiry);
  TimerFile(os::EventLoop& loop, std::string path, os::Fd fifo, OnExpiry on_expiry);
  ~TimerFile();

  /// Forgets every timer, as their processes are gone.
  void clear();

  static std::optional<Timer> parse_request(std::string_view line);

 private:
  void read();
  void fire_and_wait();

  std::string path_;
  OnExpiry on_expiry_;
  os::ReadWatch watch_;
  os::Timer next_expiry_;
  std::string partial_line_;
  std::map<std::pair<int, std::string>, Timer> timers_;
};

}  // namespace ddprun
