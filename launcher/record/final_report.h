#pragma once

#include <future>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "launcher/record/messages.h"
#include "launcher/record/report_files.h"
#include "supervisor/attempt.h"

namespace ddprun {

/// Ends the job's output: the rest of the ranks' output, then the verdict, then the report's files,
/// and last a line that says where they are. A slow reader is waited for without limit, unless the
/// launcher was told to stop; it holds up the files for a second at most.
class FinalReport final : public JobListener {
 public:
  /// `run_folder` is read when the job ends.
  FinalReport(const Services& services, Messages& messages, const JobSpec& spec,
              const std::string& run_folder);

  /// Replaces an earlier run's --report, which would otherwise stand if this launcher is killed.
  void replace_stale_report(const Report& unfinished);

  void hear(const JobEvent& event) override;
  void when_done(const os::Callback& callback) override;
  /// Hands the report over, in place of printing it.
  void divert(std::function<void(const Report&)> to) { diverted_ = std::move(to); }
  /// Sets a limit to the waits. `at_once` skips to the verdict.
  void hurry(bool at_once);
  void empty_termination_log_on_success() { empties_termination_log_ = true; }

 private:
  void begin(const JobEnded& ended);
  void advance();
  bool wait_for(ConsoleStream& stream);
  void print_verdict();
  void save_files();
  void save_for_slurm(const Report& report);
  void check_progress();
  void drop_backlog();
  void skip_to_verdict();

  Services services_;
  Messages& messages_;
  const JobSpec& spec_;
  const std::string& run_folder_;
  os::Worker stale_report_writer_;
  std::shared_future<void> stale_report_replaced_;
  std::optional<Finding> first_loss_;

  std::optional<std::string> unprinted_verdict_;
  std::optional<JobEnded> unsaved_;
  std::list<os::Worker> writers_;
  std::vector<std::string> saved_reports_;
  std::string closing_lines_;
  bool shows_path_ = false;
  bool empties_termination_log_ = false;
  os::Callback done_;
  std::function<void(const Report&)> diverted_;

  os::Timer timer_;
  uint64_t written_ = 0;
  int idle_seconds_ = 0;
  std::optional<int> hurried_seconds_;
  bool logs_followed_ = false;
  bool skipped_ = false;
  bool gave_up_on_console_ = false;
  bool said_stalled_ = false;
};

}  // namespace ddprun
