#include "supervisor/evidence/series.h"

#include <algorithm>
#include <cmath>

namespace ddprun {
namespace {

constexpr double kStartUpShare = 0.01;  // of the attempt, whose points say nothing about the rest
constexpr double kNoiseShare = 0.01;
constexpr double kShortestRiseSeconds = 6;
constexpr double kAmpleRiseSeconds = 1800;
constexpr double kHorizonSeconds = 6 * 3600;
constexpr double kExitSeconds = 3;
constexpr double kUnevenness = 3;

double change_between(uint64_t before, uint64_t after) {
  return static_cast<double>(after) - static_cast<double>(before);
}

}  // namespace

void Series::add(double at, uint64_t value) {
  if (!points_.empty() && at <= points_.back().at) return;
  if (points_.size() == kMaxPoints) drop_one();
  points_.push_back({at, value});
}

void Series::drop_one() {
  const double now = points_.back().at;
  size_t chosen = 0;
  if (points_[0].at >= kStartUpShare * now || points_[1].at > 2 * kStartUpShare * now) {
    double least = HUGE_VAL;
    for (size_t i = 1; i + 1 < points_.size(); ++i) {
      const double gap =
          (points_[i + 1].at - points_[i - 1].at) / std::min(points_[i].at, now - points_[i].at);
      if (gap >= least) continue;
      least = gap;
      chosen = i;
    }
  }
  points_.erase(points_.begin() + static_cast<ptrdiff_t>(chosen));
}

std::optional<Growth> Series::last_rise() const {
  if (points_.empty()) return std::nullopt;
  // A process that is on its way out frees its memory, so the end is the highest of the last few.
  const double now = points_.back().at;
  size_t end = points_.size() - 1;
  for (size_t i = end; i > 0 && now - points_[i - 1].at <= kExitSeconds; --i) {
    if (points_[i - 1].value > points_[end].value) end = i - 1;
  }
  const Point& top = points_[end];
  const double noise = kNoiseShare * static_cast<double>(top.value);
  const double longest_pause = (top.at - points_[0].at) / 4;
  const Point* start = &top;
  for (size_t i = end; i-- > 0;) {
    if (change_between(points_[i].value, start->value) > noise) {
      start = &points_[i];
    } else if (start->at - points_[i].at > longest_pause) {
      break;
    }
  }
  if (change_between(start->value, top.value) > 10 * noise)
    return Growth{start->value, top.value, top.at - start->at};
  size_t level = end;
  while (level > 0 && std::abs(change_between(points_[level - 1].value, top.value)) <= 10 * noise)
    --level;
  return Growth{top.value, top.value, top.at - points_[level].at};
}

std::optional<double> Series::steady_pace(size_t first) const {
  constexpr size_t kParts = 4;
  const Point& begin = points_[first];
  const Point& end = points_.back();
  const double mean = change_between(begin.value, end.value) / (end.at - begin.at);
  if (mean <= 0) return std::nullopt;
  // Each part runs between real points, so that one jump cannot pass for a slope.
  size_t from = first;
  double pace = 0;
  for (size_t part = 1; part <= kParts; ++part) {
    const double until = begin.at + (end.at - begin.at) * static_cast<double>(part) / kParts;
    size_t to = from;
    while (to + 1 < points_.size() && (points_[to].at + points_[to + 1].at) / 2 <= until) ++to;
    if (to == from) return std::nullopt;
    pace = change_between(points_[from].value, points_[to].value) /
           (points_[to].at - points_[from].at);
    if (pace < mean / kUnevenness || pace > mean * kUnevenness) return std::nullopt;
    from = to;
  }
  return std::min(mean, pace);
}

std::optional<Series::Forecast> Series::forecast(uint64_t limit,
                                                 std::optional<double> training_since) const {
  if (points_.empty() || last() >= limit) return std::nullopt;
  const Point& end = points_.back();
  const double shortest = std::clamp(end.at / 8, kShortestRiseSeconds, kAmpleRiseSeconds);
  for (size_t first = 0; end.at - points_[first].at >= shortest; ++first) {
    const Point& begin = points_[first];
    const auto pace = steady_pace(first);
    if (!pace) continue;
    const double lasted = end.at - begin.at;
    const double left = change_between(end.value, limit) / *pace;
    const bool is_training = training_since && begin.at >= *training_since;
    if (left <= std::min(is_training ? lasted : lasted / 4, kHorizonSeconds))
      return Forecast{{begin.value, end.value, lasted}, left};
  }
  return std::nullopt;
}

}  // namespace ddprun
