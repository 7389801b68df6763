#include "supervisor/diagnosis/collectives/pace.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace ddprun {
namespace {

constexpr int kSamplesRunning = 3;
// Lateness must show in each part of a sample, so that one checkpoint is not taken for it.
constexpr int64_t kParts = 4;
constexpr int64_t kLeastCollectives = 16;
constexpr double kLeastShare = 0.10;
// Below this the scheduler's habits outweigh the work.
constexpr double kLeastDelaySeconds = 0.002;
constexpr int kIdleGpuPoints = 10;
constexpr int kBusyGpuPercent = 80;
constexpr double kSlowedClock = 0.85;
constexpr double kLowClock = 0.70;

struct Timeline {
  const PaceSample* sample;
  const IssueTimes* times;
  std::vector<double> seconds;  // by the common clock, for the numbers that all ranks have

  int64_t first_number() const { return times->last_number - std::ssize(times->gaps); }

  void cut_to(int64_t first, int64_t last) {
    double time = static_cast<double>(times->last_microseconds) / 1e6 - sample->clock_offset;
    for (int64_t back = 0; back <= times->last_number - first; ++back) {
      if (times->last_number - back <= last) seconds.push_back(time);
      if (back < std::ssize(times->gaps)) time -= static_cast<double>(times->gaps[back]) / 1e6;
    }
    std::ranges::reverse(seconds);
  }
};

template <typename T>
T nth(std::vector<T> values, size_t index) {
  std::ranges::nth_element(values, values.begin() + static_cast<ptrdiff_t>(index));
  return values[index];
}

/// For how long `later` had yet to issue something that `earlier` had. Calls that are open
/// together, as DDP's buckets are, count once.
double time_behind(const std::vector<double>& later, const std::vector<double>& earlier,
                   size_t begin, size_t end, double slack) {
  double total = 0;
  double counted_until = -HUGE_VAL;
  for (size_t i = begin; i < end; ++i) {
    if (later[i] - earlier[i] < kLeastDelaySeconds + slack) continue;
    total += std::max(0.0, later[i] - slack - std::max(earlier[i], counted_until));
    counted_until = std::max(counted_until, later[i] - slack);
  }
  return total;
}

/// The least share of any part by which the rank is more behind than ahead, and its overall share.
std::pair<double, double> shares_behind(const std::vector<double>& own,
                                        const std::vector<double>& usual, double slack) {
  double least = 1;
  double total = 0;
  const size_t steps = own.size() - 1;
  for (size_t part = 0; part < kParts; ++part) {
    const size_t begin = 1 + steps * part / kParts;
    const size_t end = 1 + steps * (part + 1) / kParts;
    const double behind =
        time_behind(own, usual, begin, end, slack) - time_behind(usual, own, begin, end, 0);
    const double span = own[end - 1] - std::min(own[begin - 1], usual[begin]);
    least = std::min(least, span > 0 ? behind / span : 0);
    total += behind;
  }
  const double span = own.back() - std::min(own[0], usual[1]);
  return {least, span > 0 ? std::min(total / span, 1.0) : 0};
}

/// By model: the middle load and clock, leaning to the healthy side.
std::map<std::string, GpuLoad> usual_gpus(const std::vector<PaceSample>& samples) {
  std::map<std::string, std::pair<std::vector<int>, std::vector<int>>> by_model;
  for (const PaceSample& sample : samples) {
    if (!sample.gpu || !sample.has_advanced) continue;
    by_model[sample.gpu->model].first.push_back(sample.gpu->busy_percent);
    by_model[sample.gpu->model].second.push_back(sample.gpu->megahertz);
  }
  std::map<std::string, GpuLoad> usual;
  for (const auto& [model, values] : by_model) {
    const size_t middle = values.first.size() / 2;
    usual[model] = {model, nth(values.first, middle), nth(values.second, middle)};
  }
  return usual;
}

/// A busy GPU at its power limit rightly runs a little slower than one that only waits.
bool is_throttled(const GpuLoad& gpu, const GpuLoad& usual) {
  return gpu.busy_percent >= kBusyGpuPercent && gpu.megahertz > 0 &&
         gpu.megahertz <= usual.megahertz * (gpu.slowdown.empty() ? kLowClock : kSlowedClock);
}

/// A host may issue late only because the others run ahead of their GPUs. If they really wait,
/// their GPUs spin while this one has nothing to do.
bool starves_its_gpu(const PaceSample& sample, const std::map<std::string, GpuLoad>& usual) {
  const auto found = sample.gpu ? usual.find(sample.gpu->model) : usual.end();
  return found != usual.end() &&
         sample.gpu->busy_percent <= found->second.busy_percent - kIdleGpuPoints;
}

}  // namespace

