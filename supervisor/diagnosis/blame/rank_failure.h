// Why one rank ended, judged from that rank alone.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "supervisor/diagnosis/model/verdict.h"
#include "supervisor/diagnosis/scan/clues.h"

namespace ddprun {

struct Failure {
  const Cause* cause = nullptr;
  Confidence confidence = Confidence::likely;
  Precedence precedence = Precedence::faint;
  std::optional<Clue> clue;  // unset if the rank's output says nothing of it
  std::optional<Clue> hint;  // a faint clue that goes with the exit code
  PeerError peer_error = PeerError::none;
  int signal = 0;     // that killed the rank or `child`
  int exit_code = 0;  // if that is all that is known
  Child child = Child::none;
  const CrashRecord* crash = nullptr;
  const Cause* symptom = nullptr;  // the cause before a live node's counters were consulted
};

/// The pointers are into the Evidence and are never null.
struct RankAnalysis {
  const RankOutcome* outcome = nullptr;
  const NodeEvidence* node = nullptr;
  OutputClues output;
  std::optional<Failure> failure;

  bool has_failed() const { return failure.has_value(); }
  bool is_victim() const { return failure && failure->peer_error != PeerError::none; }
  bool is_culprit() const { return failure && failure->peer_error == PeerError::none; }
  bool timed_out() const { return failure && failure->peer_error == PeerError::timed_out; }
  bool is_unkillable() const { return outcome->unkillable; }
  bool left_cleanly() const { return outcome->exit_code == 0 && !outcome->stopped_by_launcher; }

  /// It stands for the lines of a log that have no prefix.
  bool is_anonymous() const { return !outcome->rank && !outcome->local_rank; }
};

using Ranks = std::vector<const RankAnalysis*>;

/// From the rank's output and status. `log` is unset for a live run.
std::optional<Failure> find_failure(const RankOutcome& rank, const OutputClues& output,
                                    const std::optional<Evidence::SavedLog>& log,
                                    const Catalogue& catalogue);

/// For a live rank that has just ended.
PeerError peer_error_of(const RankOutcome& rank, const Catalogue& catalogue);
/// Likewise. Empty if the rank printed no error.
std::string error_message_of(const RankOutcome& rank, const Catalogue& catalogue);

}  // namespace ddprun
