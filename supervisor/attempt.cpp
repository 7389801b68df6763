#include "supervisor/attempt.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "supervisor/base/text.h"
#include "supervisor/diagnosis/blame/farewell.h"
#include "supervisor/diagnosis/blame/rank_failure.h"
#include "supervisor/diagnosis/model/cause_ids.h"
#include "supervisor/evidence/capture_library.h"
#include "supervisor/evidence/inspection.h"
#include "supervisor/evidence/volumes.h"

namespace ddprun {
namespace {

using namespace std::chrono_literals;

constexpr auto kStartDeadline = 600s;
constexpr auto kStartDeadlineAfterSignal = 5s;
constexpr auto kStackDeadline = 8s;
constexpr auto kStackDeadlineAfterCtrlC = 2s;
constexpr auto kFailedRankReadDeadline = 2s;  // the other ranks run on meanwhile
constexpr auto kLogReadDeadline = 20s;
constexpr auto kLogReadDeadlineAfterSignal = 3s;  // SIGKILL may be on its way
constexpr auto kVolumesDeadline = 2s;
constexpr double kQuietSeconds = 1;
constexpr auto kLookInterval = 200ms;
constexpr auto kStuckCheckInterval = 500ms;

bool is_stop_signal(std::optional<int> signal) {
  return signal == SIGTERM || signal == SIGINT || signal == SIGHUP;
}

bool are_quiet(const std::vector<RankRecord>& ranks) {
  return std::ranges::all_of(ranks, [](const RankRecord& rank) {
    const auto line = rank.tails.last_line();
    return !line || line->age_seconds >= kQuietSeconds;
  });
}

}  // namespace

Attempt::Attempt(const Services& services, AttemptSettings settings, AttemptListener listener)
    : services_(services),
      settings_(std::move(settings)),
      listener_(std::move(listener)),
      machine_(services.loop),
      ranks_(services.reaper, services.processes),
      readers_(services.loop, settings_.reader_socket, settings_.local_ranks),
      stopper_(services.processes, settings_.grace, listener_.say),
      warner_(services.loop, ranks_, services.processes, settings_.requeues, listener_.say),
      starter_(services.loop),
      log_reader_(services.loop),
      inspector_(services.loop),
      record_reader_(services.loop),
      policy_timer_(services.loop),
      stuck_timer_(services.loop),
      look_timer_(services.loop) {
  start();
}

void Attempt::start() {
  reaping_paused_ = services_.reaper.pause();
  const auto work = [plan = std::exchange(settings_.plan, nullptr),
                     starter = std::exchange(settings_.starter, nullptr),
                     console = services_.console.layout(),
                     observed = settings_.hang_timeout || settings_.hears_every_line,
                     called_off = start_called_off_] {
    return start_ranks(plan(), starter, console, observed, *called_off);
  };
  starter_.run(kStartDeadline, work, [this](auto started) { on_started(std::move(started)); });
  starter_.when_slow([this] {
    listener_.say("still starting the ranks: the log folder or the program is slow to open");
  });
}

void Attempt::on_started(std::optional<StartedRanks> started) {
  if (!started) {
    *start_called_off_ = true;
    started.emplace().error = {
        "the ranks could not be started: opening the log folder or the program hangs"};
  }
  OutputRoutes routes{services_.loop, services_.console, services_.followers, started->filtered_out,
                      started->filtered_err};
  if (settings_.hang_timeout) {
    silence_.emplace(services_.loop, services_.console, *settings_.hang_timeout,
                     settings_.startup_timeout, settings_.progress_pattern, [this](bool silent) {
                       if (!policy_->done()) listener_.on_silence(silent);
                     });
  }
  for (StartedRank& rank : started->ranks) {
    routes.make_observer = [this, local_rank = rank.local_rank](bool is_err) -> OutputObserver {
      return [=, this, breaks_silence = silence_ ? silence_->make_observer() : nullptr](
                 std::string_view text) {
        if (breaks_silence) breaks_silence(text);
        if (on_output) on_output(local_rank, is_err, text);
      };
    };
    ranks_.add(std::move(rank), routes);
  }
  for (const pid_t pid : ranks_.live().pids) machine_.rank_started(pid);
  reaping_paused_.reset();
  policy_.emplace(ranks_.size(), settings_.only_node, settings_.grace,
                  settings_.restart_may_follow);
  if (started->error && interrupted_) {
    listener_.say(started->error->message);
  } else if (started->error) {
    fail({.id = cause_id::kLaunchFailed,
          .severity = Severity::error,
          .summary = started->error->message,
          .fixes = {"check the program, its #! line, and the limits on processes and memory"}});
  } else if (settings_.uninterruptible_timeout) {
    watch_for_stuck_ranks();
  }
  for (const os::Callback& action : std::exchange(after_start_, {})) action();
}

void Attempt::when_started(os::Callback action) {
  policy_ ? action() : after_start_.push_back(std::move(action));
}

void Attempt::stop(StopReason reason) {
  if (reason == StopReason::hang && silence_ && !claimed_) {
    evidence_.silent_for = silence_->seconds_silent();
  }
  when_started([=, this] { dispatch(StopPolicy::StopRequested{reason}); });
}

void Attempt::fail(Finding finding, bool rules_out_restart) {
  if (claimed_) return;
  failed_ = true;
  finding.host = os::host_name();
  evidence_.findings.push_back(std::move(finding));
  listener_.on_failure(StopReason::failure);
  dispatch(StopPolicy::StopRequested{StopReason::failure, rules_out_restart});
}

void Attempt::interrupt(int signal, bool from_terminal) {
  failed_ = interrupted_ = *start_called_off_ = true;
  interrupted_at_terminal_ = interrupted_at_terminal_ || (from_terminal && signal == SIGINT);
  starter_.hurry(kStartDeadlineAfterSignal);
  log_reader_.hurry(kLogReadDeadlineAfterSignal);
  when_started([=, this] { dispatch(StopPolicy::Interrupted{signal, from_terminal}); });
}

void Attempt::forward(int signal, bool from_slurm) {
  when_started([=, this] { dispatch(StopPolicy::Warned{warner_.pass_on(signal, from_slurm)}); });
}

void Attempt::warn(const std::string& cause_id, os::Clock::duration time_left) {
  when_started([=, this] {
    if (!claimed_) dispatch(StopPolicy::Warned{warner_.warn(cause_id, time_left)});
  });
}

void Attempt::limit_grace(os::Clock::time_point end, bool use_all) {
  const auto left = std::max(std::chrono::round<std::chrono::seconds>(end - os::Clock::now()), 0s);
  settings_.grace = use_all ? left : std::min(settings_.grace, left);
  when_started([=, this] { dispatch(StopPolicy::GraceLimited{end, use_all}); });
}

void Attempt::add_crash(ReceivedCrash crash) {
  when_started([this, crash = std::move(crash)] { ranks_.add_crash(crash); });
}

void Attempt::add_variables(const capture::Variables& variables) {
  when_started([=, this] { ranks_.add_variables(variables); });
}

void Attempt::note_collectives() {
  if (silence_ && !settings_.progress_pattern && !stopping()) silence_->note_progress();
  if (on_collectives && !stopping()) on_collectives();
}

void Attempt::note_work() {
  if (silence_ && !stopping()) silence_->note_progress();
}

void Attempt::note_training() {
  if (silence_ && !settings_.progress_pattern) silence_->end_start_up();
}

void Attempt::children_changed() {
  if (!policy_) return;
  auto ended = ranks_.take_ended();
  std::vector<pid_t> pids;
  for (const RankRecord& rank : ended) pids.push_back(*rank.outcome.pid);
  if (!pids.empty()) machine_.ranks_ended(pids);
  for (RankRecord& rank : ended) {
    const bool failed = rank.outcome.exit_code != 0;
    failed_ = failed_ || failed;
    if (failed && !rank.outcome.stopped_by_launcher) {
      unread_failures_.push_back(std::move(rank));
    } else {
      dispatch(StopPolicy::RankEnded{failed, PeerError::none, is_stop_signal(rank.outcome.signal)});
    }
  }
  read_failed_ranks();
  if (policy_->sweeping() && ended.empty()) look_at_processes();
}

// Whether a failed rank is a culprit or a victim shows in its output, which may be in files.
void Attempt::read_failed_ranks() {
  if (unread_failures_.empty() || log_reader_.busy()) return;
  const auto ranks = std::exchange(unread_failures_, {});
  log_reader_.run(
      kFailedRankReadDeadline, [ranks] { return with_files(ranks); },
      [this, ranks](const auto& read) {
        for (const RankRecord& rank : read ? *read : ranks) {
          const RankOutcome outcome = rank.final_outcome();
          dispatch(StopPolicy::RankEnded{true, peer_error_of(outcome, built_in_catalogue()),
                                         is_stop_signal(outcome.signal),
                                         left_when_warned(outcome, built_in_catalogue())});
        }
        read_failed_ranks();
      });
}

void Attempt::end_leftovers(os::Callback done) {
  on_swept_ = std::move(done);
  policy_.emplace(0, settings_.only_node, settings_.grace, settings_.restart_may_follow);
  dispatch(StopPolicy::StopRequested{});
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
  if (stopping() && !stopping_since_) stopping_since_ = os::Clock::now();
  policy_timer_.cancel();
  if (const auto deadline = policy_->deadline()) {
    policy_timer_.start(*deadline - os::Clock::now(), [this] { dispatch(StopPolicy::Tick{}); });
  }
}

void Attempt::apply(const StopPolicy::TellOthers& effect) { listener_.on_failure(effect.reason); }

void Attempt::apply(const StopPolicy::ClaimRanks&) {
  failed_ = claimed_ = true;
  stuck_timer_.cancel();
  ranks_.claim();
}

void Attempt::apply(const StopPolicy::Inspect& effect) {
  using enum StopPolicy::Inspect::Depth;
  ranks_.snapshot();
  if (effect.depth == proc) return dispatch(StopPolicy::Inspected{});
  if (effect.depth == stacks_if_quiet) return inspect_stacks(true);
  readers_.fetch([](int) { return capture::ReaderRequest::all_entries; },
                 [this](ReaderAnswers answers) {
                   answers_ = std::move(answers);
                   if (policy_->inspecting()) inspect_stacks(false);
                 });
}

void Attempt::inspect_stacks(bool if_quiet) {
  const auto deadline = if_quiet ? kStackDeadlineAfterCtrlC : kStackDeadline;
  const auto work = [=, ranks = ranks_.records(), interpreter = settings_.interpreter,
                     environment = settings_.environment] {
    std::vector<RankOutcome> live;
    if (if_quiet && !are_quiet(with_files(ranks))) return live;
    for (const RankRecord& rank : ranks) {
      if (rank.alive) live.push_back(rank.outcome);
    }
    if (const auto py_spy = find_py_spy(interpreter, environment)) {
      add_stacks(live, *py_spy, environment, deadline);
    }
    return live;
  };
  inspector_.run(deadline + 1s, work, [this](const auto& inspected) {
    if (inspected) ranks_.set_stacks(*inspected);
    dispatch(StopPolicy::Inspected{});
  });
}

void Attempt::apply(const StopPolicy::AskForStacks&) {
  awaited_stacks_ = ranks_.without_stacks();
  const auto ask = [pids = awaited_stacks_] {
    std::vector<pid_t> unasked;
    for (const pid_t pid : pids) {
      if (!os::is_python(pid) || !request_stack(pid)) unasked.push_back(pid);
    }
    // A stopped process cannot answer. It goes last, so that the others answer before it moves on.
    for (const pid_t pid : pids) {
      if (const auto process = os::read_process(pid); process && process->state == 'T')
        ::kill(pid, SIGCONT);
    }
    return unasked;
  };
  inspector_.run(kStackDeadline, ask, [this](const auto& unasked) {
    for (const pid_t pid : unasked.value_or(std::vector<pid_t>{})) awaited_stacks_.erase(pid);
    if (awaited_stacks_.empty()) dispatch(StopPolicy::StacksReceived{});
  });
}

void Attempt::add_stack(pid_t pid, std::string_view dump) {
  if (awaited_stacks_.erase(pid) == 0) return;
  ranks_.set_stack(pid, parse_faulthandler_dump(dump));
  if (awaited_stacks_.empty()) dispatch(StopPolicy::StacksReceived{});
}

void Attempt::apply(const StopPolicy::SignalRanks& effect) {
  const RankSet::Live live = ranks_.live();
  if (effect.signal != SIGKILL) {
    const bool is_told_to_stop = interrupted_ && effect.signal == SIGTERM;
    stopper_.signal_ranks(is_told_to_stop ? warner_.before_sigterm() : live.pids, effect.signal,
                          /*spare_writers=*/!interrupted_);
    return look_timer_.start(kLookInterval, [this] { look_at_processes(); });
  }
  listener_.say(fmt::format("killing {}, which did not stop", format_ranks(live.ranks)));
  stopper_.name_writers_in(live.pids);
  for (const pid_t pid : live.pids) {
    if (::kill(-pid, SIGKILL) != 0) ::kill(pid, SIGKILL);
  }
}

void Attempt::apply(const StopPolicy::SayWaiting& effect) {
  const std::vector<int> live = ranks_.live().ranks;
  const std::string who = live.empty() ? "the ranks' child processes" : format_ranks(live);
  if (effect.after_kill) {
    return listener_.say(fmt::format("waiting for the kernel to end {}, before any restart", who));
  }
  if (effect.for_saves) {
    return listener_.say(fmt::format(
        "other ranks have left after the warning; waiting for {} to save and leave too", who));
  }
  if (!claimed_) {
    return listener_.say(
        fmt::format("the other ranks have lost {}; waiting a little for its error", who));
  }
  listener_.say(fmt::format("waiting for {} to stop; SIGKILL follows {} s after the signal{}", who,
                            settings_.grace.count(),
                            interrupted_at_terminal_ ? ", or on another Ctrl-C" : ""));
}

void Attempt::apply(const StopPolicy::Sweep& effect) {
  inspector_.cancel();
  sweep_signal_ = effect.signal;
  look_at_processes();
}

// Only the ends of our own children are announced, so this polls while the job is stopping.
void Attempt::look_at_processes() {
  look_timer_.start(kLookInterval, [this] { look_at_processes(); });
  if (sweep_signal_ == 0) return stopper_.signal_unneeded();
  dispatch(sweep_signal_ == SIGKILL ? stopper_.kill_leftovers() : stopper_.sweep());
}

void Attempt::apply(const StopPolicy::Finish&) {
  stuck_timer_.cancel();
  services_.followers.end_all();
  // From the loop, so that the crash records and signals that came with the last exit are in.
  look_timer_.start(0s, on_swept_ ? on_swept_ : [this] { gather_evidence(); });
}

// The kernel announces no change of state, so this polls, and only when it was asked for.
void Attempt::watch_for_stuck_ranks() {
  const auto now = os::Clock::now();
  const RankSet::Live live = ranks_.live();
  for (size_t i = 0; i < live.pids.size(); ++i) {
    const int rank = live.ranks[i];
    const auto process = os::read_process(live.pids[i]);
    if (!process || process->state != 'D') {
      stuck_since_.erase(rank);
      continue;
    }
    const auto stuck_for = now - stuck_since_.emplace(rank, now).first->second;
    if (stuck_for < *settings_.uninterruptible_timeout) continue;
    return fail(
        {.id = cause_id::kUnkillableRank,
         .severity = Severity::error,
         .summary = fmt::format("rank {} has been stuck in the kernel (state D) for {} s", rank,
                                stuck_for / 1s),
         .evidence = {"TORCHELASTIC_UNINTERRUPTIBLE_STATE_TIMEOUT was reached"},
         .fixes = {"check the node's network filesystems, its GPU driver and its kernel log"}});
  }
  stuck_timer_.start(kStuckCheckInterval, [this] { watch_for_stuck_ranks(); });
}

// The logs and the volumes have a worker each, so that a folder which hangs costs only its part.
void Attempt::gather_evidence() {
  ranks_.each_output(&RankOutput::drain);
  const auto ranks = ranks_.records();
  for (const RankRecord& rank : ranks) evidence_.ranks.push_back(rank.final_outcome());
  evidence_.nodes = {failed_ ? machine_.collect() : NodeEvidence{}};
  // Ranks that ended with 0 may yet turn out to have left another node's ranks waiting.
  if (failed_ || !settings_.only_node) {
    log_reader_.run(
        interrupted_ ? kLogReadDeadlineAfterSignal : kLogReadDeadline,
        [ranks] { return with_files(ranks); },
        [this](const auto& read) {
          if (!read) listener_.say("the log folder does not answer; going on without its files");
          for (size_t i = 0; read && i < read->size(); ++i) {
            evidence_.ranks[i] = (*read)[i].final_outcome();
          }
          finish_if_gathered();
        });
    log_reader_.when_slow([this] { listener_.say("waiting to read the ranks' log files"); });
  }
  if (failed_) {
    const auto look = [folders = settings_.folders, environment = settings_.environment,
                       since = started_at_] {
      return std::pair(measure_volumes(folders), find_flight_recorder_dumps(environment, since));
    };
    inspector_.run(kVolumesDeadline, look, [this](const auto& found) {
      NodeEvidence& node = evidence_.nodes[0];
      if (found) std::tie(node.volumes, node.flight_recorder_dumps) = *found;
      finish_if_gathered();
    });
  }
  if (failed_) read_records();
  finish_if_gathered();
}

// Records matter only where ranks have waited, so other failures are not held up for them.
void Attempt::read_records() {
  if (!policy_->ranks_waited()) return;
  ReaderAnswers answers = answers_.value_or(ReaderAnswers());
  answers.merge(readers_.last_records());
  const auto read = [answers = std::move(answers)] {
    std::map<int, CollectiveRecord> records;
    for (const auto& [local_rank, answer] : answers) records[local_rank] = answer.contents().record;
    return records;
  };
  record_reader_.run(kLogReadDeadline, read, [this](auto records) {
    if (records) records_ = std::move(*records);
    finish_if_gathered();
  });
}

void Attempt::finish_if_gathered() {
  if (log_reader_.busy() || inspector_.busy() || record_reader_.busy()) return;
  for (RankOutcome& rank : evidence_.ranks) {
    if (auto found = records_.extract(*rank.local_rank))
      rank.collectives = std::move(found.mapped());
  }
  for (RankOutcome& rank : evidence_.ranks)
    rank.oom_kill_age = machine_.oom_kill_age(rank.pid.value_or(0));
  listener_.on_finished(std::move(evidence_), !failed_);
}

}  // namespace ddprun
