#include "launcher/preflight/probes/driver_probe.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <cstring>

#include "launcher/preflight/probes/visibility.h"
#include "supervisor/base/json.h"
#include "supervisor/base/strings.h"
#include "supervisor/os/files.h"

namespace ddprun::preflight {
namespace {

constexpr unsigned kMaxGpuProcesses = 256;
constexpr unsigned kMaxMigInstances = 64;

template <size_t kSize>
std::string buffer_text(const char (&buffer)[kSize]) {
  return {buffer, ::strnlen(buffer, kSize)};
}

/// NVML writes 00000000:3B:00.0 where sysfs has 0000:3b:00.0.
std::string sysfs_bus_id(std::string id) {
  while (id.starts_with('0') && id.find(':') > 4) id.erase(0, 1);
  return boost::to_lower_copy(id);
}

std::string name_of_cuda_process(int pid) {
  const std::string folder = fmt::format("/proc/{}/", pid);
  const std::string maps = os::read_file(folder + "maps", 8 << 20).value_or("");
  if (maps.find("/libcuda.so") == std::string::npos) return "";
  return std::string(trim(os::read_file(folder + "comm").value_or("")));
}

/// The questions about one GPU. Any of them may be the one that reveals a lost device.
class GpuReader {
 public:
  GpuReader(const GpuLibrary& library, Handle device, Gpu& gpu)
      : library_(library), device_(device), gpu_(gpu) {}

  void read(GpuDetail detail) {
    read_identity();
    read_mig();
    if (detail == GpuDetail::identity) return;
    if (nvml::Memory memory{}; ask(nvml::kMemory, &memory)) {
      gpu_.total_bytes = memory.total;
      gpu_.used_bytes = memory.used;
    }
    if (detail == GpuDetail::load) return read_load();
    if (int mode = 0; ask(nvml::kComputeMode, &mode)) gpu_.compute_mode = mode;
    // Drivers before 550 cannot be asked, so the names of Grace's GPUs count too.
    unsigned node = 0;
    gpu_.is_numa_node = ask(nvml::kNumaNode, &node) || contains_any(gpu_.name, {"GH200", "GB200"});
    read_users(/*named=*/true);
    read_licence();
    read_health();
    read_fabric();
  }

 private:
  template <typename Signature, typename... Arguments>
  bool ask(Symbol<Signature> symbol, Arguments... arguments) {
    if (gpu_.fault != 0) return false;
    const int status = library_.call(symbol, device_, arguments...);
    if (status == nvml::kGpuLost || status == nvml::kResetRequired) gpu_.fault = status;
    return status == 0;
  }

  void read_identity() {
    char text[nvml::kTextSize] = {};
    if (ask(nvml::kUuid, text, nvml::kTextSize)) gpu_.uuid = buffer_text(text);
    if (ask(nvml::kName, text, nvml::kTextSize)) gpu_.name = buffer_text(text);
    if (nvml::PciInfo pci{}; ask(nvml::kPciInfo, &pci)) {
      gpu_.bus_id = sysfs_bus_id(buffer_text(pci.bus_id));
    }
    if (int major = 0, minor = 0; ask(nvml::kCapability, &major, &minor)) {
      gpu_.capability = major * 10 + minor;
    }
  }

  void read_load() {
    if (nvml::Utilization use{}; ask(nvml::kUtilization, &use)) gpu_.busy_percent = use.gpu;
    if (unsigned clock = 0; ask(nvml::kClock, nvml::kSmClock, &clock)) gpu_.megahertz = clock;
    if (unsigned long long reasons = 0; ask(nvml::kClockReasons, &reasons))
      gpu_.clock_reasons = reasons;
    read_users(/*named=*/false);  // reading a rank's mappings would hold up its page faults
  }

  void read_users(bool named) {
    if (library_.find(nvml::kProtectedMemory) && !library_.find(nvml::kProcessDetails)) {
      read_processes<nvml::WideProcessInfo>(named);
    } else {
      read_processes<nvml::ProcessInfo>(named);
    }
  }

