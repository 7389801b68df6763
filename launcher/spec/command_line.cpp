#include "launcher/spec/command_line.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "supervisor/base/strings.h"
#include "supervisor/base/text.h"

namespace ddprun {
namespace {

using Kind = Option::Kind;

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = row[i];
      row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

std::string_view without_carriage_return(std::string_view word) {
  while (word.ends_with('\r')) word.remove_suffix(1);
  return word;
}

/// argparse takes negative numbers, and words with a space in them, for values.
bool looks_like_flag(std::string_view word) {
  if (word.size() < 2 || word[0] != '-') return false;
  if (word.find_first_not_of("0123456789.", 1) == std::string_view::npos) return false;
  return word.substr(0, word.find('=')).find(' ') == std::string_view::npos;
}

/// The value in the form that `CommandLine` promises.
Result<std::string> checked_value(const Option& option, std::string_view raw) {
  if (option.kind == Kind::text || option.kind == Kind::path) {
    return std::string(without_carriage_return(raw));
  }
  const std::string value(trim(raw));
  const auto choices = split(option.value, '|');
  if (option.kind == Kind::integer && !to_integer(value)) return Error{"needs a whole number"};
  if (option.kind == Kind::number && !parse_number(value)) return Error{"needs a number"};
  if (option.kind == Kind::duration) {
    if (const auto seconds = parse_time(value)) return fmt::to_string(*seconds);
    return Error{"needs a time such as 90, 90s, 10m or 1h30m"};
  }
  if (option.kind == Kind::choice && std::ranges::count(choices, value) == 0) {
    return Error{fmt::format("needs one of {}", fmt::join(choices, ", "))};
  }
  if (option.kind != Kind::on_off) return value;
  if (const auto number = to_integer(value)) return std::string(*number != 0 ? "1" : "0");
  return Error{"needs 1 for on or 0 for off"};
}

class Parser {
 public:
  Parser(const std::vector<std::string>& words, Purpose purpose)
      : words_(words), purpose_(purpose) {}

  std::optional<UsageError> read_words() {
    while (next_ < words_.size() && !wants_no_job()) {
      const std::string_view word = without_carriage_return(words_[next_]);
      if (word == "--" || !looks_like_flag(word)) break;
      ++next_;
      if (auto error = word.starts_with("--") ? read_long(word) : read_letters(word)) return error;
    }
    const bool dashes_before = skip_dashes();
    line_.words = words_;
    line_.script_index = next_;
    if (next_ < words_.size()) line_.script = words_[next_++];
    if (!dashes_before) skip_dashes();
    line_.arguments.assign(words_.begin() + static_cast<ptrdiff_t>(next_), words_.end());
    return std::nullopt;
  }

  std::optional<UsageError> read_variables(const Environment& environment) {
    for (const Option& option : all_options()) {
      if (wants_no_job() || !applies(option) || line_.flags.contains(option.flag)) continue;
      const std::string variable = option.variable();
      const auto raw = lookup(environment, variable);
      if (!raw || (trim(*raw).empty() && option.flag != Flag::rdzv_id)) continue;
      auto error = store(option, *raw, variable);
      if (error && option.kind == Kind::on_off) error->exit_code = 1;  // as under torchrun
      if (error) return error;
    }
    return std::nullopt;
  }

  bool wants_no_job() const {
    return line_.is_on(Flag::help) || line_.is_on(Flag::version) ||
           line_.flags.contains(Flag::print_completion);
  }
  CommandLine& line() { return line_; }

 private:
  bool applies(const Option& option) const {
    return option.origin != Option::Origin::doctor || purpose_ == Purpose::doctor;
  }

  bool skip_dashes() {
    const bool found = next_ < words_.size() && words_[next_] == "--";
    next_ += found ? 1 : 0;
    return found;
  }

  Result<const Option*, UsageError> find_long(std::string_view name) const {
    std::vector<std::string> candidates;
    const Option* candidate = nullptr;
    for (const Option& option : all_options()) {
      if (!applies(option)) continue;
      for (const std::string& spelling : option.spellings()) {
        if (spelling == name) return &option;
        if (!option.matches_by_prefix() || !spelling.starts_with(name)) continue;
        candidates.push_back(spelling);
        candidate = &option;
      }
    }
    if (candidates.size() == 1) return candidate;
    if (candidates.empty()) return unknown_flag(name);
    return UsageError{fmt::format("{} is ambiguous: it could be {}", printable(name),
                                  fmt::join(candidates, ", "))};
  }

  UsageError unknown_flag(std::string_view word) const {
    std::string name(word.substr(std::min(word.find_first_not_of('-'), word.size()), 64));
    std::ranges::replace(name, '_', '-');
    const Option* nearest = nullptr;
    size_t least = std::max<size_t>(2, name.size() / 3) + 1;
    for (const Option& option : all_options()) {
      const bool begins = name.size() > 2 && option.name.starts_with(name);
      const size_t distance = begins ? 1 : edit_distance(name, option.name);
      if (applies(option) && distance < least && distance < name.size()) {
        least = distance;
        nearest = &option;
      }
    }
    return {
        fmt::format("unknown flag {}{}", printable(word),
                    nearest != nullptr ? fmt::format("; did you mean --{}?", nearest->name) : "")};
  }

