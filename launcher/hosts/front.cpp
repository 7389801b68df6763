#include "launcher/hosts/front.h"

#include <fmt/format.h>
#include <sys/prctl.h>

#include <algorithm>
#include <csignal>
#include <deque>
#include <thread>

#include "launcher/hosts/host_link.h"
#include "launcher/hosts/host_messages.h"
#include "launcher/job/job_verdict.h"
#include "launcher/job/run_record.h"
#include "launcher/ranks/log_folder.h"
#include "launcher/record/event_hook.h"
#include "launcher/record/final_report.h"
#include "launcher/record/run_history.h"
#include "supervisor/base/text.h"
#include "supervisor/diagnosis/model/cause_ids.h"
#include "supervisor/evidence/crash_listener.h"
#include "supervisor/os/files.h"
#include "supervisor/os/random.h"
#include "supervisor/os/signals.h"
#include "supervisor/os/spawn.h"

namespace ddprun::hosts {
namespace {

using namespace std::chrono_literals;
using Stage = HostLink::Stage;

constexpr size_t kMaxOwnProgramBytes = 1 << 30;
constexpr int kLoginsAtOnce = 8;  // by default, a jump host's sshd drops some beyond 10
constexpr auto kSayWaitingForHostsAfter = 5s;
constexpr auto kOtherFailuresWait = 3s;  // so that one run names all the bad hosts
constexpr auto kFollowersWait = 5s;
constexpr auto kConsoleStalledAfter = 2s;
constexpr auto kReportFolderDeadline = 2s;
constexpr auto kStopWait = 30s;  // on top of the shutdown timeout

std::string job_frames(const HostPlan& plan) {
  std::string frames;
  for (const auto& [name, value] : plan.carried)
    frames += Frame{Frame::Kind::variable, fmt::format("{}={}", name, value)}.encode();
  for (const std::string& word : plan.spec.line.words)
    frames += Frame{Frame::Kind::word, word}.encode();
  return frames + Frame{Frame::Kind::folder, plan.folder}.encode();
}

/// From a process outside the terminal's reach, so that Ctrl-Z is not taken for a lost connection.
void send_heartbeats(const std::vector<int>& inputs, rdzv::Duration interval, pid_t front) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::setsid();
  os::block_all_signals();
  for (int standard = 0; standard < 3; ++standard) ::close(standard);
  const std::string beat = Frame{Frame::Kind::heartbeat, ""}.encode();
  while (::getppid() == front) {
    for (const int input : inputs) std::ignore = ::write(input, beat.data(), beat.size());
    std::this_thread::sleep_for(interval);
  }
}

class Front {
 public:
  Front(os::EventLoop& loop, JobProcesses& processes, HostPlan plan)
      : plan_(std::move(plan)),
        console_(loop),
        followers_(loop, console_),
        services_{loop, reaper_, console_, followers_, processes},
        signals_(loop, plan_.spec.stop_signals, [this](const auto& signal) { on_signal(signal); }),
        messages_(console_, plan_.spec.environment, plan_.spec.log_events),
        host_messages_(loop, console_, plan_.hosts),
        final_report_(services_, messages_, plan_.spec, report_folder_),
        record_(plan_.spec,
                {os::Clock::now(), std::chrono::system_clock::now(), os::random_name(8)}),
        history_(loop, plan_.spec.environment),
        hook_(loop, plan_.spec, [this](const std::string& text) { messages_.say(text); }),
        worker_(loop),
        timer_(loop),
        console_timer_(loop) {
    console_.on_loss([this](const std::string& why) { announce(OutputLost{why}); });
    for (size_t i = 0; i < plan_.hosts.size(); ++i) {
      nodes_.emplace_back().link.emplace(
          loop, plan_, plan_.hosts[i], console_,
          HostLink::Listener{[this] { open_more(); },
                             [=, this](const HostFacts& facts) { on_ready(i, facts); },
                             [=, this](const Frame& frame) { on_frame(i, frame); },
                             [=, this](const Finding& why) { on_failure(i, why); }});
    }
  }

