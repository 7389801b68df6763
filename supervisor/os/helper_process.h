// Programs that the launcher asks something, such as py-spy and scontrol.
#pragma once

#include <string>
#include <vector>

#include "supervisor/base/result.h"
#include "supervisor/os/environment.h"
#include "supervisor/os/event_loop.h"

namespace ddprun::os {

struct HelperCommand {
  std::string program;  // a path
  std::vector<std::string> arguments;
  Environment environment;
  bool blocks_signals = false;
  std::string input;
};

/// Runs the commands side by side and returns what each wrote to stdout, up to 4 MiB. Those still
/// running at the deadline are killed. Even starting a program can block, so the launcher calls
/// this on a `Worker`.
std::vector<std::string> run_helpers(const std::vector<HelperCommand>& commands,
                                     Clock::duration deadline);

struct HelperPipes {
  Fd input;
  Fd output;
  Fd errors;
};

/// Starts a helper to talk to. It has no terminal to ask questions on, and gets SIGKILL when the
/// calling thread ends. Call this on a `Worker` too.
Result<HelperPipes> start_piped_helper(const HelperCommand& command);

}  // namespace ddprun::os
