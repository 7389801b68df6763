#pragma once

#include <string>

#include "launcher/spec/job_spec.h"

namespace ddprun {

/// The first usable of the folders that Python's `tempfile` tries, then /dev/shm. Empty if none is.
std::string temporary_folder(const Environment& environment);

/// Makes "<log dir>/<run id>_<random>". Empty for --log-dir /dev/null, and where the default
/// cannot be made.
Result<std::string> make_run_folder(const JobSpec& spec);

/// Makes "<run folder>/attempt_<n>/<local rank>" for every rank and returns the attempt's folder,
/// or "" if that fails.
std::string make_attempt_folder(const std::string& run_folder, int restart_count, int local_ranks);

}  // namespace ddprun
