#pragma once

#include <optional>
#include <string>
#include <vector>

#include "supervisor/diagnosis/model/evidence.h"

namespace ddprun {

enum class Confidence { unknown, likely, confirmed };

struct Verdict {
  std::string id;
  Confidence confidence = Confidence::unknown;
  std::optional<int> rank;  // global; the lowest when several failed alike
  std::vector<int> ranks;   // all that failed this way
  std::string host;
  std::string summary;
  std::vector<std::string> evidence;
  std::vector<std::string> ruled_out;
  std::vector<std::string> notes;
  std::vector<std::string> fixes;
  /// The root cause's status: 128+N for signal N, and 1 if it was 0 or our own doing.
  int exit_code = 1;
  /// The job was told to stop, and had not failed before.
  bool interrupted = false;
};

/// Nothing if the evidence shows no failure.
std::optional<Verdict> diagnose(const Evidence& evidence);

/// The verdict for a job that a finding refused or ended.
Verdict verdict_from(const Finding& finding);

/// What a rank that failed says about the others. Anything but `none` marks a victim.
enum class Complaint { none, lost_peer, timed_out };
Complaint complaint_of(const RankOutcome& rank);

}  // namespace ddprun
