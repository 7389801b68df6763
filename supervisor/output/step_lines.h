// What a line of a trainer's output, or a drawing of its progress bar, says about the training.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace ddprun {

struct StepLine {
  /// The same for two drawings of one step. Unset if the line reports none.
  std::optional<size_t> step;
  bool is_bar = false;
  /// It has a loss or a step's number, where a bare bar may count files as well.
  bool is_training = false;

  enum class Loss { none, finite, not_finite };
  Loss loss = Loss::none;  // the training's own, and no mean or validation loss
  size_t loss_value = 0;   // the same for the same digits
};

/// `line` has no escape sequences.
StepLine read_step_line(std::string_view line);

/// Drops a terminal's colours and cursor movements.
std::string without_escapes(std::string_view line);

/// Whether an unfinished line is the prompt of pdb or one of its kind.
bool is_debugger_prompt(std::string_view line);

}  // namespace ddprun
