// Ranks point at the waits that they are in, and waits at the ranks that they lack. Blame follows
// those arrows to their ends, in time linear in the ranks and their groups.
#include "supervisor/diagnosis/collectives/standoff.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

namespace ddprun {
namespace {

constexpr size_t kMaxMembers = 1 << 20;

struct Seat {
  const Party* party;
  const GroupRecord* group;

  int64_t issued() const {
    return group->collectives.empty() ? 0 : group->collectives.back().number;
  }
  const Call* call(int64_t number) const {
    const auto found = std::ranges::find(group->collectives, number, &Call::number);
    return found == group->collectives.end() ? nullptr : &*found;
  }
  bool waits_in(const Call& call) const {
    return call.waits || (party->gave_up && group == &party->record->groups.back() &&
                          &call == &group->collectives.back());
  }
};
using Seats = std::vector<Seat>;

struct Wait {
  Side side;
  std::vector<int> lacks;
  bool is_guessed = false;
};

/// A script may number its ranks otherwise than the launcher did.
bool lists_member(const GroupRecord& group, int rank) {
  return std::ranges::any_of(group.members, [&](const RankSpan& span) {
    const int64_t distance = int64_t{rank} - span.first;
    if (span.step == 0 || distance % span.step != 0) return distance == 0;
    return distance / span.step >= 0 && distance / span.step < span.count;
  });
}

std::optional<int> member_at(const GroupRecord& group, int64_t index) {
  if (group.members.empty() && group.is_default()) return static_cast<int>(index);
  for (const RankSpan& span : group.members) {
    if (index >= 0 && index < span.count) return static_cast<int>(span.first + index * span.step);
    index -= span.count;
  }
  return std::nullopt;
}

/// The groups that one `split_group` makes may share a name.
auto key_of(const GroupRecord& group) {
  return std::tuple(std::string_view(group.name), std::string_view(group.backend),
                    group.members.empty() ? 0 : group.members[0].first);
}

void sort_by_size(std::vector<Side>& sides) {
  for (Side& side : sides) std::ranges::sort(side.ranks);
  std::ranges::sort(sides, [](const Side& a, const Side& b) {
    return std::pair(b.ranks.size(), a.ranks[0]) < std::pair(a.ranks.size(), b.ranks[0]);
  });
}

bool repeats_an_earlier_call(const Side& side) {
  return std::ranges::any_of(side.group->collectives, [&](const Call& earlier) {
    return earlier.number < side.call->number && earlier.operation == side.call->operation &&
           earlier.data == side.call->data;
  });
}

std::optional<Standoff> mismatch_at(const Seats& seats, int64_t number) {
  std::map<std::pair<std::string_view, std::string_view>, Side> by_call;
  for (const Seat& seat : seats) {
    const Call* call = seat.call(number);
    if (!call) continue;
    if (call->operation.find("coalesced") != std::string::npos) return std::nullopt;
    by_call.try_emplace({call->operation, call->data}, Side{{}, seat.group, call})
        .first->second.ranks.push_back(seat.party->rank);
  }
  if (by_call.size() < 2) return std::nullopt;
  Standoff standoff{Standoff::Shape::mismatch};
  auto& sides = standoff.sides;
  for (auto& [call, side] : by_call) sides.push_back(std::move(side));
  sort_by_size(sides);
  if (sides[0].ranks.size() == sides[1].ranks.size()) {
    // Of two equal sides, the one that left the loop is the likelier to be wrong.
    standoff.is_certain = false;
    if (sides.size() > 2 || repeats_an_earlier_call(sides[0]) == repeats_an_earlier_call(sides[1]))
      return standoff;
    if (repeats_an_earlier_call(sides[1])) std::swap(sides[0], sides[1]);
  }
  for (size_t i = 1; i < sides.size(); ++i)
    standoff.culprits.insert(standoff.culprits.end(), sides[i].ranks.begin(), sides[i].ranks.end());
  std::ranges::sort(standoff.culprits);
  return standoff;
}

class WaitGraph {
 public:
  explicit WaitGraph(const std::vector<Party>& parties) {
    for (const Party& party : parties) parties_.emplace(party.rank, &party);
    for (const auto& [rank, party] : parties_) {
      if (!has_record(party)) continue;
      for (const GroupRecord& group : party->record->groups) {
        is_renumbered_ = is_renumbered_ || (!group.members.empty() && !lists_member(group, rank));
        groups_[key_of(group)].push_back({party, &group});
      }
    }
  }

  std::optional<Standoff> judge() {
    if (is_renumbered_) return std::nullopt;
    for (const auto& [key, seats] : groups_) {
      if (auto mismatch = add_collective_waits(seats)) return mismatch;
      add_transfer_waits(seats);
    }
    if (waits_.empty()) return std::nullopt;
    for (size_t i = 0; i < waits_.size(); ++i) {
      for (const int rank : waits_[i].side.ranks) waits_of_[rank].push_back(i);
    }
    guess_unlisted_members();
    if (auto behind = find_behind()) return behind;
    const auto waits_for_unknown = [&](const Wait& wait) {
      return std::ranges::any_of(wait.lacks, [&](int rank) { return !waits_of_.contains(rank); });
    };
    return std::ranges::any_of(waits_, waits_for_unknown) ? std::nullopt : find_end_or_loop();
  }

