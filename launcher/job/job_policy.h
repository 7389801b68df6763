// What a job does next on this node. It has no clock, file or socket: `Job` feeds it events and
// carries out its effects.
//
//   preparing -> checking -> preloading -> meeting -> running -> concluding -> judging -> ended
//                   ^                                                             |
//                   +------------- [ pausing ] <--- restart or resize ------------+
//
// One node and many take the same path: each node gives its evidence to the rendezvous, one node
// judges it all, and every node gets that verdict. A node that no verdict will reach, because the
// rendezvous failed or a signal cut the wait short, judges its own evidence.
//
// A signal ends the job from any phase. While ranks run it stops them first, and the node then
// waits a limited time for the shared verdict. `concluding` waits for the scheduler to say why the
// signal came, and takes no time when there was none. Where this node's ranks succeeded in a round
// that failed, `sweeping` follows `judging` and ends their daemons.
//
// Under --requeue the judge puts the job back in Slurm's queue before it decides, so that happens
// once, and the verdict can say so. Slurm answers with SIGTERM, which therefore does not cut short
// the wait of a node whose ranks were warned.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "launcher/job/back_off.h"
#include "launcher/job/requeue.h"
#include "launcher/job/run_record.h"
#include "launcher/preflight/preflight.h"
#include "launcher/record/job_event.h"
#include "launcher/spec/job_spec.h"
#include "supervisor/stop_policy.h"

namespace ddprun {

class JobPolicy {
 public:
  using Instant = std::chrono::steady_clock::time_point;

  /// The first event: the job's folders are made, or `findings` says why not.
  struct Prepared {
    std::vector<Finding> findings;
    bool crash_capture = false;
    std::string log_folder;  // set if the ranks' output goes to files there
  };
  struct Checked {
    std::optional<PreflightResult> result;  // unset if the checks did not finish
  };
  struct Preloaded {};
  struct RanksFailed {
    StopReason reason;
  };
  struct RanksSilent {
    bool silent;
  };
  /// What this node's ranks do while others wait in the store.
  struct StallDescribed {
    std::string text;
  };
  /// A warning about the running job. One node keeps it for the report.
  struct Watched {
    Finding finding;
    bool is_ours = false;
    bool is_job_wide = true;  // every node hears of it
  };
  struct NetworkTested {
    std::vector<preflight::PathFinding> findings;
  };
  struct RanksEnded {
    Evidence evidence;
    bool succeeded = false;
  };
  struct LeftoversEnded {};
  struct Interrupted {
    Interruption interruption;
  };
  struct SchedulerAnswered {
    Interruption interruption;  // with whatever the scheduler knew
  };
  /// The scheduler will end the job. It may come many times.
  struct EndForeseen {
    std::string cause_id;
    double seconds_left = 0;
    bool is_kill = false;  // it has sent its stop signal, and that is the time until SIGKILL
  };
  struct Requeued {
    RequeueResult result;
  };
  struct Tick {};
  using Event = std::variant<Prepared, Checked, Preloaded, rdzv::Notice, RanksFailed, RanksSilent,
                             StallDescribed, Watched, NetworkTested, RanksEnded, LeftoversEnded,
                             Interrupted, SchedulerAnswered, EndForeseen, Requeued, Tick>;

  // Each of these three is answered by one event, unless `CancelWork` comes first.
  struct RunChecks {
    int restart_count;
    std::vector<uint64_t> unclaimed_gpu_bytes;
  };
  struct Preload {};
  struct DescribeStall {
    std::vector<uint16_t> waiting_ports;
    uint16_t store_port;
  };
  struct CancelWork {};
  /// Always answered.
  struct AskScheduler {
    Interruption interruption;
  };

  /// Answered by `Requeued`.
  struct Requeue {};

  // Calls on `rdzv::Session`.
  struct Join {
    std::string facts;
  };
  struct Refuse {
    std::string payload;
  };
  struct FailRound {
    std::string payload;
  };
  struct SetSilent {
    bool silent;
  };
  struct TellAllNodes {
    std::string text;
  };
  struct FinishRound {
    bool succeeded;
    bool leaving;
    std::string payload;
    bool gives_way = false;
    bool only_to_spare = false;
  };
  struct Decide {
    std::string payload;
    bool may_restart;
  };

  /// Answered by `RanksEnded`.
  struct StartRanks {
    rdzv::Assignment place;
  };
  /// May be answered by `NetworkTested`.
  struct TestNetwork {
    preflight::LibraryUse libraries;
  };
  struct StopRanks {
    StopReason reason;
  };
  struct InterruptRanks {
    int signal;
    bool from_terminal;
  };
  struct WarnRanks {
    std::string cause_id;
    Instant::duration time_left;
  };
  struct LimitGrace {
    Instant end;
    bool use_all;
  };
  /// Ranks that succeeded kept their daemons, but the round has failed since. Answered by
  /// `LeftoversEnded`.
  struct EndLeftovers {};

