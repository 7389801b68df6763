// The checks before each attempt. Calls here may block, so a run makes them in a child process.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "supervisor/base/result.h"
#include "supervisor/diagnosis/model/finding.h"
#include "supervisor/os/environment.h"

namespace ddprun {

/// What the checks need to know about the job.
struct JobShape {
  enum class Entry { none, script, module, program };  // `none` is doctor without a script
  Entry entry = Entry::none;
  std::string target;  // the script's path, the module or the program
  std::vector<std::string> arguments;
  std::string interpreter;  // a path; empty if none was found or none is used
  Environment environment;  // the launcher's
  int local_ranks = 1;
  int first_local_rank = 0;  // above 0 where the tasks of a Slurm step share a node's GPUs
  int max_nodes = 1;
  bool one_rank_per_gpu = false;  // --nproc-per-node gpu
  bool virtual_local_rank = false;
  bool passes_local_rank = false;  // --legacy-launch without --use-env
  std::string log_dir;             // as given with --log-dir
  bool logs_needed = false;        // a stream is redirected or tee'd
  bool nccl_self_test = false;
  int restart_count = 0;    // attempts before this one
  bool for_doctor = false;  // the user asked to be told about the machine, whatever the job
};

struct PreflightResult {
  std::vector<Finding> findings;
  std::optional<int> visible_gpus;
  std::string versions;  // such as "torch 2.8.0, driver 550.54, NCCL 2.27.3", to compare nodes
};

/// `say` takes a line about a wait in progress.
PreflightResult run_preflight(const JobShape& job,
                              const std::function<void(const std::string&)>& say);

std::string encode_preflight(const PreflightResult& result);
std::optional<PreflightResult> decode_preflight(std::string_view encoded);

Platform detect_platform(const Environment& environment);

/// For --nproc-per-node. Zero without a driver; an error if the driver hangs or crashes. The
/// torch of `interpreter`, if one is found, decides whether AMD's GPUs count.
Result<int> count_visible_gpus(const Environment& environment, const std::string& interpreter = "");

struct TorchRelease {
  int major = 0;
  int minor = 0;
  auto operator<=>(const TorchRelease&) const = default;
};
/// Read from the files of the torch that `interpreter` would import.
std::optional<TorchRelease> find_torch_release(const std::string& interpreter,
                                               const Environment& environment);

/// For --numa-binding: the CPUs of each local rank.
Result<std::vector<std::vector<int>>> numa_cpus(std::string_view mode, int local_ranks,
                                                const Environment& environment);

}  // namespace ddprun
