#pragma once

#include "launcher/preflight/facts/gpu_facts.h"
#include "supervisor/os/environment.h"

namespace ddprun::preflight {

/// Whether NVML's list can be matched with CUDA's ordinals without starting CUDA.
bool is_in_cuda_order(const DriverFacts& driver, const Environment& environment);

/// Applies CUDA_VISIBLE_DEVICES, or ROCm's variables, as the driver does. With `entry_per_rank`
/// each rank is handed one entry, so a repeat is no mistake.
Visibility resolve_visibility(const DriverFacts& driver, const Environment& environment,
                              bool entry_per_rank = false);

}  // namespace ddprun::preflight
