#include "supervisor/diagnosis/saved_log/unwrapper.h"

#include <algorithm>
#include <set>

#include "supervisor/base/json.h"
#include "supervisor/diagnosis/scan/python_text.h"
#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

constexpr size_t kBlockBytes = 128 << 10;
constexpr size_t kNarrowest = 60;
constexpr size_t kUsualWidth = 80;
constexpr size_t kWidest = 400;

std::string_view without_cr(std::string_view line) {
  return line.substr(0, line.size() - line.ends_with('\r'));
}

size_t columns_of(std::string_view line) {
  return std::ranges::count_if(without_cr(line),
                               [](unsigned char c) { return (c & 0xc0) != 0x80; });
}

/// Whether `next` could be the rest of a line that filled the screen.
bool may_go_on(std::string_view line, std::string_view next) {
  const bool is_rule = without_cr(line).find_first_not_of(line[0]) == scan::kNowhere;
  return !is_rule && find_exception(next, 0, false) != 0u && !next.starts_with("Traceback (") &&
         !next.starts_with("[rank") && !next.starts_with("  File \"");
}

}  // namespace

void Unwrapper::feed(std::string_view text) {
  while (!text.empty()) {
    const std::string_view piece = text.substr(0, kBlockBytes - block_.size());
    block_ += piece;
    text.remove_prefix(piece.size());
    if (block_.size() < kBlockBytes) return;
    const size_t last = block_.rfind('\n');
    flush(last == scan::kNowhere ? block_.size() : last + 1);
  }
}

void Unwrapper::finish() { flush(block_.size()); }

void Unwrapper::flush(size_t bytes) {
  std::string_view text = std::string_view(block_).substr(0, bytes);
  std::string unquoted;
  if (cell_ != Cell::none || contains(text, "\":")) {
    for (size_t end = 0; !text.empty(); text.remove_prefix(end)) {
      end = std::min(text.find('\n'), text.size() - 1) + 1;
      append_unquoted(unquoted, text.substr(0, end));
    }
    text = unquoted;
  }
  width_ > kWidest ? sink_(text) : sink_(join_wrapped(text));
  block_.erase(0, bytes);
}

void Unwrapper::append_unquoted(std::string& text, std::string_view line) {
  constexpr size_t kDockersLongest = 16 << 10;  // a longer line goes on in the next record
  std::string_view bare = trim(line);
  codec::Json quoted;
  if (cell_ != Cell::none && bare.starts_with('"')) {
    if (cell_ == Cell::source) return;  // code quotes errors that never happened
    quoted = codec::parse(bare.substr(0, bare.size() - bare.ends_with(',')));
  } else if (bare.starts_with('{') &&
             contains_any(bare, {"\"log\"", "\"message\"", "\"MESSAGE\"", "\"textPayload\""})) {
    // Docker, Fluent Bit, CloudWatch, journald and Google Cloud.
    const codec::Json record = codec::parse(bare);
    for (const char* key : {"log", "message", "MESSAGE", "textPayload"}) {
      if (quoted.is_null() && record.contains(key)) quoted = record[key];
    }
  } else {
    cell_ = bare == "\"source\": ["                                      ? Cell::source
            : scan::is_one_of(bare, {"\"text\": [", "\"traceback\": ["}) ? Cell::output
                                                                         : Cell::none;
  }
  if (!quoted.is_string()) return void(text += line);
  const auto& inner = quoted.get_ref<const std::string&>();
  text += inner;
  if (!inner.ends_with('\n') && inner.size() != kDockersLongest) text += '\n';
}

// A log was wrapped if lines of several kinds all end in the last column, in the middle of a word.
std::string Unwrapper::join_wrapped(std::string_view text) {
  const std::vector<std::string_view> lines = split(text, '\n');
  for (const std::string_view line : lines) {
    if (line.size() > width_) width_ = std::max(width_, columns_of(line));
  }
  if (width_ < kNarrowest || width_ > kWidest) return std::string(text);
  const auto is_broken = [&](size_t i) {
    return i + 1 < lines.size() && lines[i].size() >= width_ && columns_of(lines[i]) == width_ &&
           may_go_on(lines[i], lines[i + 1]);
  };
  std::set<std::string> kinds;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (!is_broken(i) || lines[i + 1].empty() || !scan::is_word(without_cr(lines[i]).back()) ||
        !scan::is_word(lines[i + 1][0]))
      continue;
    std::string kind(lines[i].substr(0, kNarrowest / 3));
    std::erase_if(kind, [](char c) { return !scan::is_lower(c) && !scan::is_upper(c); });
    // Rows of a table are all as wide as each other, and the next row starts like this one.
    if (lines[i + 1].substr(0, 3) != lines[i].substr(0, 3)) kinds.insert(kind);
  }
  if (kinds.size() < (width_ == kUsualWidth ? 1 : 3)) return std::string(text);
  std::string joined;
  for (size_t i = 0; i < lines.size(); ++i) {
    joined += is_broken(i) ? without_cr(lines[i]) : lines[i];
    if (!is_broken(i) && i + 1 < lines.size()) joined += '\n';
  }
  return joined;
}

}  // namespace ddprun
