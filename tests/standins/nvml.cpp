// libnvidia-ml.so.1. With MINIMAL it can count GPUs and lacks every other function. With
// DRIVER_535 it has the wide process records and the older fabric call of drivers 535.43 to 535.86.
#include <fcntl.h>

#include <cerrno>
#include <cstdint>
#include <initializer_list>

#include "tests/standins/standin.h"

using namespace ddprun::preflight;

namespace {

constexpr int kMaxDevices = 16;
constexpr int kMaxInstances = 7;
[[maybe_unused]] constexpr int kNotSupported = 3;

struct Device {
  int gpu;
  int instance;  // -1 for the GPU itself
};
Device devices[kMaxDevices][kMaxInstances + 1];

Device* handle_of(int gpu, int instance) {
  return &(devices[gpu % kMaxDevices][instance + 1] = {gpu, instance});
}

/// With STANDIN_DEVICES, the start of the device files' paths, a cgroup can deny a GPU.
bool is_denied(unsigned index) {
  char path[512];
  std::snprintf(path, sizeof path, "%s%u", setting("DEVICES", -1, "/dev/null/"), index);
  return ::open(path, O_RDONLY | O_CLOEXEC) < 0 && errno == EPERM;
}

}  // namespace

extern "C" {

int nvmlInit_v2() {
  constexpr char kNoise[] = "noise from the driver\n";
  for (const int stream : {1, 2}) {
    if (::write(stream, kNoise, sizeof kNoise - 1) < 0) return nvml::kUnknownError;
  }
  return status_of(__func__);
}

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = number("GPUS", -1, 2);
  return status_of(__func__);
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device** device) {
  if (is_denied(index)) return nvml::kNoPermission;
  *device = handle_of(index, -1);
  return status_of(__func__, index);
}

#ifndef MINIMAL

int nvmlShutdown() { return status_of(__func__); }

int nvmlSystemGetDriverVersion(char* text, unsigned size) {
  std::snprintf(text, size, "570.86.15");
  return status_of(__func__);
}

int nvmlSystemGetCudaDriverVersion_v2(int* version) {
  *version = number("CUDA", -1, 12080);
  return status_of(__func__);
}

int nvmlDeviceGetUUID(Device* device, char* text, unsigned size) {
  if (device->instance < 0) {
    std::snprintf(text, size, "GPU-aa%02d0000-1111-2222-3333-444444444444", device->gpu);
  } else {
    std::snprintf(text, size, "MIG-bb%02d%02d00-1111-2222-3333-444444444444", device->gpu,
                  device->instance);
  }
  return status_of(__func__, device->gpu);
}

int nvmlDeviceGetName(Device* device, char* text, unsigned size) {
  std::snprintf(text, size, "%s", setting("NAME", device->gpu, "NVIDIA H100"));
  return status_of(__func__, device->gpu);
}

int nvmlDeviceGetPciInfo_v3(Device* device, nvml::PciInfo* info) {
  *info = {.bus = 0xa0U + device->gpu};
  std::snprintf(info->bus_id, sizeof info->bus_id, "00000000:%02X:00.0", info->bus);
  return status_of(__func__, device->gpu);
}

int nvmlDeviceGetMemoryInfo(Device* device, nvml::Memory* memory) {
  memory->total = uint64_t{80} << 30;
  memory->used = uint64_t(number("USED_MIB", device->gpu, 500)) << 20;
  // All of it is in use for as long as the file STANDIN_HELD_WHILE exists.
  if (::access(setting("HELD_WHILE", device->gpu, ""), F_OK) == 0) memory->used = memory->total;
  memory->free = memory->total - memory->used;
  return status_of(__func__, device->gpu);
}

int nvmlDeviceGetCudaComputeCapability(Device* device, int* major, int* minor) {
  *major = number("SM", device->gpu, 90) / 10;
  *minor = number("SM", device->gpu, 90) % 10;
  return status_of(__func__, device->gpu);
}

int nvmlDeviceGetUtilizationRates(Device* device, nvml::Utilization* use) {
  use->gpu = number("BUSY", device->gpu, 100);
  return status_of(__func__, device->gpu);
}

int nvmlDeviceGetClockInfo(Device* device, int, unsigned* megahertz) {
  *megahertz = number("MEGAHERTZ", device->gpu, 1980);
  return status_of(__func__, device->gpu);
}

int nvmlDeviceGetCurrentClocksThrottleReasons(Device* device, unsigned long long* reasons) {
  *reasons = number("CLOCK_REASONS", device->gpu, 0);
  return status_of(__func__, device->gpu);
}

