#include "supervisor/output/step_lines.h"

#include <algorithm>
#include <functional>

#include "supervisor/base/strings.h"

namespace ddprun {
namespace {

constexpr size_t kLongestKey = 40;

bool is_decimal(char each) { return each >= '0' && each <= '9'; }
bool is_ascii_letter(char each) { return (each | 0x20) >= 'a' && (each | 0x20) <= 'z'; }
bool is_key_part(char each) {
  return is_ascii_letter(each) || is_decimal(each) || each == '_' || each == '/' || each == '-' ||
         each == '.';
}

std::string_view take_while(std::string_view& text, auto wanted) {
  const size_t count = std::ranges::find_if_not(text, wanted) - text.begin();
  const std::string_view taken = text.substr(0, count);
  text.remove_prefix(count);
  return taken;
}

std::string lowered(std::string_view text) {
  std::string lower(text);
  for (char& each : lower) each = is_ascii_letter(each) ? static_cast<char>(each | 0x20) : each;
  return lower;
}

bool is_among(std::string_view word, std::initializer_list<std::string_view> all) {
  return std::ranges::find(all, word) != all.end();
}

/// The number behind a key, as in `': '0.5`, `=tensor(nan` or ` [12/`. Empty if there is none.
std::string_view value_in(std::string_view rest) {
  const auto is_between = [](char each) { return contains(" \t:='\"[(", {&each, 1}); };
  if (take_while(rest, is_between).empty()) return {};
  for (const std::string_view wrapper : {"tensor(", "np.float32(", "np.float64("}) {
    if (rest.starts_with(wrapper)) rest.remove_prefix(wrapper.size());
  }
  if (rest.starts_with('-')) rest.remove_prefix(1);
  if (!rest.empty() && is_decimal(rest[0])) {
    return take_while(rest, [](char each) {
      return is_decimal(each) || each == '.' || (each | 0x20) == 'e' || each == '-' || each == '+';
    });
  }
  const std::string_view word = take_while(rest, is_ascii_letter);
  if (!rest.empty() && contains("_:=", rest.substr(0, 1))) return {};  // it is the next key
  return word.size() <= 8 && is_among(lowered(word), {"nan", "inf", "infinity"})
             ? word
             : std::string_view();
}

bool is_zero(std::string_view value) {
  return value.substr(0, value.find_first_of("eE")).find_first_not_of("0.") == std::string::npos;
}

/// 0 for no loss of training, 1 for one of its terms, 2 for the loss itself.
int weight_as_loss(std::string_view key, std::string_view word_before) {
  if (key.ends_with("_step")) key.remove_suffix(5);
  if (!key.ends_with("loss") && !key.starts_with("loss/") && !key.starts_with("loss_")) return 0;
  // One NaN stays in a mean for long, and a validation's is shown until the next.
  const std::initializer_list<std::string_view> others = {
      "val", "test",   "dev",   "best",   "min",  "avg",   "average", "mean",
      "ema", "smooth", "epoch", "runnin", "scal", "weigh", "coef",    "count"};
  if (contains_any(key, others) ||
      is_among(word_before, {"val", "valid", "validation", "eval", "test", "best", "avg", "average",
                             "mean", "running"}))
    return 0;
  return is_among(key, {"loss", "train_loss", "train/loss", "training_loss", "total_loss",
                        "step_loss", "loss/train"})
             ? 2
             : 1;
}

/// The "12/500" of a bar by tqdm or rich, or the "12it" of one with no end.
std::string_view counter_of_bar(std::string_view line) {
  const bool is_rich = contains(line, "━");
  if (!is_rich && !contains_any(line, {"%|", "it/s", "s/it"})) return {};
  for (size_t at = is_rich ? line.rfind("━") : line.find("%|") + 1; at < line.size(); ++at) {
    if (!is_decimal(line[at]) || (at > 0 && line[at - 1] != ' ')) continue;
    const std::string_view word = line.substr(at, line.find(' ', at) - at);
    if (contains(word, "/") ? !contains(word, "it") : word.ends_with("it")) return word;
  }
  return {};
}

size_t mixed(size_t hash, std::string_view more) {
  return hash * 31 + std::hash<std::string_view>{}(more);
}

}  // namespace

StepLine read_step_line(std::string_view line) {
  StepLine read;
  size_t place = 0;
  int weight = 0;
  std::string_view loss;
  bool has_bad_gradient = false;
  bool has_place = false;
  bool has_step = false;  // and not only an epoch
  bool is_validation = false;
  std::string before;
  for (std::string_view rest = line; !rest.empty();) {
    const auto gap = take_while(rest, [](char each) { return !is_ascii_letter(each); });
    if (gap != " ") before.clear();
    const std::string_view name = take_while(rest, is_key_part);
    if (name.size() > kLongestKey) continue;
    std::string key = lowered(name);
    if (key == "skipping") return {};  // the script has dealt with that batch
    const std::string_view value = value_in(rest);
    is_validation = is_validation || (weight == 0 && value.empty() &&
                                      is_among(key, {"val", "valid", "validation", "eval"}));
    const int own_weight = value.empty() || is_validation ? 0 : weight_as_loss(key, before);
    const bool is_finite = !value.empty() && is_decimal(value[0]);
    if (own_weight > weight || (own_weight == 1 && weight == 1 && is_finite && !is_zero(value))) {
      weight = own_weight;
      loss = value;
    } else if (!value.empty() && key.ends_with("grad_norm")) {
      has_bad_gradient = !is_finite;
    } else if (is_finite && is_among(key, {"step", "steps", "global_step", "iter", "iteration",
                                           "batch", "update", "num_updates", "epoch"})) {
      place = mixed(place, value);
      has_place = true;
      has_step = has_step || key != "epoch";
    }
    before = std::move(key);
  }
  if (weight > 0) {
    // Hugging Face's Trainer leaves NaN out of its mean, so it prints a loss of 0.
    const bool is_bad = !is_decimal(loss[0]) || (has_bad_gradient && is_zero(loss));
    read.loss = is_bad ? StepLine::Loss::not_finite : StepLine::Loss::finite;
    read.loss_value = mixed(0, loss);
  }
  const std::string_view counter = counter_of_bar(line);
  read.is_bar = !counter.empty();
  read.is_training = has_place || weight > 0;
  if (read.is_bar || read.is_training)
    read.step = read.is_bar ? mixed(place, counter) : mixed(place, has_step ? loss : line);
  return read;
}

std::string without_escapes(std::string_view line) {
  std::string plain;
  for (size_t at = 0; (at = line.find('\x1b')) != std::string_view::npos;) {
    plain += line.substr(0, at);
    line.remove_prefix(at + 1);
    if (!line.starts_with('[')) continue;
    line.remove_prefix(1);
    take_while(line, [](char each) { return each >= ' ' && each < '@'; });
    if (!line.empty()) line.remove_prefix(1);
  }
  return plain.append(line);
}

bool is_debugger_prompt(std::string_view line) {
  line = trim(line);
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{"(Pdb)", "(Pdb+)", "(Pdb++)", "(Pdbr)", "ipdb>",
                                              "(gdb)", "(cuda-gdb)", "(lldb)", ">>>"},
      [&](std::string_view prompt) { return line.ends_with(prompt); });
}

}  // namespace ddprun
