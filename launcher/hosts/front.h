// `ddprun --hostfile`: starts an agent on every host, and is the job's one console.
//
// No launcher starts until every host is ready. From then on the launchers run the job among
// themselves, and the front only passes on signals and picks the verdict. It stops the job itself
// when it loses a host, or when one has ended and the others do not follow.
#pragma once

#include "launcher/hosts/host_plan.h"
#include "supervisor/os/event_loop.h"

namespace ddprun::hosts {

/// Returns the exit status.
int run_front(os::EventLoop& loop, HostPlan plan);

}  // namespace ddprun::hosts
