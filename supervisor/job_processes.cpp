#include "supervisor/job_processes.h"

#include <fcntl.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "supervisor/base/strings.h"
#include "supervisor/os/files.h"
#include "supervisor/os/random.h"
#include "supervisor/os/signals.h"
#include "supervisor/os/spawn.h"

namespace ddprun {
namespace {

// The pauses grow, and add up to 4 s: torch_shm_manager waits 2 s before it cleans up.
constexpr int kGuardPasses = 20;
constexpr std::chrono::milliseconds kGuardPause{20};

void kill_job(const std::set<pid_t>& sessions, const std::string& mark_entry) {
  // A process may fork while we look, so look again until nothing is found.
  for (int pass = 1; pass <= kGuardPasses; ++pass) {
    const auto all = os::list_processes();
    if (all.empty()) {  // there is no /proc
      for (const pid_t leader : sessions) ::kill(-leader, SIGKILL);
    }
    const auto members = os::with_descendants(all, [&](const auto& process) {
      return sessions.contains(process.session) ||
             os::has_environment_entry(process.pid, mark_entry);
    });
    if (members.empty()) return;
    for (const auto& process : members) {
      if (pass == kGuardPasses || !cleans_up_after_ranks(process)) ::kill(process.pid, SIGKILL);
    }
    std::this_thread::sleep_for(pass * kGuardPause);
  }
}

/// Reads pids until the launcher is gone: positive adds a session, negative removes one.
void guard(int from_launcher, const std::string& mark_entry) {
  ::setsid();
  os::rename_self("rank-guard");  // so that `pkill -9 -f ddprun` spares it
  os::block_all_signals();
  for (int standard = 0; standard < 3; ++standard) ::close(standard);
  std::set<pid_t> sessions;
  for (pid_t message = 0; ::read(from_launcher, &message, sizeof message) == sizeof message;) {
    if (message > 0) sessions.insert(message);
    sessions.erase(-message);
  }
  kill_job(sessions, mark_entry);
}

bool has_children() {
  siginfo_t info{};
  return ::waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
}

}  // namespace

bool cleans_up_after_ranks(const os::ProcessInfo& process) {
  return process.name == "torch_shm_manag" ||
         os::read_command_line(process.pid)
                 .find("from multiprocessing.resource_tracker import main") != std::string::npos;
}

JobProcesses::JobProcesses() : mark_(os::random_name(16)) {
  if (has_children()) {
    const auto is_child = [](const auto& process) { return process.parent == ::getpid(); };
    for (const auto& process : os::with_descendants(os::list_processes(), is_child)) {
      inherited_.insert(process.pid);
    }
  }
  if (::getpid() == 1) return;  // the kernel ends everything with PID 1
  auto pipe = os::make_pipe();
  if (!pipe) return;
  const int fd = pipe->read.get();
  const auto pid = os::fork_helper({fd}, [&] { guard(fd, kJobVariable + ("=" + mark_)); });
  if (!pid) return;
  guard_ = *pid;
  spare(guard_);
  to_guard_ = std::move(pipe->write);
  ::fcntl(to_guard_.get(), F_SETFL, O_NONBLOCK);
}

void JobProcesses::dismiss_guard() {
  const bool still_ours = guard_ > 0 && ::waitpid(guard_, nullptr, WNOHANG) == 0;
  if (still_ours && ::kill(guard_, SIGKILL) == 0) ::waitpid(guard_, nullptr, 0);
}

bool JobProcesses::guard_was_sent(int signal) const {
  constexpr std::string_view kKey = "ShdPnd:";
  const std::string status =
      os::read_file("/proc/" + std::to_string(guard_) + "/status").value_or("");
  for (const std::string_view line : split(status, '\n')) {
    if (!line.starts_with(kKey)) continue;
    const uint64_t pending = to_integer<uint64_t>(trim(line.substr(kKey.size())), 16).value_or(0);
    return (pending >> (signal - 1) & 1) != 0;
  }
  return false;
}

void JobProcesses::add_session(pid_t leader) { tell_guard(leader); }
void JobProcesses::remove_session(pid_t leader) { tell_guard(-leader); }

void JobProcesses::tell_guard(pid_t message) {
  [[maybe_unused]] const ssize_t written = ::write(to_guard_.get(), &message, sizeof message);
}

std::vector<os::ProcessInfo> JobProcesses::list() const {
  const pid_t self = ::getpid();
  const pid_t own_session = ::getsid(0);
  return os::with_descendants(os::list_processes(), [&](const os::ProcessInfo& process) {
    // Ranks lead sessions of their own, so nothing of theirs can be in ours.
    return process.parent == self && process.session != own_session &&
           !spared_.contains(process.pid) && !spared_.contains(process.session) &&
           !inherited_.contains(process.pid);
  });
}

}  // namespace ddprun
