#include "launcher/spec/slips.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string.hpp>
#include <cctype>
#include <span>

#include "launcher/spec/other_launchers.h"
#include "supervisor/base/strings.h"
#include "supervisor/base/text.h"
#include "supervisor/diagnosis/model/cause_ids.h"

namespace ddprun {
namespace {

using CommandWords = std::vector<std::string>;

constexpr std::string_view kTypesetDashes[] = {"\u2010", "\u2011", "\u2012", "\u2013", "\u2014",
                                               "\u2015", "\u2212", "\ufe63", "\uff0d"};
constexpr std::string_view kTypesetBlanks[] = {"\u00a0", "\u202f", "\u3000"};
constexpr size_t kMostArgumentSlips = 16;
constexpr size_t kLinesOfComplaint = 20;  // some parsers print their usage after it

/// What looks like a slip among the script's arguments. Only the script knows whether it is one.
struct ArgumentSlip {
  Slip slip;
  std::string word;         // as the script's complaint would quote it; empty if it cannot
  bool hides_flag = false;  // so the script may as well complain of a missing argument
  bool is_evident = false;
};

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; });
}

bool is_blank(char letter) { return letter == ' ' || letter == '\t'; }

std::string command_text(const CommandWords& words) {
  std::string text = "ddprun";
  for (const std::string& word : words) text += " " + shell_word(word);
  return text;
}

/// The word as it was typed before a web page or an editor set it, if it is a flag.
std::optional<std::string> flag_with_plain_dashes(const std::string& word) {
  const size_t equals = std::min(word.find('='), word.size());
  std::string name = word.substr(0, equals);
  for (const std::string_view dash : kTypesetDashes) boost::replace_all(name, dash, "-");
  const size_t dashes = name.find_first_not_of('-');
  const bool is_flag = dashes != 0 && dashes != std::string::npos &&
                       std::isalpha(static_cast<unsigned char>(name[dashes])) != 0 &&
                       boost::all(name, boost::is_alnum() || boost::is_any_of("-_."));
  if (!is_flag || word.starts_with(name)) return std::nullopt;
  // Two hyphens are set as one long dash.
  return (name.size() - dashes > 1 ? "--" : "-") + name.substr(dashes) + word.substr(equals);
}

/// The words that a no-break space has made into one, if there is a flag among them.
std::optional<CommandWords> split_at_typeset_blanks(const std::string& word) {
  std::string plain = word;
  for (const std::string_view blank : kTypesetBlanks) boost::replace_all(plain, blank, " ");
  if (plain == word || contains(word, " ")) return std::nullopt;
  const auto pieces = words(plain);
  const bool has_flag = std::ranges::any_of(pieces, [](std::string_view piece) {
    return piece.starts_with("--") || flag_with_plain_dashes(std::string(piece));
  });
  return has_flag ? std::optional(CommandWords(pieces.begin(), pieces.end())) : std::nullopt;
}

std::optional<Slip> typeset_slip(const CommandWords& words, size_t at) {
  if (is_ascii(words[at])) return std::nullopt;
  const bool has_blank = split_at_typeset_blanks(words[at]).has_value();
  if (!has_blank && !flag_with_plain_dashes(words[at])) return std::nullopt;
  CommandWords mended;  // all of them, as they were pasted together
  for (const std::string& word : words) {
    for (const std::string& piece : split_at_typeset_blanks(word).value_or(CommandWords{word}))
      mended.push_back(flag_with_plain_dashes(piece).value_or(piece));
  }
  return Slip{fmt::format("'{}' has {}, as text pasted from a web page does", printable(words[at]),
                          has_blank ? "a no-break space in place of a blank"
                                    : "a long dash in place of hyphens"),
              "type it again: " + command_text(mended)};
}

/// A backslash before a blank quotes that blank. At the end of a line, it also ends the command.
std::optional<Slip> backslash_slip(const CommandWords& words, size_t at) {
  const std::string& word = words[at];
  const std::string_view bare = trim(word);
  if (word.empty()) return std::nullopt;
  const bool ends_command = at + 1 == words.size() && is_blank(word.back());
  const bool leads = is_blank(word[0]) && (bare.empty() || bare.starts_with("--"));
  if (!ends_command && !leads) return std::nullopt;
  CommandWords mended;
  for (size_t i = 0; i < words.size(); ++i) {
    const bool is_slip = i == at || (i > at && words[i].starts_with(" --"));
    if (!is_slip || !trim(words[i]).empty())
      mended.emplace_back(is_slip ? trim(words[i]) : words[i]);
  }
  if (!ends_command) {
    return Slip{fmt::format("'{}' starts with a blank, as after a backslash within a line",
                            printable(word)),
                "remove that backslash: " + command_text(mended)};
  }
  return Slip{
      "the command ends in a blank, as when a blank follows a backslash and cuts off the "
      "next lines",
      "remove the blank, so that the backslash ends its line: " + command_text(mended) + " \\"};
}

