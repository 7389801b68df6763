#include "launcher/job/job_policy.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "launcher/job/job_verdict.h"
#include "launcher/job/network_survey.h"
#include "launcher/job/rendezvous_words.h"
#include "launcher/preflight/network/traits.h"
#include "launcher/spec/slips.h"
#include "supervisor/base/text.h"
#include "supervisor/diagnosis/model/cause_ids.h"

namespace ddprun {
namespace {

constexpr std::chrono::seconds kVerdictWait{5};  // on top of the other nodes' grace period

JobPolicy::Instant::duration from_seconds(double seconds) {
  return std::chrono::ceil<JobPolicy::Instant::duration>(std::chrono::duration<double>(seconds));
}

bool is_error(const Finding& finding) { return finding.severity == Severity::error; }

void append(std::vector<Finding>& findings, const std::vector<Finding>& more) {
  findings.insert(findings.end(), more.begin(), more.end());
}

}  // namespace

JobPolicy::JobPolicy(const JobSpec& spec, const Catalogue& catalogue, RunRecord::Origin origin)
    : spec_(spec), catalogue_(catalogue), record_(spec, std::move(origin)) {}

std::vector<JobPolicy::Effect> JobPolicy::step(const Event& event, Instant now) {
  now_ = now;
  std::visit([this](const auto& which) { on(which); }, event);
  return std::exchange(effects_, {});
}

void JobPolicy::enter(Phase phase) {
  const auto state_in = [](Phase which) {
    if (which <= Phase::preloading) return JobState::checking;
    if (which == Phase::meeting) return JobState::meeting;
    if (which == Phase::running) return JobState::running;
    return which == Phase::ended ? JobState::ending : JobState::waiting;
  };
  if (state_in(std::exchange(phase_, phase)) != state_in(phase)) {
    announce(StateChanged{state_in(phase)});
  }
}

// Before the ranks start.

void JobPolicy::on(const Prepared& event) {
  if (phase_ != Phase::preparing) return;
  prepared_ = event;
  check();
}

void JobPolicy::restart() {
  if (restart_due_ <= now_) return check();
  round_ = {};
  enter(Phase::pausing);
}

void JobPolicy::check() {
  enter(Phase::checking);
  round_ = {.findings = spec_.findings};
  append(round_.findings, prepared_.findings);
  if (spec_.preflight == PreflightMode::off || std::ranges::any_of(round_.findings, is_error)) {
    return on(Checked{PreflightResult{}});
  }
  effects_.emplace_back(RunChecks{place_ ? place_->restart_count + 1 : 0, unclaimed_gpu_bytes_});
}

void JobPolicy::on(const Checked& event) {
  if (phase_ != Phase::checking) return;
  if (!event.result) announce(Remark{"the checks did not finish; starting without them"});
  round_.checked = event.result.value_or(PreflightResult{});
  unclaimed_gpu_bytes_ = round_.checked.unclaimed_gpu_bytes;
  if (event.result) record_.set_versions(round_.checked.software);
  std::vector<Finding>& findings = round_.findings;
  append(findings, round_.checked.findings);
  for (Finding& finding : findings) finding.host = spec_.rendezvous.host_name;

  auto reason = std::ranges::find_if(findings, is_error);
  if (reason == findings.end() && spec_.preflight == PreflightMode::strict) {
    reason = std::ranges::find(findings, Severity::warning, &Finding::severity);
  }
  for (auto finding = findings.begin(); finding != findings.end(); ++finding) {
    if (finding != reason) announce(FindingMade{*finding});
  }
  if (reason != findings.end()) return refuse(*reason);
  if (spec_.preload.empty()) return join();
  enter(Phase::preloading);
  effects_.emplace_back(Preload{});
}

void JobPolicy::refuse(const Finding& reason) {
  Report report =
      report_from_finding(reason, place_ ? Outcome::failed : Outcome::refused, catalogue_);
  report.findings = round_.findings;
  if (!is_error(reason)) {
    report.root_cause->notes.emplace_back("--preflight strict refuses on a warning");
  }
  const bool nobody_waits = spec_.rendezvous.max_nodes == 1 || reason.id == cause_id::kSlurmNoSrun;
  // The others are better off without a node whose GPU has failed than without their job.
  const bool just_leaves = place_ && reason.id == cause_id::kGpuHardwareFault;
  report = record_.complete(std::move(report), now_);
  if (nobody_waits || just_leaves) return end(report, nobody_waits);
  if (!spec_.rendezvous.step_only) announce(FindingMade{reason});  // a step says it once, later
  round_.refusal = report;
  enter(Phase::meeting);
  effects_.emplace_back(Refuse{encode_verdict(report)});
}

void JobPolicy::on(const Preloaded&) {
  if (phase_ == Phase::preloading) join();
}

void JobPolicy::join() {
  enter(Phase::meeting);
  effects_.emplace_back(
      Join{preflight::trait_line("--max-restarts", std::to_string(spec_.rendezvous.max_restarts)) +
           round_.checked.traits});
}

void JobPolicy::on(const rdzv::Notice& notice) {
  const bool is_ending = phase_ == Phase::concluding && membership_ == Membership::cut_off;
  if (phase_ == Phase::ended || is_ending || final_report_) return;
  std::visit([this](const auto& which) { on(which); }, notice);
}

void JobPolicy::on(const rdzv::Started& notice) {
  if (phase_ != Phase::meeting) return;
  place_ = notice.assignment;
  record_.start_attempt(now_, place_->job_label);
  attempt_began_ = now_;
  announce(AttemptStarted{*place_, spec_.local_ranks, record_.unfinished()});
  for (const Finding& difference : compare_nodes(notice.facts)) {
    show_once(difference);
    if (place_->node_rank == 0) round_.findings.push_back(difference);
  }
  enter(Phase::running);
  effects_.emplace_back(StartRanks{*place_});
  if (place_->node_count > 1 && spec_.preflight != PreflightMode::off) {
    effects_.emplace_back(TestNetwork{round_.checked.libraries});
  }
}

void JobPolicy::show_once(const Finding& finding) {
  if (std::ranges::count(shown_, finding.summary) > 0) return;
  shown_.push_back(finding.summary);
  announce(FindingMade{finding, /*is_job_wide=*/true});
}

void JobPolicy::on(const NetworkTested& event) {
  if (phase_ != Phase::running) return;
  round_.network = event.findings;
  for (const preflight::PathFinding& found : event.findings) {
    if (found.expected) show_once(found.finding);
  }
}

void JobPolicy::on(const rdzv::Refused& notice) {
  Report report = read_verdict(notice.payload);
  const bool is_ours = round_.refusal && report.run &&
                       report.run->record_id == round_.refusal->run->record_id &&
                       report.findings == round_.refusal->findings;
  // Each node shows the refusal that came first, and keeps its own among the findings.
  if (round_.refusal && report.findings != round_.refusal->findings) {
    append(report.findings, round_.refusal->findings);
  }
  round_.has_shared_verdict = true;
  end(report, is_ours);
}

void JobPolicy::on(const rdzv::Say& notice) {
  announce(Remark{describe(notice)});
  // The rank sees only a lost connection. It may be any node's, so the finding has no host.
  if (notice.note.topic == rdzv::Topic::store_disconnected && phase_ == Phase::running)
    round_.findings.push_back({cause_id::kStoreLimit, Severity::warning, describe(notice)});
}

// While the ranks run.

void JobPolicy::on(const RanksFailed& event) {
  if (phase_ == Phase::running) effects_.emplace_back(FailRound{encode_stop_reason(event.reason)});
}

void JobPolicy::on(const RanksSilent& event) {
  if (phase_ == Phase::running) effects_.emplace_back(SetSilent{event.silent});
}

void JobPolicy::on(const rdzv::Stop& notice) {
  if (phase_ == Phase::running) effects_.emplace_back(StopRanks{stop_reason_of(notice)});
}

void JobPolicy::on(const rdzv::StoreStalled& notice) {
  if (phase_ != Phase::running) return;
  effects_.emplace_back(DescribeStall{notice.waiting_ports, place_->master_port});
}

void JobPolicy::on(const StallDescribed& event) {
  if (phase_ == Phase::running) effects_.emplace_back(TellAllNodes{event.text});
}

void JobPolicy::on(const Watched& event) {
  constexpr size_t kMaxKeptFindings = 32;
  if (phase_ != Phase::running) return;
  announce(FindingMade{event.finding, event.is_job_wide});
  if (event.is_ours && round_.findings.size() < kMaxKeptFindings)
    round_.findings.push_back(event.finding);
}

void JobPolicy::on(const rdzv::Failed& notice) {
  if (round_.refusal) return end(*round_.refusal, speaks_alone());
  const Finding finding = finding_from(notice.problem);
  membership_ = Membership::cut_off;
  if (round_.evidence) {
    round_.evidence->findings.push_back(finding);
    return phase_ == Phase::sweeping ? end_alone() : conclude();
  }
  if (phase_ == Phase::running) {
    round_.findings.push_back(finding);
    effects_.emplace_back(StopRanks{StopReason::failure});
    return;
  }
  const bool refused = !place_ && finding.id == cause_id::kPortInUse;
  Report report =
      report_from_finding(finding, refused ? Outcome::refused : Outcome::failed, catalogue_);
  append(report.findings, round_.findings);
  end(report, speaks_alone());
}

// Signals.

void JobPolicy::on(const Interrupted& event) {
  const Interruption& signal = event.interruption;
  const bool repeated = interruption_.has_value();
  if (!repeated) {
    interruption_ = signal;
    announce(SignalReceived{signal.signal, true});
    awaits_scheduler_ = phase_ != Phase::ended;
    if (awaits_scheduler_) effects_.emplace_back(AskScheduler{signal});
  }
  if (phase_ == Phase::ended) {
    effects_.emplace_back(HurryExit{repeated && signal.signal == SIGINT});
  } else if (phase_ == Phase::running || phase_ == Phase::sweeping) {
    effects_.emplace_back(InterruptRanks{signal.signal, signal.from_terminal});
  } else if (phase_ == Phase::judging && signal.signal == SIGTERM &&
             std::ranges::any_of(round_.evidence->ranks,
                                 [](const auto& rank) { return rank.warning.has_value(); })) {
    membership_ = Membership::leaves;
    if (!repeated) limit_wait_for_verdict();
  } else if (!repeated || signal.signal == SIGINT) {
    // Schedulers repeat their signals. Only a person's Ctrl-C gives up the wait for the verdict.
    membership_ = Membership::cut_off;
    conclude();
  }
}

void JobPolicy::on(const SchedulerAnswered& event) {
  interruption_ = event.interruption;
  awaits_scheduler_ = false;
  if (phase_ == Phase::concluding) conclude();
}

void JobPolicy::on(const EndForeseen& event) {
  if (!event.is_kill) {
    if (phase_ != Phase::running || interruption_ || std::exchange(round_.is_warned, true)) return;
    if (place_->node_rank == 0 || !spec_.rendezvous.step_only) {
      const std::string why =
          event.cause_id == cause_id::kSchedulerPreempted
              ? "the job is being preempted"
              : "the time limit comes in " + format_duration(event.seconds_left);
      announce(Remark{why + "; warning the ranks to save and leave"});
    }
    effects_.emplace_back(WarnRanks{event.cause_id, from_seconds(event.seconds_left)});
    return;
  }
  if (last_moment_ || phase_ == Phase::ended) return;
  // What is kept back is for the evidence to reach the judge, and for the verdict to be written.
  const double reserve = std::min(event.seconds_left / 3, 5.0);
  last_moment_ = now_ + from_seconds(event.seconds_left - reserve / 3);
  grace_is_extended_ = spec_.requeue && !event.cause_id.empty();
  if (verdict_due_) limit_wait_for_verdict();
  if (phase_ != Phase::running && phase_ != Phase::sweeping) return;
  effects_.emplace_back(
      LimitGrace{now_ + from_seconds(event.seconds_left - reserve), grace_is_extended_});
}

void JobPolicy::limit_wait_for_verdict() {
  const Instant usual = verdict_due_.value_or(now_ + spec_.shutdown_timeout + kVerdictWait);
  verdict_due_ = grace_is_extended_ ? *last_moment_ : std::min(usual, last_moment_.value_or(usual));
}

// The verdict.

void JobPolicy::on(const RanksEnded& event) {
  if (phase_ != Phase::running) return;
  round_.evidence = event.evidence;
  append(round_.evidence->findings, round_.findings);
  if (const auto slip = find_rejected_slip(spec_.line, event.evidence.ranks))
    round_.evidence->findings.push_back(*slip);
  for (const preflight::PathFinding& found : round_.network) {
    if (auto finding = in_hindsight(found, event.evidence))
      round_.evidence->findings.push_back(*finding);
  }
  if (auto finding = find_own_store_port(event.evidence, *place_))
    round_.evidence->findings.push_back(*finding);
  round_.succeeded = event.succeeded && !interruption_;
  round_.left_daemons = event.succeeded;
  conclude();
}

void JobPolicy::conclude() {
  if (phase_ != Phase::concluding) effects_.emplace_back(CancelWork{});
  enter(Phase::concluding);
  verdict_due_.reset();
  if (awaits_scheduler_) return;
  if (!round_.evidence) round_.evidence = {.findings = round_.findings};
  Evidence& evidence = *round_.evidence;
  evidence.nodes = {describe_node(evidence.nodes.empty() ? NodeEvidence{} : evidence.nodes[0])};
  if (membership_ == Membership::cut_off) return end_alone();

  // The judge reads its own evidence directly, so a node with no others need not encode it.
  const bool has_others = spec_.rendezvous.max_nodes > 1;
  const auto own = has_others && !round_.succeeded ? diagnose(evidence, catalogue_) : std::nullopt;
  const bool has_bad_gpu =
      own && own->id == cause_id::kGpuHardwareFault && own->confidence == Confidence::confirmed;
  const bool keeps_failing = own && was_blamed_last_time_ && is_blamed_by(*own);
  if (interruption_) membership_ = Membership::leaves;
  if (interruption_) limit_wait_for_verdict();
  enter(Phase::judging);
  effects_.emplace_back(FinishRound{round_.succeeded, membership_ == Membership::leaves,
                                    has_others ? encode_result(evidence, place_->node_count) : "",
                                    has_bad_gpu || keeps_failing, !has_bad_gpu});
}

NodeEvidence JobPolicy::describe_node(NodeEvidence node) const {
  node.host = spec_.rendezvous.host_name;
  node.platform = spec_.platform;
  node.visible_gpus = round_.checked.visible_gpus;
  node.gpu_bus_ids = round_.checked.gpu_bus_ids;
  node.interpreter = spec_.entry.interpreter;
  node.crash_capture = prepared_.crash_capture;
  node.log_folder = prepared_.log_folder;
  node.interruption = interruption_;
  return node;
}

void JobPolicy::on(const rdzv::Judge& notice) {
  // A coordinator that is only a spare has no evidence of its own.
  const Evidence evidence = phase_ == Phase::judging
                                ? merge_results(notice, {{place_->node_rank, *round_.evidence}})
                                : merge_results(notice, std::nullopt);
  Report report = make_report(evidence, catalogue_);
  const int repeats =
      report.outcome == Outcome::failed ? record_.repeats_of(*report.root_cause) : 0;
  const bool is_hopeless = spec_.stop_on_repeat && repeats >= *spec_.stop_on_repeat;
  if (is_hopeless) {
    auto& notes = report.root_cause->notes;
    notes.insert(
        notes.begin(),
        fmt::format("the same failure came {} times in a row, so --stop-on-repeat ends the job",
                    repeats));
  }
  round_.judged_here = true;
  if (spec_.requeue && calls_for_requeue(report)) {
    round_.undecided = std::move(report);
    effects_.emplace_back(Requeue{});
    return;
  }
  const bool was_warned = report.root_cause && report.root_cause->id == cause_id::kWarningSignal;
  effects_.emplace_back(Decide{encode_verdict(record_.complete(std::move(report), now_)),
                               allows_restart(evidence) && !is_hopeless && !was_warned});
}

void JobPolicy::on(const Requeued& event) {
  auto report = std::exchange(round_.undecided, std::nullopt);
  if (!report || phase_ == Phase::ended || membership_ == Membership::cut_off) return;
  add_requeue_result(event.result, *report);
  effects_.emplace_back(
      Decide{encode_verdict(record_.complete(std::move(*report), now_)), /*may_restart=*/false});
}

Report JobPolicy::read_verdict(const std::string& payload) const {
  Report report = decode_verdict(payload, spec_.rendezvous.host_name, catalogue_);
  if (report.ranks.empty() && round_.evidence) {
    report.ranks = make_report({.ranks = round_.evidence->ranks}, catalogue_).ranks;
  }
  return report;
}

void JobPolicy::on(const rdzv::Decided& notice) {
  using Next = rdzv::Decided::Next;
  round_.has_shared_verdict = notice.next == Next::end;
  if (notice.next == Next::end) return end(read_verdict(notice.payload), round_.judged_here);
  Report judged = notice.payload.empty() ? Report{} : read_verdict(notice.payload);
  const auto note_replacements = [&](std::optional<Verdict>& cause) {
    if (!cause || notice.hosts_that_gave_way.empty()) return;
    cause->notes.insert(cause->notes.begin(),
                        describe_giving_way(notice.hosts_that_gave_way, *cause));
  };
  if (membership_ != Membership::stays || notice.gave_way) {
    Report own = make_report(*round_.evidence, catalogue_);
    note_replacements(own.root_cause);
    return end(own, /*speaks_for_job=*/false);
  }
  note_replacements(judged.root_cause);
  // Nodes that wait for this one give up after the join timeout.
  const auto longest =
      std::min(BackOff::kLongest,
               std::chrono::floor<std::chrono::seconds>(spec_.rendezvous.timeouts.join / 2));
  const auto pause = notice.next == Next::restart && place_
                         ? std::min(back_off_.after_failure(now_ - attempt_began_), longest)
                         : std::chrono::seconds(0);
  restart_due_ = now_ + pause;
  if (judged.root_cause) {
    was_blamed_last_time_ = is_blamed_by(*judged.root_cause);
    announce(AttemptFailed{record_.adopt(judged, place_ ? place_->restart_count : 0, now_),
                           notice.next == Next::restart, place_ ? place_->max_restarts : 0,
                           round_.judged_here, static_cast<int>(pause.count()),
                           static_cast<int>(longest.count())});
  }
  round_.left_daemons ? end_leftovers() : restart();
}

// Another machine would cure neither a bug, nor what ranks of other nodes have too.
bool JobPolicy::is_blamed_by(const Verdict& verdict) const {
  const auto is_ours = [&](int rank) {
    return place_ && rank >= place_->first_rank && rank < place_->first_rank + spec_.local_ranks;
  };
  const Cause* cause = catalogue_.find(verdict.id);
  return verdict.rank && is_ours(*verdict.rank) && std::ranges::all_of(verdict.ranks, is_ours) &&
         verdict.fault != Fault::program && cause != nullptr && !cause->is_about_victims &&
         !cause->is_a_stop;
}

void JobPolicy::on(const Tick&) {
  if (phase_ == Phase::pausing && now_ >= restart_due_) return check();
  if (verdict_due_ && now_ >= *verdict_due_) end_alone();
}

// With no shared verdict node 0 speaks for the job, and node 1 if it is node 0 that was lost.
bool JobPolicy::speaks_alone() const {
  if (!place_) return spec_.rendezvous.node_rank.value_or(0) == 0;
  // Launchers that share a machine are lost together.
  const bool shares_machines = spec_.share && spec_.share->node_count > 1;
  const bool is_second = shares_machines
                             ? spec_.share->node_rank == 1 && spec_.share->first_local_rank == 0
                             : place_->node_rank == 1;
  return place_->node_rank == 0 || (is_second && !interruption_);
}

void JobPolicy::end_alone() { end(make_report(*round_.evidence, catalogue_), speaks_alone()); }

void JobPolicy::end(Report report, bool speaks_for_job) {
  if (!report.run) report = record_.complete(std::move(report), now_);
  if (const auto special = spec_.program_exit_code; special && report.root_cause) {
    const bool is_bug =
        report.root_cause->fault == Fault::program && report.outcome != Outcome::interrupted;
    if (is_bug || report.exit_code == *special) report.exit_code = is_bug ? *special : 1;
  }
  const int status = report.exit_code;
  verdict_due_.reset();
  effects_.emplace_back(CancelWork{});
  if (status != 0 && round_.left_daemons) {
    final_report_ = {std::move(report), {}, speaks_for_job};
    return end_leftovers();
  }
  enter(Phase::ended);
  announce(JobEnded{std::move(report), std::move(round_.evidence).value_or(Evidence{}).ranks,
                    speaks_for_job, round_.has_shared_verdict});
  effects_.emplace_back(Exit{status});
  if (interruption_) effects_.emplace_back(HurryExit{false});
}

void JobPolicy::end_leftovers() {
  if (phase_ != Phase::sweeping) effects_.emplace_back(EndLeftovers{});
  enter(Phase::sweeping);
}

void JobPolicy::on(const LeftoversEnded&) {
  round_.left_daemons = false;
  if (final_report_) return end(final_report_->report, final_report_->speaks_for_job);
  if (!interruption_) return restart();
  membership_ = Membership::cut_off;
  conclude();
}

}  // namespace ddprun
