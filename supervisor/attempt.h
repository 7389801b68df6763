#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "supervisor/evidence/machine_watch.h"
#include "supervisor/evidence/rank_readers.h"
#include "supervisor/os/worker.h"
#include "supervisor/output/silence_watch.h"
#include "supervisor/process_stopper.h"
#include "supervisor/rank_set.h"
#include "supervisor/rank_warner.h"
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
  /// These two run off the loop, so they may block and must own what they use.
  std::function<AttemptSpec()> plan;
  RankStarter starter = os::spawn;

  bool only_node = true;
  bool restart_may_follow = false;
  bool requeues = false;
  std::chrono::seconds grace{30};
  std::optional<os::Clock::duration> hang_timeout;
  os::Clock::duration startup_timeout{};
  std::optional<ProgressPattern> progress_pattern;
  bool hears_every_line = false;  // even in log files that the console does not show
  std::optional<os::Clock::duration> uninterruptible_timeout;
  std::string interpreter;
  Environment environment;           // the launcher's
  std::vector<std::string> folders;  // that the job is known to write to
  std::string reader_socket;         // empty if the ranks get no reader
  int local_ranks = 0;
};

struct AttemptListener {
  std::function<void(StopReason)> on_failure;  // first seen on this node
  std::function<void(bool)> on_silence;
  std::function<void(const std::string&)> say;
  /// `succeeded`: every rank ended with 0 of its own accord.
  std::function<void(Evidence, bool succeeded)> on_finished;
};

/// One attempt on this node: starts the ranks, carries out what `StopPolicy` decides, and gathers
/// the evidence.
class Attempt {
 public:
  Attempt(const Services& services, AttemptSettings settings, AttemptListener listener);

  /// The first ranks run, and may ask for things, while the last are still being started.
  void when_started(os::Callback action);
  void stop(StopReason reason);
  /// Ends the attempt for a reason that the launcher saw for itself.
  void fail(Finding finding, bool rules_out_restart = true);
  void interrupt(int signal, bool from_terminal);
  /// Passes a signal on to the ranks.
  void forward(int signal, bool from_slurm);
  /// See `RankWarner::warn`.
  void warn(const std::string& cause_id, os::Clock::duration time_left);
  /// The scheduler will kill the job, so ranks that are stopping have until `end`.
  void limit_grace(os::Clock::time_point end, bool use_all);
  void add_crash(ReceivedCrash crash);
  void add_variables(const capture::Variables& variables);
  /// Collectives have advanced, which is progress unless a pattern says what is.
  void note_collectives();
  /// A rank is saving or compiling, or a debugger holds it, which is progress whatever the pattern.
  void note_work();
  /// Training is under way, which ends start-up unless a pattern says when that is.
  void note_training();
  /// A process's answer to `request_stack`.
  void add_stack(pid_t pid, std::string_view dump);
  /// Call after each round of reaping.
  void children_changed();
  /// Call when the launcher has been suspended, which was no silence of the ranks'.
  void resumed();

  /// After it has finished with success, which left its daemons alone: ends them as a failed
  /// attempt would have. `interrupt` hurries that too.
  void end_leftovers(os::Callback done);

  RankSet& ranks() { return ranks_; }
  RankReaders& readers() { return readers_; }
  /// Unset if nothing watches for progress.
  std::optional<double> seconds_without_progress() const {
    return silence_ ? std::optional(silence_->seconds_silent()) : std::nullopt;
  }
  bool stopping() const { return policy_ && !policy_->running(); }
  std::optional<os::Clock::time_point> stopping_since() const { return stopping_since_; }
  bool interrupted() const { return interrupted_; }
  bool pattern_has_matched() const { return silence_ && silence_->has_matched(); }

  std::function<void(int local_rank, bool is_err, std::string_view text)> on_output;
  os::Callback on_collectives;

 private:
  void start();
  void on_started(std::optional<StartedRanks> started);
  void read_failed_ranks();

  void dispatch(const StopPolicy::Event& event);
  void apply(const StopPolicy::TellOthers& effect);
  void apply(const StopPolicy::ClaimRanks& effect);
  void apply(const StopPolicy::Inspect& effect);
  void apply(const StopPolicy::AskForStacks& effect);
  void apply(const StopPolicy::SignalRanks& effect);
  void apply(const StopPolicy::SayWaiting& effect);
  void apply(const StopPolicy::Sweep& effect);
  void apply(const StopPolicy::Finish& effect);
  void inspect_stacks(bool if_quiet);
  void look_at_processes();
  void watch_for_stuck_ranks();

  void gather_evidence();
  void read_records();
  void finish_if_gathered();

  Services services_;
  AttemptSettings settings_;
  AttemptListener listener_;
  MachineWatch machine_;
  std::optional<SilenceWatch> silence_;
  RankSet ranks_;
  RankReaders readers_;
  ProcessStopper stopper_;
  RankWarner warner_;
  std::optional<StopPolicy> policy_;  // set once the ranks are started
  std::deque<StopPolicy::Event> events_;

  os::Worker starter_;  // its thread is the ranks' parent, so it does nothing else
  std::shared_ptr<void> reaping_paused_;
  std::shared_ptr<std::atomic<bool>> start_called_off_ = std::make_shared<std::atomic<bool>>();
  std::vector<os::Callback> after_start_;
  os::Worker log_reader_;
  std::vector<RankRecord> unread_failures_;
  os::Worker inspector_;
  std::set<pid_t> awaited_stacks_;
  os::Worker record_reader_;
  std::optional<ReaderAnswers> answers_;  // from before the ranks were stopped
  std::map<int, CollectiveRecord> records_;

  os::Timer policy_timer_;
  os::Timer stuck_timer_;
  os::Timer look_timer_;
  os::Callback on_swept_;
  std::map<int, os::Clock::time_point> stuck_since_;
  std::optional<os::Clock::time_point> stopping_since_;
  int sweep_signal_ = 0;
  bool failed_ = false;
  bool claimed_ = false;
  bool interrupted_ = false;
  bool interrupted_at_terminal_ = false;
  Evidence evidence_;
  time_t started_at_ = ::time(nullptr);
};

}  // namespace ddprun
