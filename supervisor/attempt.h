#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "supervisor/evidence/machine_watch.h"
#include "supervisor/os/child_task.h"
#include "supervisor/output/silence_watch.h"
#include "supervisor/rank_set.h"
#include "supervisor/stop_policy.h"

namespace ddprun {

/// What outlives attempts.
struct Services {
  os::EventLoop& loop;
  os::Reaper& reaper;
  Console& console;
  LogFollowers& followers;
  JobProcesses& processes;
};

struct AttemptSettings {
  bool only_node = true;
  std::chrono::seconds grace{30};
  std::optional<os::Clock::duration> hang_timeout;
  std::optional<ProgressPattern> progress_pattern;
  std::optional<os::Clock::duration> uninterruptible_timeout;
  bool has_faulthandler = false;
  std::string interpreter;
  Environment environment;  // the launcher's
  RankStarter starter = os::spawn;
};

struct AttemptListener {
  std::function<void(Trouble)> on_trouble;  // first seen on this node
  std::function<void(bool)> on_silence;
  std::function<void(const std::string&)> say;
  os::Callback on_finished;  // may destroy the attempt
};

/// One attempt on this node: starts the ranks, and carries out what `StopPolicy` decides.
class Attempt {
 public:
  Attempt(const Services& services, const AttemptSpec& spec, AttemptSettings settings,
          AttemptListener listener);

  void stop(Trouble trouble);
  /// Ends the attempt for a reason that the launcher saw for itself.
  void fail(Finding finding);
  void interrupt(int signal, bool from_terminal);
  /// Call after each round of reaping.
  void children_changed();
  /// Call when the launcher has been suspended, which was no silence of the ranks'.
  void resumed();

  RankSet& ranks() { return ranks_; }
  bool stopping() const { return !policy_->running(); }
  /// Every rank ended with 0 of its own accord.
  bool succeeded() const { return !troubled_; }

  /// Call once it has finished. `folders` are those the job is known to write to.
  Evidence take_evidence(const std::vector<std::string>& folders);

 private:
  void dispatch(const StopPolicy::Event& event);
  void apply(const StopPolicy::TellOthers& effect);
  void apply(const StopPolicy::ClaimRanks& effect);
  void apply(const StopPolicy::Inspect& effect);
  void apply(const StopPolicy::AbortForStacks& effect);
  void apply(const StopPolicy::SignalRanks& effect);
  void apply(const StopPolicy::SayWaiting& effect);
  void apply(const StopPolicy::Sweep& effect);
  void apply(const StopPolicy::Finish& effect);
  void take_stacks(const std::string& py_spy, const std::vector<pid_t>& pids,
                   std::chrono::milliseconds deadline);
  bool ranks_are_quiet() const;
  void sweep();
  void watch_for_stuck_ranks();

  Services services_;
  AttemptSettings settings_;
  AttemptListener listener_;
  MachineWatch machine_;
  std::optional<SilenceWatch> silence_;
  RankSet ranks_;
  std::optional<StopPolicy> policy_;
  std::deque<StopPolicy::Event> events_;
  os::Timer policy_timer_;
  os::Timer finish_timer_;
  os::Timer stuck_timer_;
  std::optional<os::ChildTask> stack_task_;
  std::map<int, os::Clock::time_point> stuck_since_;
  std::set<pid_t> swept_;
  int sweep_signal_ = 0;
  bool troubled_ = false;
  bool claimed_ = false;
  bool interrupted_at_terminal_ = false;
  std::optional<double> silent_for_;
  std::vector<Finding> findings_;
  time_t started_at_ = ::time(nullptr);
};

}  // namespace ddprun
