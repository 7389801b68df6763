#include "launcher/commands/report_candidate.h"

#include "supervisor/base/strings.h"
#include "supervisor/diagnosis/saved_log/encoding.h"

namespace ddprun {
namespace {

constexpr size_t kLongestLead = 256;
constexpr size_t kSearchedForKeys = 64 << 10;

/// A report pasted into a message may have a line or a code fence before it, and a fence after.
std::string_view without_markdown(std::string_view text) {
  const size_t begin = text.find("\n{");
  const size_t end = text.find_last_not_of("` \t\r\n");
  if (trim(text).starts_with('{') || begin == std::string_view::npos || text[end] != '}')
    return text;
  return text.substr(begin + 1, end - begin);
}

}  // namespace

void ReportCandidate::add(std::string_view bytes) {
  if (rejected_) return;
  text_ += bytes;
  too_large_ = text_.size() > kMaxBytes;
  rejected_ = too_large_ || (text_.size() > kLongestLead && text_.find('{') > kLongestLead);
}

std::optional<std::string> ReportCandidate::report() const {
  if (rejected_ && !too_large_) return std::nullopt;
  std::string json(without_markdown(to_utf8(text_)));
  const std::string_view start = trim(json).substr(0, kSearchedForKeys);
  const auto has = [&](std::string_view key) { return start.find(key) != std::string_view::npos; };
  // A log of JSON lines has many objects, each starting a line.
  if (!start.starts_with('{') || has("\n{\"")) return std::nullopt;
  const bool starts_with_schema = trim(start.substr(1)).starts_with("\"schema\"");
  const bool has_our_keys = has("\"outcome\"") && has("\"exit_code\"");
  return starts_with_schema || has_our_keys ? std::optional(std::move(json)) : std::nullopt;
}

}  // namespace ddprun
