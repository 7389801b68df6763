#include "rendezvous/protocol/names.h"

#include <algorithm>

namespace ddprun::rdzv {
namespace {

constexpr size_t kMostListed = 12;
constexpr std::string_view kDigits = "0123456789";

bool starts_with_digit(std::string_view text) { return text.front() >= '0' && text.front() <= '9'; }

/// Removes the leading digits from `text`, and returns them without leading zeros.
std::string_view take_number(std::string_view& text) {
  std::string_view number = text.substr(0, text.find_first_not_of(kDigits));
  text.remove_prefix(number.size());
  number.remove_prefix(std::min(number.find_first_not_of('0'), number.size()));
  return number;
}

}  // namespace

bool is_loopback(std::string_view host) {
  const bool numeric = host.find_first_not_of("0123456789.") == std::string_view::npos;
  return host == "localhost" || host == "::1" || (numeric && host.starts_with("127."));
}

bool natural_less(std::string_view left, std::string_view right) {
  while (!left.empty() && !right.empty()) {
    if (starts_with_digit(left) && starts_with_digit(right)) {
      const std::string_view a = take_number(left);
      const std::string_view b = take_number(right);
      if (a != b) return a.size() != b.size() ? a.size() < b.size() : a < b;
    } else if (left.front() != right.front()) {
      return left.front() < right.front();
    } else {
      left.remove_prefix(1);
      right.remove_prefix(1);
    }
  }
  return left.size() < right.size();
}

uint64_t stable_hash(std::string_view text) {
  uint64_t hash = 0xcbf29ce484222325;  // FNV-1a
  for (const char byte : text) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  return hash;
}

std::string to_text(const Endpoint& endpoint) {
  const bool v6 = endpoint.host.find(':') != std::string::npos;
  return (v6 ? "[" + endpoint.host + "]" : endpoint.host) + ":" + std::to_string(endpoint.port);
}

std::string to_text(Duration duration) {
  const auto tenths = (duration.count() + 50) / 100;
  const bool whole = tenths % 10 == 0 || tenths >= 30;
  return std::to_string(tenths / 10) + (whole ? "" : "." + std::to_string(tenths % 10)) + " s";
}

std::string counted(size_t count, std::string_view noun) {
  return std::to_string(count) + " " + std::string(noun) + (count == 1 ? "" : "s");
}

std::string name_list(std::vector<std::string> names) {
  const size_t listed = std::min(names.size(), kMostListed);
  std::partial_sort(names.begin(), names.begin() + listed, names.end(), natural_less);
  std::string text;
  for (size_t i = 0; i < listed; ++i) text += (i > 0 ? ", " : "") + names[i];
  if (names.size() > listed) text += " and " + std::to_string(names.size() - listed) + " more";
  return text;
}

std::string number_ranges(const std::vector<int>& numbers) {
  std::string text;
  for (size_t first = 0, runs = 0; first < numbers.size(); ++runs) {
    if (runs == kMostListed)
      return text + " and " + std::to_string(numbers.size() - first) + " more";
    size_t last = first;
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    text += (first > 0 ? "," : "") + std::to_string(numbers[first]);
    if (last > first) text += "-" + std::to_string(numbers[last]);
    first = last + 1;
  }
  return text;
}

}  // namespace ddprun::rdzv
