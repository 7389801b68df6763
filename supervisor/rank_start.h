// What to start, and the starting itself, which blocks on the log folder and on the program.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/os/spawn.h"
#include "supervisor/output/rank_output.h"

namespace ddprun {

struct RankSpec {
  int rank = 0;
  int local_rank = 0;
  os::Command command;
  RankStreams streams;
  std::string error_file;  // empty without a log folder
};

/// One attempt on this node.
struct AttemptSpec {
  std::vector<RankSpec> ranks;
  FilterSpec filtered_out;
  FilterSpec filtered_err;
};

/// Starts one rank's process as our child.
using RankStarter = std::function<Result<pid_t>(const os::Command&, const os::Stdio&)>;

struct StartedRank {
  int rank = 0;
  int local_rank = 0;
  pid_t pid = 0;
  std::string error_file;
  OpenedStreams streams;
  std::vector<std::optional<std::string>> placing_values;  // of capture::kPlacingVariables
};

struct StartedRanks {
  std::vector<StartedRank> ranks;
  std::shared_ptr<FilteredLog> filtered_out;
  std::shared_ptr<FilteredLog> filtered_err;
  std::optional<Error> error;  // of the first rank that could not be started; none follows it
};

/// Starts no further rank once `called_off` is set.
StartedRanks start_ranks(const AttemptSpec& spec, const RankStarter& starter,
                         const ConsoleLayout& console, bool observed,
                         const std::atomic<bool>& called_off);

}  // namespace ddprun
