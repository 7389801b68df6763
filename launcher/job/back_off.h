// How long a restart waits, so that a short outage does not use up all of them.
#pragma once

#include <algorithm>
#include <chrono>

namespace ddprun {

class BackOff {
 public:
  /// An attempt that lasted this long ran well.
  static constexpr std::chrono::seconds kYoung{60};
  static constexpr std::chrono::seconds kLongest{60};

  /// The first restart is immediate, and so is one after an attempt that ran well. Each further
  /// one in a row waits 1 s, 2 s, 4 s and so on.
  std::chrono::seconds after_failure(std::chrono::steady_clock::duration attempt_lasted) {
    if (attempt_lasted >= kYoung) next_ = {};
    const std::chrono::seconds wait = next_;
    next_ = std::clamp(2 * wait, std::chrono::seconds(1), kLongest);
    return wait;
  }

 private:
  std::chrono::seconds next_{0};
};

}  // namespace ddprun
