#include "supervisor/diagnosis/saved_log/launch.h"

#include <algorithm>

#include "supervisor/diagnosis/blame/rank_failure.h"

namespace ddprun {
namespace {

/// Old launchers print their banner on a buffered stdout, so it can be the last thing in a log.
constexpr uint64_t kLinesOfALaunch = 10;

/// False for whatever the failure of another node could have brought on.
bool failed_by_itself(const Launch& launch, const Catalogue& catalogue) {
  bool ended = false;
  bool lost_a_peer = false;
  for (const auto& [source, output] : launch.outputs) {
    lost_a_peer |= std::ranges::any_of(
        output.clues, [](const Clue& clue) { return clue.kind == ClueKind::lost_peer; });
    const std::optional<Failure> failure =
        find_failure({}, output, Evidence::SavedLog{.shows_death = launch.shows_death}, catalogue);
    if (!failure || failure->peer_error != PeerError::none) continue;
    if (is_uncaught_error(failure->precedence)) return true;
    ended |= (is_as_good_as_crash(failure->precedence) &&
              failure->precedence != Precedence::scheduler) ||
             (failure->precedence == Precedence::stop &&
              failure->cause->id != cause_id::kKilledExternally);
  }
  return ended && !lost_a_peer;
}

}  // namespace

std::optional<int> first_rank_of_only_node(const Launch& launch) {
  std::set<int> firsts;
  for (const auto& [key, rank] : launch.listed) {
    if (rank.rank && rank.local_rank) firsts.insert(*rank.rank - *rank.local_rank);
  }
  return firsts.size() == 1 && *firsts.begin() >= 0 ? std::optional(*firsts.begin()) : std::nullopt;
}

void merge_launch(Launch& into, Launch from) {
  for (auto& [source, output] : from.outputs) {
    const bool has_room =
        into.outputs.size() < Launch::kMaxSources || into.outputs.contains(source);
    merge_clues(into.outputs[has_room ? source : Source()], std::move(output));
  }
  if (into.listed.size() < Launch::kMaxListedRanks) into.listed.merge(from.listed);
  if (into.named_ranks.size() < Launch::kMaxListedRanks) into.named_ranks.merge(from.named_ranks);
  into.shows_death |= from.shows_death;
  into.replaces_earlier |= from.replaces_earlier;
  into.is_outlived |= from.is_outlived;
}

void append_launch(Launch& earlier, Launch later, const Catalogue& catalogue,
                   const Position& length) {
  if (earlier.outputs.empty()) {
    earlier = std::move(later);
    return;
  }
  const std::optional<int> first_rank = first_rank_of_only_node(later);
  const bool is_other_node =
      first_rank && !earlier.listed.empty() &&
      std::ranges::all_of(earlier.listed, [&](const auto& entry) {
        const RankOutcome& rank = entry.second;
        return rank.rank && rank.local_rank && *rank.rank - *rank.local_rank != *first_rank;
      });
  const bool is_same_node = first_rank && first_rank == first_rank_of_only_node(earlier) &&
                            std::ranges::any_of(earlier.listed, [&](const auto& entry) {
                              return !entry.second.host.empty() &&
                                     entry.second.host == later.listed.rbegin()->second.host;
                            });
  if (is_same_node || (!is_other_node && failed_by_itself(later, catalogue))) {
    earlier = std::move(later);
    earlier.replaces_earlier = true;
    return;
  }
  if (!is_other_node) {
    earlier.is_outlived |= length.other_lines >= kLinesOfALaunch || later.shows_death;
    for (auto& [source, output] : earlier.outputs) {
      for (Clue& clue : output.clues) {
        clue.other_lines_after += length.other_lines;
        clue.progress_after += length.progress;
      }
    }
  }
  merge_launch(earlier, std::move(later));
}

}  // namespace ddprun
