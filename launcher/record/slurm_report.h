// Under Slurm a node's temporary folder is out of the user's reach, and often wiped with the job.
#pragma once

#include <string>

#include "launcher/spec/job_spec.h"
#include "supervisor/diagnosis/report/report.h"

namespace ddprun {

/// Whether the report would otherwise go only to such a folder.
bool saves_beside_slurm_output(const JobSpec& spec);

/// Writes the report in the first that takes it of: the folder of the batch job's output, the one
/// from which a step was submitted, and `run_folder`. Returns its path. Blocks.
Result<std::string> save_beside_slurm_output(const Report& report, const JobSpec& spec,
                                             const std::string& run_folder);

}  // namespace ddprun
