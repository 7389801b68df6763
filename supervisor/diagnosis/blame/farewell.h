// What the ranks did when they were warned, or told to stop: saved and left, or not.
#pragma once

#include "supervisor/diagnosis/blame/rank_failure.h"

namespace ddprun {

struct Analysis;
struct Diagnosis;

/// The details of a verdict that say so.
namespace farewell {
inline constexpr const char* kSaved = "saved";
inline constexpr const char* kRequeued = "requeued";  // after that
inline constexpr const char* kNoHandler = "no-handler";
inline constexpr const char* kCutShort = "save-cut-short";
inline constexpr const char* kFailed = "save-failed";
}  // namespace farewell

struct Farewell {
  const Warning* warning = nullptr;  // null if a stop signal was all that the ranks got
  Ranks left;
  Ranks unhandled;
  Ranks cut_short;
  Ranks failed;  // left with status 1, as a handler does that could not save
  bool lightning_only_stopped = false;

  /// One of `farewell`, or null if the ranks' endings show none of them.
  const char* detail() const;
};

/// For an attempt that a warning ended. `stopped` is the node that was told to stop, if any was.
std::optional<Diagnosis> diagnose_warning(const Analysis& analysis, const NodeEvidence* stopped);

/// Adds how the ranks took it to the diagnosis of a job that was told to stop.
void add_farewell(const Analysis& analysis, Diagnosis& diagnosis);

/// For a live rank that has just ended: with a bare status, or of the signal that warned it.
bool left_when_warned(const RankOutcome& rank, const Catalogue& catalogue);

}  // namespace ddprun
