#pragma once

#include <set>

#include "launcher/preflight/facts/gpu_facts.h"
#include "supervisor/base/result.h"

namespace ddprun::preflight {

using CpuSet = std::set<int>;

/// Reads "0-2,4". Malformed pieces, and numbers above 65535, are left out.
CpuSet parse_cpu_list(std::string_view text);

/// The CPUs of each local rank, chosen as torchrun does. `gpus` are all the visible ones,
/// by ordinal. `root` goes in front of /sys.
Result<std::vector<std::vector<int>>> plan_numa_binding(std::string_view mode, int local_ranks,
                                                        const std::vector<Gpu>& gpus,
                                                        const CpuSet& allowed,
                                                        const std::string& root = "");

/// This process's affinity.
CpuSet allowed_cpus();

}  // namespace ddprun::preflight
