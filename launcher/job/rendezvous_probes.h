// What the rendezvous needs to know about the ranks' processes and from the scheduler.
#pragma once

#include "rendezvous/net/probes.h"
#include "supervisor/os/environment.h"

namespace ddprun {

rdzv::Probes make_rendezvous_probes(const rdzv::Config& config, const Environment& environment);

}  // namespace ddprun
