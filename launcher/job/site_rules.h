// The rule files that DDPRUN_RULES names.
#pragma once

#include "supervisor/diagnosis/catalogue/rules.h"
#include "supervisor/os/environment.h"

namespace ddprun {

inline constexpr const char* kRulesVariable = "DDPRUN_RULES";

/// Ours, with the rules of each file that has no problem. Blocks on the file system.
Rules read_site_rules(const Environment& environment);

/// A warning for each file that was left out, each sample that does not give its cause, and each
/// near miss that does.
std::vector<Finding> check_site_rules(const Rules& rules);

}  // namespace ddprun
