// Which of the files given to `explain` are of one job. They all are, unless they show otherwise.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "launcher/commands/log_files.h"
#include "supervisor/diagnosis/model/evidence.h"
#include "supervisor/diagnosis/report/report.h"

namespace ddprun {

/// What a file's content says about the job that wrote it.
struct JobMarks {
  std::optional<std::string> record_id;
  std::optional<std::string> verdict;  // that ddprun gave
  std::map<int, std::set<int>> pids;   // that a launcher reported, by its node's first rank
  std::optional<int> rank;             // if it shows just one

  JobMarks() = default;
  explicit JobMarks(const Report& saved);
  explicit JobMarks(const Evidence& log);
};

struct JobFiles {
  std::vector<std::string> names;  // of the files and of the launchers' log folders
  std::vector<LogFile> files;
};

/// `read` is called only where there is more than one file, and never for a pipe.
std::vector<JobFiles> group_by_job(const std::vector<LogFile>& files,
                                   const std::function<JobMarks(const LogFile&)>& read);

}  // namespace ddprun
