// Which of the job's processes get a stop signal, and when, so that none loses work that it could
// have finished.
//
// A rank's whole process group gets the signal, as under torchrun, but for those that a Python
// program needs while it saves: its workers, and whatever reads its output. These get it once that
// program is gone, or seems to be waiting for them to get it. What the ranks leave behind gets
// SIGTERM, unless it is writing a file or sending one.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "supervisor/job_processes.h"
#include "supervisor/os/event_loop.h"
#include "supervisor/stop_policy.h"

namespace ddprun {

class ProcessStopper {
 public:
  ProcessStopper(const JobProcesses& processes, os::Clock::duration grace,
                 std::function<void(const std::string&)> say);

  /// `ranks` lead their process groups. With `spare_writers`, a copy that a rank has started may
  /// finish; without, the signal also reaches those that were being left to finish.
  void signal_ranks(const std::vector<pid_t>& ranks, int signal, bool spare_writers);
  /// Passes the signal on to those that were held back and are no longer needed.
  void signal_unneeded();

  /// For when the ranks are gone. Call it again every so often, until nothing is left.
  StopPolicy::Leftovers sweep();
  /// Kills all that is left, and names it.
  StopPolicy::Leftovers kill_leftovers();
  /// Names the writers that SIGKILL for the ranks' groups is about to end.
  void name_writers_in(const std::vector<pid_t>& ranks);

 private:
  using Processes = std::vector<os::ProcessInfo>;

  /// Returns those that do not get the signal now.
  std::set<pid_t> hold_back(const Processes& group, int signal, bool spare_writers);
  void signal_unneeded(const Processes& all);
  /// For how long it has done nothing but wait, as far as these looks can tell.
  os::Clock::duration idle_for(const os::ProcessInfo& program);
  bool is_awaited(const Processes& worker, os::Clock::duration program_idle_for);
  /// The file that one of `tree` is writing or sending.
  std::optional<std::string> file_in_use(const Processes& tree);
  void let_finish(const os::ProcessInfo& root, const std::string& file);
  /// Whether it keeps the grace period.
  bool sweep_stray(const Processes& tree, std::vector<std::string>& ended);
  void name_killed(const Processes& roots);
  void send(const Processes& processes, int signal);
  bool may_be_writing(pid_t worker);

  struct Written {
    uint64_t bytes = 0;
    os::Clock::time_point at;  // when that count was first seen
  };
  struct Activity {
    uint64_t cpu_ticks = 0;
    os::Clock::time_point first_seen = os::Clock::now();
    os::Clock::time_point last_busy = first_seen;
  };

  const JobProcesses& processes_;
  os::Clock::duration grace_;
  std::function<void(const std::string&)> say_;
  int signal_ = 0;
  std::set<pid_t> signalled_;             // together with their rank
  std::map<pid_t, pid_t> held_back_;      // and the program that needs each
  std::map<pid_t, std::string> writers_;  // and the file of each
  std::map<pid_t, Activity> activity_;    // of strays, and of programs with workers held back
  std::set<pid_t> terminated_;            // strays that have had SIGTERM
  std::set<pid_t> named_;
  std::map<pid_t, Written> written_;  // by workers
};

}  // namespace ddprun
