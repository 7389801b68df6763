#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "launcher/preflight/preflight.h"
#include "launcher/ranks/preloader.h"
#include "launcher/record/last_words.h"
#include "launcher/record/status_link.h"
#include "launcher/spec/job_spec.h"
#include "rendezvous/net/session.h"
#include "supervisor/attempt.h"
#include "supervisor/diagnosis/report/report.h"
#include "supervisor/evidence/capture_library.h"
#include "supervisor/os/signals.h"
#include "supervisor/timer_file.h"

namespace ddprun {

/// A job on this node, which joins the rendezvous to the supervisor:
///
///     checking -> meeting -> running -> judging -> ending
///        ^                                 |
///        +-------- restart or resize ------+
///
/// A signal ends the job from any phase; while ranks run, by way of stopping them.
class Job {
 public:
  Job(os::EventLoop& loop, JobProcesses& processes, JobSpec spec);

  /// Returns the exit status.
  int run();

 private:
  enum class Phase { checking, meeting, running, judging, ending };

  // job.cpp: setting up, signals, and the end.
  std::optional<Finding> set_up();
  void set_up_capture();
  void set_up_timer_file();
  void on_timer_expired(const TimerFile::Timer& timer);
  void on_signal(const os::ReceivedSignal& signal);
  void interrupt(const os::ReceivedSignal& signal);
  NodeEvidence describe_node(NodeEvidence node);
  JobStatus describe_job();
  void end_leftovers();
  void end_alone();
  void end_with(Report report);
  void stop_loop_if_done();

  // job_rounds.cpp: the attempt loop.
  void check();
  void on_checked(std::optional<PreflightResult> result);
  void refuse(const Finding& reason);
  void join_if_ready();
  void on(const rdzv::Started& started);
  void on(const rdzv::Stop& stop);
  void on_attempt_finished();
  void on(const rdzv::Judge& judge);
  void on(const rdzv::Decided& decided);
  void on(const rdzv::Refused& refused);
  void on(const rdzv::Failed& failed);
  void on(const rdzv::Say& say);
  void on(const rdzv::StoreStalled& stalled);
  Report read_verdict(const std::string& payload);
  rdzv::Session& session();
  bool is_one_node() const { return spec_.rendezvous.max_nodes == 1; }

  JobSpec spec_;
  os::Reaper reaper_;
  Console console_;
  LogFollowers followers_;
  Services services_;
  Messages messages_;
  os::SignalReader signals_;
  StatusServer status_server_;
  os::Clock::time_point began_ = os::Clock::now();
  Environment rank_environment_;
  std::string run_folder_;
  std::optional<CaptureLibrary> capture_library_;
  std::optional<CrashListener> crashes_;
  std::unique_ptr<TimerFile> timer_file_;
  std::optional<Preloader> preloader_;
  std::unique_ptr<rdzv::Session> session_;

  Phase phase_ = Phase::checking;
  std::optional<os::ChildTask> task_;
  std::optional<PreflightResult> checked_;
  bool preloaded_ = false;
  std::optional<rdzv::Assignment> assignment_;
  std::unique_ptr<Attempt> attempt_;
  Evidence evidence_;  // of this node's latest attempt
  std::vector<Finding> findings_;
  std::vector<AttemptSummary> attempts_;
  std::optional<Report> judged_;
  std::optional<Report> refusal_;
  std::optional<Interruption> interruption_;
  bool rendezvous_failed_ = false;
  bool leaving_ = false;
  os::Timer patience_;

  std::optional<LastWords> last_words_;
  int unfinished_endings_ = 0;
  int exit_code_ = 0;
};

}  // namespace ddprun
