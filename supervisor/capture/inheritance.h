// A program may carry its environment anywhere: sbatch takes it to machines that lack the library,
// where the loader would complain, or load what another user has put at that path. So the library
// takes itself out of LD_PRELOAD as it loads, and puts itself back only to execute a program that
// will do the same. The launcher's PYTHONFAULTHANDLER, which is safe only with the library, goes
// along with it.
#pragma once

namespace ddprun::capture {

void hide_library();

/// Python must have read the variable first.
void hide_faulthandler_variable();

}  // namespace ddprun::capture
