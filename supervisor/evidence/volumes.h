// What the file systems show after a failure. Every call here blocks on them.
#pragma once

#include <ctime>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/diagnosis/model/evidence.h"
#include "supervisor/os/environment.h"

namespace ddprun {

std::optional<Volume> measure_volume(const std::string& path);

/// The volumes of `folders`, and any local one that is full.
std::vector<Volume> measure_volumes(const std::vector<std::string>& folders);

/// The files that PyTorch's flight recorder has written since `since` (seconds since the epoch).
std::vector<std::string> find_flight_recorder_dumps(const Environment& environment, time_t since);

}  // namespace ddprun
