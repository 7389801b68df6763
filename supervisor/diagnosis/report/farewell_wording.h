#pragma once

#include "supervisor/diagnosis/blame/diagnosis.h"

namespace ddprun {

/// Adds to the verdict of a job that was warned or told to stop how its ranks took that.
void word_farewell(const Farewell& sorted, const Diagnosis& diagnosis, Verdict& verdict);

}  // namespace ddprun
