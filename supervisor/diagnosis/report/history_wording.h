// What led up to the end of a live attempt, in words.
#pragma once

#include <string>

#include "supervisor/diagnosis/blame/diagnosis.h"

namespace ddprun {

/// Adds what bears on the verdict. False if that shows the cause's usual advice to be beside the
/// point.
bool add_history(const Analysis& analysis, const Diagnosis& diagnosis, Verdict& verdict);

/// For a save that is cut, or probably so.
std::string describe_cut_save(const LastSave& save);

}  // namespace ddprun
