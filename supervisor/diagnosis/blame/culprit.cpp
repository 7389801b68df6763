// Which ranks a failure belongs to. In a log, its message may have no prefix to say so.
#include <algorithm>
#include <set>

#include "supervisor/diagnosis/blame/diagnosis.h"
#include "supervisor/diagnosis/model/exit_status.h"
#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

bool fail_alike(const Failure& a, const Failure& b) {
  if (a.cause != b.cause) return false;
  if (a.cause->id == cause_id::kNonzeroExit) return a.exit_code == b.exit_code;
  if (!a.clue || !b.clue || !a.clue->exception || !b.clue->exception) return true;
  const auto origin = [](const Clue& clue) {
    return std::pair(clue.quote.substr(0, clue.quote.find(':')),
                     clue.frame ? format_frame(*clue.frame) : "");
  };
  return origin(*a.clue) == origin(*b.clue);
}

bool blames_a_peer(const OutputClues& output) {
  return std::ranges::any_of(output.clues, [](const Clue& clue) { return clue.has(kBlamesPeer); });
}

/// Which of the ranks that a launcher lists as failed printed the message.
Ranks possible_sources(const Analysis& analysis, const RankAnalysis& anonymous) {
  const Failure& failure = *anonymous.failure;
  if (failure.precedence == Precedence::sticky ||
      failure.cause->id == cause_id::kGpuHardwareFault) {
    // A message from the GPU has no prefix, but the error that it causes in its rank has.
    const Ranks poisoned = analysis.select([](const RankAnalysis& each) {
      return !each.is_anonymous() && each.failure &&
             scan::is_one_of(each.failure->cause->id,
                             {cause_id::kCublasFailure, cause_id::kCudaError});
    });
    if (!poisoned.empty()) return poisoned;
  }
  const Ranks silent = analysis.select([](const RankAnalysis& each) {
    const RankOutcome& rank = *each.outcome;
    if (each.is_anonymous()) return false;
    if (!each.failure) return !rank.output && !rank.exit_code && !rank.signal;
    return !each.failure->clue || only_shows_failure(each.failure->precedence);
  });
  int signal = failure.child == Child::none ? failure.signal : 0;
  if (failure.precedence == Precedence::decisive && failure.cause->id == cause_id::kHostOom)
    signal = SIGKILL;
  if (failure.clue && failure.clue->chain == 0 && failure.clue->handling == Handling::fatal)
    signal = SIGABRT;
  const auto fits = [&](const RankAnalysis* each) {
    return signal != 0 ? each->outcome->signal == signal : each->outcome->exit_code.has_value();
  };
  Ranks fitting;
  std::ranges::copy_if(silent, std::back_inserter(fitting), fits);
  if (signal != 0 && !fitting.empty()) return fitting;
  // Some of them were victims, and nothing says which.
  if (failure.peer_error == PeerError::none && blames_a_peer(anonymous.output)) return {};
  return fitting.empty() ? silent : fitting;
}

std::optional<int> rank_in_message(std::string_view message, bool tasks_are_ranks) {
  if (contains(message, "srun: error: "))
    return tasks_are_ranks ? scan::number_after(message, ": task ") : std::nullopt;
  if (contains(message, "Child process with PID")) return scan::number_after(message, "[rank: ");
  // The watchdog counts within a process group, so groups known not to be the world are left out.
  if (!contains(message, "watchdog thread terminated")) return std::nullopt;
  for (const std::string_view mark : {"[Rank ", "[PG 0 Rank ", "(default_pg) Rank "}) {
    if (const std::optional<int> rank = scan::number_after(message, mark)) return rank;
  }
  return std::nullopt;
}

std::vector<int> ranks_in_messages(const Analysis& analysis, const RankAnalysis& anonymous) {
  const auto& log = analysis.evidence.saved_log;
  if (!log) return {};
  std::set<int> ranks;
  for (const Clue& clue : anonymous.output.clues) {
    if (clue.cause != anonymous.failure->cause || clue.exception) continue;
    if (const auto rank = rank_in_message(clue.quote, !log->shows_launcher)) ranks.insert(*rank);
  }
  return {ranks.begin(), ranks.end()};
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

/// Of the ranks from 0 to the highest that the log shows, the only one that reports no timeout.
std::optional<int> only_silent_rank(const Analysis& analysis) {
  constexpr size_t kFewestWaiting = 2;
  const std::vector<int> waiting = numbers_of(analysis.select([](const RankAnalysis& each) {
    return std::ranges::count(each.output.clues, ClueKind::timed_out, &Clue::kind) > 0;
  }));
  if (waiting.size() < kFewestWaiting || numbers_of(analysis.all()).back() != std::ssize(waiting))
    return std::nullopt;
  int silent = 0;
  while (std::ranges::binary_search(waiting, silent)) ++silent;
  return silent;
}

}  // namespace