  std::optional<UsageError> read_long(std::string_view word) {
    const size_t equals = word.find('=');
    const auto option = find_long(word.substr(0, equals));
    if (!option) return option.error();
    if (equals == std::string_view::npos) return read_value(**option);
    if ((*option)->kind == Kind::on_off) {
      return UsageError{fmt::format("--{} takes no value", (*option)->name)};
    }
    return store(**option, word.substr(equals + 1));
  }

  /// "-m", "-r2", "-r=3", "-mt1".
  std::optional<UsageError> read_letters(std::string_view word) {
    const auto options = all_options();
    for (std::string_view rest = word.substr(1); !rest.empty();) {
      const auto option = std::ranges::find(options, rest[0], &Option::letter);
      if (option == options.end()) return unknown_flag(word.substr(0, word.find('=')));
      rest.remove_prefix(1);
      if (option->kind != Kind::on_off && !rest.empty()) {
        return store(*option, rest.substr(rest[0] == '=' ? 1 : 0));
      }
      if (auto error = read_value(*option)) return error;
    }
    return std::nullopt;
  }

  std::optional<UsageError> read_value(const Option& option) {
    if (option.kind == Kind::on_off) return store(option, "1");
    if (next_ == words_.size() || looks_like_flag(words_[next_])) {
      return UsageError{fmt::format("--{} needs a value ({})", option.name, option.value)};
    }
    return store(option, words_[next_++]);
  }

  std::optional<UsageError> store(const Option& option, std::string_view raw,
                                  const std::string& variable = "") {
    const std::string source = variable.empty() ? fmt::format("--{}", option.name) : variable;
    const auto value = checked_value(option, raw);
    if (!value) {
      return UsageError{
          fmt::format("{} {}, not '{}'", source, value.error().message, printable(raw))};
    }
    line_.flags[option.flag] = {*value, source};
    return std::nullopt;
  }

  const std::vector<std::string>& words_;
  Purpose purpose_;
  size_t next_ = 0;
  CommandLine line_;
};

}  // namespace

std::optional<double> parse_number(std::string_view text) {
  const std::string trimmed(trim(text));
  char* end = nullptr;
  const double value = std::strtod(trimmed.c_str(), &end);
  if (trimmed.empty() || *end != '\0' || !std::isfinite(value)) return std::nullopt;
  return value;
}

std::optional<double> parse_time(std::string_view text) {
  constexpr std::pair<std::string_view, double> kUnits[] = {{"ms", 0.001},
                                                            {"s sec secs second seconds", 1},
                                                            {"m min mins minute minutes", 60},
                                                            {"h hr hrs hour hours", 3600},
                                                            {"d day days", 86400}};
  constexpr std::string_view kDigits = "0123456789.";
  if (const auto seconds = parse_number(text)) return seconds;
  double total = 0;
  text = trim(text);
  do {
    const size_t digits = std::min(text.find_first_not_of(kDigits), text.size());
    const size_t end = std::min(text.find_first_of(kDigits, digits), text.size());
    const auto count = parse_number(text.substr(0, digits));
    const std::string_view name = trim(text.substr(digits, end - digits));
    const auto* unit = std::ranges::find_if(
        kUnits, [&](const auto& each) { return std::ranges::count(words(each.first), name) > 0; });
    if (!count || unit == std::end(kUnits)) return std::nullopt;
    total += *count * unit->second;
    text.remove_prefix(end);
  } while (!text.empty());
  return std::isfinite(total) ? std::optional(total) : std::nullopt;
}

std::optional<std::string> CommandLine::text(Flag flag) const {
  const auto given = flags.find(flag);
  if (given == flags.end()) return std::nullopt;
  return given->second.value;
}

std::optional<int> CommandLine::integer(Flag flag) const {
  return to_integer(text(flag).value_or(""));
}

std::optional<double> CommandLine::number(Flag flag) const {
  return parse_number(text(flag).value_or(""));
}

UsageError CommandLine::bad_value(Flag flag, std::string_view problem) const {
  const Given& given = flags.at(flag);
  return {fmt::format("{} '{}': {}", given.source, printable(given.value), printable(problem)), 1};
}

Result<CommandLine, UsageError> parse_command_line(const std::vector<std::string>& words,
                                                   const Environment& environment,
                                                   Purpose purpose) {
  Parser parser(words, purpose);
  if (auto error = parser.read_words()) return *error;
  if (auto error = parser.read_variables(environment)) return *error;
  if (purpose == Purpose::run && !parser.wants_no_job() && !parser.line().script) {
    return UsageError{"no script to run"};
  }
  return std::move(parser.line());
}

}  // namespace ddprun
