// How full the node's memory and the job's file systems are.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/diagnosis/model/evidence.h"
#include "supervisor/os/environment.h"

namespace ddprun {

struct NodeUsage {
  std::optional<Space> cgroup;   // set if it has a limit that the machine can reach
  std::optional<Space> machine;  // with its swap
  bool cgroup_is_slurms = false;
  std::vector<Volume> volumes;
};

/// Blocks on the folders' file systems.
NodeUsage read_node_usage(const std::vector<std::string>& folders);

/// Reads only the kernel's own files.
MemoryBounds read_memory_bounds(const Environment& environment);

}  // namespace ddprun
