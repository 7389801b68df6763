#include <fmt/format.h>

#include <algorithm>

#include "launcher/job/job.h"
#include "launcher/job/job_verdict.h"
#include "launcher/job/rendezvous_words.h"
#include "launcher/job/stalled_start.h"
#include "launcher/ranks/log_folder.h"
#include "launcher/ranks/rank_plan.h"
#include "supervisor/base/text.h"

namespace ddprun {
namespace {

constexpr std::chrono::seconds kChecksDeadline{60};
constexpr std::chrono::seconds kSelfTestDeadline{600};
constexpr std::chrono::seconds kStallLookDeadline{15};
constexpr std::chrono::seconds kVerdictWait{5};  // on top of the other nodes' grace period
constexpr std::string_view kFailedGpu = "gpu-hardware-fault";

bool is_error(const Finding& finding) { return finding.severity == Severity::error; }

}  // namespace

rdzv::Session& Job::session() {
  if (!session_) {
    session_ = std::make_unique<rdzv::Session>(
        services_.loop.io(), spec_.rendezvous, [this](const rdzv::Notice& notice) {
          if (phase_ != Phase::ending) std::visit([this](const auto& which) { on(which); }, notice);
        });
  }
  return *session_;
}

void Job::check() {
  phase_ = Phase::checking;
  checked_.reset();
  preloaded_ = spec_.preload.empty();
  if (spec_.preflight == PreflightMode::off || std::ranges::any_of(spec_.findings, is_error)) {
    return on_checked(PreflightResult{});
  }
  JobShape shape = spec_.shape();
  shape.restart_count = assignment_ ? assignment_->restart_count + 1 : 0;
  task_.emplace(
      services_.loop, reaper_, shape.nccl_self_test ? kSelfTestDeadline : kChecksDeadline,
      [&](const os::ChildTask::Say& say) { return encode_preflight(run_preflight(shape, say)); },
      [this](const std::string& line) { messages_.say(line); },
      [this](const auto& result) {
        on_checked(result ? decode_preflight(*result) : std::nullopt);
      });
}

void Job::on_checked(std::optional<PreflightResult> result) {
  if (!result) messages_.say("the checks did not finish; starting without them");
  checked_ = std::move(result).value_or(PreflightResult{});
  findings_ = spec_.findings;
  findings_.insert(findings_.end(), checked_->findings.begin(), checked_->findings.end());
  for (Finding& finding : findings_) finding.host = spec_.rendezvous.host_name;

  auto reason = std::ranges::find_if(findings_, is_error);
  if (reason == findings_.end() && spec_.preflight == PreflightMode::strict) {
    reason = std::ranges::find(findings_, Severity::warning, &Finding::severity);
  }
  for (auto finding = findings_.begin(); finding != findings_.end(); ++finding) {
    if (finding != reason) messages_.show(*finding);
  }
  if (reason != findings_.end()) return refuse(*reason);
  if (preloaded_) return join_if_ready();
  if (!preloader_) {
    preloader_.emplace(services_, std::bind_front(&Messages::say, &messages_), spec_,
                       rank_environment_);
  }
  preloader_->prepare([this] {
    preloaded_ = true;
    join_if_ready();
  });
}

void Job::refuse(const Finding& reason) {
  Report report = report_from_finding(reason, assignment_ ? Outcome::failed : Outcome::refused);
  report.findings = findings_;
  if (!is_error(reason))
    report.root_cause->notes.emplace_back("--preflight strict refuses on a warning");
  // The others are better off without a node whose GPU has failed than without their job.
  const bool just_leaves = assignment_ && reason.id == kFailedGpu;
  if (is_one_node() || just_leaves || reason.id == "slurm-no-srun") return end_with(report);
  messages_.show(reason);
  refusal_ = report;
  phase_ = Phase::meeting;
  session().refuse(encode_verdict(report));
}

void Job::join_if_ready() {
  phase_ = Phase::meeting;
  signals_.read_pending();  // no rank starts after we were told to stop
  if (phase_ == Phase::meeting) session().join(checked_->versions);
}

void Job::on(const rdzv::Started& started) {
  signals_.read_pending();
  if (phase_ != Phase::meeting) return;
  const rdzv::Assignment& place = assignment_.emplace(started.assignment);
  if (const auto mismatch = compare_versions(started.facts)) {
    messages_.show(*mismatch);
    if (place.node_rank == 0) findings_.push_back(*mismatch);
  }
  messages_.trace(fmt::format("attempt {}: node {} of {}, ranks {}-{} of {}, store at {}:{}",
                              place.restart_count, place.node_rank, place.node_count,
                              place.first_rank, place.first_rank + spec_.local_ranks - 1,
                              place.world_size, place.master_addr, place.master_port));
  const std::string folder =
      make_attempt_folder(run_folder_, place.restart_count, spec_.local_ranks);
  AttemptSettings settings{
      .only_node = place.node_count == 1,
      .grace = spec_.shutdown_timeout,
      .hang_timeout = spec_.hang_timeout,
      .progress_pattern = spec_.progress_pattern,
      .uninterruptible_timeout = spec_.uninterruptible_timeout,
      .has_faulthandler = !lookup(rank_environment_, "PYTHONFAULTHANDLER").value_or("").empty(),
      .interpreter = spec_.entry.interpreter,
      .environment = spec_.environment};
  if (preloader_) settings.starter = std::bind_front(&Preloader::start_rank, &*preloader_);
  if (timer_file_) timer_file_->clear();
  phase_ = Phase::running;
  attempt_ = std::make_unique<Attempt>(
      services_, plan_ranks(spec_, rank_environment_, place, folder), std::move(settings),
      AttemptListener{
          .on_trouble = [this](Trouble trouble) { session().fail(encode_trouble(trouble)); },
          .on_silence = [this](bool silent) { session().set_silent(silent); },
          .say = [this](const std::string& text) { messages_.say(text); },
          .on_finished = [this] { on_attempt_finished(); }});
  if (preloader_) preloader_->discard_waiting();
}

void Job::on(const rdzv::Stop& stop) {
  if (phase_ == Phase::running) attempt_->stop(trouble_behind(stop));
}

void Job::on_attempt_finished() {
  signals_.read_pending();
  if (crashes_) crashes_->read_pending();
  phase_ = Phase::judging;
  task_.reset();
  evidence_ = attempt_->take_evidence({".", run_folder_, temporary_folder(spec_.environment)});
  evidence_.nodes[0] = describe_node(evidence_.nodes[0]);
  evidence_.findings.insert(evidence_.findings.end(), findings_.begin(), findings_.end());
  if (rendezvous_failed_) return end_alone();

  leaving_ = interruption_.has_value();
  if (!leaving_ && !is_one_node() && !attempt_->succeeded()) {
    const auto own = diagnose(evidence_, built_in_catalogue());
    leaving_ = own && own->id == kFailedGpu && own->confidence == Confidence::confirmed;
  }
  session().finish(
      {.succeeded = attempt_->succeeded(),
       .leaving = leaving_,
       .payload = is_one_node() ? "" : encode_result(evidence_, assignment_->node_count)});
  if (interruption_)
    patience_.start(spec_.shutdown_timeout + kVerdictWait, [this] { end_alone(); });
}

void Job::on(const rdzv::Judge& judge) {
  const Evidence merged = is_one_node() ? Evidence{} : merge_results(judge);
  const Evidence& evidence = is_one_node() ? evidence_ : merged;
  judged_ = make_report(evidence, built_in_catalogue());
  session().decide(is_one_node() ? "" : encode_verdict(*judged_), allows_restart(evidence));
}

Report Job::read_verdict(const std::string& payload) {
  if (is_one_node()) return std::exchange(judged_, std::nullopt).value_or(Report{});
  auto [report, problem] = report_from_json(payload);
  if (!report) {
    return report_from_finding({"rendezvous-mismatch",
                                Severity::error,
                                "the job's verdict cannot be read: " + problem,
                                {},
                                {"run the same release of ddprun on every node"}},
                               Outcome::failed);
  }
  if (report->ranks.empty())
    report->ranks = make_report({.ranks = evidence_.ranks}, built_in_catalogue()).ranks;
  return *report;
}

void Job::on(const rdzv::Decided& decided) {
  using Next = rdzv::Decided::Next;
  if (decided.next == Next::end) return end_with(read_verdict(decided.payload));
  if (leaving_) return end_alone();
  const bool judged = is_one_node() || !decided.payload.empty();
  if (const auto cause = judged ? read_verdict(decided.payload).root_cause : std::nullopt) {
    const int attempt = assignment_ ? assignment_->restart_count : 0;
    attempts_.push_back({attempt, cause->id, cause->rank, cause->summary});
    messages_.say(fmt::format(
        "attempt {} failed [{}]: {}; {}", attempt, cause->id, cause->summary,
        decided.next == Next::restart
            ? fmt::format("restart {} of {}", attempt + 1, spec_.rendezvous.max_restarts)
            : "going on with the other nodes"));
  }
  end_leftovers();
  attempt_.reset();
  evidence_ = {};
  check();
}

void Job::on(const rdzv::Refused& refused) {
  Report report = read_verdict(refused.payload);
  // Each node shows the refusal that came first, and keeps its own among the findings.
  if (refusal_ && report.findings != refusal_->findings) {
    report.findings.insert(report.findings.end(), refusal_->findings.begin(),
                           refusal_->findings.end());
  }
  end_with(report);
}

void Job::on(const rdzv::Failed& failed) {
  if (refusal_) return end_with(*refusal_);
  const Finding finding = finding_from(failed.problem);
  rendezvous_failed_ = true;
  if (phase_ == Phase::running) {
    findings_.push_back(finding);
    return attempt_->stop(Trouble::failure);
  }
  if (phase_ == Phase::judging) {
    evidence_.findings.push_back(finding);
    return end_alone();
  }
  const bool refused = !assignment_ && finding.id == "port-in-use";
  Report report = report_from_finding(finding, refused ? Outcome::refused : Outcome::failed);
  report.findings.insert(report.findings.end(), findings_.begin(), findings_.end());
  end_with(report);
}

void Job::on(const rdzv::Say& say) { messages_.say(describe(say)); }

void Job::on(const rdzv::StoreStalled& stalled) {
  if (phase_ != Phase::running) return;
  const auto look = [&](const os::ChildTask::Say&) {
    return describe_absent_ranks(attempt_->ranks().status(), stalled.waiting_ports,
                                 assignment_->master_port, spec_)
        .value_or("");
  };
  task_.emplace(services_.loop, reaper_, kStallLookDeadline, look, nullptr,
                [this](const auto& text) {
                  if (text && !text->empty()) session().announce(*text);
                });
}

}  // namespace ddprun
