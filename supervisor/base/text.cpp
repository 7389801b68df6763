#include "supervisor/base/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <boost/nowide/utf/utf.hpp>
#include <cmath>

#include "supervisor/base/secrets.h"

namespace ddprun {
namespace {

constexpr std::array<std::string_view, 32> kSignalNames = {
    "",          "SIGHUP",  "SIGINT",    "SIGQUIT", "SIGILL",   "SIGTRAP", "SIGABRT", "SIGBUS",
    "SIGFPE",    "SIGKILL", "SIGUSR1",   "SIGSEGV", "SIGUSR2",  "SIGPIPE", "SIGALRM", "SIGTERM",
    "SIGSTKFLT", "SIGCHLD", "SIGCONT",   "SIGSTOP", "SIGTSTP",  "SIGTTIN", "SIGTTOU", "SIGURG",
    "SIGXCPU",   "SIGXFSZ", "SIGVTALRM", "SIGPROF", "SIGWINCH", "SIGIO",   "SIGPWR",  "SIGSYS"};

/// C1 controls, line separators and the marks that reverse the direction of text.
bool is_wide_control(char32_t code) {
  return (code >= 0x80 && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069);
}

/// Removes the first character of `text`, or its first byte if that is not UTF-8.
std::string spell_first(std::string_view& text) {
  namespace utf = boost::nowide::utf;
  const char* end = text.data();
  const utf::code_point code = utf::utf_traits<char>::decode(end, text.data() + text.size());
  const bool valid = code != utf::illegal && code != utf::incomplete;
  const std::string_view bytes = text.substr(0, valid ? end - text.data() : 1);
  text.remove_prefix(bytes.size());
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  if (code == '\t') return "\\t";
  if (!valid || code < 0x20 || code == 0x7f) {
    return fmt::format("\\x{:02x}", static_cast<unsigned char>(bytes[0]));
  }
  return is_wide_control(code) ? fmt::format("\\u{:04x}", code) : std::string(bytes);
}

}  // namespace

std::string printable(std::string_view text, size_t max_bytes) {
  constexpr std::string_view kEllipsis = "...";
  const std::string masked = mask_secrets(text);
  text = masked;
  std::string result;
  size_t cut = 0;  // the last boundary that leaves room for the ellipsis
  while (!text.empty()) {
    result += spell_first(text);
    if (result.size() > max_bytes) {
      result.resize(cut);
      return result.append(kEllipsis.substr(0, max_bytes));
    }
    if (result.size() + kEllipsis.size() <= max_bytes) cut = result.size();
  }
  return result;
}

std::string format_bytes(uint64_t bytes) {
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  if (bytes < 1024) return counted(bytes, "byte");
  double value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1023.95 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return fmt::format("{:g} {}", std::round(value * 10) / 10, kUnits[unit]);
}

std::string format_duration(double seconds) {
  if (seconds < 120) return fmt::format("{:.0f} s", seconds);
  return seconds < 7200 ? fmt::format("{:.0f} min", seconds / 60)
                        : fmt::format("{:.1f} h", seconds / 3600);
}

// By the calendar types, as `gmtime` reads the time zone's file.
std::string format_time(std::chrono::system_clock::time_point time) {
  using namespace std::chrono;
  const auto day = floor<days>(time);
  const year_month_day date(day);
  const hh_mm_ss clock(floor<milliseconds>(time - day));
  return fmt::format("{}-{:02}-{:02}T{:02}:{:02}:{:02}.{:03}+00:00", int{date.year()},
                     unsigned{date.month()}, unsigned{date.day()}, clock.hours().count(),
                     clock.minutes().count(), clock.seconds().count(), clock.subseconds().count());
}

std::string counted(uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string format_numbers(std::vector<int> numbers) {
  constexpr int kMaxRuns = 12;
  std::sort(numbers.begin(), numbers.end());
  numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
  std::string text;
  int runs = 0;
  for (size_t first = 0; first < numbers.size();) {
    if (++runs > kMaxRuns) return fmt::format("{} and {} more", text, numbers.size() - first);
    size_t last = first;
    while (last + 1 < numbers.size() && numbers[last + 1] - 1 == numbers[last]) ++last;
    if (first > 0) text += ',';
    text += fmt::to_string(numbers[first]);
    if (last > first) text += fmt::format("-{}", numbers[last]);
    first = last + 1;
  }
  return text;
}

std::string format_ranks(std::vector<int> ranks) {
  if (ranks.empty()) return "no rank";
  const auto [lowest, highest] = std::minmax_element(ranks.begin(), ranks.end());
  const char* noun = *lowest == *highest ? "rank " : "ranks ";
  return noun + format_numbers(std::move(ranks));
}

std::string signal_name(int signal) {
  if (signal < 1 || signal >= std::ssize(kSignalNames)) return fmt::format("signal {}", signal);
  return std::string(kSignalNames[signal]);
}

int signal_number(std::string_view name) {
  const auto* found = std::find(kSignalNames.begin(), kSignalNames.end(), name);
  return found == kSignalNames.end() ? 0 : static_cast<int>(found - kSignalNames.begin());
}

std::string shell_word(std::string_view text) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=/.,:@%";
  if (!text.empty() && text.find_first_not_of(kPlain) == std::string_view::npos) {
    return std::string(text);
  }
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? "'\\''" : std::string(1, c);
  return word + "'";
}

}  // namespace ddprun
