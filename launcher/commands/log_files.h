// The files that `ddprun explain` reads for the paths it was given.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "supervisor/base/result.h"

namespace ddprun {

struct LogFile {
  std::string path;               // "-" for standard input
  std::optional<int> local_rank;  // if its place in a launcher's log folder tells
};

struct LogFiles {
  std::vector<LogFile> files;
  std::vector<std::string> unread;  // why a part of a folder was not searched
};

/// A folder stands for the logs and saved reports under it, of the last attempt only.
Result<LogFiles> find_log_files(const std::vector<std::string>& paths);

}  // namespace ddprun
