// Which ranks steadily make the others wait.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/diagnosis/model/collectives.h"

namespace ddprun {

struct GpuLoad {
  std::string model;
  int busy_percent = 0;
  int megahertz = 0;
  std::string slowdown;  // why the hardware has lowered the clock, if it has
};
BOOST_DESCRIBE_STRUCT(GpuLoad, (), (model, busy_percent, megahertz, slowdown))

/// One rank, since the sample before.
struct PaceSample {
  int rank = 0;
  bool has_advanced = false;
  std::vector<IssueTimes> times;
  int64_t transfers = 0;
  std::optional<double> cpu_wait;  // the share of the time that it was ready, and had no CPU
  std::optional<double> io_wait;   // likewise, blocked on a disk or a network file system
  std::optional<GpuLoad> gpu;

  // Added by whoever gathers the samples.
  std::string host;
  double clock_offset = 0;  // of its machine, in seconds
  double clock_error = 0;
};
BOOST_DESCRIBE_STRUCT(PaceSample, (),
                      (rank, has_advanced, times, transfers, cpu_wait, io_wait, gpu))

struct SlowRank {
  PaceSample sample;
  std::optional<double>
      share;  // of the time that others waited for it; unset if only its GPU shows
  std::optional<GpuLoad> usual_gpu;
};

class PaceJudge {
 public:
  /// Returns the ranks that have now been slow in three samples running; each only once.
  std::vector<SlowRank> add(const std::vector<PaceSample>& samples);

 private:
  std::map<int, double> late_ranks(const std::vector<PaceSample>& samples, bool& judged);

  struct History {
    int64_t transfers = 0;
    int late = 0;
    int throttled = 0;
    bool is_named = false;
  };
  std::map<int, History> ranks_;
  std::map<std::string, int64_t> judged_up_to_;  // by group
};

}  // namespace ddprun
