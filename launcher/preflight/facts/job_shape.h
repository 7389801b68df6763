#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "supervisor/os/environment.h"

namespace ddprun {

/// What the checks need to know about the job.
struct JobShape {
  enum class Entry { none, script, module, program };  // `none` is doctor without a script
  Entry entry = Entry::none;
  std::string target;  // the script's path, the module or the program
  std::vector<std::string> arguments;
  std::string interpreter;  // a path; empty if none was found or none is used
  Environment environment;  // the launcher's
  int local_ranks = 1;
  int first_local_rank = 0;    // above 0 where the tasks of a Slurm step share a node's GPUs
  int ranks_of_all_tasks = 0;  // on this node, where they do
  int gpus_of_all_tasks = 0;   // on this node, where instead each task is bound to its own
  int max_nodes = 1;
  bool one_rank_per_gpu = false;  // --nproc-per-node gpu
  bool virtual_local_rank = false;
  bool passes_local_rank = false;  // --legacy-launch without --use-env
  std::string log_dir;             // as given with --log-dir
  bool logs_needed = false;        // a stream is redirected or tee'd
  bool nccl_self_test = false;
  bool strict = false;                        // a warning refuses the job
  int restart_count = 0;                      // attempts before this one
  std::vector<uint64_t> unclaimed_gpu_bytes;  // as the checks before the last of them found
  bool for_doctor = false;  // the user asked to be told about the machine, whatever the job
};

}  // namespace ddprun
