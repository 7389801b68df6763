// What the files of one job hold, for `explain`.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "launcher/commands/log_files.h"
#include "supervisor/diagnosis/catalogue/catalogue.h"
#include "supervisor/diagnosis/model/evidence.h"
#include "supervisor/os/environment.h"

namespace ddprun {

struct SavedReport {
  LogFile file;
  std::string json;
};

struct SavedJob {
  std::optional<SavedReport> report;  // it saw more than the logs beside it, which are left unread
  Evidence evidence;
  uint64_t lines = 0;
  size_t dumps = 0;
  std::vector<std::string> unread;  // why, for each file that could not be read
};

SavedJob read_saved_job(const std::vector<LogFile>& files, const Catalogue& catalogue,
                        const Environment& environment);

std::string name_of(const LogFile& file);

}  // namespace ddprun
