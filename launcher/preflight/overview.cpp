#include "launcher/preflight/overview.h"

#include <fmt/core.h>

#include <algorithm>

#include "launcher/preflight/checks/checks.h"
#include "launcher/preflight/probes/nvidia_api.h"
#include "launcher/preflight/text_search.h"
#include "supervisor/base/text.h"

namespace ddprun::preflight {
namespace {

std::string listed(std::vector<std::string> parts) {
  std::erase(parts, "");
  return parts.empty() ? "unknown" : join(parts, ", ");
}

std::string driver_row(const DriverFacts& driver) {
  if (driver.left_alone) return "not asked, because of HAMi's region file";
  if (!driver.trouble.empty()) return "unknown: the process asking " + driver.trouble;
  if (driver.source == GpuSource::rocm) return "ROCm (amdgpu)";
  if (!driver.nvml_status && driver.cuda_path.empty()) return "none found";
  std::vector<std::string> parts = {driver.version};
  if (driver.cuda_version) parts.push_back("CUDA " + format_cuda_version(*driver.cuda_version));
  if (!driver.nvml_status) parts.emplace_back("no NVML");
  if (driver.nvml_status > 0) parts.push_back(fmt::format("NVML error {}", *driver.nvml_status));
  if (driver.cuda_status == cuda::kStubLibrary) {
    parts.emplace_back("libcuda is a stub");
  } else if (driver.cuda_status > 0) {
    parts.push_back(fmt::format("cuInit error {}", *driver.cuda_status));
  }
  return listed(parts);
}

std::string gpu_count_row(const HostFacts& host) {
  if (!host.visible.count) return "unknown";
  std::string text = fmt::format("{} visible of {}", *host.visible.count, host.driver.gpus.size());
  if (host.driver.gpus.empty()) text = "none";
  if (host.visible.variable.empty()) return text;
  return fmt::format("{}, {}='{}'", text, host.visible.variable, host.visible.value);
}

std::string gpu_row(const Gpu& gpu, const Visibility& visible) {
  std::vector<std::string> parts = {gpu.name, gpu.bus_id};
  if (gpu.capability) parts.push_back(fmt::format("sm_{}", *gpu.capability));
  if (gpu.total_bytes && gpu.used_bytes) {
    parts.push_back(format_bytes(*gpu.used_bytes) + " of " + format_bytes(*gpu.total_bytes) +
                    " used");
  }
  if (gpu.fault != 0) parts.push_back(fmt::format("NVML error {}", gpu.fault));
  if (gpu.mig_enabled) parts.push_back(counted(gpu.mig_uuids.size(), "MIG instance"));
  if (gpu.compute_mode == nvml::kComputeExclusive) parts.emplace_back("exclusive");
  if (gpu.compute_mode == nvml::kComputeProhibited) parts.emplace_back("prohibited");
  if (gpu.licensed) parts.emplace_back(*gpu.licensed ? "licensed vGPU" : "unlicensed vGPU");
  const bool all_identified = std::cmp_equal(visible.gpus.size(), visible.count.value_or(0));
  if (all_identified && std::ranges::count(visible.gpus, gpu.index, &Gpu::index) == 0) {
    parts.emplace_back("hidden");
  }
  return listed(parts);
}

std::string torch_row(const PythonFacts& python) {
  if (!python.torch) return python.search_complete ? "not installed" : "not found in its files";
  const TorchInstall& torch = *python.torch;
  return listed({torch.version, torch.cuda.empty() ? "" : "CUDA " + torch.cuda,
                 torch.hip.empty() ? "" : "ROCm " + torch.hip, torch.cpu_only ? "CPU only" : "",
                 join(torch.architectures, " "), torch.folder});
}

std::string nccl_row(const NcclFacts& nccl) {
  if (!nccl.trouble.empty()) return "unknown: the process asking " + nccl.trouble;
  if (nccl.path.empty()) return "no libnccl.so.2 found";
  return listed({nccl.version ? format_nccl_version(*nccl.version) : "", nccl.path});
}

std::string vgpu_row(const std::optional<HamiFacts>& hami) {
  if (!hami) return "no HAMi";
  return fmt::format("HAMi {}, start-up lock {}, region lock {}, {}", describe(hami->generation),
                     describe(hami->start_lock.state), describe(hami->region_lock.state),
                     hami->library);
}

std::string shm_row(const HostFacts& host) {
  if (!host.shm) return host.shm_missing ? "/dev/shm is missing" : "unknown";
  if (host.shm->total_bytes == 0) return "/dev/shm has no limit";
  return fmt::format("/dev/shm has {} of {} free", format_bytes(host.shm->free_bytes),
                     format_bytes(host.shm->total_bytes));
}

std::string memory_row(const os::MemoryCgroup& memory) {
  if (!memory.limit_bytes) return "no cgroup limit seen";
  return listed({"limited to " + format_bytes(*memory.limit_bytes),
                 memory.room_bytes ? format_bytes(*memory.room_bytes) + " left" : ""});
}

std::string limits_row(const Limits& limits) {
  const auto shown = [](const char* name, std::optional<uint64_t> limit,
                        bool bytes) -> std::string {
    if (!limit) return "";
    if (*limit == kUnlimited) return fmt::format("{} unlimited", name);
    return fmt::format("{} {}", name, bytes ? format_bytes(*limit) : std::to_string(*limit));
  };
  return listed({shown("open files", limits.open_files, false),
                 shown("processes", limits.user_processes, false),
                 shown("tasks left in the cgroup", limits.cgroup_task_room, false),
                 shown("locked memory", limits.locked_bytes, true)});
}

}  // namespace

std::string_view describe(Platform platform) {
  constexpr std::string_view kNames[] = {"unknown", "bare", "docker", "kubernetes", "slurm"};
  return kNames[static_cast<int>(platform)];
}

std::vector<OverviewRow> overview(const HostFacts& host, const JobShape& job) {
  std::vector<OverviewRow> rows = {
      {"ddprun", DDPRUN_VERSION},
      {"host", fmt::format("{} (platform: {})", host.host, describe(host.platform))},
      {"driver", driver_row(host.driver)},
      {"GPUs", gpu_count_row(host)}};
  for (const Gpu& gpu : host.driver.gpus) {
    std::string text = gpu_row(gpu, host.visible);
    if (host.hami && std::cmp_less(gpu.index, host.hami->quotas.size()) &&
        host.hami->quotas[gpu.index]) {
      text += ", quota " + format_bytes(*host.hami->quotas[gpu.index]);
    }
    rows.push_back({fmt::format("GPU {}", gpu.index), text});
  }
  const std::string interfaces = listed(host.interfaces.value_or(std::vector<std::string>()));
  rows.insert(rows.end(), {{"vGPU", vgpu_row(host.hami)},
                           {"python", job.interpreter.empty() ? "none" : job.interpreter},
                           {"torch", torch_row(host.python)},
                           {"NCCL", nccl_row(host.nccl)},
                           {"shared memory", shm_row(host)},
                           {"memory", memory_row(host.memory)},
                           {"limits", limits_row(host.limits)},
                           {"network", interfaces + (host.infiniband ? "; InfiniBand" : "")}});
  for (OverviewRow& row : rows) row.text = printable(row.text);
  return rows;
}

}  // namespace ddprun::preflight