  /// Comes once, after `JobEnded`. The process exits when its last output is written.
  struct Exit {
    int status;
  };
  /// Limits the wait for that output; `at_once` skips to the report.
  struct HurryExit {
    bool at_once;
  };
  using Effect = std::variant<JobEvent, RunChecks, Preload, DescribeStall, CancelWork, AskScheduler,
                              Join, Refuse, FailRound, SetSilent, TellAllNodes, FinishRound, Decide,
                              StartRanks, TestNetwork, StopRanks, InterruptRanks, WarnRanks,
                              LimitGrace, Requeue, EndLeftovers, Exit, HurryExit>;

  /// The first two must outlive the policy.
  JobPolicy(const JobSpec& spec, const Catalogue& catalogue, RunRecord::Origin origin = {});

  std::vector<Effect> step(const Event& event, Instant now);

  const RunRecord& record() const { return record_; }

  /// When the next `Tick` is due.
  std::optional<Instant> deadline() const {
    return phase_ == Phase::pausing ? restart_due_ : verdict_due_;
  }

 private:
  enum class Phase {
    preparing,
    checking,
    preloading,
    meeting,
    running,
    concluding,
    judging,
    sweeping,
    pausing,
    ended
  };
  /// This node's part in the job after the present round.
  enum class Membership {
    stays,
    leaves,   // it still waits for the round's verdict
    cut_off,  // no verdict will come
  };

  void on(const Prepared& event);
  void on(const Checked& event);
  void on(const Preloaded& event);
  void on(const rdzv::Notice& notice);
  void on(const RanksFailed& event);
  void on(const RanksSilent& event);
  void on(const StallDescribed& event);
  void on(const Watched& event);
  void on(const NetworkTested& event);
  void on(const RanksEnded& event);
  void on(const LeftoversEnded& event);
  void on(const Interrupted& event);
  void on(const SchedulerAnswered& event);
  void on(const EndForeseen& event);
  void on(const Requeued& event);
  void on(const Tick& event);

  void on(const rdzv::Started& notice);
  void on(const rdzv::Stop& notice);
  void on(const rdzv::Judge& notice);
  void on(const rdzv::Decided& notice);
  void on(const rdzv::Refused& notice);
  void on(const rdzv::Failed& notice);
  void on(const rdzv::Say& notice);
  void on(const rdzv::StoreStalled& notice);
  void on(const rdzv::Gathered&) {}
  void on(const rdzv::Published&) {}

  void show_once(const Finding& finding);
  void restart();
  void check();
  void refuse(const Finding& reason);
  void join();
  void conclude();
  void limit_wait_for_verdict();
  void end_alone();
  void end(Report report, bool speaks_for_job);
  bool speaks_alone() const;
  bool is_blamed_by(const Verdict& verdict) const;
  void end_leftovers();
  NodeEvidence describe_node(NodeEvidence node) const;
  Report read_verdict(const std::string& payload) const;
  void enter(Phase phase);
  void announce(JobEvent event) { effects_.emplace_back(std::move(event)); }

  const JobSpec& spec_;
  const Catalogue& catalogue_;
  RunRecord record_;
  bool was_blamed_last_time_ = false;
  Phase phase_ = Phase::preparing;
  Membership membership_ = Membership::stays;
  Prepared prepared_;
  std::optional<rdzv::Assignment> place_;  // in the latest round
  std::optional<Interruption> interruption_;
  bool awaits_scheduler_ = false;
  std::vector<std::string> shown_;  // what each round would find anew
  std::optional<Instant> verdict_due_;
  std::optional<Instant> last_moment_;  // for a verdict, before the scheduler's SIGKILL
  bool grace_is_extended_ = false;
  Instant attempt_began_;
  BackOff back_off_;
  Instant restart_due_;
  std::vector<uint64_t> unclaimed_gpu_bytes_;  // before the latest attempt

  /// What is known of the present attempt.
  struct Round {
    PreflightResult checked;
    std::vector<Finding> findings;
    std::vector<preflight::PathFinding> network;
    std::optional<Report> refusal;
    std::optional<Evidence> evidence;  // once the ranks have ended
    bool succeeded = false;
    bool left_daemons = false;
    bool judged_here = false;
    bool is_warned = false;  // by us
    bool has_shared_verdict = false;
    std::optional<Report> undecided;  // while the job is being requeued
  } round_;
  std::optional<JobEnded> final_report_;  // while `sweeping` holds it up

  Instant now_;
  std::vector<Effect> effects_;
};

}  // namespace ddprun
