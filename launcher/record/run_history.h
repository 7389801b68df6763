// The user's past runs, one file each in their state folder. No file has two writers that disagree
// and none needs a lock, so many jobs at once lose no record, on NFS too.
//
// A file has two lines, each a report as JSON: a brief one for tables, and the whole one.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "launcher/record/file_keeper.h"
#include "launcher/record/job_event.h"
#include "supervisor/os/environment.h"

namespace ddprun {

inline constexpr size_t kMaxRunsKept = 10'000;

/// Empty if there is neither XDG_STATE_HOME nor HOME.
std::string history_folder(const Environment& environment);

// These three block on the file system.
/// The paths of the runs' files, newest first.
Result<std::vector<std::string>> list_runs(const std::string& folder);
std::optional<Report> read_brief_run(const std::string& path);
Result<std::string> read_run_json(const std::string& path);

/// Remembers this run: when each attempt starts, in case the launcher is killed, and at the end.
class RunHistory final : public JobListener {
 public:
  RunHistory(os::EventLoop& loop, const Environment& environment);

  void hear(const JobEvent& event) override;
  void when_done(const os::Callback& callback) override;

 private:
  void remember(const Report& report);

  std::string folder_;
  std::string unfinished_file_;
  FileKeeper keeper_;
  os::Worker pruner_;
  bool has_pruned_ = false;
};

}  // namespace ddprun
