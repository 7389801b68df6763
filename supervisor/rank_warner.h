#pragma once

#include <functional>
#include <string>
#include <vector>

#include "supervisor/os/event_loop.h"
#include "supervisor/rank_set.h"

namespace ddprun {

/// Brings ranks the signals that ask them to save, and records in each rank's outcome what it got
/// and whether it had a handler.
class RankWarner {
 public:
  /// `requeues`: the ranks are expected to leave when warned.
  RankWarner(os::EventLoop& loop, RankSet& ranks, const JobProcesses& processes, bool requeues,
             std::function<void(const std::string&)> say);

  /// For a signal that the launcher got. Returns how long the ranks may take to answer.
  os::Clock::duration pass_on(int signal, bool from_slurm);

  /// The launcher's own warning, `time_left` before the end that `cause_id` names. Each rank gets
  /// SIGUSR1 if it handles that, else SIGTERM if it handles that. One with neither would only die
  /// early, so it is left to run, and warned once it has a handler. Returns as `pass_on` does.
  os::Clock::duration warn(const std::string& cause_id, os::Clock::duration time_left);

  /// The launcher has been told to stop with SIGTERM. Returns the ranks that are to get it: under
  /// `requeues`, one that can save only on SIGUSR1 gets that instead.
  std::vector<pid_t> before_sigterm();

 private:
  /// True if every rank had a handler.
  bool warn_those_with_handlers(const std::string& cause_id, double until);

  RankSet& ranks_;
  const JobProcesses& processes_;
  bool requeues_;
  std::function<void(const std::string&)> say_;
  os::Timer forward_timer_;
  os::Timer retry_timer_;
};

}  // namespace ddprun
