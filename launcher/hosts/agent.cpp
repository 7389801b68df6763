#include "launcher/hosts/agent.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "launcher/hosts/frames.h"
#include "launcher/hosts/host_plan.h"
#include "supervisor/base/json.h"
#include "supervisor/base/strings.h"
#include "supervisor/base/text.h"
#include "supervisor/os/reaper.h"
#include "supervisor/os/signals.h"
#include "supervisor/os/spawn.h"
#include "supervisor/output/piped_stream.h"

namespace ddprun::hosts {
namespace {

using namespace std::chrono_literals;
using FrameKind = Frame::Kind;

constexpr int kUplinkDescriptor = 3;
constexpr unsigned kSecondsToStart = 3600;  // for all the other hosts to be ready
constexpr auto kRestOfLineWait = 25ms;
constexpr size_t kLongestHeldLine = 1 << 20;
constexpr int kReadsAfterExit = 16;  // enough for the largest pipe; a daemon may write on

/// Bound but not listening: the launcher can take the port, and the kernel gives it to nobody else.
int reserve_port(os::Fd& socket) {
  socket.reset(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET};
  socklen_t size = sizeof address;
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  if (::bind(socket.get(), generic, size) == 0) ::getsockname(socket.get(), generic, &size);
  const int on = 1;
  ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  return ntohs(address.sin_port);
}

class Agent {
 public:
  explicit Agent(os::EventLoop& loop)
      : loop_(loop),
        to_front_(loop, STDOUT_FILENO, false, [] {}),
        signals_(loop, {}, [this](const auto& signal) { on_signal(signal.number); }),
        timer_(loop) {
    from_front_.emplace(loop, os::Fd(::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)),
                        [this] { read_front(); });
    ::dup2(os::Fd(::open("/dev/null", O_RDONLY)).get(), STDIN_FILENO);  // for the ranks
    to_front_.write(this, kAgentMark);
  }

  void run() {
    loop_.run();
    // A daemon that a successful job left can go on printing.
    std::vector<PipedStream::Unfinished> unfinished;
    for (std::optional<Output>& output : outputs_) {
      if (output && output->watch) unfinished.push_back({output->watch->release(), -1});
    }
    relay_in_background(std::move(unfinished));
  }

 private:
  struct Output {
    Output(FrameKind kind, os::EventLoop& loop) : kind(kind), rest_of_line(loop) {}
    FrameKind kind;
    os::Timer rest_of_line;
    std::optional<os::ReadWatch> watch;
    std::string held;
  };

  void send(const Frame& frame) {
    if (from_front_) to_front_.write(this, frame.encode());
  }

  void read_front() {
    const auto bytes = read_available(from_front_->fd());
    silent_for_ = {};
    orders_.add(bytes.value_or(""));
    while (const auto frame = orders_.next()) obey(*frame);
    if (!bytes || orders_.broken()) lose_front();
  }

  void obey(const Frame& frame) {
    const std::string& text = frame.payload;
    if (frame.kind == FrameKind::variable)
      set_variable(text.substr(0, text.find('=')), text.substr(text.find('=') + 1));
    if (frame.kind == FrameKind::word) words_.push_back(text);
    if (frame.kind == FrameKind::folder) enter_folder(text);
    if (frame.kind == FrameKind::start) start_launcher(codec::unpack<Start>(text).value());
    if (frame.kind == FrameKind::signal && launcher_)
      ::kill(*launcher_, to_integer(text).value_or(0));
    for (std::optional<Output>& output : outputs_) {
      const bool is_meant = output && text == std::string{static_cast<char>(output->kind)};
      if (frame.kind == FrameKind::close_output && is_meant) output->watch.reset();
    }
  }

  void set_variable(const std::string& name, const std::string& value) {
    std::string& own = environment_[name];
    const bool is_search_path = name == "PATH" || name == "LD_LIBRARY_PATH";
    if (!is_search_path || value.ends_with(own)) {
      own = value;
    } else if (!value.empty()) {
      own = value + ":" + own;
    }
  }

