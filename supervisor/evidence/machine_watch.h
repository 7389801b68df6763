#pragma once

#include <optional>
#include <string>
#include <vector>

#include "supervisor/diagnosis/model/evidence.h"
#include "supervisor/os/event_loop.h"

namespace ddprun {

/// What the machine says about one attempt, measured against how it was at the start.
class MachineWatch {
 public:
  /// `root` goes in front of /proc, /sys and /dev paths.
  explicit MachineWatch(os::EventLoop& loop, std::string root = "");

  /// Segments vanish with their process, so /dev/shm is looked at every second and on this call.
  void sample_shm();

  /// Reads only the kernel's own files, which never wait for a server.
  NodeEvidence collect();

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

}  // namespace ddprun