const RankAnalysis* silent_culprit(const Analysis& analysis, const RankAnalysis& victim) {
  if (victim.failure->precedence != Precedence::lost_peer) return nullptr;
  const bool any_rank_may_be_victim = std::ranges::any_of(
      analysis.ranks,
      [](const RankAnalysis& each) { return each.is_anonymous() && blames_a_peer(each.output); });
  const Ranks silent = analysis.select([&](const RankAnalysis& each) {
    if (each.is_anonymous() || !each.is_culprit() || blames_a_peer(each.output)) return false;
    // A victim whose output was lost exits with 1, or is aborted by NCCL's watchdog. Gloo has none.
    const RankOutcome& rank = *each.outcome;
    return rank.exit_code > 1 || (rank.signal == SIGABRT && !any_rank_may_be_victim &&
                                  contains(victim.failure->clue->quote, "gloo"));
  });
  return silent.empty() ? nullptr : silent[0];
}

std::vector<int> numbers_of(const Ranks& ranks) {
  std::vector<int> numbers;
  for (const RankAnalysis* each : ranks) {
    if (each->outcome->rank) numbers.push_back(*each->outcome->rank);
  }
  numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
  return numbers;
}

void Diagnosis::point_at(const Ranks& blamed) {
  ranks = numbers_of(blamed);
  if (!ranks.empty()) rank = ranks[0];
  if (!blamed.empty()) host = blamed[0]->outcome->host;
}

int exit_status_of(const RankOutcome& rank) {
  constexpr int kHighestStatus = 255;
  if (rank.stopped_by_launcher) return 1;
  if (rank.signal)
    return kSignalStatusBase + std::clamp(*rank.signal, 1, kHighestStatus - kSignalStatusBase);
  return std::clamp(rank.exit_code.value_or(1), 1, kHighestStatus);
}

Diagnosis blame(const Analysis& analysis, const RankAnalysis& root) {
  const Failure& failure = *root.failure;
  const bool in_log = analysis.evidence.saved_log.has_value();
  RankFailed failed{&root, analysis.select([&](const RankAnalysis& each) {
                      return each.failure && !each.is_anonymous() &&
                             fail_alike(*each.failure, failure);
                    })};
  if (failed.blamed.empty()) {
    failed.blamed = possible_sources(analysis, root);
    if (numbers_of(failed.blamed).size() != 1) failed.named = ranks_in_messages(analysis, root);
    failed.is_guessed =
        failed.named.empty() && failure.clue && failure.clue->count < failed.blamed.size();
  }
  const bool told_to_stop = failure.clue && failure.clue->has(kStopsJob);
  const bool only_rank_is_known = failure.cause->id == cause_id::kUnknown && !failed.blamed.empty();
  failed.whole_job =
      told_to_stop || (failure.cause->whole_job && failure.clue && !only_rank_is_known);
  if (in_log && failure.clue) failed.late = ranks_missing_at_barrier(failure.clue->quote);
  if (in_log && failed.late.empty() && failure.cause->id == cause_id::kCollectiveTimeout)
    failed.silent = only_silent_rank(analysis);

  Diagnosis diagnosis{
      .cause = failure.cause,
      .clue = failure.clue   ? &*failure.clue
              : failure.hint ? &*failure.hint
                             : nullptr,
      .confidence = failure.confidence,
      .host = root.outcome->host,
      .interrupted = in_log && told_to_stop && failure.cause->id != cause_id::kNodeLost,
      .grounds = failed};
  const bool knows_who_was_late = failed.silent || !failed.late.empty();
  if (knows_who_was_late) {
    diagnosis.ranks = failed.silent ? std::vector{*failed.silent} : failed.late;
    diagnosis.host.clear();
  } else if (!failed.whole_job) {
    diagnosis.point_at(failed.blamed);
    if (!failed.named.empty()) diagnosis.ranks = failed.named;
  }
  // The ranks that lost a peer or waited for one are listed, but none of them is the culprit.
  const bool has_culprit = !diagnosis.ranks.empty() && (!root.is_victim() || knows_who_was_late);
  diagnosis.rank = has_culprit ? std::optional(diagnosis.ranks[0]) : std::nullopt;

  const RankOutcome& ended =
      *(root.is_anonymous() && !failed.blamed.empty() ? *failed.blamed[0] : root).outcome;
  if (!in_log || !failure.clue || ended.exit_code || ended.signal) {
    diagnosis.exit_code = exit_status_of(ended);
  } else if (failure.child == Child::none && failure.signal != 0) {
    diagnosis.exit_code = kSignalStatusBase + std::clamp(failure.signal, 1, 64);
  } else {
    diagnosis.exit_code = exit_status_of({.exit_code = failure.clue->exit_code});
  }
  return diagnosis;
}

}  // namespace ddprun
