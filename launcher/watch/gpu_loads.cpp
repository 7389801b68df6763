#include "launcher/watch/gpu_loads.h"

#include <algorithm>

#include "launcher/preflight/facts/nvidia_api.h"
#include "launcher/preflight/probes/driver_probe.h"
#include "launcher/preflight/probes/hami.h"
#include "launcher/preflight/probes/visibility.h"
#include "supervisor/base/json.h"

namespace ddprun {
namespace {

constexpr std::chrono::seconds kLoadCallDeadline{2};

std::string slowdown_of(uint64_t reasons) {
  namespace nvml = preflight::nvml;
  if ((reasons & nvml::kThermalSlowdown) != 0) return "throttled for heat";
  if ((reasons & nvml::kPowerBrake) != 0) return "throttled by the power brake";
  return (reasons & nvml::kHardwareSlowdown) != 0 ? "throttled by its hardware" : "";
}

/// By local rank. Empty where NVML shows no load at all.
std::vector<std::optional<preflight::Gpu>> read_own_gpus(const std::vector<pid_t>& ranks,
                                                         const Environment& environment) {
  using preflight::Gpu;
  // There NVML takes a lock that the ranks need, and shows other tenants' load.
  if (preflight::find_hami(environment)) return {};
  const auto driver =
      preflight::DriverProbe(environment, preflight::CudaUse::never, preflight::GpuDetail::load)
          .finish(kLoadCallDeadline, {});
  if (std::ranges::none_of(driver.gpus,
                           [](const Gpu& gpu) { return gpu.busy_percent.has_value(); }))
    return {};
  const auto visible = preflight::resolve_visibility(driver, environment).gpus;
  std::vector<std::optional<Gpu>> gpus(ranks.size());
  for (size_t i = 0; i < ranks.size(); ++i) {
    // A rank may have a stray context elsewhere, but most of its memory is on its own GPU.
    const Gpu* own = nullptr;
    uint64_t most = 0;
    for (const Gpu& gpu : driver.gpus) {
      const auto user = std::ranges::find(gpu.processes, ranks[i], &preflight::GpuProcess::pid);
      if (user == gpu.processes.end() || user->used_bytes.value_or(0) < most) continue;
      own = &gpu;
      most = user->used_bytes.value_or(0);
    }
    // In a container NVML gives the host's pids.
    if (!own && visible.size() == ranks.size() && !visible[i].processes.empty()) own = &visible[i];
    if (own) gpus[i] = *own;
  }
  return gpus;
}

}  // namespace

GpuLoads read_gpu_loads(const std::vector<pid_t>& ranks, const Environment& environment) {
  GpuLoads loads;
  for (const auto& own : read_own_gpus(ranks, environment)) {
    std::optional<GpuLoad>& load = loads.emplace_back();
    if (own && own->busy_percent && own->megahertz)
      load = {own->name, *own->busy_percent, *own->megahertz, slowdown_of(own->clock_reasons)};
  }
  return loads;
}

GpuMemory read_gpu_memory(const std::vector<pid_t>& ranks, const Environment& environment) {
  GpuMemory memory;
  for (const auto& own : read_own_gpus(ranks, environment)) {
    std::optional<Space>& space = memory.emplace_back();
    if (own && own->used_bytes && own->used_bytes <= own->total_bytes)
      space = {*own->total_bytes, *own->total_bytes - *own->used_bytes};
  }
  return memory;
}

std::string encode_gpu_memory(const GpuMemory& memory) { return codec::pack(memory); }

GpuMemory decode_gpu_memory(const std::string& bytes) {
  return codec::unpack<GpuMemory>(bytes).value_or(GpuMemory());
}

std::string encode_gpu_loads(const GpuLoads& loads) { return codec::pack(loads); }

GpuLoads decode_gpu_loads(const std::string& bytes) {
  return codec::unpack<GpuLoads>(bytes).value_or(GpuLoads());
}

}  // namespace ddprun
