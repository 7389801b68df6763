// Runs all the probes. Calls here may block on a driver or a file system.
#pragma once

#include "launcher/preflight/facts/host_facts.h"
#include "launcher/preflight/probes/probe_child.h"

namespace ddprun::preflight {

/// How long the checks wait for a driver that is starting. A plain run goes on without it.
Clock::duration driver_start_patience(const JobShape& job);

HostFacts gather_facts(const JobShape& job, const Say& say);

/// The visible GPUs alone, for a job that cannot start without knowing them. An error if the
/// driver hangs or crashes. The torch of `interpreter`, if any, decides whose GPUs count.
/// `in_order` starts CUDA even under HAMi, if only it knows the order.
Result<Visibility> find_visible_gpus(const Environment& environment, const std::string& interpreter,
                                     bool in_order = false);

Platform detect_platform(const Environment& environment);

}  // namespace ddprun::preflight
