#include "supervisor/os/signals.h"

#include <sys/signalfd.h>

#include <csignal>
#include <system_error>

namespace ddprun::os {
namespace {

bool is_ignored(int number) {
  struct sigaction action{};
  return ::sigaction(number, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

sigset_t held_signals() {
  sigset_t set;
  sigemptyset(&set);
  for (const int number :
       {SIGTERM, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGCHLD, SIGWINCH, SIGCONT}) {
    sigaddset(&set, number);
  }
  if (!is_ignored(SIGHUP)) sigaddset(&set, SIGHUP);  // nohup
  return set;
}

void exit_if_told_to_stop() {
  sigset_t pending;
  ::sigpending(&pending);
  for (const int number : {SIGTERM, SIGINT, SIGQUIT, SIGHUP}) {
    if (sigismember(&pending, number) == 1) ::_exit(128 + number);
  }
}

Fd open_signal_fd(const std::vector<int>& also) {
  sigset_t set = held_signals();
  for (const int number : also) {
    if (number != SIGHUP) sigaddset(&set, number);
  }
  ::sigprocmask(SIG_BLOCK, &set, nullptr);
  return Fd(::signalfd(-1, &set, SFD_CLOEXEC));
}

}  // namespace

void hold_signals() {
  const sigset_t set = held_signals();
  ::sigprocmask(SIG_BLOCK, &set, nullptr);
  ::signal(SIGCHLD, SIG_DFL);  // if it is ignored, the kernel discards exit statuses
  ::signal(SIGPIPE, SIG_IGN);
  ::signal(SIGXFSZ, SIG_IGN);
}

void restore_signals() {
  // torchrun handles the first three, so its ranks never inherit them as ignored.
  for (const int number : {SIGTERM, SIGINT, SIGQUIT, SIGPIPE, SIGXFSZ}) ::signal(number, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
}

void block_all_signals() {
  sigset_t all;
  sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, nullptr);
}

ExitOnStopSignal::ExitOnStopSignal() {
  try {
    thread_ = std::thread([ended = ended_.get_future()] {
      while (ended.wait_for(std::chrono::milliseconds(250)) == std::future_status::timeout) {
        exit_if_told_to_stop();
      }
    });
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the checks name that limit
  }
}

ExitOnStopSignal::~ExitOnStopSignal() {
  ended_.set_value();
  if (thread_.joinable()) thread_.join();
}

std::optional<int> catchable_signal(std::string_view name) {
  constexpr std::pair<std::string_view, int> kCatchable[] = {
      {"SIGHUP", SIGHUP},       {"SIGINT", SIGINT},   {"SIGQUIT", SIGQUIT},   {"SIGABRT", SIGABRT},
      {"SIGUSR1", SIGUSR1},     {"SIGUSR2", SIGUSR2}, {"SIGALRM", SIGALRM},   {"SIGTERM", SIGTERM},
      {"SIGCONT", SIGCONT},     {"SIGTSTP", SIGTSTP}, {"SIGTTIN", SIGTTIN},   {"SIGTTOU", SIGTTOU},
      {"SIGURG", SIGURG},       {"SIGXCPU", SIGXCPU}, {"SIGPROF", SIGPROF},   {"SIGIO", SIGIO},
      {"SIGVTALRM", SIGVTALRM}, {"SIGPWR", SIGPWR},   {"SIGWINCH", SIGWINCH},
  };
  for (const auto& [known, number] : kCatchable) {
    if (name == known) return number;
  }
  if (name == "SIGRTMIN") return SIGRTMIN;
  if (name == "SIGRTMAX") return SIGRTMAX;
  return std::nullopt;
}

SignalReader::SignalReader(EventLoop& loop, const std::vector<int>& also,
                           std::function<void(const ReceivedSignal&)> on_signal)
    : on_signal_(std::move(on_signal)),
      watch_(loop, open_signal_fd(also), [this] { read_pending(); }) {}

void SignalReader::read_pending() {
  signalfd_siginfo info{};
  while (::read(watch_.fd(), &info, sizeof info) == sizeof info) {
    on_signal_({.number = static_cast<int>(info.ssi_signo),
                .from_kernel = info.ssi_code == SI_KERNEL,
                .sender_pid = static_cast<int>(info.ssi_pid),
                .sender_uid = info.ssi_uid});
  }
}

}  // namespace ddprun::os
