#pragma once

#include <functional>
#include <optional>

#include "supervisor/base/pattern.h"
#include "supervisor/output/piped_stream.h"

namespace ddprun {

/// Says when this node's ranks have made no progress for a while, and when they do again.
class SilenceWatch {
 public:
  /// No silence counts within `start_up` from now, unless the pattern matches or `end_start_up`
  /// is called.
  SilenceWatch(os::EventLoop& loop, Console& console, os::Clock::duration timeout,
               os::Clock::duration start_up, std::optional<ProgressPattern> pattern,
               std::function<void(bool)> set_silent);

  /// For one stream. It must not outlive the watch.
  OutputObserver make_observer();
  void note_progress();
  void end_start_up() { start_up_ends_ = {}; }
  double seconds_silent() const;
  bool has_matched() const { return has_matched_; }

 private:
  void check();
  void check_in(os::Clock::duration delay);

  Console& console_;
  os::Clock::duration timeout_;
  os::Clock::time_point start_up_ends_;
  std::optional<ProgressPattern> pattern_;
  std::function<void(bool)> set_silent_;
  os::Timer timer_;
  os::Clock::time_point last_progress_;
  bool has_matched_ = false;
  bool silent_ = false;
  bool second_look_ = false;
};

}  // namespace ddprun
