#pragma once

#include <optional>
#include <string>

#include "launcher/record/messages.h"
#include "supervisor/output/log_followers.h"

namespace ddprun {

/// Lets the ranks' remaining output out, prints the report after it, and waits until that is
/// written. A slow reader is waited for without limit, unless the launcher was told to stop.
class LastWords {
 public:
  LastWords(os::EventLoop& loop, Console& console, LogFollowers& followers, Messages& messages,
            std::string text, os::Callback done);

  /// Sets a limit to the wait. `at_once` skips to the report.
  void hurry(bool at_once);

 private:
  void when_flushed(ConsoleStream& stream, const os::Callback& then);
  void print();
  void finish();
  void check_progress();
  void drop_backlog();
  void skip_to_report();

  Console& console_;
  LogFollowers& followers_;
  Messages& messages_;
  std::string text_;
  os::Callback done_;
  os::Timer timer_;
  uint64_t written_ = 0;
  int idle_seconds_ = 0;
  std::optional<int> hurried_seconds_;
  bool printed_ = false;
  bool skipped_ = false;
  bool said_stalled_ = false;
};

}  // namespace ddprun
