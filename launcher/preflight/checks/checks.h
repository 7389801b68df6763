// The checks: pure functions from facts to findings. Each is listed in ddprun-doctor(1).
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/join.hpp>
#include <span>

#include "launcher/preflight/facts/host_facts.h"
#include "launcher/preflight/facts/nvidia_api.h"
#include "supervisor/base/strings.h"
#include "supervisor/base/text.h"
#include "supervisor/diagnosis/model/cause_ids.h"

namespace ddprun::preflight {

using boost::algorithm::join;

using MaybeFinding = std::optional<Finding>;
using Check = MaybeFinding(const HostFacts& host, const JobShape& job);

/// Every check's finding, the gravest first.
std::vector<Finding> run_checks(const HostFacts& host, const JobShape& job);

/// Keeps the gravest first. Findings quote variables, paths and drivers, so their text is made
/// safe.
void add_finding(std::vector<Finding>& findings, Finding finding, const HostFacts& host);

// driver_checks.cpp
Check check_probe, check_driver_present, check_driver_mismatch, check_stub_library;
Check check_torch_cuda_version, check_torch_architectures, check_torch_backend;
// gpu_checks.cpp
Check check_gpu_count, check_device_list, check_gpu_health, check_gpu_memory;
Check check_hidden_peers, check_compute_mode, check_mig, check_vgpu_licence;
// hami_checks.cpp
Check check_hami_start_lock, check_hami_region, check_hami_nccl_crash, check_hami_quota;
// resource_checks.cpp
Check check_shm, check_memory, check_open_files, check_processes, check_memlock, check_log_folder;
// launch_checks.cpp
Check check_nested_launch, check_local_rank_argument, check_interpreter;
Check check_nccl_interface, check_gloo_interface;

/// For a fault that stops any use of a GPU: an error if the job is certain to use one, or if
/// doctor is asked about the machine alone. Otherwise the job may be a CPU job, and is warned.
Severity severity_if_gpus_unusable(const HostFacts& host, const JobShape& job);

/// Whether the job has GPUs, and shows no sign of leaving them alone.
bool uses_gpus(const HostFacts& host, const JobShape& job);
bool uses_nccl(const HostFacts& host, const JobShape& job);

/// The GPUs that the ranks get if each takes the one of its local rank. Doctor, given no number
/// of ranks, looks at them all.
std::span<const Gpu> gpus_in_use(const HostFacts& host, const JobShape& job);

/// Whether this entry of CUDA_VISIBLE_DEVICES is one of the usual ways to say "no more".
bool ends_list_on_purpose(std::string_view entry);

/// Whether a value of NCCL_SOCKET_IFNAME takes in the interface.
bool nccl_selects(std::string_view setting, const std::string& interface);

/// One fix, as each platform spells it. `other` stands in for those that are left empty.
struct PlatformFixes {
  std::string docker, kubernetes, slurm, other;
};
std::string fix_on(Platform platform, const PlatformFixes& fixes);

/// "GPU 3 (NVIDIA H100, 0000:3b:00.0)".
std::string gpu_label(const Gpu& gpu);

}  // namespace ddprun::preflight