  template <typename Record>
  void read_processes(bool named) {
    std::vector<Record> found(kMaxGpuProcesses);
    unsigned count = kMaxGpuProcesses;
    if (!ask(nvml::kProcesses, &count, found.data())) return;
    found.resize(std::min(count, kMaxGpuProcesses));
    for (const nvml::ProcessInfo& info : found) {
      GpuProcess& process = gpu_.processes.emplace_back();
      process.pid = static_cast<int>(info.pid);
      if (info.used_bytes != UINT64_MAX) process.used_bytes = info.used_bytes;
      if (named) process.name = name_of_cuda_process(process.pid);
    }
  }

  void read_mig() {
    unsigned current = 0, pending = 0, slots = 0;
    gpu_.mig_enabled = ask(nvml::kMigMode, &current, &pending) && current == nvml::kMigEnabled;
    if (!gpu_.mig_enabled || !ask(nvml::kMigSlots, &slots)) return;
    for (unsigned slot = 0; slot < std::min(slots, kMaxMigInstances); ++slot) {
      Handle instance = nullptr;
      if (!ask(nvml::kMigHandle, slot, &instance)) continue;
      char uuid[nvml::kTextSize] = {};
      library_.call(nvml::kUuid, instance, uuid, nvml::kTextSize);
      gpu_.mig_uuids.push_back(buffer_text(uuid));
    }
  }

  void read_licence() {
    int mode = 0;
    nvml::LicensableFeatures offer{};
    if (!ask(nvml::kVirtualization, &mode) || mode != nvml::kVirtualGuest) return;
    if (!ask(nvml::kLicences, &offer) || offer.supported == 0 || offer.count == 0) return;
    gpu_.licensed = std::any_of(offer.features, offer.features + std::min(offer.count, 3U),
                                [](const auto& feature) { return feature.state != 0; });
  }

  void read_health() {
    unsigned corrected = 0, uncorrected = 0, pending = 0, failed = 0;
    if (ask(nvml::kRemappedRows, &corrected, &uncorrected, &pending, &failed)) {
      gpu_.repair_pending = pending != 0;
      gpu_.remap_failed = failed != 0;
    }
    if (int waits = 0; ask(nvml::kRetirementPending, &waits) && waits != 0)
      gpu_.repair_pending = true;
    nvml::FieldValue action{.field = nvml::kRecoveryActionField};
    if (ask(nvml::kFieldValues, 1, &action) && action.status == 0) {
      gpu_.recovery_action = action.value;
    }
  }

  void read_fabric() {
    nvml::VersionedFabricInfo fabric{};
    if (!ask(nvml::kFabric, &fabric) && !ask(nvml::kOldFabric, &fabric.info)) return;
    const unsigned char state = fabric.info.state;
    gpu_.outside_fabric = state == nvml::kFabricNotStarted || state == nvml::kFabricInProgress ||
                          (state == nvml::kFabricCompleted && fabric.info.status != 0);
  }

