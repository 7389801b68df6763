#include "supervisor/diagnosis/report/standoff_wording.h"

#include <fmt/format.h>

#include <algorithm>
#include <climits>

#include "supervisor/base/text.h"
#include "supervisor/diagnosis/blame/stacks.h"
#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

constexpr size_t kShownSides = 3;

const char* agreeing(const std::vector<int>& ranks, const char* one, const char* several) {
  return ranks.size() == 1 ? one : several;
}

std::string name_call(const Side& side) {
  const Call& call = *side.call;
  std::string text = side.peer ? fmt::format("a {} {} rank {}", call.operation,
                                             call.operation == "send" ? "to" : "from", *side.peer)
                               : fmt::format("{} #{}", call.operation, call.number);
  if (!call.data.empty()) text += " (" + call.data + ")";
  const GroupRecord& group = *side.group;
  if (group.is_default()) return text;
  const bool is_described = !scan::is_one_of(group.description, {"", "undefined"});
  return text + " of group " + group.name + (is_described ? " (" + group.description + ")" : "");
}

std::string waiting_side(const Side& side) {
  return fmt::format("{} {} in {}", format_ranks(side.ranks), agreeing(side.ranks, "waits", "wait"),
                     name_call(side));
}

class StandoffWriter {
 public:
  StandoffWriter(const Standoff& standoff, const Ranks& ranks)
      : standoff_(standoff), ranks_(ranks) {}

  StandoffWords write() && {
    using enum Standoff::Shape;
    const auto& sides = standoff_.sides;
    const Standoff::Shape shape = standoff_.shape;
    // The end of a chain is nearest to the culprit.
    const size_t shown = std::min(sides.size(), kShownSides);
    const size_t first = shape == behind || shape == all_issued ? sides.size() - shown : 0;
    for (size_t i = first; i < first + shown; ++i) {
      const std::string place = place_of(sides[i]);
      if (shape != behind || i + 1 < sides.size() || !place.empty())  // the summary has that one
        words_.evidence.push_back(waiting_side(sides[i]) + place);
    }
    if (sides.size() > shown)
      words_.evidence.push_back(fmt::format("and {}", counted(sides.size() - shown, "more call")));

    if (shape == mismatch) write_mismatch(sides[0], sides[1]);
    if (shape == behind) write_behind(sides.back());
    if (shape == deadlock) write_deadlock();
    if (shape == all_issued) {
      words_.summary = fmt::format("every rank concerned has issued {}, so none is to blame",
                                   name_call(sides.back()));
      words_.usual_reason =
          "suspect the network or a GPU; `ddprun doctor --nccl` tests the links between them";
    }
    return std::move(words_);
  }

 private:
  const RankAnalysis* find_rank(int rank) const {
    const auto found = std::ranges::lower_bound(ranks_, rank, {}, [](const RankAnalysis* each) {
      return each->outcome->rank.value_or(INT_MAX);
    });
    return found != ranks_.end() && (*found)->outcome->rank == rank ? *found : nullptr;
  }

  StackGroup stack_of(int rank) const {
    const RankAnalysis* found = find_rank(rank);
    return found ? group_ranks({found})[0] : StackGroup{};
  }

  /// An asynchronous call was issued somewhere before the line where its rank stands.
  std::string place_of(const Side& side) const {
    if (side.call && !side.call->place.empty()) return ", issued at " + side.call->place;
    const StackGroup group = stack_of(side.ranks[0]);
    const PythonFrame* frame = user_frame(group.stack);
    if (!frame) return "";
    return (group.collective.empty() ? ", now at " : " at ") + format_place(*frame);
  }

  void write_mismatch(const Side& most, const Side& odd) {
    words_.summary = waiting_side(odd) + ", while " + waiting_side(most);
    const bool is_rank_0 = odd.ranks == std::vector{0};
    if (odd.call->operation == most.call->operation) {
      words_.usual_reason =
          "give every rank a tensor of the same size and type; a shorter last batch, or a "
          "parameter that only some ranks use, is the usual reason";
    } else if (is_rank_0 && odd.call->operation == "broadcast") {
      words_.usual_reason =
          "a DDP forward on rank 0 alone broadcasts the buffers: evaluate with `model.module` "
          "there, and keep other collectives out of `if rank == 0`";
    } else {
      words_.usual_reason =
          std::string(is_rank_0 ? "keep collectives out of `if rank == 0`; or else " : "") +
          "uneven batches are the usual reason: give every rank the same number of steps, or use "
          "DDP's `join()`";
    }
  }