  void enter_folder(const std::string& folder) {
    if (::chdir(folder.c_str()) != 0) return send({FrameKind::refusal, std::strerror(errno)});
    environment_["PWD"] = folder;
    HostFacts facts{.name = os::host_name(), .free_port = reserve_port(port_)};
    const std::string connection = lookup(environment_, "SSH_CONNECTION").value_or("");
    if (const auto ends = words(connection); ends.size() == 4) {
      facts.front_address = ends[0];
      facts.own_address = ends[2];
    }
    send({FrameKind::ready, codec::pack(facts)});
  }

  void start_launcher(const Start& start) {
    start_ = start;
    ::alarm(0);
    if (start_.place.node_rank != 0) port_.reset();
    count_silence();
    auto out = os::make_pipe();
    auto err = os::make_pipe();
    auto uplink = os::make_pipe();
    if (!out || !err || !uplink) return finish("could not be started: too many files are open");
    words_.insert(words_.begin(),
                  {"ddprun", kLauncherWord, codec::dump(codec::write(start.place), -1)});
    const int errors = (start_.merges_streams ? out : err)->write.get();
    const auto pid = os::spawn({"/proc/self/exe", words_, environment_},
                               {out->write.get(), errors, uplink->write.get()});
    if (!pid) return finish("could not be started: " + pid.error().message);
    launcher_ = *pid;
    reaper_.watch(*pid, [this](const os::ExitStatus& status) { on_exit(status); });
    relay(outputs_[0], FrameKind::out, std::move(out->read));
    relay(outputs_[1], FrameKind::err, std::move(err->read));
    uplink_.emplace(loop_, std::move(uplink->read), [this] { read_uplink(); });
  }

  void relay(std::optional<Output>& slot, FrameKind kind, os::Fd pipe) {
    Output& output = slot.emplace(kind, loop_);
    output.watch.emplace(loop_, std::move(pipe), [this, &output] {
      if (!from_front_ || !to_front_.full()) return void(read_output(output));
      output.watch->pause();
      to_front_.when_written(&output, [&output] {
        if (output.watch) output.watch->resume();
      });
    });
  }

  // In whole lines, so that those of two hosts do not tear each other.
  bool read_output(Output& output) {
    if (!output.watch) return false;
    const auto bytes = read_available(output.watch->fd());
    if (!bytes) output.watch.reset();
    if (!bytes || bytes->empty()) return false;
    const size_t newline = bytes->rfind('\n');
    const size_t in_lines = newline == std::string::npos ? 0 : newline + 1;
    output.held.append(*bytes, 0, in_lines);
    if (in_lines > 0 || output.held.size() >= kLongestHeldLine) send_held(output);
    output.held.append(*bytes, in_lines);
    if (!output.held.empty() && !output.rest_of_line.pending()) await_rest_of_line(output);
    return true;
  }

  void await_rest_of_line(Output& output) {
    output.rest_of_line.start(kRestOfLineWait, [this, &output] {
      if (to_front_.full()) return await_rest_of_line(output);
      // It may be waiting unread, if we were the slow one.
      const size_t held = output.held.size();
      if (!read_output(output) || output.held.size() == held) send_held(output);
    });
  }

  void send_held(Output& output) {
    output.rest_of_line.cancel();
    if (!output.held.empty()) send({output.kind, std::exchange(output.held, "")});
  }

  bool read_uplink() {
    const auto bytes = uplink_ ? read_available(uplink_->fd()) : std::nullopt;
    if (!bytes) uplink_.reset();
    launcher_frames_.add(bytes.value_or(""));
    while (const auto frame = launcher_frames_.next()) send(*frame);
    return bytes && !bytes->empty();
  }

  // By counting, so that the time for which this host was suspended is not held against the front.
  void count_silence() {
    const std::chrono::milliseconds heartbeat(start_.heartbeat_ms);
    if (silent_for_.count() > start_.silence_limit_ms) return lose_front();
    silent_for_ += heartbeat;
    if (to_front_.flushed()) send({FrameKind::heartbeat, ""});
    timer_.start(heartbeat, [this] { count_silence(); });
  }

