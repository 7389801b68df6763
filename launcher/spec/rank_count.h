#pragma once

#include <string>

#include "launcher/spec/entry_point.h"

namespace ddprun {

inline constexpr int kMaxRanksPerNode = 4096;

/// What the value of --nproc-per-node comes to on this machine.
Result<int> count_ranks(const std::string& value, const EntryPoint& entry,
                        const Environment& environment);

}  // namespace ddprun
