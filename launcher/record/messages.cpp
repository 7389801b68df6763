#include "launcher/record/messages.h"

#include <fmt/format.h>
#include <spdlog/details/null_mutex.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>

#include <cctype>

#include "supervisor/base/strings.h"
#include "supervisor/base/text.h"
#include "supervisor/diagnosis/report/report.h"
#include "supervisor/os/terminal.h"

namespace ddprun {
namespace {

constexpr size_t kMaxMessageLineBytes = 2000;

class ConsoleSink final : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
 public:
  explicit ConsoleSink(Console& console) : console_(console) {}

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    spdlog::memory_buf_t line;
    formatter_->format(message, line);
    console_.print({line.data(), line.size()});
  }
  void flush_() override {}

  Console& console_;
};

spdlog::level::level_enum level_named(const std::optional<std::string>& python_name) {
  std::string name(trim(python_name.value_or("")));
  for (char& each : name) each = static_cast<char>(std::tolower(static_cast<unsigned char>(each)));
  const auto level = spdlog::level::from_str(name);
  return level == spdlog::level::off ? spdlog::level::warn : level;
}

}  // namespace

Messages::Messages(Console& console, const Environment& environment, bool verbose)
    : console_(console),
      colour_(os::wants_colour(STDERR_FILENO, environment)),
      logger_(std::make_shared<spdlog::logger>("ddprun", std::make_shared<ConsoleSink>(console))) {
  logger_->set_level(verbose ? spdlog::level::info : level_named(lookup(environment, "LOGLEVEL")));
  logger_->set_pattern(logger_->should_log(spdlog::level::info) ? "%n %T.%e: %v" : "%n: %v");
}

void Messages::trace(std::string_view text) {
  if (logger_->should_log(spdlog::level::info))
    logger_->info(printable(text, kMaxMessageLineBytes));
}

void Messages::say(std::string_view text) { logger_->warn(printable(text, kMaxMessageLineBytes)); }

void Messages::hear(const JobEvent& event) {
  std::visit([this](const auto& which) { show(which); }, event);
}

void Messages::show(const StallEnded& event) {
  say(fmt::format("the job moves again, after a stall of {:.0f} s", event.seconds));
}

void Messages::show(const AttemptStarted& event) {
  const rdzv::Assignment& place = event.place;
  node_rank_ = place.node_rank;
  trace(fmt::format("attempt {}: node {} of {}, ranks {}-{} of {}, store at {}:{}",
                    place.restart_count, place.node_rank, place.node_count, place.first_rank,
                    place.first_rank + event.local_ranks - 1, place.world_size, place.master_addr,
                    place.master_port));
}

void Messages::show(const AttemptFailed& event) {
  if (shares_console_ && !event.speaks_for_job) return;
  const AttemptSummary& failed = event.attempt;
  const std::string pause =
      event.pause_seconds == 0
          ? ""
          : fmt::format(", after waiting {} s, as attempts keep failing early (at most {} s)",
                        event.pause_seconds, event.longest_pause_seconds);
  say(fmt::format("attempt {} failed [{}]: {}; {}", failed.attempt, failed.id, failed.summary,
                  event.restarts ? fmt::format("restart {} of {}{}", failed.attempt + 1,
                                               event.max_restarts, pause)
                                 : "going on with the other nodes"));
}

void Messages::show(const SignalReceived& event) {
  const std::string name = signal_name(event.signal);
  trace(event.stops_job ? "stopping on " + name : "passing " + name + " on to the ranks");
}

void Messages::show(const JobEnded& event) {
  trace(fmt::format("the job has ended with status {}", event.report.exit_code));
}

// Once, however often it is found.
void Messages::show(const FindingMade& event) {
  if (shares_console_ && event.is_job_wide && node_rank_ != 0) return;
  const Finding& finding = event.finding;
  const auto level = finding.severity == Severity::note      ? spdlog::level::info
                     : finding.severity == Severity::warning ? spdlog::level::warn
                                                             : spdlog::level::critical;
  if (logger_->should_log(level) && shown_.insert(finding.id + finding.summary).second) {
    console_.print(finding_to_text(finding, colour_));
  }
}

}  // namespace ddprun
