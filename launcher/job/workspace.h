// The folders and files that a job needs before its first attempt.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "launcher/spec/job_spec.h"
#include "supervisor/evidence/capture_library.h"

namespace ddprun {

struct Workspace {
  std::string run_folder;  // empty if there is none
  std::string temporary_folder;
  std::optional<CaptureLibrary> capture_library;
  std::optional<CaptureLibrary> reader;
  std::string timer_path;  // of torch's watchdog timers, if those are asked for
  os::Fd timer_fifo;
  bool wrote_termination_log = false;
  std::vector<Finding> findings;
  std::vector<std::string> remarks;
};

/// Blocks on the file system.
Workspace make_workspace(const JobSpec& spec, bool with_capture);

/// What is left to a job for which `make_workspace` did not return.
Workspace workspace_after_timeout(const JobSpec& spec);

}  // namespace ddprun