  int run() {
    final_report_.replace_stale_report(record_.unfinished());
    worker_.run(
        std::nullopt,
        [] { return os::read_file("/proc/self/exe", kMaxOwnProgramBytes).value_or(""); },
        [this](auto program) {
          parcel_ =
              std::make_shared<Parcel>(Parcel{std::move(program).value_or(""), job_frames(plan_)});
          open_more();
        });
    timer_.start(kSayWaitingForHostsAfter, [this] { say_waiting(); });
    services_.loop.run();
    return exit_status_;
  }

 private:
  struct Node {
    std::optional<HostLink> link;
    HostFacts facts;
    bool has_reported = false;
  };
  enum class Phase { connecting, running, ended };

  void announce(const JobEvent& event) {
    messages_.hear(event);
    final_report_.hear(event);
    history_.hear(event);
    hook_.hear(event);
  }

  auto count_in(Stage stage) const {
    return std::ranges::count(nodes_, stage, [](const Node& node) { return node.link->stage(); });
  }

  // Before the launchers start.

  void open_more() {
    auto room = kLoginsAtOnce - count_in(Stage::logging_in);
    for (Node& node : nodes_) {
      if (node.link->stage() != Stage::idle || room <= 0) continue;
      node.link->open(parcel_);
      if (node.link->stage() == Stage::logging_in) --room;
    }
  }

  void say_waiting() {
    std::vector<std::string> logins;
    std::vector<std::string> copies;
    for (size_t i = 0; i < nodes_.size(); ++i) {
      const Stage stage = nodes_[i].link->stage();
      if (stage < Stage::ready)
        (stage <= Stage::logging_in ? logins : copies).push_back(plan_.hosts[i].name);
    }
    if (!logins.empty()) messages_.say("waiting for ssh to log in to " + list_hosts(logins));
    if (!copies.empty())
      messages_.say("waiting for the copy of ddprun to start on " + list_hosts(copies));
  }

  void on_ready(size_t index, const HostFacts& facts) {
    nodes_[index].facts = facts;
    start_if_settled();
  }

  void start_if_settled() {
    if (count_in(Stage::ready) + count_in(Stage::closed) < std::ssize(nodes_)) return;
    if (!failures_.empty()) return end();
    phase_ = Phase::running;
    timer_.cancel();
    std::vector<HostFacts> facts;
    for (const Node& node : nodes_) facts.push_back(node.facts);
    const rdzv::Config& config = plan_.spec.rendezvous;
    Start start{.place = {.nodes = static_cast<int>(nodes_.size()),
                          .master_addr = plan_.master_addr.value_or(
                              choose_master_address(facts, config.host_name)),
                          .master_port = plan_.master_port.value_or(facts[0].free_port)},
                .merges_streams = console_.merged(),
                .heartbeat_ms = config.timeouts.heartbeat.count(),
                .silence_limit_ms = config.timeouts.silence_limit.count()};
    std::vector<int> inputs;
    for (size_t i = 0; i < nodes_.size(); ++i) {
      start.place.node_rank = static_cast<int>(i);
      start.place.slots = plan_.hosts[i].slots.value_or(0);
      nodes_[i].link->start(start);
      inputs.push_back(nodes_[i].link->input());
    }
    const auto beating = os::fork_helper(inputs, [&, front = ::getpid()] {
      send_heartbeats(inputs, config.timeouts.heartbeat, front);
    });
    if (!beating) stop_for({cause_id::kLaunchFailed, Severity::error, beating.error().message});
  }

  // While they run.

  void on_frame(size_t index, const Frame& frame) {
    using enum Frame::Kind;
    if (frame.kind == out || frame.kind == err) show_output(nodes_[index], frame);
    if (frame.kind == message) host_messages_.add(index, frame.payload);
    if (frame.kind == report) on_report(index, frame.payload);
    if (frame.kind != exit) return;
    const std::string& name = plan_.hosts[index].name;
    nodes_[index].link->close();
    // One that has only just started dies of a stop signal without a word.
    if (!nodes_[index].has_reported && !stopping_ && !interruption_) {
      stop_for({cause_id::kNodeLost,
                Severity::error,
                fmt::format("the launcher on {} {}", name, frame.payload),
                {},
                {"read that host's kernel log, and ask who else uses it"},
                name});
    }
    end_if_all_closed();
  }

