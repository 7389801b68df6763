// Commands typed from habit: the flags of accelerate and DeepSpeed, or `python` before the script.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/spec/slips.h"

namespace ddprun {

/// Whose habit the command follows, and ddprun's spelling of all of it. Ask only about a command
/// that has been refused.
std::optional<Slip> find_habit(const std::vector<std::string>& words);

/// "python", "python3.12", "/usr/bin/python3".
bool is_named_python(std::string_view program);

}  // namespace ddprun
