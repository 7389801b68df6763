#include "supervisor/output/output_meter.h"

#include <algorithm>
#include <cctype>
#include <cstring>
#include <ranges>
#include <utility>
#include <vector>

#include "supervisor/base/strings.h"

namespace ddprun {
namespace {

constexpr size_t kMeteredLineBytes = 4096;
constexpr size_t kKeptLineBytes = 400;
constexpr size_t kLinesSearchedForStep = 4;
constexpr size_t kLossLinesOfAPiece = 128;
constexpr size_t kWrappedBarIndent = 24;
constexpr int kStepsUnderWay = 3;
constexpr size_t kMostWordings = 64;
constexpr int kBadReports = 10;
constexpr int kSlowBadReports = 3;
constexpr double kSlowReportsSeconds = 300;
constexpr int kLongestShowing = 1000;

bool ends_line(char each) { return each == '\n' || each == '\r'; }

/// Where the last line of `text` begins.
size_t start_of_last_line(std::string_view text) {
  const auto after_last = [](std::string_view part, char end) -> size_t {
    const void* found = part.empty() ? nullptr : ::memrchr(part.data(), end, part.size());
    return found != nullptr ? static_cast<const char*>(found) - part.data() + 1 : 0;
  };
  const size_t start = after_last(text, '\n');
  return start + after_last(text.substr(start), '\r');
}

bool mentions_loss(std::string_view text) {
  return !text.empty() &&
         (::memmem(text.data(), text.size(), "oss", 3) != nullptr || contains(text, "OSS"));
}

size_t wording_of(std::string_view line) {
  std::string letters(line);
  std::erase_if(letters, [](unsigned char each) { return std::isalpha(each) == 0; });
  return std::hash<std::string>{}(letters);
}

}  // namespace

void OutputMeter::feed(std::string_view text, double now) {
  seen_.output_at = now;
  const auto hold = [this](std::string_view part) {
    unfinished_ += part.substr(0, kMeteredLineBytes - unfinished_.size());
  };
  if (const size_t whole = start_of_last_line(text); whole > 0) {
    std::string_view lines = text.substr(0, whole - 1);
    if (!unfinished_.empty()) {
      const size_t end = std::ranges::find_if(lines, ends_line) - lines.begin();
      hold(lines.substr(0, end));
      read_lines(unfinished_, now);
      unfinished_.clear();
      lines.remove_prefix(std::min(end + 1, lines.size()));
    }
    read_lines(lines, now);
    text.remove_prefix(whole);
  }
  hold(text);
  seen_.ends_with_prompt = false;
  if (unfinished_.empty()) return;
  const std::string line = without_escapes(unfinished_);
  seen_.ends_with_prompt = is_debugger_prompt(line);
  seen_.has_prompted = seen_.has_prompted || seen_.ends_with_prompt;
  // A bar's line ends only when the next one is drawn.
  if (!contains_any(line, {"%|", "it/s", "s/it", "━"})) return;
  if (const StepLine read = read_step_line(line); read.is_bar) note_step(read, line, now);
}

void OutputMeter::skip() {
  unfinished_.clear();
  streak_.reports = 0;
}

void OutputMeter::doubt_streak() {
  if (streak_.last_finite_line.empty()) streak_.reports = 0;
}

void OutputMeter::read_lines(std::string_view lines, double now) {
  match_lines(lines);
  std::vector<std::pair<StepLine, std::string>> found;  // the last first
  bool seeks_loss = !seen_.divergence && mentions_loss(lines);
  bool seeks_step = true;
  for (size_t count = 0; !lines.empty(); ++count) {
    seeks_step = seeks_step && count < kLinesSearchedForStep;
    if (!seeks_step && !seeks_loss) break;
    const size_t start = start_of_last_line(lines);
    const std::string_view raw = lines.substr(start, kMeteredLineBytes);
    lines = lines.substr(0, start > 0 ? start - 1 : 0);
    if (!seeks_step && !mentions_loss(raw)) continue;
    std::string line = without_escapes(raw);
    StepLine read = read_step_line(line);
    // rich wraps the end of a bar onto lines of its own, which are drawn again with it.
    if (line.find_first_not_of(' ') >= kWrappedBarIndent) {
      read.is_bar = true;
      read.step.reset();
    }
    // The steps that show training to be under way may all come in one piece.
    if (read.step && seen_.training_since) seeks_step = false;
    if (read.loss == StepLine::Loss::finite && !read.is_bar) seeks_loss = false;
    found.emplace_back(read, std::move(line));
    if (found.size() < kLossLinesOfAPiece) continue;
    streak_.reports = 0;
    break;
  }
  for (const auto& [read, line] : found | std::views::reverse) {
    note_step(read, line, now);
    note_loss(read, line, now);
  }
}

void OutputMeter::match_lines(std::string_view lines) {
  while (fail_pattern_ && !seen_.failing_line && !lines.empty()) {
    const size_t end = std::ranges::find_if(lines, ends_line) - lines.begin();
    std::string line = without_escapes(lines.substr(0, std::min(end, kMeteredLineBytes)));
    if (end > 0 && fail_pattern_->matches(line, /*if_too_hard=*/false))
      seen_.failing_line = std::move(line);
    lines.remove_prefix(std::min(end + 1, lines.size()));
  }
}

void OutputMeter::note_step(const StepLine& read, std::string_view line, double now) {
  if (!read.step || std::exchange(step_, read.step) == read.step) return;
  if (seen_.training_since)
    seen_.longest_pause = std::max(seen_.longest_pause, now - *seen_.step_at);
  seen_.step_line = trim(line).substr(0, kKeptLineBytes);
  seen_.step_at = now;
  if (seen_.training_since || !read.is_training) return;
  // Steps repeat their words, and the lines of a banner such as "Total steps = 750" do not.
  const size_t wording = read.is_bar || read.loss != StepLine::Loss::none ? 0 : wording_of(line);
  if (steps_by_wording_.size() == kMostWordings) steps_by_wording_.clear();
  if (++steps_by_wording_[wording] == kStepsUnderWay) seen_.training_since = now;
}

void OutputMeter::note_loss(const StepLine& read, std::string_view line, double now) {
  if (read.loss == StepLine::Loss::none || seen_.divergence) return;
  const bool is_redrawn = read.is_bar && std::exchange(loss_step_, step_) == step_;
  if (read.loss == StepLine::Loss::finite) {
    if (std::exchange(loss_value_, read.loss_value) != read.loss_value)
      shown_before_for_ = std::exchange(shown_for_, 0);
    if (read.is_bar && !is_redrawn) shown_for_ = std::min(shown_for_ + 1, kLongestShowing);
    if (!is_redrawn) ++seen_.finite_losses;
    streak_.reports = 0;
    streak_.last_finite_line = trim(line).substr(0, kKeptLineBytes);
    return;
  }
  if (is_redrawn) return;
  if (streak_.reports++ == 0) {
    streak_.first_line = trim(line).substr(0, kKeptLineBytes);
    streak_began_ = now;
  }
  // A bar that renews its loss every hundred steps shows one NaN a hundred times.
  const int showing = read.is_bar ? std::max(shown_for_, shown_before_for_) : 1;
  const bool is_slow = now - streak_began_ >= kSlowReportsSeconds;
  // Some bars show NaN until they have a first value.
  if (read.is_bar && streak_.last_finite_line.empty() && !is_slow) return;
  if (streak_.reports >= std::max(is_slow ? kSlowBadReports : kBadReports, 3 * showing))
    seen_.divergence = streak_;
}

}  // namespace ddprun
