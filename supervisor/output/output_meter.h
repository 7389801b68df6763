#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "supervisor/base/pattern.h"
#include "supervisor/output/step_lines.h"

namespace ddprun {

/// Follows the training in one stream of a rank. Only the end of each piece of output is parsed, as
/// far back as its last finite loss, so a flood costs little. Times are in seconds.
class OutputMeter {
 public:
  /// Each whole line is held against `fail_pattern`.
  explicit OutputMeter(std::optional<ProgressPattern> fail_pattern = std::nullopt)
      : fail_pattern_(std::move(fail_pattern)) {}

  void feed(std::string_view text, double now);
  /// Some output was not fed.
  void skip();
  /// Another stream has shown a finite loss. One that never has may report only its bad batches.
  void doubt_streak();

  struct Divergence {
    int reports = 0;
    std::string first_line;
    std::string last_finite_line;  // empty if there was none
  };
  struct Seen {
    std::optional<double> output_at;
    std::string step_line;
    std::optional<double> step_at;
    double longest_pause = 0;              // between two steps
    std::optional<double> training_since;  // set at the third step of training
    std::optional<Divergence> divergence;  // set for good, once the loss has stayed NaN
    std::optional<std::string> failing_line;
    uint64_t finite_losses = 0;
    bool has_prompted = false;  // a debugger, at any time
    bool ends_with_prompt = false;
  };
  const Seen& seen() const { return seen_; }

 private:
  void read_lines(std::string_view lines, double now);
  void match_lines(std::string_view lines);
  void note_step(const StepLine& read, std::string_view line, double now);
  void note_loss(const StepLine& read, std::string_view line, double now);

  std::optional<ProgressPattern> fail_pattern_;
  Seen seen_;
  std::string unfinished_;
  std::optional<size_t> step_;
  std::map<size_t, int> steps_by_wording_;  // until training is under way

  Divergence streak_;
  double streak_began_ = 0;
  std::optional<size_t> loss_step_;
  size_t loss_value_ = 0;
  // For how many steps a bar has shown this finite loss, and the one before.
  int shown_for_ = 0;
  int shown_before_for_ = 0;
};

}  // namespace ddprun
