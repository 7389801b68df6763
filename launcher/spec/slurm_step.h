// What Slurm's variables say about the tasks that srun started together with this one.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "supervisor/base/result.h"
#include "supervisor/os/environment.h"

namespace ddprun {

/// Expands a list such as "b1,gpu[08-10,12]-ib", of at most `rdzv::kMaxNodes` names.
Result<std::vector<std::string>> expand_host_list(std::string_view list);

/// Expands counts such as "4,1(x3)".
Result<std::vector<int>> expand_task_counts(std::string_view counts);

struct SlurmStep {
  std::string name;  // differs between steps, jobs and requeues
  std::vector<std::string> nodes;
  std::vector<int> tasks;  // on each node
  int node_index = 0;
  int local_task = 0;
  int visible_gpus = 0;
  int gpus_on_node = 0;   // of the whole step; 0 if unknown
  std::string gpu_list;   // as in CUDA_VISIBLE_DEVICES
  bool own_gpus = false;  // the task is bound to some of the node's, and numbers them from 0
  bool gpus_may_overlap = false;  // it is bound to several, and other tasks may be too
  /// The coordinator takes the first that is free.
  std::vector<uint16_t> ports;

  int task_count() const;
  /// Counted node by node, which SLURM_PROCID need not be.
  int task_index() const;
};

/// How this process came to run. The variables cannot tell, since sbatch and srun pass on those of
/// the step in which they were called.
struct SlurmAncestry {
  bool in_special_step = false;  // a batch script, an ssh session or salloc's shell
  bool typed_at_terminal = false;
};
SlurmAncestry read_slurm_ancestry();

/// False in a batch script, in the shell of salloc or `srun --pty`, and outside Slurm.
bool in_slurm_step(const Environment& environment, const SlurmAncestry& ancestry);
Result<SlurmStep> read_slurm_step(const Environment& environment);

}  // namespace ddprun
