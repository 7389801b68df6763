// Programs that the launcher asks something, such as py-spy and scontrol.
#pragma once

#include <string>
#include <vector>

#include "supervisor/os/environment.h"
#include "supervisor/os/event_loop.h"

namespace ddprun::os {

struct HelperCommand {
  std::string program;  // a path
  std::vector<std::string> arguments;
  Environment environment;
  bool blocks_signals = false;
};

/// Runs the commands side by side and returns what each wrote to stdout, up to 4 MiB. Those still
/// running at the deadline are killed. Even starting a program can block, so the launcher calls
/// this on a `Worker`.
std::vector<std::string> run_helpers(const std::vector<HelperCommand>& commands,
                                     Clock::duration deadline);

}  // namespace ddprun::os