 private:
  static bool has_record(const Party* party) {
    return party && party->record && party->record->is_whole();
  }

  const Party* party_of(int rank) const {
    const auto found = parties_.find(rank);
    return found == parties_.end() ? nullptr : found->second;
  }

  std::vector<int> missing_at(const Seats& seats, int64_t number) const {
    std::unordered_set<int> arrived;
    std::vector<int> members;
    for (const Seat& seat : seats) {
      members.push_back(seat.party->rank);
      if (seat.issued() >= number) arrived.insert(seat.party->rank);
    }
    if (!seats[0].group->members.empty()) {
      members = members_of(*seats[0].group);
    } else if (seats[0].group->is_default()) {
      members.clear();
      for (const auto& [rank, party] : parties_) members.push_back(rank);
    }
    std::erase_if(members, [&](int rank) { return arrived.contains(rank); });
    return members;
  }

  /// Only the lowest number at which the group is stuck matters.
  std::optional<Standoff> add_collective_waits(const Seats& seats) {
    constexpr int kNumbersTried = 4;
    std::map<int64_t, Side> waited;
    std::set<int64_t> still_waited;
    for (const Seat& seat : seats) {
      for (const Call& call : seat.group->collectives) {
        if (!seat.waits_in(call)) continue;
        waited.try_emplace(call.number, Side{{}, seat.group, &call})
            .first->second.ranks.push_back(seat.party->rank);
        if (call.waits) still_waited.insert(call.number);
      }
    }
    int tried = 0;
    for (auto& [number, side] : waited) {
      if (++tried > kNumbersTried) break;
      if (auto mismatch = mismatch_at(seats, number)) return mismatch;
      std::vector<int> lacks = missing_at(seats, number);
      if (lacks.empty() && !still_waited.contains(number)) continue;
      waits_.push_back({std::move(side), std::move(lacks)});
      if (seats[0].group->members.empty() && !seats[0].group->is_default())
        unlisted_.emplace_back(waits_.size() - 1, &seats);
      break;
    }
    return std::nullopt;
  }

  void add_transfer_waits(const Seats& seats) {
    std::set<std::tuple<int, int, bool>> posted;  // by whom, with whom, and whether it sends
    for (const Seat& seat : seats) {
      for (const Call& call : seat.group->transfers) {
        if (const auto peer = member_at(*seat.group, call.peer.value_or(-1)))
          posted.emplace(seat.party->rank, *peer, call.operation == "send");
      }
    }
    for (const Seat& seat : seats) {
      for (const Call& call : seat.group->transfers) {
        const auto peer = member_at(*seat.group, call.peer.value_or(-1));
        if (!peer || *peer < 0) continue;
        Wait& wait = waits_.emplace_back(Wait{{{seat.party->rank}, seat.group, &call, peer}});
        if (!posted.contains({*peer, seat.party->rank, call.operation != "send"}))
          wait.lacks = {*peer};
      }
    }
  }

  /// Up to torch 2.14 gloo lists no members, so only a call shows one. Where a group may have
  /// members that have shown none, the ranks that wait nowhere stand in for them.
  void guess_unlisted_members() {
    constexpr size_t kMaxGuesses = 16;
    size_t guesses = 0;
    for (const auto& [index, seats] : unlisted_) {
      Wait& wait = waits_[index];
      if (!wait.lacks.empty()) continue;
      std::unordered_set<int> seated;
      for (const Seat& seat : *seats) seated.insert(seat.party->rank);
      const bool is_first = wait.side.call->number <= 1 || seats->size() == 1;
      wait.is_guessed = is_first;
      if (++guesses > kMaxGuesses) continue;
      for (const auto& [rank, party] : parties_) {
        const bool may_belong = is_first || !has_record(party) || party->record->is_cut;
        if (may_belong && !seated.contains(rank) && !waits_of_.contains(rank))
          wait.lacks.push_back(rank);
      }
      wait.is_guessed = is_first || !wait.lacks.empty();
    }
  }

