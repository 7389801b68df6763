#include "supervisor/diagnosis/saved_log/launch.h"

#include <algorithm>

#include "supervisor/diagnosis/blame/rank_failure.h"

namespace ddprun {
namespace {

/// Old launchers print their banner on a buffered stdout, so it can be the last thing in a log.
constexpr uint64_t kLinesOfALaunch = 10;

/// False for whatever the failure of another node could have brought on.
bool failed_by_itself(const Launch& launch) {
  bool ended = false;
  bool lost_a_peer = false;
  for (const auto& [speaker, testimony] : launch.testimonies) {
    lost_a_peer |= std::ranges::any_of(
        testimony.clues, [](const Clue& clue) { return clue.force == Force::lost_peer; });
    const std::optional<Failure> failure =
        find_failure({}, testimony, Evidence::SavedLog{.shows_death = launch.shows_death});
    if (!failure || failure->peer_error != PeerError::none) continue;
    if (failure->weight >= Weight::exception) return true;
    ended |= (failure->weight >= Weight::crash && failure->weight != Weight::scheduler) ||
             (failure->weight == Weight::stop && failure->cause->id != "killed-externally");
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
  for (auto& [speaker, testimony] : from.testimonies) {
    const bool has_room =
        into.testimonies.size() < Launch::kMaxSpeakers || into.testimonies.contains(speaker);
    merge_testimony(into.testimonies[has_room ? speaker : Speaker()], std::move(testimony));
  }
  if (into.listed.size() < Launch::kMaxListedRanks) into.listed.merge(from.listed);
  if (into.named_ranks.size() < Launch::kMaxListedRanks) into.named_ranks.merge(from.named_ranks);
  into.shows_death |= from.shows_death;
  into.replaces_earlier |= from.replaces_earlier;
  into.is_outlived |= from.is_outlived;
}

void append_launch(Launch& earlier, Launch later, const Moment& length) {
  if (earlier.testimonies.empty()) {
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
  if (!is_other_node && failed_by_itself(later)) {
    earlier = std::move(later);
    earlier.replaces_earlier = true;
    return;
  }
  if (!is_other_node) {
    earlier.is_outlived |= length.chatter >= kLinesOfALaunch || later.shows_death;
    for (auto& [speaker, testimony] : earlier.testimonies) {
      for (Clue& clue : testimony.clues) {
        clue.chatter_after += length.chatter;
        clue.progress_after += length.progress;
      }
    }
  }
  merge_launch(earlier, std::move(later));
}

}  // namespace ddprun
