#include "supervisor/diagnosis/blame/rank_failure.h"

#include <algorithm>
#include <tuple>

#include "supervisor/diagnosis/model/exit_status.h"
#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

// How much may follow an error before it looks like one that the program survived. Other ranks
// go on printing for a moment, and loggers print a summary at exit.
constexpr uint64_t kFinalLines = 6;
constexpr uint64_t kFewSteps = 3;
constexpr uint64_t kManySteps = 20;
constexpr uint64_t kFewLines = 30;
constexpr uint64_t kManyLines = 300;
constexpr uint64_t kRepeatsWhenStuck = 3;

Precedence precedence_of(const Clue& clue) {
  using enum Precedence;
  if (clue.exception == ExceptionKind::wrapper) return wrapper_exception;
  if (clue.exception == ExceptionKind::vague || clue.may_be_optional) return vague_exception;
  if (clue.exception) return clue.handling == Handling::fatal ? exception : logged_exception;
  if (clue.cause->id == cause_id::kUnknown && clue.kind == ClueKind::faint)
    return wrapper_exception;
  if (clue.exit_code != 0) return status_in_log;
  if (clue.kind == ClueKind::signal && clue.cause->id == cause_id::kUnexplainedSigkill)
    return killed;
  const ClueKindRow& row = row_of(clue.kind);
  if (clue.handling == Handling::fatal) return row.uncaught;
  return clue.handling == Handling::plain ? row.plain : row.logged;
}

bool is_at_end_of_output(const Clue& clue) {
  return clue.progress_after == 0 && clue.other_lines_after <= kFinalLines;
}

bool counts_in_log(const Clue& clue, const Evidence::SavedLog& log) {
  const bool shows_death = log.shows_death;
  if (clue.kind == ClueKind::waiting) {
    return clue.count >= kRepeatsWhenStuck && clue.progress_after == 0 &&
           clue.other_lines_after <= kFewLines;
  }
  if (clue.has(kStopsJob) || clue.kind == ClueKind::decisive) return true;
  if (clue.from_top) return shows_death || clue.progress_after < kFewSteps;
  const bool serious = clue.handling == Handling::fatal || clue.kind == ClueKind::sticky ||
                       clue.kind == ClueKind::timed_out;
  if (serious) return clue.progress_after < (shows_death ? kManySteps : 2);
  // Training never resumed, however much else was printed.
  if (log.shows_nothing_else && clue.frame && !is_vague(precedence_of(clue)))
    return clue.progress_after == 0;
  if (shows_death) return clue.progress_after < kFewSteps && clue.other_lines_after < kManyLines;
  return clue.progress_after == 0 && clue.other_lines_after < kFewLines;
}

/// A script's handler may turn the launcher's own signal into an exception.
bool answers_our_signal(const Clue& clue) {
  return clue.kind == ClueKind::stop || clue.signal == SIGTERM ||
         contains_any(clue.quote, {"SIGTERM", "SIGINT", "Signal", "signal"}) ||
         (clue.frame &&
          scan::mentions_any(clue.frame->function, {"sigterm", "signal", "handler", "on_term"}));
}

bool counts_when_stopped(const Clue& clue) {
  if (!is_at_end_of_output(clue) || answers_our_signal(clue)) return false;
  return clue.has(kConcernsPeer | kConclusive) ||
         (clue.from_top && is_as_good_as_crash(precedence_of(clue)));
}

/// The exception that ended a live rank, if one did.
struct Ending {
  uint64_t chain = 0;
  bool says_why = false;
};

Ending ending_of(const OutputClues& output) {
  Ending ending;
  for (const Clue& clue : output.clues) {
    if (clue.handling != Handling::fatal || clue.chain == 0 || clue.chain < ending.chain) continue;
    if (clue.chain > ending.chain) ending = {clue.chain};
    ending.says_why |= !is_vague(precedence_of(clue)) || clue.kind == ClueKind::lost_peer;
  }
  return ending;
}