  std::optional<Standoff> find_behind() const {
    // A rank's own record beats silence, and both beat a guess.
    constexpr int kNoProof = 3;
    const auto doubt_about = [&](const Wait& wait, int rank) {
      const Party* party = party_of(rank);
      if (waits_of_.contains(rank)) return kNoProof;
      const bool is_absent =
          party && (party->has_left || (party->record && party->record->is_silent));
      if (!has_record(party) && !is_absent) return kNoProof;
      return wait.is_guessed ? 2 : is_absent ? 1 : 0;
    };
    int least = kNoProof;
    std::map<int, size_t> culprits;  // each with a wait that lacks it
    for (size_t i = 0; i < waits_.size(); ++i) {
      for (const int rank : waits_[i].lacks) {
        const int doubt = doubt_about(waits_[i], rank);
        if (doubt < least) culprits.clear();
        least = std::min(least, doubt);
        if (doubt == least && doubt != kNoProof) culprits.emplace(rank, i);
      }
    }
    if (culprits.empty()) return std::nullopt;
    const auto [first, index] = *culprits.begin();
    Standoff standoff{Standoff::Shape::behind, chain_to(index), {}, least == 0};
    for (const auto& [rank, wait] : culprits) standoff.culprits.push_back(rank);
    standoff.first_culprit = {{first}, waits_[index].side.group};
    for (const Seat& seat : groups_.at(key_of(*waits_[index].side.group))) {
      if (seat.party->rank == first && !seat.group->collectives.empty())
        standoff.first_culprit = {{first}, seat.group, &seat.group->collectives.back()};
    }
    return standoff;
  }

  /// The wait, after those that it holds up in turn.
  std::vector<Side> chain_to(size_t last) const {
    std::unordered_map<int, size_t> lacked_by;
    for (size_t i = 0; i < waits_.size(); ++i) {
      for (const int rank : waits_[i].lacks) lacked_by.emplace(rank, i);
    }
    std::vector<Side> chain;
    std::vector<bool> seen(waits_.size());
    for (size_t next = last; !seen[next];) {
      seen[next] = true;
      chain.push_back(waits_[next].side);
      for (const int rank : chain.back().ranks) {
        const auto found = lacked_by.find(rank);
        if (found == lacked_by.end() || seen[found->second]) continue;
        next = found->second;
        break;
      }
    }
    std::ranges::reverse(chain);
    return chain;
  }

  /// Every rank that is lacked waits too, so the arrows end at a full call or go round.
  std::optional<Standoff> find_end_or_loop() const {
    const auto start =
        std::ranges::find_if(waits_, [](const Wait& each) { return !each.lacks.empty(); });
    std::vector<size_t> path;
    std::vector<bool> seen(waits_.size());
    size_t next = start == waits_.end() ? 0 : start - waits_.begin();
    for (; !seen[next] && !waits_[next].lacks.empty();
         next = waits_of_.at(waits_[next].lacks[0])[0]) {
      seen[next] = true;
      path.push_back(next);
    }
    if (!seen[next]) {
      if (waits_[next].is_guessed) return std::nullopt;
      return Standoff{Standoff::Shape::all_issued, chain_to(next)};
    }
    // An asynchronous call may be open while its rank is stuck on something else.
    Standoff standoff{.shape = Standoff::Shape::deadlock, .is_certain = false};
    for (auto step = std::ranges::find(path, next); step != path.end(); ++step) {
      standoff.sides.push_back(waits_[*step].side);
      standoff.culprits.push_back(waits_[*step].lacks[0]);
    }
    std::ranges::sort(standoff.culprits);
    return standoff;
  }

  std::map<int, const Party*> parties_;
  std::map<decltype(key_of({})), Seats> groups_;
  bool is_renumbered_ = false;
  std::vector<Wait> waits_;
  std::vector<std::pair<size_t, const Seats*>> unlisted_;
  std::unordered_map<int, std::vector<size_t>> waits_of_;
};

Side current_call(const CollectiveRecord& record) {
  for (const GroupRecord& group : record.groups) {
    const auto waiting = std::ranges::find_if(group.collectives, &Call::waits);
    if (waiting != group.collectives.end()) return {{}, &group, &*waiting};
    if (group.transfers.empty()) continue;
    const Call& transfer = group.transfers[0];
    return {{}, &group, &transfer, member_at(group, transfer.peer.value_or(-1))};
  }
  if (record.groups.empty() || record.groups.back().collectives.empty()) return {};
  return {{}, &record.groups.back(), &record.groups.back().collectives.back()};
}

}  // namespace

std::optional<Standoff> find_standoff(const std::vector<Party>& parties) {
  return WaitGraph(parties).judge();
}

std::vector<Side> group_by_call(const std::vector<Party>& parties) {
  using Key = std::tuple<std::string_view, int64_t, std::string_view, std::string_view, bool,
                         std::optional<int>>;
  std::map<Key, Side> by_call;
  for (const Party& party : parties) {
    if (!party.record || !party.record->is_whole()) continue;
    const Side side = current_call(*party.record);
    const Key key = side.call ? Key(side.group->name, side.call->number, side.call->operation,
                                    side.call->data, side.call->waits, side.peer)
                              : Key();
    by_call.try_emplace(key, side).first->second.ranks.push_back(party.rank);
  }
  std::vector<Side> sides;
  sides.reserve(by_call.size());
  for (auto& [key, side] : by_call) sides.push_back(std::move(side));
  sort_by_size(sides);
  return sides;
}

std::vector<int> members_of(const GroupRecord& group) {
  std::vector<int> members;
  for (const RankSpan& span : group.members) {
    for (int64_t i = 0; i < span.count && members.size() < kMaxMembers; ++i)
      members.push_back(static_cast<int>(span.first + i * span.step));
  }
  return members;
}

}  // namespace ddprun
