#pragma once

#include <optional>
#include <string_view>

#include "launcher/spec/slurm_job.h"
#include "supervisor/diagnosis/model/evidence.h"

namespace ddprun {

/// Adds what Slurm can tell about the signal that stopped this launcher, and returns the seconds
/// from the call to Slurm's SIGKILL, if one is coming. Blocks for at most 2 s. Does nothing outside
/// a Slurm job.
std::optional<double> add_slurm_evidence(Interruption& interruption,
                                         const Environment& environment);

/// The evidence, from one line of `scontrol --oneliner show job`.
void read_slurm_job(std::string_view description, const Environment& environment,
                    Interruption& interruption);

/// For a job that got SIGTERM at `now`, in Unix time. `configuration` is what scontrol shows of its
/// own and of the job's partition.
std::optional<double> seconds_until_kill(const SlurmJob& job, std::string_view configuration,
                                         int64_t now);

}  // namespace ddprun
