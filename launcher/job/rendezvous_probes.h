// What the rendezvous needs to know about the ranks' processes and from the scheduler.
#pragma once

#include "launcher/spec/job_spec.h"
#include "rendezvous/net/probes.h"

namespace ddprun {

rdzv::Probes make_rendezvous_probes(const JobSpec& spec);

}  // namespace ddprun
