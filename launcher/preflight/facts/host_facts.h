// Everything the checks look at. A field that is unset or empty is unknown.
#pragma once

#include "launcher/preflight/facts/gpu_facts.h"
#include "launcher/preflight/facts/job_shape.h"
#include "supervisor/diagnosis/model/finding.h"
#include "supervisor/os/cgroup.h"
#include "supervisor/os/files.h"

namespace ddprun::preflight {

constexpr uint64_t kMiB = 1 << 20;
constexpr uint64_t kGiB = 1 << 30;
constexpr uint64_t kUnlimited = UINT64_MAX;

struct TorchInstall {
  std::string folder;
  std::string version;
  std::string cuda;  // empty unless it is such a build
  std::string hip;
  bool cpu_only = false;                   // version.py says so, rather than leaving it out
  std::vector<std::string> architectures;  // sm_90, compute_90; read only where there are GPUs
};

struct PythonFacts {
  std::string prefix;
  std::optional<TorchInstall> torch;
  bool search_complete = false;  // false behind a wrapper script or an import hook
  std::string version;           // such as "3.12"; empty if unknown
};

/// What a script's text suggests. It may import anything, so nothing here is ground to refuse.
struct ScriptHints {
  bool imports_torch = false;  // unconditionally, and without changing sys.path
  bool needs_nccl = false;     // and shows no way to run on a CPU
  bool avoids_nccl = false;    // starts gloo, and never speaks of NCCL
  bool gloo_only = false;      // names gloo, and never speaks of NCCL or CUDA
  bool picks_gpus = false;     // sets CUDA_VISIBLE_DEVICES
  bool has_loader_workers = false;

  std::string spawn_call;  // such as mp.spawn; empty if there is none
  int spawn_line = 0;
  bool spawn_is_guarded = false;  // the script seems to know when a launcher started it

  bool accepts_local_rank_dash = false;        // --local-rank
  bool accepts_local_rank_underscore = false;  // --local_rank
  bool requires_local_rank = false;
  bool relies_on_local_rank = false;  // uses the option, and has no other source for it
  bool rejects_other_options = false;
};

struct Limits {
  std::optional<uint64_t> open_files;  // soft limits, or kUnlimited
  std::optional<uint64_t> open_files_hard;
  std::optional<uint64_t> user_processes;  // unset for root, whom it does not bind
  std::optional<uint64_t> locked_bytes;
  bool may_lock_any_amount = false;  // CAP_IPC_LOCK
  std::optional<uint64_t> cgroup_task_room;
};

struct LogFolderFacts {
  std::string problem;  // why nothing can be created there
  std::optional<os::FilesystemSpace> space;
};

struct HostFacts {
  std::string host;
  Platform platform = Platform::unknown;

  DriverFacts driver;
  Visibility visible;
  bool nvidia_hardware = false;  // looked for only when no driver lists a GPU
  bool mps_running = false;      // at its default address
  NcclFacts nccl;
  std::optional<HamiFacts> hami;

  PythonFacts python;
  std::string other_python_with_torch;  // looked for only when ours has none
  bool torch_beside_script = false;
  ScriptHints script;

  bool shm_missing = false;
  std::optional<os::FilesystemSpace> shm;  // a total of 0 is a tmpfs without a limit
  os::MemoryCgroup memory;
  Limits limits;
  bool infiniband = false;
  std::optional<std::vector<std::string>> interfaces;
  LogFolderFacts log_folder;
};

}  // namespace ddprun::preflight
