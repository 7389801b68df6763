#pragma once

#include <optional>
#include <string>
#include <vector>

#include "supervisor/diagnosis/model/evidence.h"
#include "supervisor/os/environment.h"
#include "supervisor/os/event_loop.h"

namespace ddprun {

/// What the machine says about one attempt, measured against how it was at the start.
class MachineWatch {
 public:
  /// `root` goes in front of /proc, /sys and /dev paths.
  explicit MachineWatch(os::EventLoop& loop, std::string root = "");

  /// Segments vanish with their process, so /dev/shm is looked at every second and on this call.
  void sample_shm();

  /// `folders` are those the job is known to write to.
  NodeEvidence collect(const std::vector<std::string>& folders);

 private:
  void keep_sampling();
  std::vector<std::string> read_kernel_log();

  std::string root_;
  os::Timer timer_;
  os::Fd kernel_log_;
  std::optional<uint64_t> cgroup_kills_before_;
  std::optional<uint64_t> machine_kills_before_;
  std::optional<Space> shm_at_peak_;
};

/// The files that PyTorch's flight recorder has written since `since` (seconds since the epoch).
std::vector<std::string> find_flight_recorder_dumps(const Environment& environment, time_t since);

}  // namespace ddprun