int nvmlDeviceGetComputeMode(Device* device, int* mode) {
  *mode = number("COMPUTE_MODE", device->gpu, 0);
  return status_of(__func__, device->gpu);
}

#ifdef DRIVER_535
using ProcessRecord = nvml::WideProcessInfo;
#else
using ProcessRecord = nvml::ProcessInfo;
int nvmlDeviceGetRunningProcessDetailList() { return kNotSupported; }
#endif
int nvmlDeviceGetConfComputeMemSizeInfo() { return kNotSupported; }

/// STANDIN_PROCESSES of them, with pids from STANDIN_PID up, share the used memory.
int nvmlDeviceGetComputeRunningProcesses_v3(Device* device, unsigned* count, ProcessRecord* infos) {
  const unsigned pid = number("PID", device->gpu, 0);
  const unsigned processes = pid != 0 ? number("PROCESSES", device->gpu, 1) : 0;
  if (*count < processes) return nvml::kInsufficientSize;
  *count = processes;
  for (unsigned i = 0; i < processes; ++i) {
    infos[i] = {};
    infos[i].pid = pid + i;
    infos[i].used_bytes = (uint64_t(number("USED_MIB", device->gpu, 500)) << 20) / processes;
  }
  return status_of(__func__, device->gpu);
}

int nvmlDeviceGetGpuFabricInfo(Device* device, nvml::FabricInfo* info) {
  info->state = number("FABRIC", device->gpu, 0);
  info->status = number("FABRIC_STATUS", device->gpu, 0);
  return status_of(__func__, device->gpu);
}

#ifndef DRIVER_535
int nvmlDeviceGetGpuFabricInfoV(Device* device, nvml::VersionedFabricInfo* fabric) {
  return nvmlDeviceGetGpuFabricInfo(device, &fabric->info);
}

int nvmlDeviceGetNumaNodeId(Device* device, unsigned* node) {
  *node = number("NUMA_NODE", device->gpu, 0);
  return setting("NUMA_NODE", device->gpu) != nullptr ? 0 : kNotSupported;
}
#endif

int nvmlDeviceGetRetiredPagesPendingStatus(Device* device, int* pending) {
  *pending = number("RETIREMENT_PENDING", device->gpu, 0);
  return status_of(__func__, device->gpu);
}

int nvmlDeviceGetMigMode(Device* device, unsigned* current, unsigned* pending) {
  *current = *pending = setting("MIG", device->gpu) != nullptr ? nvml::kMigEnabled : 0;
  return status_of(__func__, device->gpu);
}

int nvmlDeviceGetMaxMigDeviceCount(Device* device, unsigned* count) {
  *count = kMaxInstances;
  return status_of(__func__, device->gpu);
}

int nvmlDeviceGetMigDeviceHandleByIndex(Device* device, unsigned index, Device** instance) {
  constexpr int kNotFound = 6;
  if (static_cast<int>(index) >= number("MIG", device->gpu, 0)) return kNotFound;
  *instance = handle_of(device->gpu, index);
  return status_of(__func__, device->gpu);
}

int nvmlDeviceGetVirtualizationMode(Device* device, int* mode) {
  *mode = setting("LICENSED", device->gpu) != nullptr ? nvml::kVirtualGuest : 0;
  return status_of(__func__, device->gpu);
}

int nvmlDeviceGetGridLicensableFeatures_v4(Device* device, nvml::LicensableFeatures* offer) {
  *offer = {.supported = 1, .count = 2};
  offer->features[1].enabled = 1;
  offer->features[1].state = number("LICENSED", device->gpu, 0);
  return status_of(__func__, device->gpu);
}

int nvmlDeviceGetRemappedRows(Device* device, unsigned* corrected, unsigned* uncorrected,
                              unsigned* pending, unsigned* failed) {
  *corrected = *uncorrected = 1;
  *pending = number("REMAP_PENDING", device->gpu, 0);
  *failed = number("REMAP_FAILED", device->gpu, 0);
  return status_of(__func__, device->gpu);
}

int nvmlDeviceGetFieldValues(Device* device, int count, nvml::FieldValue* values) {
  for (int i = 0; i < count; ++i) {
    values[i].status = values[i].field == nvml::kRecoveryActionField ? 0 : kNotSupported;
    values[i].value = number("RECOVERY", device->gpu, 0);
  }
  return status_of(__func__, device->gpu);
}

#endif
}
