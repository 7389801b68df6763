#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "supervisor/diagnosis/model/evidence.h"
#include "supervisor/os/cgroup.h"
#include "supervisor/os/event_loop.h"

namespace ddprun {

/// What the machine says about one attempt, measured against how it was at the start.
class MachineWatch {
 public:
  /// `root` goes in front of /proc, /sys and /dev paths.
  explicit MachineWatch(os::EventLoop& loop, std::string root = "");

  void rank_started(pid_t pid) { live_ranks_.insert(pid); }
  void ranks_ended(const std::vector<pid_t>& pids);

  /// As `RankOutcome::oom_kill_age`.
  std::optional<double> oom_kill_age(pid_t pid) const;

  /// Reads only the kernel's own files, which never wait for a server.
  NodeEvidence collect();

 private:
  void keep_sampling();
  void sample();
  std::vector<std::string> read_kernel_log();

  std::string root_;
  os::Timer timer_;
  os::Fd kernel_log_;
  os::MemoryCgroup cgroup_before_;
  std::optional<uint64_t> machine_kills_before_;
  std::optional<Space> shm_at_peak_;

  std::optional<uint64_t> kills_;  // the cgroup's count if it has one, else the machine's
  std::optional<os::Clock::time_point> last_kill_;
  std::set<pid_t> live_ranks_;
  std::map<pid_t, double> oom_kill_ages_;
};

}  // namespace ddprun
