#include "supervisor/attempt.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "supervisor/base/strings.h"
#include "supervisor/base/text.h"
#include "supervisor/diagnosis/blame/rank_failure.h"
#include "supervisor/evidence/inspection.h"

namespace ddprun {
namespace {

using namespace std::chrono_literals;

constexpr auto kStackDeadline = 8s;
constexpr auto kStackDeadlineAfterCtrlC = 2s;
constexpr double kQuietSeconds = 1;
constexpr auto kStuckCheckInterval = 500ms;
constexpr char kDumpSeparator = '\x1e';  // JSON never holds one

bool is_stop_signal(std::optional<int> signal) {
  return signal == SIGTERM || signal == SIGINT || signal == SIGHUP;
}

}  // namespace

Attempt::Attempt(const Services& services, const AttemptSpec& spec, AttemptSettings settings,
                 AttemptListener listener)
    : services_(services),
      settings_(std::move(settings)),
      listener_(std::move(listener)),
      machine_(services.loop),
      ranks_(services.reaper, services.processes),
      policy_timer_(services.loop),
      finish_timer_(services.loop),
      stuck_timer_(services.loop) {
  OutputRoutes routes{services.loop, services.console, services.followers,
                      open_filtered_log(spec.filtered_out), open_filtered_log(spec.filtered_err)};
  if (settings_.hang_timeout) {
    silence_.emplace(services.loop, services.console, *settings_.hang_timeout,
                     settings_.progress_pattern, listener_.on_silence);
    routes.make_observer = [this] { return silence_->make_observer(); };
  }
  std::optional<Error> error;
  for (const RankSpec& rank : spec.ranks) {
    error = ranks_.start(rank, routes, settings_.starter);
    if (error) break;
  }
  policy_.emplace(ranks_.size(), settings_.only_node, settings_.grace);
  if (error) {
    fail({.id = "launch-failed",
          .severity = Severity::error,
          .summary = fmt::format("rank {} could not be started: {}", spec.ranks[ranks_.size()].rank,
                                 error->message),
          .fixes = {"check the program, its #! line, and the limits on processes and memory"}});
  } else if (settings_.uninterruptible_timeout) {
    watch_for_stuck_ranks();
  }
}

void Attempt::stop(Trouble trouble) {
  if (trouble == Trouble::hang && silence_ && !claimed_) silent_for_ = silence_->seconds_silent();
  dispatch(StopPolicy::StopRequested{trouble});
}

void Attempt::fail(Finding finding) {
  if (claimed_) return;
  troubled_ = true;
  finding.host = os::host_name();
  findings_.push_back(std::move(finding));
  listener_.on_trouble(Trouble::failure);
  stop(Trouble::failure);
}

void Attempt::interrupt(int signal, bool from_terminal) {
  troubled_ = true;
  interrupted_at_terminal_ = interrupted_at_terminal_ || (from_terminal && signal == SIGINT);
  dispatch(StopPolicy::Interrupted{signal, from_terminal});
}

void Attempt::children_changed() {
  const auto ended = ranks_.take_ended();
  if (!ended.empty()) machine_.sample_shm();
  for (const RankOutcome* rank : ended) {
    const bool failed = rank->exit_code != 0;
    troubled_ = troubled_ || failed;
    const bool asks_for_blame = failed && !rank->stopped_by_launcher;
    dispatch(StopPolicy::RankEnded{
        failed, asks_for_blame ? peer_error_of(*rank, built_in_catalogue()) : PeerError::none,
        is_stop_signal(rank->signal)});
  }
  if (policy_->aborting()) dispatch(StopPolicy::Aborting{ranks_.still_aborting()});
  if (policy_->sweeping() && ended.empty()) sweep();
}

void Attempt::resumed() {
  if (silence_) silence_->note_progress();
}

void Attempt::dispatch(const StopPolicy::Event& event) {
  events_.push_back(event);
  if (events_.size() > 1) return;  // an effect has answered; the outer call gets to it
  for (; !events_.empty(); events_.pop_front()) {
    for (const auto& effect : policy_->step(events_.front(), os::Clock::now())) {
      std::visit([this](const auto& which) { apply(which); }, effect);
    }
  }
  policy_timer_.cancel();
  if (const auto deadline = policy_->deadline()) {
    policy_timer_.start(*deadline - os::Clock::now(), [this] { dispatch(StopPolicy::Tick{}); });
  }
}

void Attempt::apply(const StopPolicy::TellOthers& effect) { listener_.on_trouble(effect.trouble); }

void Attempt::apply(const StopPolicy::ClaimRanks&) {
  troubled_ = claimed_ = true;
  stuck_timer_.cancel();
  ranks_.claim();
}

void Attempt::apply(const StopPolicy::Inspect& effect) {
  using enum StopPolicy::Inspect::Depth;
  const auto pids = ranks_.snapshot();
  const bool wanted =
      effect.depth == stacks || (effect.depth == stacks_if_quiet && ranks_are_quiet());
  const auto py_spy =
      wanted ? find_py_spy(settings_.interpreter, settings_.environment) : std::nullopt;
  if (!py_spy) return dispatch(StopPolicy::Inspected{});
  take_stacks(*py_spy, pids, effect.depth == stacks ? kStackDeadline : kStackDeadlineAfterCtrlC);
}

bool Attempt::ranks_are_quiet() const {
  return std::ranges::all_of(ranks_.status(), [](const RankStatus& rank) {
    return !rank.last_line || rank.last_line->age_seconds >= kQuietSeconds;
  });
}

void Attempt::take_stacks(const std::string& py_spy, const std::vector<pid_t>& pids,
                          std::chrono::milliseconds deadline) {
  const auto work = [&](const os::ChildTask::Say&) {
    std::string joined;
    for (const auto& dump : dump_stacks(py_spy, pids, settings_.environment, deadline)) {
      joined += dump + kDumpSeparator;
    }
    return joined;
  };
  const auto done = [this, pids](const std::optional<std::string>& joined) {
    const std::string text = joined.value_or("");
    const auto dumps = split(text, kDumpSeparator);
    for (size_t i = 0; i < std::min(dumps.size(), pids.size()); ++i) {
      ranks_.set_stack(pids[i], parse_stack_dump(dumps[i]));
    }
    dispatch(StopPolicy::Inspected{});
  };
  stack_task_.emplace(services_.loop, services_.reaper, deadline + 1s, work, nullptr, done);
}

void Attempt::apply(const StopPolicy::AbortForStacks&) {
  if (settings_.has_faulthandler) ranks_.abort_for_stacks();
  dispatch(StopPolicy::Aborting{ranks_.still_aborting()});
}

void Attempt::apply(const StopPolicy::SignalRanks& effect) { ranks_.signal_groups(effect.signal); }

void Attempt::apply(const StopPolicy::SayWaiting&) {
  const auto live = ranks_.live_ranks();
  const std::string who = live.empty() ? "the ranks' child processes" : format_ranks(live);
  if (!claimed_) {
    return listener_.say(
        fmt::format("the other ranks have lost {}; waiting a little for its error", who));
  }
  listener_.say(fmt::format("waiting for {} to stop; SIGKILL follows {} s after the signal{}", who,
                            settings_.grace.count(),
                            interrupted_at_terminal_ ? ", or on another Ctrl-C" : ""));
}

void Attempt::apply(const StopPolicy::Sweep& effect) {
  stack_task_.reset();
  sweep_signal_ = effect.signal;
  sweep();
}

void Attempt::sweep() {
  StopPolicy::Leftovers leftovers;
  for (const os::ProcessInfo& process : services_.processes.list()) {
    const bool in_grace = ranks_.is_in_stopped_group(process) || cleans_up_after_ranks(process);
    ++leftovers.count;
    leftovers.any_in_grace = leftovers.any_in_grace || in_grace;
    if (sweep_signal_ == SIGKILL || (!in_grace && swept_.insert(process.pid).second)) {
      ::kill(process.pid, sweep_signal_);
      ::kill(process.pid, SIGCONT);
    }
  }
  dispatch(leftovers);
}

void Attempt::apply(const StopPolicy::Finish&) {
  stuck_timer_.cancel();
  services_.followers.end_all();
  finish_timer_.start(0s, listener_.on_finished);
}

// The kernel announces no change of state, so this polls, and only when it was asked for.
void Attempt::watch_for_stuck_ranks() {
  const auto now = os::Clock::now();
  for (const RankStatus& rank : ranks_.status()) {
    const auto process = rank.alive ? os::read_process(rank.pid) : std::nullopt;
    if (!process || process->state != 'D') {
      stuck_since_.erase(rank.rank);
      continue;
    }
    const auto stuck_for = now - stuck_since_.emplace(rank.rank, now).first->second;
    if (stuck_for < *settings_.uninterruptible_timeout) continue;
    return fail(
        {.id = "unkillable-rank",
         .severity = Severity::error,
         .summary = fmt::format("rank {} has been stuck in the kernel (state D) for {} s",
                                rank.rank, stuck_for / 1s),
         .evidence = {"TORCHELASTIC_UNINTERRUPTIBLE_STATE_TIMEOUT was reached"},
         .fixes = {"check the node's network filesystems, its GPU driver and its kernel log"}});
  }
  stuck_timer_.start(kStuckCheckInterval, [this] { watch_for_stuck_ranks(); });
}

Evidence Attempt::take_evidence(const std::vector<std::string>& folders) {
  // Ranks that ended with 0 may yet turn out to have left another node's ranks waiting.
  Evidence evidence{.ranks = ranks_.outcomes(troubled_ || !settings_.only_node),
                    .nodes = {troubled_ ? machine_.collect(folders) : NodeEvidence{}},
                    .findings = std::move(findings_),
                    .silent_for = silent_for_};
  if (troubled_) {
    evidence.nodes[0].flight_recorder_dumps =
        find_flight_recorder_dumps(settings_.environment, started_at_);
  }
  return evidence;
}

}  // namespace ddprun
