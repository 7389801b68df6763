#include "launcher/record/event_hook.h"

#include <fmt/format.h>

#include "supervisor/base/secrets.h"
#include "supervisor/base/strings.h"
#include "supervisor/base/text.h"
#include "supervisor/os/helper_process.h"

namespace ddprun {
namespace {

constexpr std::chrono::seconds kHookDeadline{10};
constexpr size_t kMaxQueuedEvents = 100;
constexpr size_t kMaxToldFindings = 10'000;

/// Returns what went wrong, or nothing.
std::string run_hook(const std::string& command, const Environment& environment,
                     const std::string& input) {
  // Our reaper takes the exit status, so a shell around the command prints it.
  constexpr char kWrapper[] = R"(/bin/sh -c "$1" 2>&1 >/dev/null; printf '\nstatus %s\n' $?)";
  const std::string output = os::run_helpers({{.program = "/bin/sh",
                                               .arguments = {"-c", kWrapper, "sh", command},
                                               .environment = environment,
                                               .input = input}},
                                             kHookDeadline)[0];
  const size_t mark = output.rfind("\nstatus ");
  if (mark == std::string::npos)
    return fmt::format("did not finish within {} s", kHookDeadline.count());
  const auto status = words(split(std::string_view(output).substr(mark + 1), '\n')[0]).back();
  if (status == "0") return "";
  const auto said = split(trim(std::string_view(output).substr(0, mark)), '\n').back();
  return fmt::format("exited with {}{}{}", status, said.empty() ? "" : ": ", printable(said));
}

}  // namespace

EventHook::EventHook(os::EventLoop& loop, const JobSpec& spec,
                     std::function<void(const std::string&)> say)
    : spec_(spec), say_(std::move(say)), worker_(loop), backlog_timer_(loop) {}

void EventHook::hear(const JobEvent& event) {
  if (!spec_.on_event.empty()) std::visit([this](const auto& which) { tell(which); }, event);
}

void EventHook::tell(const AttemptStarted& event) {
  const bool is_first =
      !std::exchange(node_rank_, event.place.node_rank) && event.place.restart_count == 0;
  if (!is_first || node_rank_ != 0) return;
  enqueue("started", {{"nodes", event.place.node_count},
                      {"world_size", event.place.world_size},
                      {"command", event.so_far.run->command}});
}

void EventHook::tell(const AttemptFailed& event) {
  if (event.speaks_for_job)
    enqueue("restarted", {{"attempt", codec::parse(attempt_to_json(event.attempt))}});
}

void EventHook::tell(const FindingMade& event) {
  const Finding& finding = event.finding;
  if (finding.severity != Severity::warning || (event.is_job_wide && node_rank_ != 0)) return;
  if (told_findings_.size() == kMaxToldFindings) told_findings_.clear();
  if (!told_findings_.insert(finding.id + finding.summary).second) return;
  enqueue(finding.id == "stall" ? "stall" : "warning", {{"finding", codec::write(finding)}});
}

void EventHook::tell(const OutputLost& event) { tell(FindingMade{event.finding()}); }

void EventHook::tell(const JobEnded& event) {
  if (event.speaks_for_job)
    enqueue("ended", {{"report", codec::parse(report_to_json(event.report))}});
}

void EventHook::enqueue(const std::string& name, const codec::Json& details) {
  codec::Json json = {{"event", name},
                      {"time", format_time(std::chrono::system_clock::now())},
                      {"run_id", spec_.name},
                      {"host", spec_.rendezvous.host_name}};
  json.update(details);
  if (queue_.size() == kMaxQueuedEvents) {
    say_("--on-event: the command is too slow, so an event is left out: " + queue_.front().name);
    queue_.pop_front();
  }
  queue_.push_back({name, mask_secrets(codec::dump(json, -1)) + "\n"});
  run_next();
}

void EventHook::run_next() {
  if (worker_.busy()) return;
  if (queue_.empty()) {
    backlog_timer_.cancel();
    if (done_) std::exchange(done_, nullptr)();
    return;
  }
  const Queued event = std::move(queue_.front());
  queue_.pop_front();
  Environment environment = spec_.environment;
  for (const char* own : kLauncherOnlyVariables) environment.erase(own);
  worker_.run(
      kHookDeadline + std::chrono::seconds(1),
      [command = spec_.on_event, environment, input = event.json] {
        return run_hook(command, environment, input);
      },
      [this, name = event.name](const auto& result) {
        const std::string problem = result.value_or("could not be started");
        if (!problem.empty())
          say_(fmt::format("--on-event: for `{}` the command {}", name, problem));
        run_next();
      });
}

void EventHook::when_done(const os::Callback& callback) {
  done_ = callback;
  // The last event matters most, so a backlog does not keep it waiting long.
  backlog_timer_.start(kHookDeadline / 2, [this] {
    if (queue_.size() < 2) return;
    say_("--on-event: the command is too slow, so " + counted(queue_.size() - 1, "event") +
         " before the last will be left out");
    queue_.erase(queue_.begin(), queue_.end() - 1);
  });
  run_next();
}

void EventHook::give_up() {
  queue_.clear();
  worker_.cancel();
  run_next();
}

}  // namespace ddprun
