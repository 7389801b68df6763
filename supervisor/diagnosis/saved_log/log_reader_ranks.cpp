// The end of LogReader's work: matching who spoke with the ranks that the launchers listed.
#include <algorithm>
#include <climits>

#include "supervisor/diagnosis/model/signals.h"
#include "supervisor/diagnosis/saved_log/log_reader.h"

namespace ddprun {

Evidence LogReader::finish() && {
  using Kind = Speaker::Kind;
  if (printed_.verdict) log_.printed_verdict = std::make_shared<Verdict>(*printed_.verdict);
  log_.shows_death = job_.shows_death;
  log_.replaces_earlier = job_.replaces_earlier;
  log_.is_outlived = job_.is_outlived;
  const std::optional<int> first_rank = first_rank_of_only_node(job_);
  Evidence evidence{.nodes = {{.platform = platform_}}, .saved_log = log_};
  std::vector<RankOutcome>& ranks = evidence.ranks;
  const bool some_failed =
      std::any_of(job_.listed.begin(), job_.listed.end(),
                  [](const auto& entry) { return entry.second.signal != kSigTerm; });
  constexpr size_t kAmbiguous = SIZE_MAX;  // as a local rank is, among several nodes
  std::map<Speaker, size_t> places;
  for (auto& [key, rank] : job_.listed) {
    const bool by_our_signal = rank.signal == kSigTerm || rank.signal == kSigKill;
    rank.stopped_by_launcher =
        (by_our_signal && stopped_pids_.contains(*rank.pid)) ||
        (rank.signal == kSigTerm && some_failed && rank.pid != first_failed_pid_);
    for (const auto& [kind, number] : {std::pair(Kind::rank, rank.rank),
                                       {Kind::local_rank, rank.local_rank},
                                       {Kind::pid, rank.pid}}) {
      if (number && !places.try_emplace({kind, *number}, ranks.size()).second)
        places[{kind, *number}] = kAmbiguous;
    }
    ranks.push_back(std::move(rank));
  }

  // With torchrun inside it, mpirun's ranks are nodes.
  for (const int rank : log_.shows_launcher ? std::set<int>() : job_.named_ranks) {
    places[{Kind::rank, rank}] = ranks.size();
    ranks.push_back({.rank = rank});
  }

  std::map<size_t, Testimony> by_place;
  for (auto& [speaker, testimony] : job_.testimonies) {
    // A task of srun is a rank only if no launcher runs inside it.
    std::optional<int> number;
    if (speaker.kind == Kind::rank || (speaker.kind == Kind::task && !log_.shows_launcher))
      number = speaker.number;
    if (speaker.kind == Kind::local_rank && first_rank && speaker.number <= INT_MAX - *first_rank)
      number = *first_rank + speaker.number;
    const Speaker known_as = number ? Speaker{Kind::rank, *number} : speaker;
    const auto listed = places.find(known_as);
    size_t place = listed == places.end() ? kAmbiguous : listed->second;
    if (place == kAmbiguous) {
      place = ranks.size();
      RankOutcome& rank = ranks.emplace_back();
      rank.rank = number;
      if (number) places.try_emplace(known_as, place);
      if (speaker.kind == Kind::local_rank) rank.local_rank = speaker.number;
    }
    // Without a launcher, what mp.spawn starts are the ranks themselves.
    for (Clue& clue : testimony.clues) {
      if (!log_.shows_launcher && clue.child == "child process") clue.child.clear();
    }
    merge_testimony(by_place[place], std::move(testimony));
  }
  for (auto& [place, testimony] : by_place)
    ranks[place].testimony = std::make_shared<Testimony>(std::move(testimony));
  return evidence;
}

}  // namespace ddprun