  void show_output(Node& node, const Frame& frame) {
    ConsoleStream& stream = frame.kind == Frame::Kind::out ? console_.out() : console_.err();
    // The ranks then get the broken pipe that they would get on this machine.
    if (stream.reader_gone())
      return node.link->send({Frame::Kind::close_output, {static_cast<char>(frame.kind)}});
    if (!console_stalled_ || !stream.full()) return stream.write(&node, frame.payload);
    if (!std::exchange(has_dropped_output_, true))
      announce(OutputLost{"the console: nothing read it after the stop signal"});
  }

  // A launcher that was cut off has a verdict of its own, so the coordinator's goes first.
  void on_report(size_t index, const std::string& payload) {
    nodes_[index].has_reported = true;
    if (stopping_ || (report_ && index != 0)) return;
    report_ = decode_verdict(payload, plan_.hosts[index].name, built_in_catalogue());
    if (!report_->root_cause || interruption_) return;
    if (report_->outcome != Outcome::refused)
      return timer_.start(kFollowersWait, [this] { stop_the_rest(); });
    report_->root_cause->notes.push_back("this was found on " + report_->root_cause->host);
    stop_the_rest();
  }

  void on_failure(size_t index, const Finding& why) {
    if (phase_ == Phase::connecting) {
      if (failures_.empty()) timer_.start(kOtherFailuresWait, [this] { end(); });
      failures_.push_back(why);
      open_more();
      return start_if_settled();
    }
    if (has_own_ending() || nodes_[index].has_reported) {
      messages_.say(why.summary + ", so the end of its output may be missing");
    } else {
      stop_for(why);
    }
    end_if_all_closed();
  }

  // An agent that has lost us stops its launcher, which the others may report before we know why.
  bool has_own_ending() const { return report_ && report_->outcome != Outcome::interrupted; }

  void stop_for(const Finding& why) {
    if (!has_own_ending()) failures_.push_back(why);
    stop_the_rest();
  }

  // What they report from now on is our doing.
  void stop_the_rest() {
    if (std::exchange(stopping_, true)) return;
    for (Node& node : nodes_) {
      if (!node.has_reported) node.link->send({Frame::Kind::signal, std::to_string(SIGTERM)});
    }
  }

  void on_signal(const os::ReceivedSignal& signal) {
    const int number = signal.number;
    if (number == SIGCHLD) return reaper_.reap();
    const bool stops = number == SIGTERM || number == SIGINT || number == SIGHUP ||
                       number == SIGQUIT || std::ranges::count(plan_.spec.stop_signals, number) > 0;
    if (!stops && number != SIGUSR1 && number != SIGUSR2) return;
    if (is_echo(signal)) return;
    for (Node& node : nodes_) node.link->send({Frame::Kind::signal, std::to_string(number)});
    if (!stops) return;
    const bool repeated = interruption_.has_value();
    if (!repeated) {
      interrupted_at_ = os::Clock::now();
      interruption_ = {.signal = number, .from_terminal = signal.from_kernel};
      if (!signal.from_kernel)
        interruption_->sender = identify_sender(signal.sender_pid, signal.sender_uid);
    }
    if (phase_ == Phase::connecting) return end();
    if (phase_ == Phase::ended) return final_report_.hurry(repeated && number == SIGINT);
    if (repeated) return;
    timer_.start(plan_.spec.shutdown_timeout + kStopWait, [this] { end(); });
    watch_console();
  }

  // The verdict comes behind the output, so a console that nobody reads would hold it up.
  void watch_console() {
    const auto written = [this] {
      return console_.out().bytes_written() + console_.err().bytes_written();
    };
    console_timer_.start(kConsoleStalledAfter, [this, written, before = written()] {
      console_stalled_ =
          written() == before && (console_.out().backed_up() || console_.err().backed_up());
      if (!console_stalled_) return watch_console();
      for (Node& node : nodes_) node.link->outrun_console();
    });
  }

