// The end of a rank's output, as a value that a worker can complete from the log files.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

namespace ddprun {

inline constexpr size_t kTailBytes = 64 << 10;

struct Tail {
  std::string text;
  std::optional<double> age_seconds;  // of the newest output; unset if there is none
  std::string log_path;               // if set, the two above await `Tails::read_logs`
  off_t log_start = 0;
};

struct LastLine {
  std::string text;
  double age_seconds = 0;
};

/// When both streams are one, all of it is in `err`.
struct Tails {
  Tail out;
  Tail err;

  /// Blocks on the file system.
  void read_logs();
  std::optional<LastLine> last_line() const;
};

}  // namespace ddprun