  // The output is still read, and dropped, so that ranks which print while they save can finish.
  void lose_front() {
    from_front_.reset();
    timer_.cancel();
    if (!launcher_) return loop_.stop();
    ::kill(*launcher_, SIGTERM);
    for (std::optional<Output>& output : outputs_) {
      if (output->watch) output->watch->resume();
    }
  }

  void on_signal(int number) {
    if (number == SIGCHLD) return reaper_.reap();
    if (number != SIGTERM && number != SIGINT && number != SIGHUP && number != SIGQUIT) return;
    if (!launcher_) return loop_.stop();
    ::kill(*launcher_, number);
  }

  void on_exit(const os::ExitStatus& status) {
    launcher_.reset();
    for (std::optional<Output>& output : outputs_) {
      for (int reads = 0; reads < kReadsAfterExit && read_output(*output);) ++reads;
      send_held(*output);
      to_front_.forget(&*output);
      if (output->watch) output->watch->pause();
    }
    for (bool more = true; more;) more = read_uplink();
    finish(status.signal ? "was killed by " + signal_name(*status.signal)
                         : fmt::format("exited with {}", *status.code));
  }

  void finish(const std::string& how) {
    send({FrameKind::exit, how});
    stop_when_sent();
  }

  void stop_when_sent() {
    if (!from_front_ || to_front_.flushed()) return loop_.stop();
    to_front_.when_written(this, [this] { stop_when_sent(); });
  }

  os::EventLoop& loop_;
  os::Reaper reaper_;
  ConsoleStream to_front_;
  std::optional<os::ReadWatch> from_front_;  // unset once the front is lost
  FrameReader orders_;
  os::SignalReader signals_;
  os::Timer timer_;
  std::chrono::milliseconds silent_for_{};

  Environment environment_ = os::current_environment();
  std::vector<std::string> words_;
  os::Fd port_;
  Start start_;
  std::optional<pid_t> launcher_;
  std::array<std::optional<Output>, 2> outputs_;
  std::optional<os::ReadWatch> uplink_;
  FrameReader launcher_frames_;
};

}  // namespace

int run_agent(os::EventLoop& loop) {
  ::prctl(PR_SET_PDEATHSIG, 0);  // on the front's own machine too, the ranks get their time to stop
  ::prctl(PR_SET_NAME, "ddprun-agent");
  ::signal(SIGALRM, SIG_DFL);
  ::alarm(kSecondsToStart);
  Agent(loop).run();
  return 0;
}

Result<JobSpec, UsageError> read_spec_from_agent(std::vector<std::string> words,
                                                 Environment environment) {
  ::prctl(PR_SET_NAME, "ddprun");
  Place place;
  codec::read(codec::parse(words.at(0)), place, "place");
  words.erase(words.begin());
  const auto line = parse_command_line(words, environment, Purpose::run);
  if (!line) return line.error();
  // The front writes these files, and a ddprun that a rank starts must not start the hosts again.
  for (const char* name : {"TORCHELASTIC_ERROR_FILE", "DDPRUN_HOSTFILE"}) environment.erase(name);
  CommandLine own = line_for(*line, place);
  own.flags.erase(Flag::report);
  own.flags.erase(Flag::termination_log);
  return read_job_spec(own, environment, {});
}

// These writes do not block for long, as the agent always reads.
Uplink uplink_to_agent() {
  ::fcntl(kUplinkDescriptor, F_SETFD, FD_CLOEXEC);
  const auto send = [](const Frame& frame) { os::write_all(kUplinkDescriptor, frame.encode()); };
  return {[send](std::string_view lines) { send({FrameKind::message, std::string(lines)}); },
          [send](const Report& report) { send({FrameKind::report, report_to_json(report)}); }};
}

}  // namespace ddprun::hosts
