// Why a job ended, in the words of a report.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace ddprun {

enum class Confidence { unknown, likely, confirmed };

/// `program`: the code, its arguments or its packages, so another machine would fail alike.
enum class Fault { unknown, program, hardware };

struct Verdict {
  std::string id;
  std::string detail;  // a finer kind than the id; empty if none fits
  Confidence confidence = Confidence::unknown;
  Fault fault = Fault::unknown;  // unknown unless the verdict is confirmed
  std::optional<int> rank;       // global; the lowest when several failed alike
  std::vector<int> ranks;        // all that failed this way
  std::string host;
  std::string summary;
  std::vector<std::string> evidence;
  std::vector<std::string> ruled_out;
  std::vector<std::string> notes;
  std::vector<std::string> fixes;
  std::vector<std::string> traceback;  // as Python printed it, within a limit
  /// The root cause's status: 128+N for signal N, and 1 if it was 0 or our own doing.
  int exit_code = 1;
  /// The job was told to stop, and had not failed before.
  bool interrupted = false;
};

/// What a failed rank's error says about the other ranks. Anything but `none` marks a victim.
enum class PeerError { none, lost_peer, timed_out };

}  // namespace ddprun
