#pragma once

#include <array>
#include <deque>
#include <memory>
#include <optional>

#include "launcher/job/job_policy.h"
#include "launcher/job/network_survey.h"
#include "launcher/job/slurm_link.h"
#include "launcher/job/workspace.h"
#include "launcher/ranks/preloader.h"
#include "launcher/record/event_hook.h"
#include "launcher/record/final_report.h"
#include "launcher/record/metrics_file.h"
#include "launcher/record/run_history.h"
#include "launcher/record/status_link.h"
#include "launcher/record/uplink.h"
#include "launcher/watch/history_watch.h"
#include "launcher/watch/node_watch.h"
#include "launcher/watch/watch_judge.h"
#include "rendezvous/net/session.h"
#include "supervisor/attempt.h"
#include "supervisor/os/child_task.h"
#include "supervisor/os/signals.h"
#include "supervisor/os/terminal.h"
#include "supervisor/output/console_sync.h"
#include "supervisor/timer_file.h"

namespace ddprun {

/// A job on this node. It turns what happens into events for `JobPolicy`, and carries out the
/// effects with the rendezvous, the supervisor and the listeners.
class Job {
 public:
  Job(os::EventLoop& loop, JobProcesses& processes, JobSpec spec);

  /// Returns the exit status.
  int run(const Uplink& uplink);
  /// Once it has run.
  const Report& report() const { return report_; }

 private:
  void read_rules();
  void prepare();
  void on_prepared(Workspace workspace);
  void on_signal(const os::ReceivedSignal& signal);
  void on_timer_expired(const TimerFile::Timer& timer);
  void start_watch(int first_rank);
  void start_history(const rdzv::Assignment& place);
  void on_ranks_ended(Evidence evidence, bool succeeded);
  /// False if the notice is not the watch's.
  bool pass_to_watch(rdzv::Notice& notice);
  void dispatch(JobPolicy::Event event);
  void dispatch_after_signals(JobPolicy::Event event);

  void apply(const JobEvent& event);
  void apply(const JobPolicy::RunChecks& effect);
  void apply(const JobPolicy::Preload& effect);
  void apply(const JobPolicy::DescribeStall& effect);
  void apply(const JobPolicy::CancelWork& effect);
  void apply(const JobPolicy::AskScheduler& effect);
  void apply(const JobPolicy::Join& effect);
  void apply(const JobPolicy::Refuse& effect);
  void apply(const JobPolicy::FailRound& effect);
  void apply(const JobPolicy::SetSilent& effect);
  void apply(const JobPolicy::TellAllNodes& effect);
  void apply(const JobPolicy::FinishRound& effect);
  void apply(const JobPolicy::Decide& effect);
  void apply(const JobPolicy::StartRanks& effect);
  void apply(const JobPolicy::TestNetwork& effect);
  void apply(const JobPolicy::StopRanks& effect);
  void apply(const JobPolicy::InterruptRanks& effect);
  void apply(const JobPolicy::WarnRanks& effect);
  void apply(const JobPolicy::LimitGrace& effect);
  void apply(const JobPolicy::Requeue& effect);
  void apply(const JobPolicy::EndLeftovers& effect);
  void apply(const JobPolicy::Exit& effect);
  void apply(const JobPolicy::HurryExit& effect);

  rdzv::Session& session();
  std::function<void(const std::string&)> remarks();

  std::shared_ptr<const JobSpec> spec_;         // workers share it, and may outlive us
  Catalogue catalogue_ = built_in_catalogue();  // with the site's rules, once they are read
  JobPolicy policy_;
  std::deque<JobPolicy::Event> events_;
  os::Timer policy_timer_;

  os::TerminalMode terminal_mode_;  // outlives all that may change it
  os::Reaper reaper_;
  Console console_;
  LogFollowers followers_;
  Services services_;
  os::SignalReader signals_;

  Messages messages_;
  StatusServer status_;
  FinalReport final_report_;
  RunHistory history_;
  EventHook hook_;
  MetricsFile metrics_;
  const std::array<JobListener*, 6> listeners_{&messages_, &status_, &final_report_,
                                               &history_,  &hook_,   &metrics_};

  os::Worker worker_;
  SlurmLink slurm_;
  std::optional<os::ChildTask> checks_;
  Workspace workspace_;
  Environment rank_environment_;
  std::optional<CrashListener> crashes_;
  std::optional<ConsoleSync> console_sync_;
  std::optional<TimerFile> timer_file_;
  std::optional<Preloader> preloader_;
  std::optional<rdzv::Session> session_;
  std::optional<NetworkSurvey> survey_;
  std::unique_ptr<Attempt> attempt_;
  std::optional<FileHistory> files_;
  std::optional<HistoryWatch> history_watch_;
  std::optional<NodeWatch> watch_;
  std::optional<WatchJudge> watch_judge_;
  Report report_;
  int exit_status_ = 0;
};

}  // namespace ddprun
