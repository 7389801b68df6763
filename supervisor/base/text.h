// Wording shared by every message.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ddprun {

/// One line of valid UTF-8 that cannot drive a terminal: control characters and bad bytes are
/// spelled out, as in `\r` and `\x1b`. Secrets are masked. Longer text is cut and ends in "...".
std::string printable(std::string_view text, size_t max_bytes = 400);

/// "16 MiB", "3.2 GiB".
std::string format_bytes(uint64_t bytes);

/// "45 s", "12 min", "3.5 h".
std::string format_duration(double seconds);

/// ISO 8601 in UTC, to the millisecond.
std::string format_time(std::chrono::system_clock::time_point time);

/// "1 GPU", "2 GPUs".
std::string counted(uint64_t count, std::string_view noun);

/// "rank 3", "ranks 0-2,4-7".
std::string format_ranks(std::vector<int> ranks);

/// "SIGSEGV", or "signal 40" for one without a name.
std::string signal_name(int signal);

/// "3", "0-2,4-7". After a dozen runs the rest is counted, not listed.
std::string format_numbers(std::vector<int> numbers);

/// The number of "SIGSEGV" on Linux, or 0.
int signal_number(std::string_view name);

/// One word that a shell passes on unchanged.
std::string shell_word(std::string_view text);

}  // namespace ddprun
