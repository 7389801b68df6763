// The places, besides stderr, where the outcome of a job is left.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "launcher/spec/job_spec.h"
#include "supervisor/diagnosis/report/report.h"

namespace ddprun {

struct ReportFile {
  enum class Kind {
    json,  // its folder is made if need be
    plain,
    if_stale,     // only in place of a report that is there
    if_writable,  // it exists only where someone reads it
    if_new,       // in a folder that exists, and the script's own goes first
  };
  Kind kind;
  std::string path;
  std::string content;

  /// Blocks on the file system.
  std::optional<Error> write() const;
};

ReportFile termination_log(const JobSpec& spec, std::string content);

/// Where an OOM kill would take the launcher too, writes that verdict to the termination log in
/// advance. True if it did; the job's end must then replace it. Blocks on the file system.
bool leave_word_of_group_kill(const JobSpec& spec);

/// --report, and for a job that did not succeed also the log folder's copy, the termination log,
/// SageMaker's failure file and the launcher's own TORCHELASTIC_ERROR_FILE. `ranks` are this
/// node's.
std::vector<ReportFile> report_files(const Report& report, const JobSpec& spec,
                                     const std::string& run_folder,
                                     const std::vector<RankOutcome>& ranks);

}  // namespace ddprun
