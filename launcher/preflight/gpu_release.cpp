#include "launcher/preflight/gpu_release.h"

#include <algorithm>

#include "launcher/preflight/checks/checks.h"

namespace ddprun::preflight {

std::vector<uint64_t> unclaimed_gpu_bytes(const HostFacts& host, const JobShape& job) {
  std::vector<uint64_t> unclaimed;
  if (host.hami || !uses_gpus(host, job)) return unclaimed;
  for (const Gpu& gpu : gpus_in_use(host, job)) {
    // Those figures include other instances, or pages that the operating system keeps.
    if (!gpu.used_bytes || gpu.mig_enabled || gpu.is_numa_node) return {};
    uint64_t bytes = *gpu.used_bytes;
    for (const GpuProcess& process : gpu.processes) {
      if (!process.name.empty()) bytes -= std::min(bytes, process.used_bytes.value_or(0));
    }
    unclaimed.push_back(bytes);
  }
  return unclaimed;
}

uint64_t unreleased_gpu_bytes(const HostFacts& host, const JobShape& job) {
  constexpr uint64_t kNoise = 512 * kMiB;
  const std::vector<uint64_t> now = unclaimed_gpu_bytes(host, job);
  const std::vector<uint64_t>& before = job.unclaimed_gpu_bytes;
  uint64_t unreleased = 0;
  for (size_t i = 0; now.size() == before.size() && i < now.size(); ++i) {
    if (now[i] > before[i] + kNoise) unreleased += now[i] - before[i];
  }
  return unreleased;
}

}  // namespace ddprun::preflight
