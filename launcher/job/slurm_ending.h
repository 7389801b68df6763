#pragma once

#include <string_view>

#include "supervisor/diagnosis/model/evidence.h"
#include "supervisor/os/environment.h"

namespace ddprun {

/// Adds what Slurm can tell about the signal that stopped this launcher. Blocks for at most 2 s.
/// Does nothing outside a Slurm job.
void add_slurm_evidence(Interruption& interruption, const Environment& environment);

/// The same, from one line of `scontrol --oneliner show job`.
void read_slurm_job(std::string_view description, const Environment& environment,
                    Interruption& interruption);

}  // namespace ddprun
