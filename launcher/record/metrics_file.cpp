#include "launcher/record/metrics_file.h"

#include <fmt/format.h>

#include <boost/algorithm/string/replace.hpp>

#include "launcher/record/report_files.h"
#include "supervisor/base/text.h"

namespace ddprun {
namespace {

constexpr std::chrono::seconds kMetricsInterval{15};
constexpr std::chrono::seconds kMetricsDeadline{2};

std::string label(std::string_view name, std::string_view value) {
  std::string escaped = boost::replace_all_copy(printable(value), "\\", "\\\\");
  boost::replace_all(escaped, "\"", "\\\"");
  return fmt::format("{}=\"{}\"", name, escaped);
}

}  // namespace

std::string MetricsFile::Values::text() const {
  std::string text;
  std::string_view metric;
  const auto begin = [&](std::string_view name, std::string_view help) {
    metric = name;
    text += fmt::format("# HELP ddprun_{0} {1}\n# TYPE ddprun_{0} {2}\n", name, help,
                        name.ends_with("_total") ? "counter" : "gauge");
  };
  const auto sample = [&](double value, const std::string& more = "") {
    text += fmt::format("ddprun_{}{{{}{}{}}} {}\n", metric, label("run_id", run_id),
                        more.empty() ? "" : ",", more, value);
  };
  begin("state", "1 for the state that the job is in.");
  for (const char* each : {"checking", "meeting", "running", "waiting", "succeeded", "failed",
                           "refused", "interrupted"}) {
    sample(state == each ? 1 : 0, label("state", each));
  }
  begin("restarts_total", "Attempts that failed and were followed by another.");
  for (const auto& [cause, count] : restarts) sample(count, label("cause", cause));
  begin("lost_seconds_total", "Time spent in attempts that failed, and between attempts.");
  sample(lost_seconds);
  begin("time_since_progress_seconds", "Since the ranks of this node last made progress.");
  if (seconds_since_progress) sample(*seconds_since_progress);
  begin("exit_code", "The launcher's exit status, once the job has ended.");
  if (exit_code) sample(*exit_code);
  begin("updated_timestamp_seconds",
        "When this was written. It stands still if the launcher is killed.");
  sample(static_cast<double>(std::time(nullptr)));
  return text;
}

MetricsFile::MetricsFile(os::EventLoop& loop, const JobSpec& spec,
                         std::function<Attempt*()> latest_attempt,
                         std::function<void(const std::string&)> say)
    : path_(spec.metrics_file),
      latest_attempt_(std::move(latest_attempt)),
      keeper_(loop,
              [say = std::move(say), said = false](const Error& error) mutable {
                if (!std::exchange(said, true))
                  say("--metrics-file: cannot write " + error.message);
              }),
      timer_(loop),
      values_{spec.name} {
  if (!path_.empty()) timer_.start({}, [this] { update(); });
}

void MetricsFile::hear(const JobEvent& event) {
  if (path_.empty()) return;
  if (const auto* changed = std::get_if<StateChanged>(&event)) {
    values_.state = boost::describe::enum_to_string(changed->state, "");
  } else if (const auto* started = std::get_if<AttemptStarted>(&event)) {
    values_.lost_seconds = started->so_far.run->lost_seconds;
    attempt_began_ = os::Clock::now();
  } else if (const auto* failed = std::get_if<AttemptFailed>(&event)) {
    ++values_.restarts[failed->attempt.id];
  } else if (const auto* ended = std::get_if<JobEnded>(&event)) {
    values_.state = boost::describe::enum_to_string(ended->report.outcome, "");
    values_.lost_seconds = ended->report.run->lost_seconds;
    values_.exit_code = ended->report.exit_code;
    return update();
  } else {
    return;
  }
  timer_.start({}, [this] { update(); });  // once the effects that come with the event are applied
}

void MetricsFile::update() {
  timer_.start(kMetricsInterval, [this] { update(); });
  Values values = values_;
  std::vector<RankRecord> ranks;
  if (Attempt* attempt = values.state == "running" ? latest_attempt_() : nullptr) {
    values.seconds_since_progress = attempt->seconds_without_progress();
    if (!values.seconds_since_progress) {  // nothing watches for progress, so any output counts
      values.seconds_since_progress =
          std::chrono::duration<double>(os::Clock::now() - attempt_began_).count();
      ranks = attempt->ranks().records();
    }
  }
  keeper_.update([values, ranks, path = path_]() mutable {
    for (RankRecord& rank : ranks) {
      rank.tails.read_logs();
      if (const auto line = rank.tails.last_line()) {
        values.seconds_since_progress = std::min(*values.seconds_since_progress, line->age_seconds);
      }
    }
    return ReportFile{ReportFile::Kind::plain, path, values.text()}.write();
  });
}

void MetricsFile::when_done(const os::Callback& callback) {
  timer_.cancel();
  keeper_.when_written(kMetricsDeadline, callback);
}

}  // namespace ddprun
