#include "supervisor/diagnosis/report/cause_text.h"

#include "supervisor/base/strings.h"

namespace ddprun {

std::string wrap(std::string_view text, std::string_view first, std::string_view indent,
                 size_t width) {
  std::string wrapped;
  std::string line(first);
  bool has_word = false;
  for (const std::string_view word : words(text)) {
    if (has_word && line.size() + 1 + word.size() > width) {
      wrapped += line + "\n";
      line = indent;
    } else if (has_word) {
      line += ' ';
    }
    line += word;
    has_word = true;
  }
  return wrapped + line + "\n";
}

std::vector<std::string> sample_messages(const Cause& cause) {
  constexpr size_t kShownMessages = 4;
  std::vector<std::string> messages;
  for (const Pattern& pattern : cause.patterns) {
    if (messages.size() == kShownMessages || pattern.kind == ClueKind::background) continue;
    std::string& message = messages.emplace_back();
    for (const char c : pattern.phrase) {
      if (c != '^' && c != '$') message += c == '#' ? "N" : c == '*' ? "..." : std::string(1, c);
    }
  }
  return messages;
}

std::string describe_cause(const Cause& cause) {
  constexpr size_t kWidth = 96;
  std::string text =
      std::string(cause.id) + "\n" + wrap(cause.explanation, "  ", "  ", kWidth) + "\n";
  for (const std::string& message : sample_messages(cause))
    text += wrap(message, "  looks like: ", "    ", kWidth);
  if (!cause.alternative.empty())
    text += wrap(cause.alternative, "  if unconfirmed: ", "    ", kWidth);
  for (const Fix& fix : cause.fixes) text += wrap(fix.text, "  help: ", "    ", kWidth);
  for (const Detail& detail : cause.details) {
    for (const Fix& fix : detail.fixes)
      text += wrap(fix.text, "  help (" + std::string(detail.name) + "): ", "    ", kWidth);
  }
  return text;
}

}  // namespace ddprun
