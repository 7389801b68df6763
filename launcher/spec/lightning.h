// Lightning saves and requeues on SIGUSR1 only where it takes its ranks for Slurm's tasks, and it
// does not if it sees torchrun's TORCHELASTIC_RUN_ID.
#pragma once

#include <string_view>

#include "launcher/spec/rendezvous_plan.h"

namespace ddprun {

/// Whether the script trains with Lightning, and asks for nothing of torchrun's by name.
bool is_lightning_script(std::string_view source);

/// Whether the job has a fixed size and is made of nodes that are alike, as Lightning demands.
bool fits_lightnings_tasks(const RendezvousPlan& plan);

/// Makes a rank's environment, which has its place in torchrun's variables, that of a task which
/// srun started.
void show_rank_as_slurm_task(Environment& environment);

}  // namespace ddprun
