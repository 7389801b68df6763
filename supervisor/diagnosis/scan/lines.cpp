#include "supervisor/diagnosis/scan/lines.h"

#include <algorithm>
#include <utility>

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

/// Text copied from a web page has them.
void replace_no_break_spaces(std::string& line) {
  constexpr std::string_view kNoBreakSpace = "\xc2\xa0";
  for (size_t at = 0; (at = line.find(kNoBreakSpace, at)) != scan::kNowhere;)
    line.replace(at, kNoBreakSpace.size(), " ");
}

/// The shell and the C library speak the user's language, and Chinese is common in reports.
void translate_system_messages(std::string& line) {
  constexpr std::pair<std::string_view, std::string_view> kMessages[] = {
      {"段错误", "Segmentation fault"},
      {"总线错误", "Bus error"},
      {"非法指令", "Illegal instruction"},
      {"浮点数例外", "Floating point exception"},
      {"已杀死", "Killed"},
      {"已放弃", "Aborted"},
      {"核心已转储", "core dumped"},
      {": 行 ", ": line "},
      {"设备上没有空间", "No space left on device"},
      {"超出磁盘限额", "Disk quota exceeded"},
      {"打开的文件过多", "Too many open files"},
      {"无法分配内存", "Cannot allocate memory"},
      {"地址已在使用", "Address already in use"},
      {"连接被对方重设", "Connection reset by peer"},
      {"无法打开共享对象文件", "cannot open shared object file"}};
  // Each message holds one of these bytes, and progress bars hold none.
  if (std::ranges::none_of(std::string_view("\xe5\xe6\xe8\xe9"),
                           [&](char lead) { return line.find(lead) != scan::kNowhere; })) {
    return;
  }
  for (const auto& [chinese, english] : kMessages) {
    for (size_t at = 0; (at = line.find(chinese, at)) != scan::kNowhere;)
      line.replace(at, chinese.size(), english);
  }
}

struct LineBreak {
  size_t at = scan::kNowhere;
  size_t length = 0;
};

/// A break other than LF. It leaves alone the `\n` of "D:\nets", and a CR before a closing quote,
/// which is part of a file name.
LineBreak inner_break(std::string_view line) {
  for (size_t i = 0; i < line.size(); ++i) {
    if (line[i] == '\r' && !line.substr(i + 1).starts_with('\'')) return {i, 1};
    if (line[i] == '\\' && i + 2 < line.size() && line[i + 1] == 'n') {
      const char next = line[i + 2];
      if (scan::is_upper(next) || scan::contains("\"[\\", {&next, 1}) ||
          line.substr(i + 2).starts_with("  ") || line.substr(i + 2).starts_with("torch.")) {
        return {i, 2};
      }
    }
  }
  return {};
}

}  // namespace

void LineSplitter::feed(std::string_view bytes) {
  if (encoding_ == Encoding::undecided) {
    const size_t taken = std::min(bytes.size(), kSniffedBytes - undecoded_.size());
    undecoded_ += bytes.substr(0, taken);
    bytes.remove_prefix(taken);
    if (undecoded_.size() < kSniffedBytes) return;
    decide_encoding();
  }
  decode(bytes);
}

void LineSplitter::finish() {
  if (encoding_ == Encoding::undecided) decide_encoding();
  if (!line_.empty()) end_line(true);
}

void LineSplitter::decide_encoding() {
  const std::string sniffed = std::exchange(undecoded_, "");
  std::string_view start = sniffed;
  encoding_ = take_encoding(start);
  const auto controls = std::count_if(start.begin(), start.end(), [](unsigned char byte) {
    return byte < '\a' || (byte > '\r' && byte < ' ' && byte != '\x1b');
  });
  binary_ = encoding_ == Encoding::utf8 && controls > std::ssize(start) / 20;
  decode(start);
}

void LineSplitter::decode(std::string_view bytes) {
  if (encoding_ == Encoding::utf8) return split(bytes);
  undecoded_ += bytes;
  split(from_utf16(undecoded_, encoding_));
  undecoded_.erase(0, undecoded_.size() - undecoded_.size() % 2);
}

void LineSplitter::split(std::string_view text) {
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
  replace_no_break_spaces(line_);
  translate_system_messages(line_);
  std::string_view rest = line_;
  if (scan::contains(rest, "\r") || scan::contains(rest, "\\n")) {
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