bool counts_when_ended(const Clue& clue, const RankOutcome& rank, const Ending& ending) {
  if (clue.kind == ClueKind::waiting) return false;
  if (clue.has(kIrrecoverable) || clue.kind == ClueKind::timed_out) {
    if (clue.handling != Handling::logged) return clue.progress_after < kFewSteps;
  }
  const bool python_status = rank.exit_code == 1;
  if (clue.handling == Handling::fatal) {
    if (clue.chain != 0 && clue.chain < ending.chain && ending.says_why) return false;
    // A script that prints a failed import at its top level shows the same traceback.
    if (clue.cause->is_failed_import && clue.progress_after > 0) return false;
    return python_status ? clue.progress_after < kManySteps
                         : clue.progress_after == 0 && clue.other_lines_after < kFewLines;
  }
  if (ending.chain != 0 && !ending.says_why) return clue.progress_after == 0;
  if (clue.handling == Handling::plain) return is_at_end_of_output(clue);
  // Scripts often log an exception and then exit. A victim's must count whatever the code.
  return ending.chain == 0 && is_at_end_of_output(clue) && (python_status || clue.has(kBlamesPeer));
}

const Clue* best_clue(const RankOutcome& rank, const OutputClues& output,
                      const std::optional<Evidence::SavedLog>& log) {
  const Ending ending = ending_of(output);
  std::vector<const Clue*> counted;
  uint64_t timed_out_at = UINT64_MAX;
  for (const Clue& clue : output.clues) {
    if (clue.handling == Handling::handled || clue.kind == ClueKind::background) continue;
    // We saw a live rank's own status. One that its exception quotes is a child's.
    if (!log && clue.exit_code != 0 && clue.chain != 0) continue;
    const bool counts = log                        ? counts_in_log(clue, *log)
                        : rank.stopped_by_launcher ? counts_when_stopped(clue)
                                                   : counts_when_ended(clue, rank, ending);
    if (!counts) continue;
    counted.push_back(&clue);
    if (clue.kind == ClueKind::timed_out) timed_out_at = std::min(timed_out_at, clue.first_line);
  }
  // A collective that timed out leaves garbage behind, and errors follow from that.
  std::erase_if(counted, [&](const Clue* clue) {
    return clue->first_line > timed_out_at && !clue->has(kConclusive) &&
           clue->kind != ClueKind::transport;
  });
  // The program went on from an error if it printed much more before the one that ended it.
  const auto ending_error = std::ranges::find_if(counted, [](const Clue* clue) {
    return clue->from_top && is_uncaught_error(precedence_of(*clue));
  });
  if (ending_error != counted.end()) {
    std::erase_if(
        counted, [limit = (*ending_error)->other_lines_after + kFinalLines](const Clue* clue) {
          return !clue->from_top && !clue->has(kConclusive) && clue->other_lines_after > limit;
        });
  }
  const auto best = std::ranges::min_element(counted, [](const Clue* a, const Clue* b) {
    return std::tuple(precedence_of(*b), a->unproven, a->first_line) <
           std::tuple(precedence_of(*a), b->unproven, b->first_line);
  });
  return best == counted.end() ? nullptr : *best;
}

PeerError peer_error_in(const Clue& clue) {
  if (clue.kind == ClueKind::timed_out || clue.cause->id == cause_id::kRendezvousTimeout)
    return PeerError::timed_out;
  const bool lost = clue.kind == ClueKind::lost_peer ||
                    (clue.kind == ClueKind::transport && clue.cause->id == cause_id::kNcclNetwork);
  return lost ? PeerError::lost_peer : PeerError::none;
}

bool is_direct_evidence(const Clue& clue, const RankOutcome& rank, bool live) {
  // Much training after an error in a log may be a later run's.
  if (clue.unproven || (!live && clue.from_top && clue.progress_after >= kManySteps)) return false;
  if (clue.kind == ClueKind::scheduler || clue.has(kIrrecoverable)) return true;
  if (clue.kind == ClueKind::stop) return clue.signal != 0 && clue.child == Child::none;
  if (clue.handling != Handling::fatal || clue.reraised || !clue.has(kCanConfirm)) return false;
  if (clue.kind == ClueKind::fatal) return true;
  if (live && (rank.stopped_by_launcher || rank.exit_code != 1 || clue.progress_after >= kFewSteps))
    return false;
  // In a log, an exception that no pattern knows may be a known cause in other words.
  if (clue.exception) return live && clue.from_top && clue.exception == ExceptionKind::clear;
  // Without a frame, it may be an error that the script caught and printed.
  return clue.from_top || (!live && (clue.chain == 0 || clue.frame));
}