bool has_no_use_for_empty(const Option& option) {
  using enum Option::Kind;
  return option.kind == integer || option.kind == number || option.kind == duration ||
         option.kind == choice || option.flag == Flag::nproc_per_node ||
         option.flag == Flag::nnodes || option.flag == Flag::rdzv_backend ||
         option.flag == Flag::master_addr || option.flag == Flag::redirects ||
         option.flag == Flag::tee;
}

/// A value at `at`, or in the word after it, that an unset variable has left out.
std::optional<Slip> value_slip(const CommandWords& words, size_t at, const Option& option) {
  const size_t equals = words[at].find('=');
  const bool joined = equals != std::string::npos;
  const std::string flag = words[at].substr(0, equals);
  const std::string value = joined                  ? words[at].substr(equals + 1)
                            : at + 1 < words.size() ? words[at + 1]
                                                    : "--";
  const bool is_last = at + 2 == words.size();
  const bool is_missing =
      !joined && (value.starts_with("--") || value.ends_with(".py") ||
                  (is_last && value.ends_with(".sh")) || option_named_by(value) != nullptr);
  const bool is_address = option.flag == Flag::rdzv_endpoint || option.flag == Flag::nnodes;
  std::string cause;
  if (is_missing && value.ends_with(".py")) {
    cause = fmt::format("{} has no value, and so took {} for it", flag, printable(value));
  } else if (is_missing) {
    cause = flag + " has no value";
  } else if (trim(value).empty() && has_no_use_for_empty(option)) {
    cause = flag + " is empty";
  } else if (is_address && value.find(':') == value.rfind(':') &&
             (value.starts_with(':') || value.ends_with(':'))) {
    cause = fmt::format("a part of {} '{}' is empty", flag, printable(value));
  } else {
    return std::nullopt;
  }
  const auto rest = words.begin() + static_cast<ptrdiff_t>(at + (joined || is_missing ? 1 : 2));
  const std::string before =
      command_text({words.begin(), words.begin() + static_cast<ptrdiff_t>(at)});
  const std::string after = command_text({rest, words.end()}).substr(command_text({}).size());
  return Slip{cause + ", as happens when a shell variable is unset",
              fmt::format("set the variable, or write the value: {} {}={}{}", before, flag,
                          option.value, after)};
}

/// The flag at `at`, with its value, moved to the front.
Slip misplaced_flag(const CommandLine& line, size_t at, const Option& option) {
  CommandWords mended = line.words;
  const bool takes_next =
      option.kind != Option::Kind::on_off && !contains(mended[at], "=") && at + 1 < mended.size();
  const auto flag = mended.begin() + static_cast<ptrdiff_t>(at);
  const auto end = flag + (takes_next ? 2 : 1);
  // The last of two flags counts, so it goes after the launcher's others, but before -m or "--".
  auto place = mended.begin() + static_cast<ptrdiff_t>(line.script_index);
  if (place != mended.begin() && (place[-1] == "--" || place[-1] == "-m")) --place;
  std::rotate(place, flag, end);
  return {fmt::format("{} is a flag of the launcher, but after the script it goes to the script",
                      printable(line.words[at].substr(0, line.words[at].find('=')))),
          "put it before the script: " + command_text(mended)};
}

/// Without the flag the job would run on one rank or node, and perhaps say nothing.
bool is_evidently_misplaced(const CommandLine& line, const Option& option,
                            const std::function<std::string()>& script_text) {
  if (option.flag != Flag::nproc_per_node && option.flag != Flag::nnodes) return false;
  if (!option.matches_by_prefix() || line.flags.contains(option.flag)) return false;
  const std::string text = script_text();
  return !text.empty() && !contains_any(text, {"nproc", "nnodes"});
}

std::optional<ArgumentSlip> argument_slip(const CommandLine& line, size_t at,
                                          const std::function<std::string()>& script_text) {
  const std::string& word = line.words[at];
  const std::string& before = line.words[at - 1];
  const bool may_be_value = before.starts_with('-') && !contains(before, "=");
  if (const auto slip = backslash_slip(line.words, at)) {
    const bool is_evident = trim(word).empty() ? !may_be_value : word.starts_with(" --");
    return ArgumentSlip{*slip, std::string(trim(word)), true,
                        is_evident && !contains(trim(word), " ")};
  }
  if (const auto slip = typeset_slip(line.words, at))
    return ArgumentSlip{*slip, word, true, !may_be_value};
  const std::string name = word.substr(0, word.find('='));
  const Option* option = word.starts_with("--") ? option_named_by(word) : nullptr;
  if (option == nullptr || option->origin == Option::Origin::doctor || option->flag == Flag::help ||
      option->flag == Flag::version)
    return std::nullopt;
  return ArgumentSlip{misplaced_flag(line, at, *option), name, false,
                      is_evidently_misplaced(line, *option, script_text)};
}

/// So that "--role" is not found in "--role_file".
bool quotes_word(std::string_view text, std::string_view word) {
  for (size_t at = 0; (at = text.find(word, at)) != std::string_view::npos; ++at) {
    const std::string_view next = text.substr(at + word.size(), 1);
    if (next.empty() || contains(" ='\",]:/", next)) return true;
  }
  return false;
}

