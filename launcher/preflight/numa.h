#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "supervisor/base/result.h"

namespace ddprun::preflight {

using CpuSet = std::set<int>;

/// Reads "0-2,4". Malformed pieces, and numbers above 65535, are left out.
CpuSet parse_cpu_list(std::string_view text);

/// The CPUs of each local rank, chosen as torchrun does. `bus_ids` are those of all visible GPUs,
/// by ordinal. `root` goes in front of /sys.
Result<std::vector<std::vector<int>>> plan_numa_binding(std::string_view mode, int local_ranks,
                                                        const std::vector<std::string>& bus_ids,
                                                        const CpuSet& allowed,
                                                        const std::string& root = "");

/// This process's affinity.
CpuSet allowed_cpus();

}  // namespace ddprun::preflight
