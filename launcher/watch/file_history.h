#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "launcher/spec/job_spec.h"
#include "supervisor/evidence/saved_files.h"
#include "supervisor/os/worker.h"

namespace ddprun {

/// What is remembered of the job's files from one attempt to the next: its script, and the saves
/// that an attempt's end cut short.
class FileHistory {
 public:
  FileHistory(os::EventLoop& loop, const JobSpec& spec, std::function<void(Finding)> warn);

  /// At the start of each attempt.
  void check_script(int attempt);

  /// At the end of an attempt that failed. `saves` has those that were being written; each one's
  /// `state` is what its writer's end suggests. Calls back with what the files show, and with those
  /// of earlier attempts that still stand; after two seconds at most, and at once if there is none.
  void check_saves(std::vector<LastSave> saves, std::function<void(std::vector<LastSave>)> done);

 private:
  struct Known {
    LastSave save;
    FileVersion version;
  };
  static std::vector<Known> examine(const std::vector<LastSave>& saves,
                                    const std::vector<Known>& earlier);

  const JobSpec& spec_;
  std::function<void(Finding)> warn_;
  std::optional<size_t> script_hash_;
  std::vector<Known> known_;
  os::Worker script_reader_;
  os::Callback after_script_;
  os::Worker saves_reader_;
};

}  // namespace ddprun