/// In the words of argparse, optparse, click, absl, Fire and HfArgumentParser.
bool complains_of(std::string_view line, const ArgumentSlip& slip) {
  if (slip.hides_flag && contains_any(line, {"arguments are required", "Missing option"}))
    return true;
  if (contains(line, "Unknown command line flag") && slip.word.starts_with("--"))
    return quotes_word(line, slip.word.substr(2));
  if (!contains_any(line, {"unrecognized arguments", "o such option", "unexpected extra argument",
                           "Could not consume arg", "not used by the HfArgumentParser"}))
    return false;
  if (!slip.word.empty()) return quotes_word(line, slip.word);
  return trim(line).ends_with(':') || contains_any(line, {"( )", "[' ']"});
}

/// The script's own flag that `complaint` says has no value.
std::optional<Slip> missing_script_value(const CommandLine& line, std::string_view complaint) {
  if (!contains_any(complaint, {"expected one argument", "expected at least one argument",
                                "requires an argument", "value: ''", "invalid choice: ''"}))
    return std::nullopt;
  CommandWords mended = line.words;
  for (size_t at = line.script_index + 1; at < mended.size(); ++at) {
    const std::string flag = mended[at].substr(0, mended[at].find('='));
    if (!flag.starts_with("--") || !quotes_word(complaint, flag)) continue;
    const bool stands_alone = mended[at] == flag;
    const std::string next = at + 1 < mended.size() ? mended[at + 1] : "--";
    if (stands_alone ? !next.empty() && !next.starts_with("--") : mended[at] != flag + "=")
      continue;
    if (stands_alone && next.empty()) mended.erase(mended.begin() + static_cast<ptrdiff_t>(at + 1));
    mended[at] = flag + "=VALUE";
    return Slip{printable(flag) + " has no value, as happens when a shell variable is unset",
                "set the variable, or write the value: " + command_text(mended)};
  }
  return std::nullopt;
}

std::vector<ArgumentSlip> find_argument_slips(const CommandLine& line,
                                              const std::function<std::string()>& script_text) {
  std::vector<ArgumentSlip> slips;
  for (size_t at = line.words.size() - line.arguments.size();
       at < line.words.size() && slips.size() < kMostArgumentSlips; ++at) {
    if (auto slip = argument_slip(line, at, script_text)) slips.push_back(std::move(*slip));
  }
  return slips;
}

}  // namespace

std::optional<Slip> find_slip(const CommandWords& words) {
  for (size_t at = 0; at < words.size(); ++at) {
    if (auto slip = typeset_slip(words, at)) return slip;
    if (auto slip = backslash_slip(words, at)) return slip;
    if (words[at].empty()) {
      CommandWords mended = words;
      mended.erase(mended.begin() + static_cast<ptrdiff_t>(at));
      return Slip{
          "an empty word stands where the script belongs, as a quoted variable does when "
          "it is unset",
          "set the variable, or leave it out: " + command_text(mended)};
    }
    if (!words[at].starts_with('-')) break;
    const Option* option = option_named_by(words[at]);
    if (option == nullptr || option->kind == Option::Kind::on_off) continue;
    if (auto slip = value_slip(words, at, *option)) return slip;
    if (contains(words[at], "=")) continue;
    if (auto slip = backslash_slip(words, ++at)) return slip;
  }
  return find_habit(words);
}

std::optional<Slip> find_evident_slip(const CommandLine& line,
                                      const std::function<std::string()>& script_text) {
  for (const ArgumentSlip& each : find_argument_slips(line, script_text)) {
    if (each.is_evident) return each.slip;
  }
  return std::nullopt;
}

std::optional<Finding> find_rejected_slip(const CommandLine& line,
                                          const std::vector<RankOutcome>& ranks) {
  const auto has_failed = [](const RankOutcome& rank) {
    return rank.exit_code.value_or(0) != 0 && !rank.stopped_by_launcher;
  };
  const auto rank = std::ranges::find_if(ranks, has_failed);
  if (rank == ranks.end()) return std::nullopt;
  const auto slips = find_argument_slips(line, [] { return ""; });
  const auto printed = split(rank->stderr_tail, '\n');
  const auto last = std::span(printed).last(std::min(printed.size(), kLinesOfComplaint));
  // A traceback after the complaint shows that the script went on.
  for (auto text = last.rbegin(); text != last.rend() && !contains(*text, "Traceback"); ++text) {
    const auto named =
        std::ranges::find_if(slips, [&](const auto& each) { return complains_of(*text, each); });
    const auto slip = named != slips.end() ? named->slip : missing_script_value(line, *text);
    if (!slip) continue;
    return Finding{.id = cause_id::kArgumentSlip,
                   .summary = slip->cause,
                   .fixes = {slip->fix},
                   .host = rank->host};
  }
  return std::nullopt;
}

}  // namespace ddprun
