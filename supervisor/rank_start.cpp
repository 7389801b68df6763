#include "supervisor/rank_start.h"

#include <fmt/format.h>

#include "supervisor/capture/record.h"

namespace ddprun {

StartedRanks start_ranks(const AttemptSpec& spec, const RankStarter& starter,
                         const ConsoleLayout& console, bool observed,
                         const std::atomic<bool>& called_off) {
  StartedRanks started{.filtered_out = open_filtered_log(spec.filtered_out),
                       .filtered_err = open_filtered_log(spec.filtered_err)};
  for (const RankSpec& rank : spec.ranks) {
    OpenedStreams streams(rank.streams, console, observed);
    if (called_off) break;
    const auto pid = starter(rank.command, streams.stdio());
    if (!pid) {
      started.error = {
          fmt::format("rank {} could not be started: {}", rank.rank, pid.error().message)};
      break;
    }
    streams.close_write_ends();
    started.ranks.push_back(
        {rank.rank, rank.local_rank, *pid, rank.error_file, std::move(streams)});
    for (const char* name : capture::kPlacingVariables)
      started.ranks.back().placing_values.push_back(lookup(rank.command.environment, name));
  }
  return started;
}

}  // namespace ddprun
