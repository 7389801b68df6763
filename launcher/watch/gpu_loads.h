#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "supervisor/diagnosis/collectives/pace.h"
#include "supervisor/diagnosis/model/evidence.h"
#include "supervisor/os/environment.h"

namespace ddprun {

using GpuLoads = std::vector<std::optional<GpuLoad>>;  // by local rank

/// Empty where NVML shows no load at all. It blocks and forks, so it belongs in a `ChildTask`.
GpuLoads read_gpu_loads(const std::vector<pid_t>& ranks, const Environment& environment);

std::string encode_gpu_loads(const GpuLoads& loads);
GpuLoads decode_gpu_loads(const std::string& bytes);

/// The same for the memory of each rank's GPU, whoever uses it.
using GpuMemory = std::vector<std::optional<Space>>;
GpuMemory read_gpu_memory(const std::vector<pid_t>& ranks, const Environment& environment);
std::string encode_gpu_memory(const GpuMemory& memory);
GpuMemory decode_gpu_memory(const std::string& bytes);

}  // namespace ddprun
