// Small steps for taking a line apart. None depends on the locale.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "supervisor/base/strings.h"

namespace ddprun::scan {

constexpr size_t kNowhere = std::string_view::npos;

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
constexpr bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
constexpr bool is_word(char c) { return is_digit(c) || is_upper(c) || is_lower(c) || c == '_'; }

inline std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = is_upper(c) ? c - 'A' + 'a' : c;
  return lower;
}

/// Like `contains_any`, but without case. `words` are in lower case.
inline bool mentions_any(std::string_view text, std::initializer_list<std::string_view> words) {
  return contains_any(lower_case(text), words);
}

/// At most `bytes` of the text. A URL is not cut in two, which could hide that it has a password.
inline std::string_view start_of(std::string_view text, size_t bytes) {
  if (text.size() <= bytes) return text;
  text = text.substr(0, bytes);
  const size_t url = text.rfind("://");
  return url != kNowhere && text.find_first_of("/ ", url + 3) == kNowhere ? text.substr(0, url)
                                                                          : text;
}

inline bool is_one_of(std::string_view text, std::initializer_list<std::string_view> choices) {
  return std::find(choices.begin(), choices.end(), text) != choices.end();
}

/// Empty if `mark` is not there.
inline std::string_view after(std::string_view text, std::string_view mark) {
  const size_t at = text.find(mark);
  return at == kNowhere ? std::string_view() : text.substr(at + mark.size());
}

/// Unlike `base_name`, it takes Windows paths too.
inline std::string_view file_name(std::string_view path) {
  return path.substr(path.find_last_of("/\\") + 1);
}

template <typename Predicate>
std::string_view leading(std::string_view text, Predicate belongs) {
  size_t length = 0;
  while (length < text.size() && belongs(text[length])) ++length;
  return text.substr(0, length);
}

inline std::string_view leading_digits(std::string_view text) { return leading(text, is_digit); }

/// Stops growing at two thousand million.
inline int to_number(std::string_view digits) {
  long long value = 0;
  for (const char c : digits) value = std::min(value * 10 + (c - '0'), 2'000'000'000LL);
  return static_cast<int>(value);
}

/// Removes `prefix` if the text starts with it.
inline bool take(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

inline std::optional<int> take_number(std::string_view& text) {
  const std::string_view digits = leading_digits(text);
  if (digits.empty()) return std::nullopt;
  text.remove_prefix(digits.size());
  return to_number(digits);
}

inline std::optional<int> number_after(std::string_view text, std::string_view mark) {
  text = after(text, mark);
  return take_number(text);
}

}  // namespace ddprun::scan