Failure failure_from_clue(const Clue& clue, const RankOutcome& rank, bool live) {
  return {.cause = clue.cause,
          .confidence =
              is_direct_evidence(clue, rank, live) ? Confidence::confirmed : Confidence::likely,
          .precedence = precedence_of(clue),
          .clue = clue,
          .peer_error = peer_error_in(clue),
          .signal = clue.signal,
          .exit_code = clue.exit_code,
          .child = clue.child};
}

std::optional<Failure> failure_from_status(const RankOutcome& rank, bool live,
                                           const Catalogue& catalogue) {
  if (rank.stopped_by_launcher || (!rank.signal && rank.exit_code.value_or(0) == 0))
    return std::nullopt;
  const int signal = rank.signal ? *rank.signal : signal_in_status(*rank.exit_code);
  Failure failure{
      .cause = signal == 0 ? &catalogue.at(cause_id::kNonzeroExit) : &catalogue.of_signal(signal),
      .precedence = live ? Precedence::status : Precedence::status_in_log,
      .signal = signal};
  if (signal == 0) {
    failure.exit_code = rank.exit_code.value_or(0);
    if (live) failure.confidence = Confidence::confirmed;
  } else if (!is_crash_signal(signal)) {
    failure.precedence = live || signal == SIGKILL ? Precedence::killed : Precedence::stop;
  } else if (signal != SIGABRT) {
    failure.precedence = Precedence::crash;
  }
  return failure;
}

}  // namespace

std::optional<Failure> find_failure(const RankOutcome& rank, const OutputClues& output,
                                    const std::optional<Evidence::SavedLog>& log,
                                    const Catalogue& catalogue) {
  if (rank.exit_code == 0 && !rank.stopped_by_launcher) return std::nullopt;
  std::optional<Failure> by_status = failure_from_status(rank, !log, catalogue);
  const Clue* clue = best_clue(rank, output, log);
  if (!clue) return by_status;

  Failure by_output = failure_from_clue(*clue, rank, !log);
  if (log && clue->exception == ExceptionKind::wrapper)
    by_output.cause = &catalogue.at(cause_id::kUnknown);
  if (!by_status) return by_output;
  // An exit code or SIGABRT is how any error ends. A victim may crash on its way out.
  const bool status_says_more =
      (beats_status(by_status->precedence) || by_status->precedence == Precedence::stop) &&
      by_status->precedence > by_output.precedence;
  const bool is_victim =
      clue->kind == ClueKind::timed_out ||
      (by_output.peer_error != PeerError::none && clue->handling == Handling::fatal);
  if (clue->kind == ClueKind::faint && clue->cause == by_status->cause && clue->exit_code == 0)
    by_status->hint = *clue;
  if (clue->kind == ClueKind::faint || (status_says_more && !is_victim)) return by_status;
  if (by_output.cause == by_status->cause && by_output.signal == 0)
    by_output.signal = by_status->signal;
  return by_output;
}

PeerError peer_error_of(const RankOutcome& rank, const Catalogue& catalogue) {
  const auto failure =
      find_failure(rank, clues_of(rank, PhraseIndex(catalogue)), std::nullopt, catalogue);
  return failure ? failure->peer_error : PeerError::none;
}

std::string error_message_of(const RankOutcome& rank, const Catalogue& catalogue) {
  const auto failure =
      find_failure(rank, clues_of(rank, PhraseIndex(catalogue)), std::nullopt, catalogue);
  return failure && failure->clue ? std::string(failure->clue->message()) : "";
}

}  // namespace ddprun
