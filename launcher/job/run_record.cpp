#include "launcher/job/run_record.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <tuple>

#include "supervisor/base/strings.h"
#include "supervisor/base/text.h"

namespace ddprun {
namespace {

constexpr size_t kMaxAttemptsInRecord = 1000;
constexpr size_t kAttemptsWithVerdict = 20;

double seconds_between(RunRecord::Instant from, RunRecord::Instant to) {
  return std::chrono::duration<double>(to - from).count();
}

/// The exception and the line that raised it. Sizes, addresses and step numbers may differ.
std::pair<std::string, std::string> exception_in(const Verdict& verdict) {
  const auto& lines = verdict.traceback;
  const auto frame = std::find_if(lines.rbegin(), lines.rend(), [](const std::string& line) {
    return trim(line).starts_with("File \"");
  });
  std::string message = lines.empty() ? "" : lines.back();
  std::erase_if(message, [](unsigned char each) { return std::isxdigit(each) != 0; });
  return {frame == lines.rend() ? "" : *frame, message};
}

bool is_same_failure(const Verdict& a, const Verdict& b) {
  if (std::tie(a.id, a.detail, a.exit_code) != std::tie(b.id, b.detail, b.exit_code)) return false;
  // Which rank raises first is chance. A death without a traceback is told apart only by its host.
  const bool raised = !a.traceback.empty() && a.fault != Fault::hardware;
  return exception_in(a) == exception_in(b) && (raised || a.host == b.host);
}

}  // namespace

RunRecord::RunRecord(const JobSpec& spec, Origin origin)
    : origin_(std::move(origin)),
      run_{.started_at = time_of(origin_.steady),
           .run_id = spec.name,
           .command = spec.command,
           .slurm_job = lookup(spec.environment, "SLURM_JOB_ID")} {
  run_.record_id = origin_.name;
  set_versions({});
  if (spec.platform == Platform::kubernetes) {
    run_.pod = lookup(spec.environment, "POD_NAME").value_or(spec.rendezvous.host_name);
  }
}

std::string RunRecord::time_of(Instant instant) const {
  return format_time(origin_.wall + (instant - origin_.steady));
}

void RunRecord::set_versions(Versions versions) {
  run_.versions = std::move(versions);
  run_.versions.ddprun = DDPRUN_VERSION;
}

std::string RunRecord::label() const { return run_.started_at + " " + run_.record_id; }

void RunRecord::start_attempt(Instant now, std::string_view coordinators_label) {
  const auto words = split(coordinators_label, ' ');
  if (!attempt_began_ && attempts_.empty() && words.size() == 2) {
    run_.started_at = printable(words[0], 64);
    run_.record_id = printable(words[1], 64);
  }
  if (failed_at_)
    run_.lost_seconds += seconds_between(*std::exchange(failed_at_, std::nullopt), now);
  attempt_began_ = now;
  run_.last_attempt_started_at = time_of(now);
}

Report RunRecord::complete(Report report, Instant now) const {
  report.attempts = attempts_;
  RunInfo& run = report.run.emplace(run_);
  run.ended_at = time_of(now);
  if (failed_at_) {
    run.lost_seconds += seconds_between(*failed_at_, now);
  } else if (attempt_began_ && report.outcome == Outcome::failed) {
    run.lost_seconds += seconds_between(*attempt_began_, now);
  }
  run.lost_seconds = std::round(run.lost_seconds * 1000) / 1000;
  return report;
}

Report RunRecord::unfinished() const {
  return {.outcome = Outcome::unfinished, .exit_code = 1, .attempts = attempts_, .run = run_};
}

int RunRecord::repeats_of(const Verdict& failure) const {
  const bool again = !attempts_.empty() && attempts_.back().root_cause &&
                     is_same_failure(*attempts_.back().root_cause, failure);
  return again ? repeats_ + 1 : 1;
}

AttemptSummary RunRecord::adopt(const Report& judged, int attempt, Instant now) {
  const Verdict& cause = *judged.root_cause;
  repeats_ = repeats_of(cause);
  if (judged.run) {
    run_ = *judged.run;
    attempts_ = judged.attempts;
  }
  attempts_.push_back({.attempt = attempt,
                       .id = cause.id,
                       .rank = cause.rank,
                       .summary = cause.summary,
                       .host = cause.host,
                       .started_at = run_.last_attempt_started_at,
                       .ended_at = std::exchange(run_.ended_at, std::nullopt),
                       .root_cause = cause});
  ++run_.restarts;
  failed_at_ = now;
  if (attempts_.size() > kMaxAttemptsInRecord) attempts_.erase(attempts_.begin());
  if (attempts_.size() > kAttemptsWithVerdict)
    attempts_.end()[-1 - std::ptrdiff_t{kAttemptsWithVerdict}].root_cause.reset();
  return attempts_.back();
}

}  // namespace ddprun
