#include "supervisor/evidence/node_usage.h"

#include <algorithm>

#include "supervisor/base/strings.h"
#include "supervisor/evidence/usage_reader.h"
#include "supervisor/evidence/volumes.h"
#include "supervisor/os/cgroup.h"
#include "supervisor/os/files.h"

namespace ddprun {
namespace {

std::optional<uint64_t> meminfo_bytes(std::string_view meminfo, std::string_view label) {
  const size_t at = meminfo.find(label);
  if (at == std::string_view::npos) return std::nullopt;
  meminfo.remove_prefix(at + label.size());
  const auto kib = to_integer<uint64_t>(meminfo.substr(0, meminfo.find("kB")));
  return kib ? std::optional(*kib << 10) : std::nullopt;
}

/// Slurm names its cgroups job_ID and step_ID, in both versions.
bool is_slurms(const os::MemoryCgroup& cgroup) {
  return contains(cgroup.limit_folder, "slurm") && contains(cgroup.limit_folder, "/job_");
}

}  // namespace

NodeUsage read_node_usage(const std::vector<std::string>& folders) {
  NodeUsage usage;
  const std::string meminfo = os::read_file("/proc/meminfo").value_or("");
  const auto total = meminfo_bytes(meminfo, "MemTotal:");
  if (const auto available = meminfo_bytes(meminfo, "MemAvailable:"); total && available) {
    usage.machine = {*total + meminfo_bytes(meminfo, "SwapTotal:").value_or(0),
                     *available + meminfo_bytes(meminfo, "SwapFree:").value_or(0)};
  }
  const os::MemoryCgroup cgroup = os::read_memory_cgroup();
  if (cgroup.limit_bytes && cgroup.room_bytes && *cgroup.limit_bytes < total.value_or(UINT64_MAX))
    usage.cgroup = {*cgroup.limit_bytes, *cgroup.room_bytes};
  usage.cgroup_is_slurms = is_slurms(cgroup);
  for (const std::string& folder : folders) {
    if (auto volume = measure_volume(folder)) usage.volumes.push_back(std::move(*volume));
  }
  return usage;
}

MemoryBounds read_memory_bounds(const Environment& environment) {
  const auto number = [&](const char* name) {
    return to_integer<uint32_t>(lookup(environment, name).value_or("")).value_or(0);
  };
  MemoryBounds bounds{is_slurms(os::read_memory_cgroup()),
                      meminfo_bytes(os::read_file("/proc/meminfo").value_or(""), "MemTotal:")};
  const uint64_t mib =
      std::max<uint64_t>(number("SLURM_MEM_PER_NODE"),
                         uint64_t{number("SLURM_MEM_PER_CPU")} * number("SLURM_CPUS_ON_NODE"));
  if (mib > 0) bounds.slurm_bytes = mib << 20;
  bounds.inherited = parse_process_limits(os::read_file("/proc/self/limits").value_or(""));
  bounds.inherited.descriptors.reset();  // the launcher has raised its own
  return bounds;
}

}  // namespace ddprun
