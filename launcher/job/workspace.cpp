#include "launcher/job/workspace.h"

#include "launcher/ranks/log_folder.h"
#include "launcher/record/report_files.h"
#include "supervisor/diagnosis/model/cause_ids.h"
#include "supervisor/os/random.h"
#include "supervisor/timer_file.h"

namespace ddprun {
namespace {

Finding unwritable_log_folder(Severity severity, std::string summary) {
  return {cause_id::kLogDirUnwritable,
          severity,
          std::move(summary),
          {},
          {"give --log-dir a writable folder"}};
}

void add_run_folder(Workspace& workspace, const JobSpec& spec, const Result<std::string>& folder) {
  if (folder) workspace.run_folder = *folder;
  if (!workspace.run_folder.empty() || !spec.output.needs_files()) return;
  workspace.findings.push_back(
      folder
          ? unwritable_log_folder(
                Severity::warning,
                "no temporary folder is writable, so output goes to the console without prefixes")
          : unwritable_log_folder(Severity::error,
                                  "cannot make the log folder " + folder.error().message));
}

void add_timer_fifo(Workspace& workspace, const JobSpec& spec) {
  const std::string path =
      lookup(spec.environment, "TORCHELASTIC_TIMER_FILE")
          .value_or(workspace.temporary_folder + "/watchdog_timer_" + os::random_uuid());
  auto fifo = TimerFile::make_fifo(path);
  if (!fifo)
    return workspace.remarks.push_back("the watchdog is off: cannot make " + fifo.error().message);
  workspace.timer_path = path;
  workspace.timer_fifo = std::move(*fifo);
}

}  // namespace

Workspace make_workspace(const JobSpec& spec, bool with_capture) {
  Workspace workspace{.temporary_folder = temporary_folder(spec.environment)};
  if (with_capture) {
    const bool in_container =
        spec.platform == Platform::docker || spec.platform == Platform::kubernetes;
    const bool job_ends_with_us = ::getpid() == 1 || (in_container && ::getppid() == 1);
    workspace.capture_library =
        extract_capture_library(spec.environment, spec.entry.program, job_ends_with_us);
    if (workspace.capture_library && spec.collective_reader)
      workspace.reader = extract_reader(spec.environment, job_ends_with_us);
  }
  if (lookup(spec.environment, "TORCHELASTIC_ENABLE_FILE_TIMER") == "1")
    add_timer_fifo(workspace, spec);
  add_run_folder(workspace, spec, make_run_folder(spec));
  workspace.wrote_termination_log = leave_word_of_group_kill(spec);
  return workspace;
}

Workspace workspace_after_timeout(const JobSpec& spec) {
  Workspace workspace{.remarks = {"the log folder or the temporary folder does not answer"}};
  const auto& given = spec.output.log_dir;
  add_run_folder(
      workspace, spec,
      given ? Result<std::string>(Error{*given + ": it does not answer"}) : std::string());
  return workspace;
}

}  // namespace ddprun
