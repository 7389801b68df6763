#include "supervisor/diagnosis/blame/attribution.h"

#include <algorithm>
#include <set>

#include "supervisor/diagnosis/model/signals.h"
#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

bool has_complaint(const Testimony& testimony) {
  return std::any_of(testimony.clues.begin(), testimony.clues.end(), [](const Clue& clue) {
    return clue.force == Force::lost_peer || clue.force == Force::timed_out;
  });
}

std::optional<int> rank_in_message(std::string_view message, bool tasks_are_ranks) {
  if (scan::contains(message, "srun: error: "))
    return tasks_are_ranks ? scan::number_after(message, ": task ") : std::nullopt;
  if (scan::contains(message, "Child process with PID"))
    return scan::number_after(message, "[rank: ");
  // The watchdog counts within a process group, so groups known not to be the world are left out.
  if (!scan::contains(message, "watchdog thread terminated")) return std::nullopt;
  for (const std::string_view mark : {"[Rank ", "[PG 0 Rank ", "(default_pg) Rank "}) {
    if (const std::optional<int> rank = scan::number_after(message, mark)) return rank;
  }
  return std::nullopt;
}

}  // namespace

bool is_anonymous(const Witness& witness) {
  return !witness.outcome->rank && !witness.outcome->local_rank;
}

Witnesses possible_speakers(const Inquiry& inquiry, const Witness& anonymous) {
  const Failure& failure = *anonymous.failure;
  if (failure.weight == Weight::sticky || failure.cause->id == "gpu-hardware-fault") {
    // A message from the GPU has no prefix, but the error that it causes in its rank has.
    const Witnesses poisoned = inquiry.select([](const Witness& witness) {
      return !is_anonymous(witness) && witness.failure &&
             scan::is_one_of(witness.failure->cause->id, {"cublas-failure", "cuda-error"});
    });
    if (!poisoned.empty()) return poisoned;
  }
  const Witnesses silent = inquiry.select([](const Witness& witness) {
    const RankOutcome& rank = *witness.outcome;
    if (is_anonymous(witness)) return false;
    if (!witness.failure) return !rank.testimony && !rank.exit_code && !rank.signal;
    return !witness.failure->clue || witness.failure->weight <= Weight::wrapper;
  });
  int signal = failure.child.empty() ? failure.signal : 0;
  if (failure.weight == Weight::decisive && failure.cause->id == "host-oom") signal = kSigKill;
  if (failure.clue && failure.clue->episode == 0 && failure.clue->standing == Standing::fatal)
    signal = kSigAbrt;
  const auto fits = [&](const Witness* witness) {
    return signal != 0 ? witness->outcome->signal == signal
                       : witness->outcome->exit_code.has_value();
  };
  Witnesses fitting;
  std::copy_if(silent.begin(), silent.end(), std::back_inserter(fitting), fits);
  if (signal != 0 && !fitting.empty()) return fitting;
  // Some of them were victims, and nothing says which.
  if (failure.peer_error == PeerError::none && has_complaint(anonymous.testimony)) return {};
  return fitting.empty() ? silent : fitting;
}

std::vector<int> ranks_in_messages(const Inquiry& inquiry, const Witness& anonymous) {
  const auto& log = inquiry.evidence.saved_log;
  if (!log) return {};
  std::set<int> ranks;
  for (const Clue& clue : anonymous.testimony.clues) {
    if (clue.cause != anonymous.failure->cause || clue.exception) continue;
    if (const auto rank = rank_in_message(clue.quote, !log->shows_launcher)) ranks.insert(*rank);
  }
  return {ranks.begin(), ranks.end()};
}

const Witness* silent_culprit(const Inquiry& inquiry, const Witness& victim) {
  if (victim.failure->weight != Weight::lost_peer) return nullptr;
  const bool any_rank_may_complain = std::ranges::any_of(
      inquiry.witnesses,
      [](const Witness& each) { return is_anonymous(each) && has_complaint(each.testimony); });
  const Witnesses silent = inquiry.select([&](const Witness& each) {
    if (is_anonymous(each) || !each.is_culprit() || has_complaint(each.testimony)) return false;
    // A victim whose words were lost exits with 1, or is aborted by NCCL's watchdog.
    const RankOutcome& rank = *each.outcome;
    return rank.exit_code > 1 || (rank.signal == kSigAbrt && !any_rank_may_complain &&
                                  scan::contains(victim.failure->clue->quote, "gloo"));
  });
  return silent.empty() ? nullptr : silent[0];
}

std::vector<int> ranks_missing_at_barrier(std::string_view message) {
  const size_t end = message.find(" failed to pass monitoredBarrier");
  const size_t begin = message.rfind("Rank", end);
  if (end == scan::kNowhere || begin == scan::kNowhere) return {};
  std::string_view list = scan::after(message.substr(begin, end - begin), " ");
  std::vector<int> ranks;
  while (const std::optional<int> rank = scan::take_number(list)) {
    ranks.push_back(*rank);
    scan::take(list, ", ");
  }
  return list.empty() ? ranks : std::vector<int>();
}

}  // namespace ddprun
