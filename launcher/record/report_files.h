// The places, besides stderr, where the outcome of a job is left.
#pragma once

#include <string>
#include <vector>

#include "launcher/spec/job_spec.h"
#include "supervisor/diagnosis/report/report.h"

namespace ddprun {

struct SavedReport {
  std::string path;  // to show the user; empty if nothing was saved
  std::vector<std::string> problems;
};

/// Writes --report, and for a job that did not succeed also the log folder's copy, the termination
/// log, SageMaker's failure file and the launcher's own TORCHELASTIC_ERROR_FILE. `ranks` are this
/// node's.
SavedReport save_report(const Report& report, const JobSpec& spec, const std::string& run_folder,
                        const std::vector<RankOutcome>& ranks);

/// Makes the file's folder if need be.
std::optional<Error> write_report(const std::string& path, const Report& report);

}  // namespace ddprun
