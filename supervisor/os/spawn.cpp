#include "supervisor/os/spawn.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <csignal>

#include "supervisor/os/fd.h"
#include "supervisor/os/files.h"
#include "supervisor/os/signals.h"

namespace ddprun::os {
namespace {

const rlimit& original_descriptor_limit() {
  static const rlimit limit = [] {
    rlimit current{};
    ::getrlimit(RLIMIT_NOFILE, &current);
    return current;
  }();
  return limit;
}

std::vector<std::string> assignments_in(const Environment& environment) {
  std::vector<std::string> assignments;
  assignments.reserve(environment.size());
  for (const auto& [name, value] : environment) assignments.push_back(name + "=" + value);
  return assignments;
}

/// Shared with the child until it executes the program, so it can say which step failed.
struct ExecPlan {
  const char* program;
  ExecStrings argv;
  ExecStrings envp;
  Stdio stdio;
  std::vector<cpu_set_t> cpus;
  pid_t parent;
  const char* failed_step = nullptr;
  int error = 0;
};

bool place_descriptor(int from, int to) {
  if (from < 0) return true;
  return from == to ? ::fcntl(to, F_SETFD, 0) == 0 : ::dup2(from, to) == to;
}

const char* prepare_and_exec(const ExecPlan& plan) {
  if (::setsid() < 0) return "cannot make a session for ";
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != plan.parent) return "lost the launcher before ";
  if (!place_descriptor(plan.stdio.out, 1) || !place_descriptor(plan.stdio.err, 2) ||
      !place_descriptor(plan.stdio.extra, 3)) {
    return "cannot redirect the output of ";
  }
  close_from(plan.stdio.extra < 0 ? 3 : 4);
  restore_descriptor_limit();
  if (!plan.cpus.empty() &&
      ::sched_setaffinity(0, plan.cpus.size() * sizeof(cpu_set_t), plan.cpus.data()) != 0) {
    return "cannot set the CPUs of ";
  }
  restore_signals();
  ::execve(plan.program, plan.argv.pointers(), plan.envp.pointers());
  return "cannot execute ";
}

// vfork copies no page tables. It is safe here as we have no signal handler that could run on the
// borrowed stack.
[[gnu::noinline]] pid_t vfork_and_exec(ExecPlan& plan) {
  const pid_t pid = ::vfork();  // NOLINT(bugprone-unsafe-functions)
  if (pid == 0) {
    plan.failed_step = prepare_and_exec(plan);
    plan.error = errno;
    ::_exit(127);
  }
  return pid;
}

std::vector<cpu_set_t> cpu_mask(const std::vector<int>& cpus) {
  if (cpus.empty()) return {};
  std::vector<cpu_set_t> mask(*std::max_element(cpus.begin(), cpus.end()) / CPU_SETSIZE + 1);
  for (const int cpu : cpus) CPU_SET_S(cpu, mask.size() * sizeof(cpu_set_t), mask.data());
  return mask;
}

}  // namespace

ExecStrings::ExecStrings(std::vector<std::string> strings) : strings_(std::move(strings)) {
  for (std::string& text : strings_) pointers_.push_back(text.data());
  pointers_.push_back(nullptr);
}

ExecStrings::ExecStrings(const Environment& environment)
    : ExecStrings(assignments_in(environment)) {}

Result<pid_t> spawn(const Command& command, const Stdio& stdio) {
  original_descriptor_limit();
  ExecPlan plan{command.program.c_str(),          ExecStrings(command.argv),
                ExecStrings(command.environment), stdio,
                cpu_mask(command.cpus),           ::getpid()};
  const pid_t pid = vfork_and_exec(plan);
  if (pid < 0) return errno_error("cannot start a process for " + command.program);
  if (plan.failed_step == nullptr) return pid;
  ::waitpid(pid, nullptr, 0);
  errno = plan.error;
  return errno_error(plan.failed_step + command.program);
}

Result<pid_t> fork_helper(std::vector<int> keep, const std::function<void()>& body) {
  std::sort(keep.begin(), keep.end());
  const pid_t pid = ::fork();
  if (pid < 0) return errno_error("cannot start a process");
  if (pid > 0) return pid;
  int next = 3;
  for (const int kept : keep) {
    for (; next < kept; ++next) ::close(next);
    next = std::max(next, kept + 1);
  }
  close_from(next);
  try {
    body();
  } catch (...) {  // unwinding would run the parent's clean-up in the copy
    ::_exit(1);
  }
  ::_exit(0);
}

void become_supervisor() {
  for (int fd = 0; fd < 3; ++fd) {
    if (::fcntl(fd, F_GETFD) < 0) ::open("/dev/null", O_RDWR);
  }
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  rlimit raised = original_descriptor_limit();
  raised.rlim_cur = std::max(raised.rlim_cur, std::min<rlim_t>(raised.rlim_max, 1 << 20));
  ::setrlimit(RLIMIT_NOFILE, &raised);
}

std::optional<uint64_t> inherited_descriptor_limit() {
  const rlim_t limit = original_descriptor_limit().rlim_cur;
  return limit == RLIM_INFINITY ? std::nullopt : std::optional<uint64_t>(limit);
}

void restore_descriptor_limit() { ::setrlimit(RLIMIT_NOFILE, &original_descriptor_limit()); }

}  // namespace ddprun::os
