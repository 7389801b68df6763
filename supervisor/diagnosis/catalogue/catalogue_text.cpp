#include <algorithm>

#include "supervisor/diagnosis/catalogue/catalogue.h"
#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

/// Breaks at spaces. The first line starts with `first`, the others with `indent`.
std::string wrap(std::string_view text, std::string_view first, std::string_view indent,
                 size_t width) {
  std::string wrapped;
  std::string line(first);
  bool has_word = false;
  while (!text.empty()) {
    const std::string_view word = text.substr(0, text.find(' '));
    text.remove_prefix(std::min(text.size(), word.size() + 1));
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

/// The first few phrases, as a reader would meet them.
std::vector<std::string> sample_messages(const Cause& cause) {
  constexpr size_t kShownMessages = 4;
  std::vector<std::string> messages;
  for (const Pattern& pattern : cause.patterns) {
    if (messages.size() == kShownMessages || pattern.force == Force::background) continue;
    std::string& message = messages.emplace_back();
    for (const char c : pattern.phrase) {
      if (c != '^' && c != '$') message += c == '#' ? "N" : c == '*' ? "..." : std::string(1, c);
    }
  }
  return messages;
}

std::string roff_text(std::string_view text) {
  constexpr size_t kRoffWidth = 78;
  std::string escaped;
  bool in_code = false;
  const bool has_code = std::count(text.begin(), text.end(), '`') % 2 == 0;
  for (const char c : text) {
    if (c == '`' && has_code) {
      escaped += (in_code = !in_code) ? "\\fB" : "\\fR";
    } else {
      escaped += c == '\\' ? "\\e" : c == '-' ? "\\-" : c == '\'' ? "\\(aq" : std::string(1, c);
    }
  }
  // A line that starts with a dot would be a request.
  std::string lines;
  for (const char c : wrap(escaped, "", "", kRoffWidth)) {
    if (c == '.' && (lines.empty() || lines.back() == '\n')) lines += "\\&";
    lines += c;
  }
  return lines;
}

std::string roff_entry(const Cause& cause) {
  std::string entry = ".SS " + roff_text(cause.id) + roff_text(cause.explanation);
  const std::vector<std::string> messages = sample_messages(cause);
  if (!messages.empty()) entry += ".TP\n.B Looks like\n";
  for (const std::string& message : messages)
    entry += (&message == &messages[0] ? "" : ".br\n") + roff_text(message);
  if (!cause.doubt.empty()) entry += ".TP\n.B If unconfirmed\n" + roff_text(cause.doubt);
  for (const Fix& fix : cause.fixes) entry += ".TP\n.B Fix\n" + roff_text(fix.text);
  return entry;
}

}  // namespace

std::string describe_cause(const Cause& cause) {
  constexpr size_t kWidth = 96;
  std::string text =
      std::string(cause.id) + "\n" + wrap(cause.explanation, "  ", "  ", kWidth) + "\n";
  for (const std::string& message : sample_messages(cause))
    text += wrap(message, "  looks like: ", "    ", kWidth);
  if (!cause.doubt.empty()) text += wrap(cause.doubt, "  if unconfirmed: ", "    ", kWidth);
  for (const Fix& fix : cause.fixes) text += wrap(fix.text, "  help: ", "    ", kWidth);
  return text;
}

std::string causes_manual() {
  std::string page = R"(.\" Made from supervisor/diagnosis/causes/. To renew it, run
.\" diagnosis_test with DDPRUN_UPDATE_MANUAL=1.
.TH DDPRUN-CAUSES 7 2026-12-25 ddprun "ddprun manual"
.SH NAME
ddprun-causes \- why distributed jobs fail, and what to do
.SH DESCRIPTION
Every report of
.BR ddprun (1)
names one of these ids.
Ids may be added and are never renamed.
.B ddprun explain
.I ID
prints one entry.
.PP
A verdict is
.B confirmed
on direct evidence,
.B likely
when something else could look the same, and
.B unknown
when only the manner of death was seen.
A rank with an error of its own outranks those that lost a peer or timed out,
and the first CUDA error outranks whatever follows it.
.PP
The entries on GPUs follow the libraries' messages and public reports.
They have not been tried on GPU hardware.
)";
  for (const CauseGroup& group : built_in_catalogue().groups()) {
    page += ".SH ";
    for (const char c : group.title)
      page += scan::is_lower(c) ? static_cast<char>(c - 'a' + 'A') : c;
    page += "\n";
    for (const Cause& cause : group.causes) page += roff_entry(cause);
  }
  return page + ".SH SEE ALSO\n.BR ddprun (1),\n.BR ddprun-doctor (1),\n.BR ddprun-explain (1)\n";
}

}  // namespace ddprun
