// Who printed a line, and what stands in front of its own text.
#pragma once

#include <compare>
#include <optional>
#include <string_view>

namespace ddprun {

/// Who printed a line, as far as its prefix tells.
struct Source {
  enum class Kind { unknown, rank, local_rank, pid, task };

  Kind kind = Kind::unknown;
  int number = 0;

  auto operator<=>(const Source&) const = default;
};

struct LogLine {
  Source source;
  std::string_view text;         // keeps its indentation
  bool from_torch_hook = false;  // had "[rankN]:", which PyTorch puts on uncaught exceptions
  std::optional<int> task;       // srun's label
  bool continued = false;        // a later part of a very long line
};

/// Strips quoting, timestamps and the prefixes of launchers and log collectors.
LogLine strip_prefixes(std::string_view line);

/// Where another source's line starts in text that lost its newlines, or npos.
size_t find_next_source(const LogLine& log_line);

}  // namespace ddprun
