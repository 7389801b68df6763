#pragma once

#include <functional>
#include <optional>

#include "supervisor/base/pattern.h"
#include "supervisor/output/piped_stream.h"

namespace ddprun {

/// Says when this node's ranks have made no progress for a while, and when they do again.
class SilenceWatch {
 public:
  SilenceWatch(os::EventLoop& loop, Console& console, os::Clock::duration timeout,
               std::optional<ProgressPattern> pattern, std::function<void(bool)> set_silent);

  /// For one stream. It must not outlive the watch.
  OutputObserver make_observer();
  void note_progress();
  double seconds_silent() const;

 private:
  void check();
  void check_in(os::Clock::duration delay);

  Console& console_;
  os::Clock::duration timeout_;
  std::optional<ProgressPattern> pattern_;
  std::function<void(bool)> set_silent_;
  os::Timer timer_;
  os::Clock::time_point last_progress_;
  bool silent_ = false;
  bool second_look_ = false;
};

}  // namespace ddprun
