// One launcher's part of a log. A file holds several if runs were appended to it, as nohup does,
// or if the logs of several nodes were joined.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "supervisor/diagnosis/scan/clues.h"
#include "supervisor/diagnosis/scan/prefixes.h"

namespace ddprun {

struct Launch {
  /// Further ranks are read as one, and further entries of a launcher's summary are dropped.
  static constexpr size_t kMaxSources = 20'000;
  static constexpr size_t kFullSources = 256;  // further ones keep fewer clues and less text
  static constexpr size_t kMaxListedRanks = 16384;

  std::map<Source, OutputClues> outputs;
  std::map<std::pair<int, std::string>, RankOutcome> listed;  // by pid and host
  std::set<int> named_ranks;  // as failed, by a launcher that gives no more
  bool shows_death = false;
  bool replaces_earlier = false;  // as in Evidence::SavedLog
  bool is_outlived = false;       // likewise
};

/// What turns a local rank into a global one, if the launchers' summaries all agree on it.
std::optional<int> first_rank_of_only_node(const Launch& launch);

/// For the launches of one job.
void merge_launch(Launch& into, Launch from);

/// For the launches of one file. `later` replaces `earlier` if it failed by itself, unless it is
/// known to be another node's. `length` is how much it printed.
void append_launch(Launch& earlier, Launch later, const Catalogue& catalogue,
                   const Position& length);

}  // namespace ddprun
