#include "launcher/preflight/probes/gpu_sysfs.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "supervisor/base/strings.h"
#include "supervisor/os/files.h"

namespace ddprun::preflight {
namespace {

std::optional<uint64_t> kfd_property(std::string_view properties, std::string_view name) {
  for (const auto line : split(properties, '\n')) {
    const auto pair = words(line);
    if (pair.size() == 2 && pair[0] == name) return to_integer<uint64_t>(pair[1]);
  }
  return std::nullopt;
}

}  // namespace

std::vector<Gpu> read_rocm_gpus(const std::string& root) {
  const std::string topology = root + "/sys/class/kfd/kfd/topology/nodes";
  std::vector<int> nodes;
  for (const std::string& name : os::list_folder(topology)) {
    if (const auto node = to_integer(name)) nodes.push_back(*node);
  }
  std::ranges::sort(nodes);

  std::vector<Gpu> gpus;
  for (const int node : nodes) {
    const std::string properties =
        os::read_file(fmt::format("{}/{}/properties", topology, node)).value_or("");
    const auto property = [&](std::string_view name) { return kfd_property(properties, name); };
    if (property("simd_count").value_or(0) == 0) continue;  // a CPU
    // A container sees the whole topology, but has render nodes only for its own GPUs.
    if (const auto minor = property("drm_render_minor")) {
      const std::string render_node = fmt::format("{}/dev/dri/renderD{}", root, *minor);
      if (::access(render_node.c_str(), R_OK | W_OK) != 0) continue;
    }
    Gpu gpu{.index = static_cast<int>(gpus.size()), .name = "AMD GPU"};
    if (const auto target = property("gfx_target_version")) {
      gpu.name =
          fmt::format("AMD gfx{}{:x}{:x}", *target / 10000, *target / 100 % 100, *target % 100);
    }
    if (const auto id = property("unique_id"); id > 0U) gpu.uuid = fmt::format("GPU-{:016x}", *id);
    if (const auto location = property("location_id")) {
      gpu.bus_id = fmt::format("{:04x}:{:02x}:{:02x}.0", property("domain").value_or(0),
                               *location >> 8 & 0xff, *location >> 3 & 0x1f);
    }
    if (gpus.size() < kMaxGpus) gpus.push_back(std::move(gpu));
  }
  return gpus;
}

bool has_nvidia_hardware(const std::string& root) {
  const std::string devices = root + "/sys/bus/pci/devices/";
  return std::ranges::any_of(os::list_folder(devices), [&](const std::string& name) {
    return os::read_file(devices + name + "/vendor").value_or("").starts_with("0x10de") &&
           os::read_file(devices + name + "/class").value_or("").starts_with("0x03");
  });
}

}  // namespace ddprun::preflight
