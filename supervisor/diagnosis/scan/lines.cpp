#include "supervisor/diagnosis/scan/lines.h"

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>

#include "supervisor/diagnosis/catalogue/catalogue.h"
#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

/// The length of the terminal control sequence at the start of `text`, or 0. Pasting often loses
/// the escape character or spells it out.
size_t control_sequence_length(std::string_view text) {
  std::string_view rest = text;
  const bool escaped = scan::take(rest, "\x1b") || scan::take(rest, "^[") ||
                       scan::take(rest, "\\u001b") || scan::take(rest, "\\x1b") ||
                       scan::take(rest, "#033");
  if (!scan::take(rest, "[")) return 0;
  const std::string_view arguments = scan::leading(
      rest.substr(0, 32), [](char c) { return scan::is_digit(c) || c == ';' || c == '?'; });
  if (arguments.size() == rest.size()) return 0;
  const char command = rest[arguments.size()];
  const size_t length = text.size() - rest.size() + arguments.size() + 1;
  if (escaped) return scan::is_upper(command) || scan::is_lower(command) ? length : 0;
  const bool is_duration = text.substr(length).starts_with("s]");
  return !arguments.empty() && command == 'm' && !is_duration ? length : 0;
}

void drop_control_sequences(std::string& line) {
  if (line.find('[') == scan::kNowhere) return;
  const std::string_view text = line;
  size_t kept = 0;
  for (size_t i = 0; i < text.size();) {
    const char c = text[i];
    const bool may_start = c == '\x1b' || c == '[' || c == '^' || c == '\\' || c == '#';
    if (const size_t length = may_start ? control_sequence_length(text.substr(i)) : 0) {
      i += length;
    } else {
      line[kept++] = text[i++];
    }
  }
  line.resize(kept);
}

void translate_system_messages(std::string& line) {
  // Each message holds one of these bytes, and progress bars hold none.
  const auto holds = [&](char lead) { return line.find(lead) != scan::kNowhere; };
  if (std::ranges::none_of(std::string_view("\xe5\xe6\xe8\xe9"), holds)) return;
  for (const auto& [foreign, english] : kTranslations) boost::replace_all(line, foreign, english);
}

struct LineBreak {
  size_t at = scan::kNowhere;
  size_t length = 0;
};

/// A CR, or a spelled-out `\n` before what can start a line of a traceback. It leaves alone the
/// `\n` of "D:\nets", and a CR before a closing quote, which is part of a file name.
LineBreak inner_break(std::string_view line) {
  for (size_t i = 0; i < line.size(); ++i) {
    if (line[i] == '\r' && !line.substr(i + 1).starts_with('\'')) return {i, 1};
    if (line[i] == '\\' && i + 2 < line.size() && line[i + 1] == 'n') {
      const char next = line[i + 2];
      if (scan::is_upper(next) || contains("\"[\\", {&next, 1}) ||
          line.substr(i + 2).starts_with("  ") || line.substr(i + 2).starts_with("torch.")) {
        return {i, 2};
      }
    }
  }
  return {};
}

}  // namespace

void LineSplitter::finish() {
  if (!line_.empty()) end_line(true);
}

void LineSplitter::feed(std::string_view text) {
  while (!text.empty()) {
    const std::string_view room = text.substr(0, kMaxLineBytes - line_.size());
    const size_t end = room.find('\n');
    line_ += room.substr(0, end);
    text.remove_prefix(end == scan::kNowhere ? room.size() : end + 1);
    if (end != scan::kNowhere || line_.size() == kMaxLineBytes) end_line(end != scan::kNowhere);
  }
}

void LineSplitter::end_line(bool complete) {
  // A long line is cut between words, so that no number or name is torn.
  constexpr size_t kMaxWordBytes = 200;
  std::string next_part;
  const size_t space = complete ? scan::kNowhere : line_.rfind(' ');
  if (space != scan::kNowhere && line_.size() - space < kMaxWordBytes) {
    next_part = line_.substr(space + 1);
    line_.resize(space);
  }

  drop_control_sequences(line_);
  // Text copied from a web page has no-break spaces.
  if (contains(line_, "\xc2\xa0")) boost::replace_all(line_, "\xc2\xa0", " ");
  translate_system_messages(line_);
  std::string_view rest = line_;
  if (contains(rest, "\r") || contains(rest, "\\n")) {
    for (LineBreak found; (found = inner_break(rest)).at != scan::kNowhere;) {
      if (found.at > 0) sink_(rest.substr(0, found.at), continued_);
      rest.remove_prefix(found.at + found.length);
      continued_ = false;
    }
  }
  if (!rest.empty()) sink_(rest, continued_);
  continued_ = !complete;
  line_.assign(next_part);
}

}  // namespace ddprun
