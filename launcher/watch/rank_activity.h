// What /proc shows of a rank's work, and of what holds it up.
#pragma once

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "supervisor/rank_set.h"

namespace ddprun {

struct WorkSample {
  struct Totals {
    uint64_t cpu_ticks = 0;
    uint64_t bytes_written = 0;
  };
  os::Clock::time_point at;
  std::map<int, Totals> ranks;  // each with its descendants, such as compilers
};

/// Reads all of /proc, so it belongs on a worker.
WorkSample sample_work(const std::vector<RankRecord>& ranks);

/// Whether the rank computed or wrote more than an idle one does.
bool has_worked(int rank, const WorkSample& before, const WorkSample& after);

/// For the main thread of one process.
class WaitMeter {
 public:
  void look_at(pid_t pid);
  /// The shares of the time since the last call that it waited for a CPU, and for I/O.
  std::pair<std::optional<double>, std::optional<double>> take_shares();

 private:
  struct Reading {
    os::Clock::time_point at;
    uint64_t cpu_wait_nanoseconds = 0;
  };
  pid_t pid_ = 0;
  std::optional<Reading> first_;
  std::optional<Reading> last_;
  // The kernel times waits for I/O only where that is switched on, so this counts looks.
  int looks_ = 0;
  int blocked_looks_ = 0;
};

}  // namespace ddprun
