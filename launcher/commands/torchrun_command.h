// What the Python package `ddprun_torchrun` calls: `ddprun --as-torchrun MODE PYTHON WORD...`.
// PYTHON is torchrun's `sys.executable`, and MODE is one of:
//
//   ask        exit 0 if ddprun can serve these words, or else say why not
//   run        run the job
//   a number   run it for a parent, which waits for the report on that descriptor
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "supervisor/os/environment.h"
#include "supervisor/os/event_loop.h"

namespace ddprun {

inline constexpr std::string_view kTorchrunWord = "--as-torchrun";

/// Leaves only torchrun's own in `words`. Returns the exit status, or nothing if they ask for no
/// job on this host, as --help and --hostfile do, and so are to be read as any command line is.
std::optional<int> torchrun_command(os::EventLoop& loop, std::vector<std::string>& words,
                                    const Environment& environment);

}  // namespace ddprun