  // Wrappers such as `timeout` and `uv run` pass on a Ctrl-C that we have already had.
  bool is_echo(const os::ReceivedSignal& signal) const {
    if (!interruption_ || interruption_->signal != signal.number) return false;
    const auto gap = os::Clock::now() - interrupted_at_;
    return gap < 10ms || (interruption_->from_terminal != signal.from_kernel && gap < 1s);
  }

  // The end.

  void end_if_all_closed() {
    if (count_in(Stage::closed) == std::ssize(nodes_)) end();
  }

  Report report_of_failures() const {
    const Outcome outcome = phase_ == Phase::connecting ? Outcome::refused : Outcome::failed;
    Report report = report_from_finding(failures_[0], outcome, built_in_catalogue());
    report.findings = failures_;
    for (size_t i = 1; i < failures_.size(); ++i)
      report.root_cause->notes.push_back("also, " + failures_[i].summary);
    return report;
  }

  Report report_of_interruption() const {
    const NodeEvidence here{.host = plan_.spec.rendezvous.host_name, .interruption = interruption_};
    Report own = make_report({.nodes = {here}}, built_in_catalogue());
    if (!report_) return own;
    // The hosts know the ranks, but only we know where the signal came from.
    Report report = *report_;
    Verdict& verdict = *report.root_cause;
    verdict.summary = own.root_cause->summary;
    verdict.host = own.root_cause->host;
    if (!verdict.evidence.empty()) verdict.evidence[0] = own.root_cause->evidence.at(0);
    return report;
  }

  Report choose_report() const {
    if (!failures_.empty()) return report_of_failures();
    return interruption_ && !has_own_ending() ? report_of_interruption() : report_.value();
  }

  void end() {
    if (phase_ == Phase::ended) return;
    Report report = choose_report();
    if (!report.run && report_) {
      report.run = report_->run;
      report.attempts = report_->attempts;
    }
    if (!report.run) report = record_.complete(report, os::Clock::now());
    // Once the hosts' launchers run, one of them tells --on-event of the end.
    const bool speaks_for_job = phase_ == Phase::connecting;
    phase_ = Phase::ended;
    exit_status_ = report.exit_code;
    timer_.cancel();
    for (Node& node : nodes_) node.link->close();
    host_messages_.flush();
    worker_.run(
        kReportFolderDeadline,
        [spec = plan_.spec, is_needed = report.root_cause.has_value()] {
          return is_needed ? make_run_folder(spec) : std::string();
        },
        [=, this](const auto& folder) {
          if (folder && *folder) report_folder_ = **folder;
          announce(JobEnded{report, {}, speaks_for_job});
          history_.when_done([this] {
            hook_.when_done([this] { final_report_.when_done([this] { services_.loop.stop(); }); });
          });
          if (interruption_) final_report_.hurry(false);
        });
  }

  const HostPlan plan_;
  os::Reaper reaper_;
  Console console_;
  LogFollowers followers_;
  Services services_;
  os::SignalReader signals_;
  Messages messages_;
  HostMessages host_messages_;
  std::string report_folder_;
  FinalReport final_report_;
  RunRecord record_;
  RunHistory history_;
  EventHook hook_;
  os::Worker worker_;
  os::Timer timer_;
  os::Timer console_timer_;

  std::shared_ptr<const Parcel> parcel_;
  std::deque<Node> nodes_;
  Phase phase_ = Phase::connecting;
  bool stopping_ = false;
  bool console_stalled_ = false;
  bool has_dropped_output_ = false;
  std::vector<Finding> failures_;  // that we saw ourselves
  std::optional<Report> report_;
  std::optional<Interruption> interruption_;
  os::Clock::time_point interrupted_at_;
  int exit_status_ = 1;
};

}  // namespace

int run_front(os::EventLoop& loop, HostPlan plan) {
  JobProcesses processes;
  const int status = Front(loop, processes, std::move(plan)).run();
  processes.dismiss_guard();
  return status;
}

}  // namespace ddprun::hosts
