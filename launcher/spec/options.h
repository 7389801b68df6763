// The one table behind parsing, environment defaults, --help and completions.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ddprun {

enum class Flag {
  nproc_per_node,
  nnodes,
  standalone,
  max_restarts,
  role,
  module,
  no_python,
  run_path,
  legacy_launch,
  use_env,
  preload,
  virtual_local_rank,
  numa_binding,
  hostfile,
  export_variables,
  rdzv_backend,
  rdzv_endpoint,
  rdzv_id,
  rdzv_conf,
  node_rank,
  master_addr,
  master_port,
  local_addr,
  log_dir,
  redirects,
  tee,
  local_ranks_filter,
  log_line_prefix_template,
  duplicate_stdout_filters,
  duplicate_stderr_filters,
  no_output_capture,
  preflight,
  report,
  termination_log,
  no_crash_capture,
  hang_timeout,
  startup_timeout,
  progress_pattern,
  fail_on_nan,
  fail_pattern,
  watch,
  no_collective_reader,
  on_event,
  metrics_file,
  program_exit_code,
  stop_on_repeat,
  signals_to_handle,
  shutdown_timeout,
  requeue,
  json,
  nccl,
  monitor_interval,
  exit_barrier_timeout,
  start_method,
  event_log_handler,
  logs_specs,
  print_completion,
  version,
  help,
};

struct Option {
  enum class Kind {
    on_off,
    integer,
    number,
    duration,  // seconds, or with units; `CommandLine::number` gives the seconds
    choice,    // `value` lists them, separated by `|`
    word,      // blanks around it are dropped
    text,      // taken as it is, but for a carriage return at its end
    path,      // as `text`; completed as a file
  };
  enum class Origin {
    torchrun,  // matches by prefix too, and has a PET_ variable
    torchrun_without_variable,
    ours,  // matches in full only, and has a DDPRUN_ variable
    ours_without_variable,
    doctor,  // as `ours`, for `ddprun doctor` alone
  };

  Flag flag;
  std::string_view name;  // with dashes, less the leading two
  char letter;
  Kind kind;
  Origin origin;
  std::string_view value;
  std::string_view help;
  std::string_view heading;  // set on the first option of a group

  bool matches_by_prefix() const {
    return origin == Origin::torchrun || origin == Origin::torchrun_without_variable;
  }
  /// "--log-dir" and "--log_dir".
  std::vector<std::string> spellings() const;
  /// Empty if there is none.
  std::string variable() const;
};

std::span<const Option> all_options();

/// The option that a word such as "--nproc_per_node=2" names in full.
const Option* option_named_by(std::string_view word);

std::string help_text();

}  // namespace ddprun
