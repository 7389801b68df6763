// What --hostfile runs on each host. The agent starts an ordinary launcher, sends its output to the
// front and passes signals on to it. When the front is gone or silent, it stops the launcher.
#pragma once

#include <string>
#include <vector>

#include "launcher/record/uplink.h"
#include "launcher/spec/job_spec.h"
#include "supervisor/os/event_loop.h"

namespace ddprun::hosts {

/// Speaks frames on stdin and stdout. Returns the exit status.
int run_agent(os::EventLoop& loop);

// For the launcher that the agent starts.

/// `words` are those after `kLauncherWord`.
Result<JobSpec, UsageError> read_spec_from_agent(std::vector<std::string> words,
                                                 Environment environment);
Uplink uplink_to_agent();

}  // namespace ddprun::hosts
