#pragma once

#include <string>

#include "supervisor/base/result.h"
#include "supervisor/os/environment.h"

namespace ddprun {

inline constexpr int kMaxRanksPerNode = 4096;

/// What the value of --nproc-per-node comes to on this machine.
Result<int> count_ranks(const std::string& value, const std::string& interpreter,
                        const Environment& environment);

}  // namespace ddprun
