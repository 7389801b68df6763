// Which processes belong to the job, and making sure that none outlives it.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "supervisor/os/fd.h"
#include "supervisor/os/processes.h"

namespace ddprun {

/// Set in every rank, so that a daemon can be recognised when its parents are gone.
inline constexpr char kJobVariable[] = "DDPRUN_JOB";

/// Whether this is a helper of torch's or Python's that frees the shared memory of dead ranks and
/// then ends by itself. Killing it would leak that memory.
bool cleans_up_after_ranks(const os::ProcessInfo& process);

class JobProcesses {
 public:
  /// Starts the guard: a small process that kills the job if the launcher dies without a word.
  /// Construct this first, while the launcher is small and has one thread.
  JobProcesses();

  /// For an orderly exit. What a successful job left running stays.
  void dismiss_guard();

  /// The guard blocks every signal, so it shows whether one was ever sent to all of our processes.
  bool guard_was_sent(int signal) const;

  const std::string& job_mark() const { return mark_; }

  /// A session leader that the guard should know of, for as long as its pid cannot be reused.
  void add_session(pid_t leader);
  void remove_session(pid_t leader);

  /// A child of ours that outlives attempts, and is therefore no leftover. Nor is its session.
  void spare(pid_t pid) { spared_.insert(pid); }

  /// Our descendants, less those that were not started by a rank: the guard, what is spared, and
  /// whatever the shell that became us had started, such as the `tee` in `exec ddprun > >(tee
  /// log)`.
  std::vector<os::ProcessInfo> list() const;

 private:
  void tell_guard(pid_t message);

  std::string mark_;
  pid_t guard_ = 0;
  os::Fd to_guard_;
  std::set<pid_t> spared_;
  std::set<pid_t> inherited_;
};

}  // namespace ddprun