  void write_behind(const Side& waiting) {
    const std::vector<int>& culprits = standoff_.culprits;
    const RankAnalysis* first = find_rank(culprits[0]);
    const std::string host = first && culprits.size() == 1 ? first->outcome->host : "";
    const std::string who = format_ranks(culprits) + (host.empty() ? "" : " on " + host);
    const auto& record = first ? first->outcome->collectives : std::optional<CollectiveRecord>();
    const bool is_silent = record && record->is_silent;
    const char* has = agreeing(culprits, "has", "have");
    words_.summary =
        waiting_side(waiting) + ", " +
        (is_silent      ? fmt::format("and {} {} given no record", who, has)
         : waiting.peer ? fmt::format("for which {} {} posted no {}", who, has,
                                      waiting.call->operation == "send" ? "recv" : "send")
                        : fmt::format("which {} {} not issued", who, has));
    const Side& own = standoff_.first_culprit;
    const bool is_listed = !waiting.group->members.empty() || waiting.group->is_default();
    if (own.call && own.ranks[0] == culprits[0]) {
      words_.evidence.push_back(
          fmt::format("rank {} last issued {}{}", culprits[0], name_call(own),
                      own.call->place.empty() ? "" : " at " + own.call->place));
    } else if (!is_listed) {
      words_.evidence.push_back(
          fmt::format("this torch does not list the group's members; {} {} in no collective", who,
                      agreeing(culprits, "waits", "wait")));
    }
    words_.usual_reason = reason_to_be_behind(waiting, first);
  }

  std::string reason_to_be_behind(const Side& waiting, const RankAnalysis* culprit) const {
    const int rank = standoff_.culprits[0];
    if (stack_of(rank).waits_for_loader)
      return fmt::format("the data loader of rank {} stands still; look at its workers", rank);
    if (culprit && contains(culprit->outcome->stderr_tail, "Exception in thread"))
      return fmt::format("a thread of rank {} has died of an exception, and it may wait for that",
                         rank);
    if (waiting.ranks == std::vector{0} && standoff_.culprits.size() > 1 && !waiting.peer) {
      return "only rank 0 issued it: keep collectives, and the forward of a DDP model, out of `if "
             "rank == 0`";
    }
    return "";
  }

  void write_deadlock() {
    const auto& sides = standoff_.sides;
    words_.summary = "deadlock: " + format_ranks(sides[0].ranks);
    for (size_t i = 1; i <= sides.size(); ++i) {
      const Side& before = sides[i - 1];
      if (i == kShownSides + 1) {
        words_.summary += ", and so on round the loop";
        break;
      }
      words_.summary += fmt::format("{} {} for {}", i == 1 ? "" : ", which",
                                    agreeing(before.ranks, "waits", "wait"),
                                    format_ranks(sides[i % sides.size()].ranks));
    }
    words_.usual_reason =
        sides[0].peer ? "let one side receive first, or post both in `batch_isend_irecv`"
                      : "issue the collectives of different groups in the same order on every rank";
  }

  const Standoff& standoff_;
  const Ranks& ranks_;
  StandoffWords words_;
};

}  // namespace

StandoffWords word_standoff(const Standoff& standoff, const Ranks& ranks) {
  return StandoffWriter(standoff, ranks).write();
}

std::string describe_side(const Side& side) {
  if (side.call && side.call->waits) return waiting_side(side);
  if (side.call) return format_ranks(side.ranks) + " last issued " + name_call(side);
  return fmt::format("{} {} recorded no collective", format_ranks(side.ranks),
                     agreeing(side.ranks, "has", "have"));
}

std::string describe_missing_records(const Ranks& ranks) {
  std::vector<int> lacking;
  std::string reason;
  bool has_readers = false;
  bool has_calls = false;
  for (const RankAnalysis* each : ranks) {
    const auto& record = each->outcome->collectives;
    has_readers = has_readers || record;
    has_calls = has_calls || (record && !record->groups.empty());
    if (!each->outcome->rank || (record && record->is_whole())) continue;
    lacking.push_back(*each->outcome->rank);
    if (record && reason.empty()) reason = record->is_silent ? "there was no answer" : record->gap;
  }
  if (!has_readers || (lacking.empty() && has_calls)) return "";
  if (lacking.empty()) return "this is judged from stacks, as no rank has recorded a collective";
  return fmt::format("this is judged from stacks, without the collectives of {}{}",
                     format_ranks(lacking), reason.empty() ? "" : ": " + reason);
}

std::vector<std::string> describe_changed_variables(const RankOutcome& rank) {
  constexpr size_t kShownVariables = 3;
  const auto shown = [](const std::optional<std::string>& value) {
    return value ? "'" + printable(*value, 100) + "'" : "unset";
  };
  std::vector<std::string> lines;
  for (const ChangedVariable& variable : rank.changed_variables) {
    if (lines.size() == kShownVariables) break;
    lines.push_back(fmt::format("the code of rank {} changed {} after launch, from {} to {}",
                                rank.rank.value_or(0), variable.name, shown(variable.launched),
                                shown(variable.seen)));
  }
  return lines;
}

}  // namespace ddprun
