// The end of a rank's output, as a value that a worker can complete from the log files.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>

namespace ddprun {

inline constexpr size_t kTailBytes = 64 << 10;

/// The last kTailBytes of a stream. If an exception's message is so long that its traceback has
/// left them, the start of that traceback takes the place of their first quarter.
class TailBuffer {
 public:
  static constexpr size_t kLongestException = 1 << 20;

  void append(std::string_view text);
  std::string text() const;

 private:
  void keep_only_the_end();

  std::string end_;
  std::string traceback_;
  size_t dropped_since_traceback_ = 0;
};

struct Tail {
  std::string text;
  std::optional<double> age_seconds;  // of the newest output; unset if there is none
  std::string log_path;               // if set, the two above await `Tails::read_logs`
  off_t log_start = 0;
  bool is_followed = false;  // that file is read as it grows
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
