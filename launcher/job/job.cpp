#include "launcher/job/job.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <csignal>

#include "launcher/job/slurm_ending.h"
#include "launcher/ranks/log_folder.h"
#include "launcher/ranks/rank_plan.h"
#include "launcher/record/report_files.h"
#include "supervisor/base/text.h"
#include "supervisor/os/random.h"

namespace ddprun {

Job::Job(os::EventLoop& loop, JobProcesses& processes, JobSpec spec)
    : spec_(std::move(spec)),
      console_(loop),
      followers_(loop),
      services_{loop, reaper_, console_, followers_, processes},
      messages_(console_, spec_.environment, spec_.log_events),
      signals_(loop, spec_.stop_signals, [this](const auto& signal) { on_signal(signal); }),
      status_server_(loop, [this] { return describe_job(); }),
      rank_environment_(common_environment(spec_)),
      patience_(loop) {}

int Job::run() {
  if (const auto obstacle = set_up()) spec_.findings.push_back(*obstacle);
  signals_.read_pending();
  if (phase_ != Phase::ending) check();
  services_.loop.run();

  std::vector<PipedStream::Unfinished> unfinished;
  if (attempt_ && exit_code_ == 0) {
    attempt_->ranks().each_output(
        [&](RankOutput& output) { output.release_unfinished(unfinished); });
  }
  relay_in_background(std::move(unfinished));
  return exit_code_;
}

std::optional<Finding> Job::set_up() {
  rank_environment_[kJobVariable] = services_.processes.job_mark();
  if (spec_.crash_capture) set_up_capture();
  if (lookup(spec_.environment, "TORCHELASTIC_ENABLE_FILE_TIMER") == "1") set_up_timer_file();
  const auto folder = make_run_folder(spec_);
  if (folder) run_folder_ = *folder;
  if (!run_folder_.empty() || !spec_.output.needs_files()) return std::nullopt;
  if (folder) {
    return Finding{
        "log-dir-unwritable",
        Severity::warning,
        "no temporary folder is writable, so output goes to the console without prefixes",
        {},
        {"give --log-dir a writable folder"}};
  }
  return Finding{"log-dir-unwritable",
                 Severity::error,
                 "cannot make the log folder " + folder.error().message,
                 {},
                 {"give --log-dir a writable folder"}};
}

void Job::set_up_capture() {
  const bool in_container =
      spec_.platform == Platform::docker || spec_.platform == Platform::kubernetes;
  const bool job_ends_with_us = ::getpid() == 1 || (in_container && ::getppid() == 1);
  crashes_.emplace(services_.loop, [this](ReceivedCrash crash) {
    if (attempt_) attempt_->ranks().add_crash(std::move(crash));
  });
  if (!crashes_->socket_name().empty()) {
    capture_library_ = extract_capture_library(spec_.environment, job_ends_with_us);
  }
  if (!capture_library_)
    return messages_.trace("crash capture is off: no folder can hold its library");
  enable_capture(rank_environment_, *capture_library_, crashes_->socket_name());
}

void Job::set_up_timer_file() {
  const std::string path =
      lookup(spec_.environment, "TORCHELASTIC_TIMER_FILE")
          .value_or(temporary_folder(spec_.environment) + "/watchdog_timer_" + os::random_uuid());
  auto file = TimerFile::create(services_.loop, path,
                                [this](const auto& timer) { on_timer_expired(timer); });
  if (!file) return messages_.say("the watchdog is off: cannot make " + file.error().message);
  timer_file_ = std::move(*file);
  rank_environment_["TORCHELASTIC_TIMER_FILE"] = path;
}

void Job::on_timer_expired(const TimerFile::Timer& timer) {
  // The pid is only a claim, so nothing outside the job is signalled for it.
  const auto rank = phase_ == Phase::running ? attempt_->ranks().rank_of(timer.pid) : std::nullopt;
  if (!rank || attempt_->stopping()) return;
  const std::string what =
      fmt::format("rank {} overran its watchdog timer '{}'", *rank, timer.scope);
  if (timer.signal <= 0) return messages_.say(what);
  ::kill(timer.pid, timer.signal);
  attempt_->fail(
      {"watchdog-timeout",
       Severity::error,
       what,
       {fmt::format("pid {} was sent {}, as it had asked", timer.pid, signal_name(timer.signal))},
       {"find what blocks in that scope, or give its timer longer"}});
}

void Job::on_signal(const os::ReceivedSignal& signal) {
  const int number = signal.number;
  const bool running = phase_ == Phase::running;
  if (number == SIGCHLD) {
    if (crashes_) crashes_->read_pending();
    reaper_.reap();
    if (running) attempt_->children_changed();
  } else if (number == SIGTERM || number == SIGINT || number == SIGHUP || number == SIGQUIT ||
             std::ranges::count(spec_.stop_signals, number) > 0) {
    interrupt(signal);
  } else if (running && number == SIGWINCH) {
    attempt_->ranks().each_output(&RankOutput::follow_window_size);
  } else if (running && number == SIGCONT) {
    attempt_->resumed();
  } else if (running) {
    messages_.trace(fmt::format("passing {} on to the ranks", signal_name(number)));
    attempt_->ranks().signal_ranks(number);
  }
}

void Job::interrupt(const os::ReceivedSignal& signal) {
  const bool repeated = interruption_.has_value();
  if (!repeated) {
    messages_.trace(fmt::format("stopping on {}", signal_name(signal.number)));
    interruption_ = {.signal = signal.number, .from_terminal = signal.from_kernel};
    if (!signal.from_kernel)
      interruption_->sender = identify_sender(signal.sender_pid, signal.sender_uid);
  }
  if (phase_ == Phase::ending) return last_words_->hurry(repeated && signal.number == SIGINT);
  if (phase_ == Phase::running) return attempt_->interrupt(signal.number, signal.from_kernel);
  // We told the other nodes of the first signal, and their verdict is worth the short wait.
  if (phase_ == Phase::judging && repeated && signal.number != SIGINT) return;
  if (phase_ != Phase::judging) evidence_ = {.findings = findings_};
  evidence_.nodes = {describe_node(evidence_.nodes.empty() ? NodeEvidence{} : evidence_.nodes[0])};
  end_alone();
}

NodeEvidence Job::describe_node(NodeEvidence node) {
  node.host = spec_.rendezvous.host_name;
  node.platform = spec_.platform;
  node.visible_gpus = checked_ ? checked_->visible_gpus : std::nullopt;
  node.interpreter = spec_.entry.interpreter;
  node.crash_capture = capture_library_.has_value();
  if (spec_.output.needs_files()) node.log_folder = run_folder_;
  if (interruption_ && !node.interruption) {
    node.interruption = interruption_;
    add_slurm_evidence(*node.interruption, spec_.environment);
  }
  return node;
}

JobStatus Job::describe_job() {
  constexpr const char* kStates[] = {"checking", "meeting", "running", "waiting", "ending"};
  JobStatus status{
      .pid = ::getpid(),
      .id = spec_.rendezvous.run_id,
      .command = fmt::format("{} {}", spec_.entry.target, fmt::join(spec_.entry.arguments, " ")),
      .interpreter = spec_.entry.interpreter,
      .state = kStates[static_cast<int>(phase_)],
      .max_restarts = spec_.rendezvous.max_restarts,
      .running_seconds = std::chrono::duration<double>(os::Clock::now() - began_).count()};
  if (spec_.entry.arguments.empty()) status.command.pop_back();
  if (assignment_) {
    status.attempt = assignment_->restart_count;
    status.node_rank = assignment_->node_rank;
    status.nodes = assignment_->node_count;
    status.world_size = assignment_->world_size;
  }
  if (attempt_) status.ranks = attempt_->ranks().status();
  if (phase_ == Phase::running && attempt_->stopping()) status.state = "stopping";
  return status;
}

/// Where the ranks succeeded, the attempt left their daemons alone, but the job has failed since.
void Job::end_leftovers() {
  if (attempt_ && attempt_->succeeded()) services_.processes.kill_all();
}

void Job::end_alone() { end_with(make_report(evidence_, built_in_catalogue())); }

void Job::end_with(Report report) {
  phase_ = Phase::ending;
  task_.reset();
  patience_.cancel();
  preloader_.reset();
  exit_code_ = report.exit_code;
  if (exit_code_ != 0) end_leftovers();
  report.attempts = attempts_;
  if (report.root_cause && console_.out().reader_gone()) {
    auto& notes = report.root_cause->notes;
    notes.emplace(notes.begin(),
                  "the reader of the job's output went away, which breaks the ranks' writes");
  }
  messages_.trace(fmt::format("the job has ended with status {}", exit_code_));

  const SavedReport saved = save_report(report, spec_, run_folder_, evidence_.ranks);
  std::string text;
  for (const std::string& problem : saved.problems) text += "ddprun: " + printable(problem) + "\n";
  text += report_to_text(report, messages_.colour());
  if (report.root_cause && !saved.path.empty())
    text += "report: " + printable(saved.path, 4096) + "\n";

  unfinished_endings_ = session_ ? 2 : 1;
  if (session_) session_->close([this] { stop_loop_if_done(); });
  last_words_.emplace(services_.loop, console_, followers_, messages_, text,
                      [this] { stop_loop_if_done(); });
  if (interruption_) last_words_->hurry(false);
}

void Job::stop_loop_if_done() {
  if (--unfinished_endings_ == 0) services_.loop.stop();
}

}  // namespace ddprun
