#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/base/result.h"
#include "supervisor/os/environment.h"

namespace ddprun::os {

struct Command {
  std::string program;  // a path
  std::vector<std::string> argv;
  Environment environment;
  std::vector<int> cpus;  // empty keeps our affinity
};

/// Arguments or variables as `execve` takes them.
class ExecStrings {
 public:
  explicit ExecStrings(std::vector<std::string> strings);
  explicit ExecStrings(const Environment& environment);
  ExecStrings(const ExecStrings&) = delete;
  char* const* pointers() const { return pointers_.data(); }

 private:
  std::vector<std::string> strings_;
  std::vector<char*> pointers_;
};

/// Descriptors for the child; -1 keeps ours.
struct Stdio {
  int out = -1;
  int err = -1;
  int extra = -1;  // becomes descriptor 3
};

/// Starts a program as the leader of a new session. It gets no other descriptor, the signal state
/// and descriptor limit that we were started with, and SIGKILL when the calling thread ends. It
/// blocks until the program is loaded, so the launcher calls it on a `Worker`.
Result<pid_t> spawn(const Command& command, const Stdio& stdio);

/// Runs `body` in a forked copy of this process that has closed all descriptors from 3 up but
/// `keep`. The copy ends when `body` returns.
Result<pid_t> fork_helper(std::vector<int> keep, const std::function<void()>& body);

/// Fills closed standard descriptors, adopts orphans and raises our own descriptor limit.
void become_supervisor();

/// The soft limit that children get; unset if there is none.
std::optional<uint64_t> inherited_descriptor_limit();

/// Goes back to that limit. Safe between fork and exec.
void restore_descriptor_limit();

}  // namespace ddprun::os
