// Diagnoses for jobs in which the rank at fault prints no error.
#include <algorithm>
#include <set>

#include "supervisor/diagnosis/blame/diagnosis.h"
#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

using StackGroups = std::vector<StackGroup>;

bool is_in_collective(const StackGroup& group) { return !group.collective.empty(); }

Ranks with_numbers(const Analysis& analysis, std::vector<int> numbers) {
  std::ranges::sort(numbers);
  return analysis.select([&](const RankAnalysis& each) {
    return each.outcome->rank && std::ranges::binary_search(numbers, *each.outcome->rank);
  });
}

bool is_mismatch(const StackGroups& groups) {
  std::set<std::string_view> names;
  for (const StackGroup& group : groups) {
    if (group.collective.empty()) return false;
    // Stages of a pipeline rightly differ, and these two hide which collective they run.
    if (!group.collective.starts_with("send") && !group.collective.starts_with("recv") &&
        !scan::is_one_of(group.collective, {"backward", "DistributedDataParallel"})) {
      names.insert(group.collective);
    }
  }
  return names.size() > 1;
}

/// The ranks outside the largest group, if that holds more than half.
std::vector<int> minority_of(const StackGroups& groups) {
  std::vector<int> rest;
  for (size_t i = 1; i < groups.size(); ++i)
    rest.insert(rest.end(), groups[i].ranks.begin(), groups[i].ranks.end());
  return !groups.empty() && rest.size() < groups[0].ranks.size() ? rest : std::vector<int>();
}

struct Suspects {
  std::vector<int> ranks;
  const StackGroup* group = nullptr;  // set if they all stand in one place
  bool certain = false;
};

/// `victims` are known to be waiting, wherever they stand.
Suspects find_suspects(const StackGroups& groups, const std::vector<int>& victims) {
  const auto gather = [&](auto is_suspect) {
    Suspects suspects;
    for (const StackGroup& group : groups) {
      const size_t before = suspects.ranks.size();
      if (!is_suspect(group)) continue;
      std::set_difference(group.ranks.begin(), group.ranks.end(), victims.begin(), victims.end(),
                          std::back_inserter(suspects.ranks));
      if (suspects.ranks.size() > before) suspects.group = before == 0 ? &group : nullptr;
    }
    return suspects;
  };
  if (groups.size() < 2 && victims.empty()) return {};
  Suspects suspects = gather([](const StackGroup& group) { return group.stopped; });
  suspects.certain = true;
  if (!suspects.ranks.empty()) return suspects;

  const bool some_wait = !victims.empty() || std::ranges::any_of(groups, is_in_collective);
  // With NCCL a rank waits wherever it next reads from the GPU, so a crowd outside any
  // collective is waiting too.
  const bool has_crowd =
      !minority_of(groups).empty() && groups[0].collective.empty() && !groups[0].waits_for_loader;
  if (some_wait) {
    suspects = gather([&](const StackGroup& group) {
      return group.collective.empty() && !(has_crowd && &group == &groups[0]);
    });
    suspects.certain = suspects.group && !suspects.group->stack.empty() && !has_crowd;
    if (suspects.ranks.empty())
      suspects = gather([](const StackGroup& group) { return group.collective.empty(); });
    return suspects;
  }
  suspects = gather([](const StackGroup& group) { return group.waits_for_loader; });
  if (!suspects.ranks.empty() || !has_crowd) return suspects;
  return gather([&](const StackGroup& group) { return &group != &groups[0]; });
}

Stall stall_of(const Analysis& analysis) {
  const Ranks present = analysis.select(std::not_fn(&RankAnalysis::left_cleanly));
  return {.present = present, .groups = group_ranks(present)};
}

Diagnosis early_exit(const Analysis& analysis, Stall stall) {
  stall.shape = Stall::Shape::early_exit;
  stall.suspects = analysis.select(&RankAnalysis::left_cleanly);
  Diagnosis diagnosis{.cause = &analysis.catalogue.at(cause_id::kEarlyExit), .grounds = stall};
  diagnosis.point_at(stall.suspects);
  return diagnosis;
}

Diagnosis mismatch(const Analysis& analysis, Stall stall, int exit_code) {
  stall.shape = Stall::Shape::mismatch;
  Diagnosis diagnosis{.cause = &analysis.catalogue.at(cause_id::kCollectiveMismatch),
                      .host = analysis.ranks[0].outcome->host,
                      .exit_code = exit_code,
                      .grounds = stall};
  diagnosis.point_at(with_numbers(analysis, minority_of(stall.groups)));
  return diagnosis;
}

Diagnosis blame_suspects(const Analysis& analysis, Diagnosis diagnosis, Stall stall,
                         const Suspects& suspects) {
  if (!suspects.ranks.empty()) {
    stall.shape = Stall::Shape::straggler;
    stall.suspects = with_numbers(analysis, suspects.ranks);
    if (suspects.group) stall.suspects_group = *suspects.group;
    diagnosis.point_at(stall.suspects);
    diagnosis.confidence = suspects.certain ? Confidence::confirmed : Confidence::likely;
    diagnosis.exit_code = 1;
  }
  diagnosis.grounds = std::move(stall);
  return diagnosis;
}

std::optional<Standoff> standoff_of(const Analysis& analysis) {
  std::vector<Party> parties;
  for (const RankAnalysis& each : analysis.ranks) {
    const RankOutcome& rank = *each.outcome;
    if (!rank.rank) continue;
    parties.push_back({*rank.rank, rank.collectives ? &*rank.collectives : nullptr,
                       each.is_victim(), each.left_cleanly()});
  }
  return find_standoff(parties);
}

