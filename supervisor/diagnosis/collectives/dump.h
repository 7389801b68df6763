// Reads what PyTorch's flight recorder writes.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "supervisor/base/result.h"
#include "supervisor/diagnosis/model/collectives.h"

namespace ddprun {

inline constexpr size_t kMaxDumpBytes = 64 << 20;

struct RecorderContents {
  CollectiveRecord record;
  std::vector<IssueTimes> times;  // of the groups that were used last
  int64_t transfers = 0;          // a count that grows with each send and receive
};

/// A rank's dumps, one for each recorder, as JSON or as pickles. Takes any bytes, and runs nothing.
Result<RecorderContents> read_dumps(const std::vector<std::string>& dumps);

/// Whether a file that begins so is meant to be a dump.
bool looks_like_dump(std::string_view start);

}  // namespace ddprun
