// From evidence to a diagnosis: which cause, which ranks, and on what grounds. It is all data;
// report/ words it.
#pragma once

#include <functional>
#include <optional>
#include <variant>
#include <vector>

#include "supervisor/diagnosis/blame/farewell.h"
#include "supervisor/diagnosis/blame/rank_failure.h"
#include "supervisor/diagnosis/blame/stacks.h"
#include "supervisor/diagnosis/collectives/standoff.h"

namespace ddprun {

/// The evidence with each rank judged alone, sorted so that the nodes' order changes no verdict.
struct Analysis {
  Analysis(const Evidence& evidence, const Catalogue& catalogue);

  Ranks select(const std::function<bool(const RankAnalysis&)>& wanted) const;
  Ranks all() const {
    return select([](const RankAnalysis&) { return true; });
  }

  const Evidence& evidence;
  const Catalogue& catalogue;
  std::vector<RankAnalysis> ranks;         // by rank
  std::vector<const NodeEvidence*> nodes;  // by host
  std::vector<const Finding*> findings;    // by host and id
};

struct RankFailed {
  const RankAnalysis* root = nullptr;
  Ranks blamed;            // those that failed alike, or may have printed an anonymous root's clue
  std::vector<int> named;  // in the root's messages; they replace `blamed`
  std::vector<int> late;   // at a monitored barrier; likewise
  std::optional<int> silent;  // the one rank that did not time out like all others
  bool is_guessed = false;    // fewer ranks printed the clue than `blamed` lists
  bool whole_job = false;
  const Finding* lost_node = nullptr;  // afterwards
};

/// Ranks waited for one that printed no error.
struct Stall {
  enum class Shape { early_exit, mismatch, straggler, unclear, as_recorded };

  Shape shape = Shape::unclear;
  std::optional<RankFailed> waiter;  // one that gave up; unset if --hang-timeout ended the wait
  Ranks present;                     // all but those that exited with 0
  std::vector<StackGroup> groups;    // of those
  Ranks suspects;
  std::optional<StackGroup> suspects_group;  // set if they all stand in one place
  std::optional<Standoff> standoff;          // if the records of collectives decided it
};

struct Stopped {
  const NodeEvidence* node = nullptr;  // whose launcher got the signal; null after a mere warning
  std::optional<Farewell> farewell;
};

struct Unfinished {
  Ranks ranks;
};

/// Something that proves nothing alone, but says why a failure happened once it has.
struct Sign {
  enum class Effect { replaces_cause, supports_cause, none };
  struct KernelLine {
    std::string host, line;
  };
  struct Spawning {};
  struct DifferentCalls {
    int number = 0;
    std::string one, other;
  };

  std::variant<const Clue*, const Finding*, KernelLine, Spawning, DifferentCalls> seen;
  const Cause* cause = nullptr;
  Effect effect = Effect::none;
};

struct Diagnosis {
  const Cause* cause = nullptr;  // null only for a finding that the catalogue lacks
  const Detail* detail = nullptr;
  const Clue* clue = nullptr;  // the root's, if it has one
  Confidence confidence = Confidence::likely;
  std::optional<int> rank;  // these five as in Verdict
  std::vector<int> ranks;
  std::string host;
  int exit_code = 1;
  bool interrupted = false;

  std::variant<RankFailed, Stall, Stopped, Unfinished, const Finding*> grounds;
  std::vector<Sign> signs;
  const Clue* later_error = nullptr;  // in a log, so the failure may be an earlier run's
  const LastSave* tripped_over = nullptr;

  /// Sets the rank, the ranks and the host.
  void point_at(const Ranks& blamed);
};

/// By the first rule that applies. Nothing if no rule finds a failure.
std::optional<Diagnosis> decide(const Analysis& analysis);

/// For the failure of `root`, with the ranks that failed alike.
Diagnosis blame(const Analysis& analysis, const RankAnalysis& root);

/// In a log: a rank with a telling status and no message, while `victim` only lost a peer; or null.
const RankAnalysis* silent_culprit(const Analysis& analysis, const RankAnalysis& victim);

/// For a live attempt in which ranks failed only for want of another. `first` is one of them.
Diagnosis diagnose_victims(const Analysis& analysis, const RankAnalysis& first);
Diagnosis diagnose_hang(const Analysis& analysis);
/// For saved dumps of the flight recorder. `from_log` is what the logs beside them showed.
std::optional<Diagnosis> diagnose_dumps(const Analysis& analysis,
                                        std::optional<Diagnosis> from_log);

/// Adds the signs, and lets those that came true replace the cause.
void refine(const Analysis& analysis, Diagnosis& diagnosis);

/// One of those: the failure is about a file that an earlier attempt left incomplete.
void refine_from_saves(const Analysis& analysis, Diagnosis& diagnosis);

/// Null if none fits.
const Detail* find_detail(const Cause& cause, const Clue& clue);

std::vector<int> numbers_of(const Ranks& ranks);

/// As `Verdict::exit_code` defines it.
int exit_status_of(const RankOutcome& rank);

}  // namespace ddprun
