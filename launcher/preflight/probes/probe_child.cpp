#include "launcher/preflight/probes/probe_child.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "supervisor/base/strings.h"
#include "supervisor/base/text.h"
#include "supervisor/os/files.h"

namespace ddprun::preflight {
namespace {

using namespace std::chrono_literals;

constexpr int kChannelFd = 3;
constexpr std::chrono::milliseconds kDriverTimeout = 10s;
constexpr std::chrono::milliseconds kDriverStartTimeout = 5min;

/// Without persistence mode, these bring up every GPU in turn.
bool starts_driver(std::string_view step) {
  return contains_any(step, {nvml::kInit.name, nvml::kHandle.name, cuda::kInit.name});
}

void drop_signal_handlers() {
  for (int number = 1; number < SIGRTMIN; ++number) {
    struct sigaction action{};
    if (::sigaction(number, nullptr, &action) != 0) continue;
    if (action.sa_handler != SIG_IGN && action.sa_handler != SIG_DFL) ::signal(number, SIG_DFL);
  }
  // Ctrl-C must end a wait for the driver even while the parent has signals blocked.
  sigset_t stop;
  ::sigemptyset(&stop);
  ::sigaddset(&stop, SIGINT);
  ::sigaddset(&stop, SIGTERM);
  ::sigprocmask(SIG_UNBLOCK, &stop, nullptr);
}

[[noreturn]] void be_probe(pid_t parent, int pipe,
                           const std::function<void(const ProbeChannel&)>& body) noexcept {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != parent) ::_exit(1);
  drop_signal_handlers();
  const rlimit no_core{0, 0};
  ::setrlimit(RLIMIT_CORE, &no_core);

  ::dup2(pipe, kChannelFd);
  ::fcntl(kChannelFd, F_SETFD, FD_CLOEXEC);
  os::close_from(kChannelFd + 1);
  for (int stream = 0; stream < kChannelFd; ++stream) {
    ::close(stream);
    ::open("/dev/null", O_RDWR);
  }

  // Exit handlers run newest first. HAMi's, which gives back its process slot, runs; this one
  // then stops the parent's from running here.
  std::atexit([] { ::_exit(0); });
  body(ProbeChannel(kChannelFd));
  std::exit(0);
}

}  // namespace

std::chrono::milliseconds driver_timeout(const Environment& environment) {
  const std::string text = lookup(environment, "DDPRUN_DRIVER_TIMEOUT").value_or("");
  const double seconds = std::strtod(text.c_str(), nullptr);
  if (!(seconds > 0)) return kDriverTimeout;
  return std::chrono::milliseconds(std::llround(std::clamp(seconds, 0.1, 600.0) * 1000));
}

std::chrono::milliseconds driver_start_timeout(const Environment& environment) {
  const auto per_call = driver_timeout(environment);
  return per_call < kDriverTimeout ? per_call : std::max(per_call, kDriverStartTimeout);
}

std::string format_seconds(Clock::duration duration) {
  const double seconds = std::chrono::duration<double>(duration).count();
  return fmt::format("{:.{}f} s", seconds, seconds < 0.95 ? 1 : 0);
}

ProbeChild::ProbeChild(const std::function<void(const ProbeChannel&)>& body) {
  const pid_t parent = ::getpid();
  auto pipe = os::make_pipe();
  if (pipe) pid_ = ::fork();
  if (pid_ == 0) be_probe(parent, pipe->write.get(), body);
  if (pid_ < 0) {
    start_error_ = os::errno_error("could not be started").message;
    return;
  }
  pipe_ = std::move(pipe->read);
}

ProbeChild::~ProbeChild() {
  reap_within(0s);
  kill();
  reap_within(100ms);
}

void ProbeChild::kill() const {
  if (pid_ > 0) ::kill(pid_, SIGKILL);
}

void ProbeChild::reap_within(Clock::duration patience) {
  const auto deadline = Clock::now() + patience;
  for (auto pause = 20us; pid_ > 0; pause = std::min<decltype(pause)>(pause * 2, 5ms)) {
    int status = 0;
    const pid_t reaped = ::waitpid(pid_, &status, WNOHANG);
    if (reaped > 0) wait_status_ = status;
    if (reaped != 0) pid_ = -1;  // an error means that SIGCHLD is ignored and the child is gone
    if (pid_ < 0 || Clock::now() >= deadline) return;
    std::this_thread::sleep_for(pause);
  }
}

void ProbeChild::receive() {
  if (!messages_.read_from(pipe_.get())) return pipe_.reset();
  while (auto message = messages_.next()) {
    (message->is_result ? answers_.emplace_back() : step_) = std::move(message->text);
    step_started_ = Clock::now();
  }
}

bool ProbeChild::listen(const std::vector<ProbeChild*>& children, Clock::time_point deadline) {
  if (std::ranges::all_of(children, &ProbeChild::ended)) return false;
  std::vector<pollfd> pipes;
  for (const ProbeChild* child : children) pipes.push_back({child->pipe_.get(), POLLIN, 0});
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
  const int ready = ::poll(pipes.data(), pipes.size(), std::max<int>(0, left.count()));
  if (ready <= 0) return ready < 0 && errno == EINTR;
  for (size_t i = 0; i < children.size(); ++i) {
    if (pipes[i].revents != 0) children[i]->receive();
  }
  return true;
}

bool ProbeChild::await_answer(Clock::duration per_step, Clock::duration total,
                              const std::function<void()>& on_slow, Clock::duration start_up) {
  const auto usual = std::min<Clock::duration>(per_step / 2, 5s);
  auto slow_at = on_slow ? started_ + usual : Clock::time_point::max();
  while (answers_.empty() && !ended()) {
    auto deadline = std::min(step_started_ + per_step, started_ + start_up + total);
    if (starts_driver(step_)) deadline = std::max(deadline, started_ + start_up);
    if (listen({this}, std::min(deadline, slow_at))) continue;
    if (deadline <= slow_at) break;
    on_slow();
    slow_at = Clock::time_point::max();
  }
  return !answers_.empty();
}

void ProbeChild::await_end(Clock::time_point deadline) {
  while (listen({this}, deadline)) {
  }
}

std::string ProbeChild::trouble() {
  if (!start_error_.empty()) return start_error_;
  const bool closed_pipe = ended();
  reap_within(closed_pipe ? 1s : 0s);
  if (wait_status_ && WIFSIGNALED(*wait_status_)) {
    return fmt::format("died of {} in {}", signal_name(WTERMSIG(*wait_status_)), step_);
  }
  if (closed_pipe || wait_status_) return "exited in " + step_;
  return fmt::format("was still in {} after {}", step_, format_seconds(age()));
}

}  // namespace ddprun::preflight