  const GpuLibrary& library_;
  Handle device_;
  Gpu& gpu_;
};

void ask_nvml(GpuLibrary& library, GpuDetail detail, DriverFacts& driver) {
  driver.nvml_status = library.call(nvml::kInit);
  if (driver.nvml_status != 0) return;
  if (char text[nvml::kTextSize] = {}; library.call(nvml::kDriverVersion, text, sizeof text) == 0) {
    driver.version = buffer_text(text);
  }
  if (int version = 0; library.call(nvml::kCudaVersion, &version) == 0 && version > 0) {
    driver.cuda_version = version;
  }
  unsigned count = 0;
  driver.nvml_status = library.call(nvml::kCount, &count);
  if (driver.nvml_status != 0) return;
  driver.source = GpuSource::nvml;
  for (unsigned index = 0; index < std::min(count, kMaxGpus); ++index) {
    library.set_subject(fmt::format(" for GPU {}", index));
    Handle device = nullptr;
    const int status = library.call(nvml::kHandle, index, &device);
    if (status == nvml::kNoPermission || status == nvml::kBlockedBySystem) continue;
    Gpu& gpu = driver.gpus.emplace_back();
    gpu.index = static_cast<int>(index);
    if (status == 0) GpuReader(library, device, gpu).read(detail);
    if (status == nvml::kGpuLost || status == nvml::kResetRequired ||
        status == nvml::kUnknownError) {
      gpu.fault = status;
    }
  }
  library.set_subject("");
}

std::vector<Gpu> list_cuda_devices(const GpuLibrary& library, int count) {
  std::vector<Gpu> gpus;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    Gpu& gpu = gpus.emplace_back();
    gpu.index = ordinal;
    int device = 0;
    char text[nvml::kTextSize] = {};
    if (library.call(cuda::kDevice, &device, ordinal) != 0) continue;
    if (library.call(cuda::kName, text, sizeof text, device) == 0) gpu.name = buffer_text(text);
    if (library.call(cuda::kBusId, text, sizeof text, device) == 0) {
      gpu.bus_id = sysfs_bus_id(buffer_text(text));
    }
  }
  return gpus;
}

void ask_cuda(const GpuLibrary& library, bool start, DriverFacts& driver) {
  driver.cuda_path = library.path();
  int version = 0;
  const int version_status = library.call(cuda::kVersion, &version);
  if (version_status == cuda::kStubLibrary) driver.cuda_status = version_status;
  // With a compatibility package this is newer than the kernel driver, and is what torch gets.
  if (version_status == 0 && version > driver.cuda_version.value_or(0)) {
    driver.cuda_version = version;
  }
  if (!start || driver.cuda_status) return;

  const int status = library.call(cuda::kInit, 0);
  if (status != kNoSuchFunction) driver.cuda_status = status;
  int count = 0;
  if (status != 0 || library.call(cuda::kCount, &count) != 0) return;
  driver.cuda_count = std::clamp<int>(count, 0, kMaxGpus);
  std::vector<Gpu> gpus = list_cuda_devices(library, *driver.cuda_count);
  for (const Gpu& gpu : gpus) driver.cuda_bus_ids.push_back(gpu.bus_id);
  if (driver.source != GpuSource::none) return;
  driver.source = GpuSource::cuda;
  driver.gpus = std::move(gpus);
}

bool nvml_can_tell(const DriverFacts& driver, const Environment& environment) {
  const std::string list = lookup(environment, "CUDA_VISIBLE_DEVICES").value_or("");
  // How many MIG instances one process gets depends on the driver, so torch asks it too.
  if (driver.source == GpuSource::none || list.starts_with("MIG-")) return false;
  return is_in_cuda_order(driver, environment);
}

void probe_driver(const ProbeChannel& channel, const Environment& environment, CudaUse cuda_use,
                  GpuDetail detail) {
  DriverFacts driver;
  GpuLibrary nvml_library("libnvidia-ml.so.1", channel);
  if (nvml_library) ask_nvml(nvml_library, detail, driver);
  if (cuda_use != CudaUse::never) {
    const bool start = cuda_use == CudaUse::always || !nvml_can_tell(driver, environment);
    if (const GpuLibrary library("libcuda.so.1", channel); library)
      ask_cuda(library, start, driver);
  }
  channel.answer(codec::pack(driver));
  if (driver.source == GpuSource::nvml) nvml_library.call(nvml::kShutdown);
}

}  // namespace

DriverProbe::DriverProbe(const Environment& environment, CudaUse cuda_use, GpuDetail detail)
    : child_([&](const ProbeChannel& channel) {
        probe_driver(channel, environment, cuda_use, detail);
      }) {}

DriverFacts DriverProbe::finish(Clock::duration per_call, const Say& say,
                                Clock::duration start_up) {
  const auto announce = [&] {
    if (say)
      say(fmt::format("waiting up to {} for the GPU driver",
                      format_seconds(start_up + 3 * per_call)));
  };
  if (!child_.await_answer(per_call, 3 * per_call, announce, start_up))
    return {.trouble = child_.trouble()};
  auto driver = codec::unpack<DriverFacts>(child_.answers().front());
  if (!driver) return {.trouble = "gave an answer that could not be read"};
  driver->time_taken = std::chrono::ceil<std::chrono::milliseconds>(child_.age());
  // Killed half-way through its clean-up, HAMi would leave a lock taken.
  child_.await_end(Clock::now() + std::min<Clock::duration>(per_call, std::chrono::seconds(4)));
  return *driver;
}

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
    const auto property = [&](std::string_view name) { return keyed_count(properties, name); };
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
