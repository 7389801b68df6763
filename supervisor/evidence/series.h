#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "supervisor/diagnosis/model/history.h"

namespace ddprun {

/// One quantity over an attempt of any length, in a fixed number of points. Times are seconds since
/// the attempt started. The points lie densest at the two ends.
class Series {
 public:
  static constexpr size_t kMaxPoints = 64;

  void add(double at, uint64_t value);
  size_t size() const { return points_.size(); }
  uint64_t last() const { return points_.empty() ? 0 : points_.back().value; }

  /// Unset without a point.
  std::optional<Growth> last_rise() const;

  struct Forecast {
    Growth seen;
    double seconds_left = 0;
  };
  /// Set if the value has risen steadily, and at that pace reaches `limit` within six hours and
  /// sooner than the rise has lasted. Start-up is often such a rise too, so one that began before
  /// `training_since`, or without it, must be four times as near.
  std::optional<Forecast> forecast(uint64_t limit, std::optional<double> training_since) const;

 private:
  struct Point {
    double at;
    uint64_t value;
  };
  void drop_one();
  /// In units a second, over the points from `first` on; unset if it is not steady.
  std::optional<double> steady_pace(size_t first) const;

  std::vector<Point> points_;
};

}  // namespace ddprun
