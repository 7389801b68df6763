#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "launcher/spec/entry_point.h"
#include "launcher/spec/output_spec.h"
#include "launcher/spec/rendezvous_plan.h"
#include "supervisor/base/pattern.h"

namespace ddprun {

enum class PreflightMode { on, strict, full, off };

/// Not for the programs that the launcher starts. Scripts log their environment, and a ddprun among
/// them must not act as this one.
inline constexpr const char* kLauncherOnlyVariables[] = {
    "DDPRUN_TOKEN", "DDPRUN_REPORT", "DDPRUN_ON_EVENT", "DDPRUN_METRICS_FILE", "DDPRUN_REQUEUE"};

/// Everything the command line and the environment say about the job.
struct WatchSpec {
  double patience = 300;  // in seconds
  /// A rank that computes or writes is given longer, unless the user has named a patience.
  bool spares_busy_ranks = true;
};

struct JobSpec {
  CommandLine line;
  Environment environment;
  Platform platform = Platform::unknown;
  EntryPoint entry;
  int local_ranks = 1;
  bool one_rank_per_gpu = false;
  bool virtual_local_rank = false;
  std::string gpu_list_variable = "CUDA_VISIBLE_DEVICES";  // which that flag shares out
  std::vector<std::vector<int>> cpus;  // by local rank; empty without --numa-binding
  rdzv::Config rendezvous;
  std::optional<NodeShare> share;
  int gpus_of_all_tasks = 0;           // see JobShape
  bool ranks_are_slurm_tasks = false;  // to Lightning
  OutputSpec output;
  std::string preload;

  std::string signals_text;
  std::vector<int> stop_signals;
  std::chrono::seconds shutdown_timeout{30};
  std::optional<double> requeue;  // seconds before the time limit; set only under Slurm
  std::optional<std::chrono::steady_clock::duration> hang_timeout;
  std::chrono::steady_clock::duration startup_timeout{};
  std::optional<ProgressPattern> progress_pattern;
  bool fail_on_nan = false;
  std::optional<ProgressPattern> fail_pattern;
  std::optional<WatchSpec> watch;
  std::optional<std::chrono::steady_clock::duration> uninterruptible_timeout;

  PreflightMode preflight = PreflightMode::on;
  bool crash_capture = true;
  bool collective_reader = true;
  bool log_events = false;
  std::string report_path;
  std::string termination_log;
  std::string on_event;
  std::string metrics_file;
  std::optional<int> program_exit_code;
  std::optional<int> stop_on_repeat;
  std::vector<std::string> command;  // as the report shows it
  std::string name;  // --rdzv-id, even where the rendezvous uses a random id as torchrun does

  /// Seen while reading all this. An error refuses the job.
  std::vector<Finding> findings;

  JobShape shape() const;
};

Result<JobSpec, UsageError> read_job_spec(const CommandLine& line, const Environment& environment,
                                          const std::vector<std::string>& own_paths);

}  // namespace ddprun