std::map<int, double> PaceJudge::late_ranks(const std::vector<PaceSample>& samples, bool& judged) {
  std::map<std::string, std::vector<Timeline>> groups;
  for (const PaceSample& sample : samples) {
    for (const IssueTimes& times : sample.times) {
      if (times.last_number > 0) groups[times.group].push_back({&sample, &times});
    }
  }
  const auto gpus = usual_gpus(samples);
  std::map<int, double> late;
  for (auto& [name, lines] : groups) {
    int64_t first = 0;
    int64_t last = INT64_MAX;
    double worst_error = 0;
    bool is_one_clock = true;
    for (const Timeline& line : lines) {
      first = std::max(first, line.first_number());
      last = std::min(last, line.times->last_number);
      worst_error = std::max(worst_error, line.sample->clock_error);
      is_one_clock = is_one_clock && line.sample->clock_offset == lines[0].sample->clock_offset;
    }
    int64_t& judged_up_to = judged_up_to_[name];
    if (judged_up_to <= last) first = std::max(first, judged_up_to);  // or the group is a new one
    if (lines.size() < 2 || last - first < kLeastCollectives) continue;
    judged_up_to = last;
    judged = true;

    for (Timeline& line : lines) line.cut_to(first, last);
    std::vector<double> usual;
    std::vector<double> column(lines.size());
    for (size_t i = 0; i < lines[0].seconds.size(); ++i) {
      std::ranges::transform(lines, column.begin(),
                             [&](const auto& line) { return line.seconds[i]; });
      usual.push_back(nth(column, (column.size() - 1) / 2));
    }
    for (const Timeline& line : lines) {
      const double slack = is_one_clock ? 0 : line.sample->clock_error + worst_error;
      const auto [least, share] = shares_behind(line.seconds, usual, slack);
      if (least < kLeastShare || (line.times->on_gpu && !starves_its_gpu(*line.sample, gpus)))
        continue;
      late[line.sample->rank] = std::max(late[line.sample->rank], share);
    }
  }
  return late;
}

std::vector<SlowRank> PaceJudge::add(const std::vector<PaceSample>& samples) {
  // The stages of a pipeline reach a collective at different times by design.
  bool is_pipeline = false;
  for (const PaceSample& sample : samples) {
    if (sample.times.empty()) continue;
    is_pipeline |=
        std::exchange(ranks_[sample.rank].transfers, sample.transfers) < sample.transfers;
  }
  bool judged = false;
  const auto late = is_pipeline ? std::map<int, double>() : late_ranks(samples, judged);
  const auto gpus = usual_gpus(samples);
  std::vector<SlowRank> slow;
  for (const PaceSample& sample : samples) {
    History& history = ranks_[sample.rank];
    SlowRank found;
    if (sample.gpu && gpus.contains(sample.gpu->model))
      found.usual_gpu = gpus.at(sample.gpu->model);
    if (late.contains(sample.rank)) found.share = late.at(sample.rank);
    if (judged || is_pipeline) history.late = found.share ? history.late + 1 : 0;
    const bool throttled =
        sample.has_advanced && found.usual_gpu && is_throttled(*sample.gpu, *found.usual_gpu);
    history.throttled = throttled ? history.throttled + 1 : 0;
    if (std::max(history.late, history.throttled) < kSamplesRunning ||
        std::exchange(history.is_named, true)) {
      continue;
    }
    found.sample = sample;
    slow.push_back(std::move(found));
  }
  return slow;
}

}  // namespace ddprun
