// Who waits for whom, judged from the ranks' records of their collectives.
#pragma once

#include <optional>
#include <vector>

#include "supervisor/diagnosis/model/collectives.h"

namespace ddprun {

struct Party {
  int rank = 0;
  const CollectiveRecord* record = nullptr;  // null if there is none
  /// It timed out or lost a peer. Its record may show the call that failed as finished.
  bool gave_up = false;
  bool has_left = false;  // with status 0
};

/// Ranks that stand alike. The pointers are into the record of the first.
struct Side {
  std::vector<int> ranks;  // in order
  const GroupRecord* group = nullptr;
  const Call* call = nullptr;  // null if they have issued nothing there
  std::optional<int> peer;     // of the first rank's send or receive
};

struct Standoff {
  enum class Shape {
    mismatch,    // `sides` issued different calls under one number; the largest comes first
    behind,      // each of `sides` waits for the next, and the last for the culprits
    deadlock,    // each of `sides` waits for the next, and the last for the first
    all_issued,  // so no rank is to blame for the call that the last of `sides` waits in
  };

  Shape shape = Shape::all_issued;
  std::vector<Side> sides;
  std::vector<int> culprits;  // in order; may be empty for a mismatch too
  /// False where a culprit's own record is missing, or it is only taken to be in the group.
  bool is_certain = true;
  Side first_culprit;  // for `behind`, with its last call in the group that waits for it
};

/// Nothing if no rank waits, or if the records that are missing could change the answer.
std::optional<Standoff> find_standoff(const std::vector<Party>& parties);

/// The ranks grouped by the call that they wait in, or else issued last; largest first.
std::vector<Side> group_by_call(const std::vector<Party>& parties);

/// At most 2^20 of them.
std::vector<int> members_of(const GroupRecord& group);

}  // namespace ddprun