/// Unless ranks are merely behind, the cause may be another than `diagnosis` has.
Diagnosis as_recorded(const Analysis& analysis, Diagnosis diagnosis, Stall stall) {
  using enum Standoff::Shape;
  const Standoff& standoff = *stall.standoff;
  if (standoff.shape == mismatch || standoff.shape == deadlock)
    diagnosis.cause = &analysis.catalogue.at(cause_id::kCollectiveMismatch);
  diagnosis.confidence = standoff.is_certain && standoff.shape != all_issued ? Confidence::confirmed
                                                                             : Confidence::likely;
  diagnosis.rank.reset();
  diagnosis.point_at(with_numbers(analysis, standoff.culprits));
  if (standoff.shape == deadlock) diagnosis.rank.reset();
  stall.shape = Stall::Shape::as_recorded;
  diagnosis.grounds = std::move(stall);
  return diagnosis;
}

/// Nothing where the records leave it to the stacks.
std::optional<Diagnosis> blame_from_records(const Analysis& analysis, const Diagnosis& diagnosis,
                                            Stall stall) {
  stall.standoff = standoff_of(analysis);
  if (!stall.standoff) return std::nullopt;
  if (stall.standoff->shape != Standoff::Shape::behind)
    return as_recorded(analysis, diagnosis, std::move(stall));
  Ranks behind = with_numbers(analysis, stall.standoff->culprits);
  std::erase_if(behind, std::mem_fn(&RankAnalysis::left_cleanly));
  if (behind.empty()) return early_exit(analysis, stall);

  // Some calls leave no record, so a rank that is behind may itself be waiting.
  Ranks free;
  for (const RankAnalysis* each : behind) {
    const std::string collective = group_ranks({each})[0].collective;
    if (!each->is_victim() && scan::is_one_of(collective, {"", "backward"})) free.push_back(each);
  }
  if (free.empty() && !stall.standoff->is_certain) return std::nullopt;
  const Ranks& blamed = free.empty() ? behind : free;
  const StackGroups groups = group_ranks(blamed);
  stall.standoff->culprits = numbers_of(blamed);
  const bool is_stopped = groups.size() == 1 && groups[0].stopped;
  return blame_suspects(analysis, diagnosis, stall,
                        {numbers_of(blamed), groups.size() == 1 ? &groups[0] : nullptr,
                         is_stopped || (stall.standoff->is_certain && !free.empty())});
}

}  // namespace

std::optional<Diagnosis> diagnose_dumps(const Analysis& analysis,
                                        std::optional<Diagnosis> from_log) {
  using namespace cause_id;
  if (from_log && !scan::is_one_of(from_log->cause->id, {kCollectiveTimeout, kCollectiveMismatch}))
    return from_log;
  Stall stall{.standoff = standoff_of(analysis)};
  if (!stall.standoff) return from_log;
  const Diagnosis diagnosis{.cause = from_log ? from_log->cause : &analysis.catalogue.at(kHang),
                            .exit_code = from_log ? from_log->exit_code : 1};
  return as_recorded(analysis, diagnosis, std::move(stall));
}

Diagnosis diagnose_victims(const Analysis& analysis, const RankAnalysis& first) {
  // Once one rank has timed out and gone, the others lose it.
  const Ranks timed_out = analysis.select(&RankAnalysis::timed_out);
  Diagnosis own = blame(analysis, timed_out.empty() ? first : *timed_out[0]);
  Stall stall = stall_of(analysis);
  stall.waiter = std::get<RankFailed>(own.grounds);
  if (const auto recorded =
          timed_out.empty() ? std::nullopt : blame_from_records(analysis, own, stall))
    return *recorded;
  const Suspects suspects =
      timed_out.empty()
          ? Suspects()
          : find_suspects(stall.groups, numbers_of(analysis.select(&RankAnalysis::is_victim)));

  if (const size_t left = analysis.ranks.size() - stall.present.size();
      left > 0 && !suspects.certain) {
    Diagnosis diagnosis = early_exit(analysis, stall);
    if (own.cause->id == cause_id::kPeerLost && left <= stall.present.size())
      diagnosis.confidence = Confidence::confirmed;
    return diagnosis;
  }
  if (timed_out.empty()) return own;
  if (suspects.ranks.empty() && is_mismatch(stall.groups))
    return mismatch(analysis, stall, own.exit_code);
  return blame_suspects(analysis, own, stall, suspects);
}

Diagnosis diagnose_hang(const Analysis& analysis) {
  const Stall stall = stall_of(analysis);
  const Diagnosis hang{.cause = &analysis.catalogue.at(cause_id::kHang),
                       .host = stall.present.empty() ? "" : stall.present[0]->outcome->host};
  if (const auto recorded = blame_from_records(analysis, hang, stall)) return *recorded;
  const bool all_wait =
      !stall.groups.empty() && std::ranges::all_of(stall.groups, is_in_collective);
  if (all_wait && stall.present.size() < analysis.ranks.size()) return early_exit(analysis, stall);
  if (is_mismatch(stall.groups)) return mismatch(analysis, stall, 1);
  return blame_suspects(analysis, hang, stall, find_suspects(stall.groups, {}));
}

}  // namespace ddprun
