// Slurm may bind several tasks to the same GPUs, as --gpu-bind=closest does, and tells no task what
// the others got. So the launchers of one node compare their lists, and divide the GPUs.
#pragma once

#include <string>
#include <vector>

#include "launcher/spec/slurm_step.h"

namespace ddprun {

/// Names that mean the same GPU to every task of the node.
using GpuList = std::vector<std::string>;

/// For each task, the positions in its list of the GPUs that it keeps. Each GPU goes to one task,
/// as evenly as the lists allow, so a task gets none only if there are too few.
std::vector<std::vector<int>> divide_gpus(const std::vector<GpuList>& lists);

/// Leaves only this task's own GPUs in the variables that list them, and returns their number.
/// With 0, none was left for it, and it lists one that another task has too. Every task of the
/// node must call this. It may block on the driver, and for a minute on the other tasks.
int keep_own_gpus(const SlurmStep& step, Environment& environment);

}  // namespace ddprun
