#include "launcher/commands/usage_sample.h"

#include <cmath>
#include <thread>

#include "launcher/preflight/probes/driver_probe.h"

namespace ddprun {
namespace {

constexpr std::chrono::milliseconds kCpuSample{200};
constexpr std::chrono::seconds kGpuQueryDeadline{2};

std::string process_state_name(char state) {
  if (state == 'R') return "running";
  if (state == 'D') return "in-kernel";
  return state == 'T' || state == 't' ? "stopped" : "sleeping";
}

}  // namespace

UsageSample::UsageSample(const Environment& environment) {
  preflight::DriverProbe probe(environment, preflight::CudaUse::never);
  const auto began = os::Clock::now();
  for (const auto& process : os::list_processes()) ticks_before_[process.pid] = process.cpu_ticks;
  std::this_thread::sleep_for(kCpuSample);
  seconds_ = std::chrono::duration<double>(os::Clock::now() - began).count();
  processes_ = os::list_processes();
  for (const auto& gpu : probe.finish(kGpuQueryDeadline, {}).gpus) {
    for (const auto& user : gpu.processes) {
      if (user.used_bytes) gpu_bytes_[user.pid] += *user.used_bytes;
    }
  }
}

RankUsage UsageSample::of(const RankStatus& rank) const {
  if (!rank.alive) return {};
  const auto family =
      os::with_descendants(processes_, [&](const auto& each) { return each.pid == rank.pid; });
  if (family.empty()) return {"unknown"};
  RankUsage usage{process_state_name(family[0].state), 0, 0};
  for (const os::ProcessInfo& process : family) {
    const auto before = ticks_before_.find(process.pid);
    const uint64_t ticks = process.cpu_ticks - (before != ticks_before_.end() ? before->second : 0);
    *usage.cpu_percent += std::round(100.0 * ticks / ::sysconf(_SC_CLK_TCK) / seconds_);
    *usage.memory_bytes += process.resident_pages * ::sysconf(_SC_PAGESIZE);
    if (const auto held = gpu_bytes_.find(process.pid); held != gpu_bytes_.end()) {
      usage.gpu_bytes = usage.gpu_bytes.value_or(0) + held->second;
    }
  }
  return usage;
}

}  // namespace ddprun
