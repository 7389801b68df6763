// The parts of NVML, the CUDA driver and NCCL that we call, declared here so that ddprun builds
// without their headers. A test holds each declaration against the real one.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ddprun::preflight {

/// A function of a library, by its exported name. All but one return 0 for success.
template <typename Signature>
struct Symbol {
  const char* name;
};

using Handle = void*;

namespace nvml {

constexpr int kNoPermission = 4;
constexpr int kInsufficientSize = 7;
constexpr int kDriverNotLoaded = 9;
constexpr int kGpuLost = 15;
constexpr int kResetRequired = 16;
constexpr int kBlockedBySystem = 17;
constexpr int kVersionMismatch = 18;
constexpr int kUnknownError = 999;

constexpr int kComputeProhibited = 2;
constexpr int kComputeExclusive = 3;
constexpr int kVirtualGuest = 2;
constexpr unsigned kMigEnabled = 1;
constexpr unsigned kRecoveryActionField = 230;
constexpr unsigned kRecoverByReset = 1;
constexpr unsigned kRecoverByReboot = 2;
constexpr unsigned kRecoverByDrainingP2p = 3;
constexpr unsigned kRecoverByDrainAndReset = 4;
constexpr unsigned kRecoverImexDomain = 5;
constexpr unsigned char kFabricNotStarted = 1;
constexpr unsigned char kFabricInProgress = 2;
constexpr unsigned char kFabricCompleted = 3;
constexpr unsigned kTextSize = 96;
constexpr int kSmClock = 1;
constexpr uint64_t kHardwareSlowdown = 0x08;
constexpr uint64_t kThermalSlowdown = 0x20 | 0x40;  // by software and by hardware
constexpr uint64_t kPowerBrake = 0x80;

struct PciInfo {
  char legacy_bus_id[16];
  unsigned domain, bus, device, device_id, subsystem_id;
  char bus_id[32];
};

struct Memory {
  uint64_t total, free, used;
};

struct Utilization {
  unsigned gpu, memory;
};

struct ProcessInfo {
  unsigned pid;
  uint64_t used_bytes;  // all ones if unknown
  unsigned gpu_instance, compute_instance;
};

/// What the same function fills in under drivers 535.43 to 535.86.
struct WideProcessInfo : ProcessInfo {
  uint64_t protected_bytes;
};

struct FabricInfo {
  unsigned char cluster[16];
  int status;
  unsigned clique;
  unsigned char state;
};

struct VersionedFabricInfo {
  unsigned version = sizeof(VersionedFabricInfo) | 2U << 24;
  FabricInfo info;
  unsigned health;
};

struct LicensableFeature {
  unsigned code, state;
  char licence[128], product[128];
  unsigned enabled;
  unsigned expiry[4];
};

struct LicensableFeatures {
  int supported;
  unsigned count;
  LicensableFeature features[3];
};

struct FieldValue {
  unsigned field, scope;
  int64_t timestamp, latency;
  int type, status;
  unsigned value, value_high;
};

constexpr Symbol<int()> kInit{"nvmlInit_v2"};
constexpr Symbol<int()> kShutdown{"nvmlShutdown"};
constexpr Symbol<int(char*, unsigned)> kDriverVersion{"nvmlSystemGetDriverVersion"};
constexpr Symbol<int(int*)> kCudaVersion{"nvmlSystemGetCudaDriverVersion_v2"};
constexpr Symbol<int(unsigned*)> kCount{"nvmlDeviceGetCount_v2"};
constexpr Symbol<int(unsigned, Handle*)> kHandle{"nvmlDeviceGetHandleByIndex_v2"};
constexpr Symbol<int(Handle, char*, unsigned)> kUuid{"nvmlDeviceGetUUID"};
constexpr Symbol<int(Handle, char*, unsigned)> kName{"nvmlDeviceGetName"};
constexpr Symbol<int(Handle, PciInfo*)> kPciInfo{"nvmlDeviceGetPciInfo_v3"};
constexpr Symbol<int(Handle, Memory*)> kMemory{"nvmlDeviceGetMemoryInfo"};
constexpr Symbol<int(Handle, int*, int*)> kCapability{"nvmlDeviceGetCudaComputeCapability"};
constexpr Symbol<int(Handle, int*)> kComputeMode{"nvmlDeviceGetComputeMode"};
constexpr Symbol<int(Handle, unsigned*, ProcessInfo*)> kProcesses{
    "nvmlDeviceGetComputeRunningProcesses_v3"};
constexpr Symbol<int(Handle, unsigned*, unsigned*)> kMigMode{"nvmlDeviceGetMigMode"};
constexpr Symbol<int(Handle, unsigned*)> kMigSlots{"nvmlDeviceGetMaxMigDeviceCount"};
constexpr Symbol<int(Handle, unsigned, Handle*)> kMigHandle{"nvmlDeviceGetMigDeviceHandleByIndex"};
constexpr Symbol<int(Handle, int*)> kVirtualization{"nvmlDeviceGetVirtualizationMode"};
constexpr Symbol<int(Handle, LicensableFeatures*)> kLicences{
    "nvmlDeviceGetGridLicensableFeatures_v4"};
constexpr Symbol<int(Handle, unsigned*, unsigned*, unsigned*, unsigned*)> kRemappedRows{
    "nvmlDeviceGetRemappedRows"};
constexpr Symbol<int(Handle, int, FieldValue*)> kFieldValues{"nvmlDeviceGetFieldValues"};
constexpr Symbol<int(Handle, int*)> kRetirementPending{"nvmlDeviceGetRetiredPagesPendingStatus"};
constexpr Symbol<int(Handle, unsigned*)> kNumaNode{"nvmlDeviceGetNumaNodeId"};
constexpr Symbol<int(Handle, VersionedFabricInfo*)> kFabric{"nvmlDeviceGetGpuFabricInfoV"};
constexpr Symbol<int(Handle, FabricInfo*)> kOldFabric{"nvmlDeviceGetGpuFabricInfo"};
constexpr Symbol<int(Handle, Utilization*)> kUtilization{"nvmlDeviceGetUtilizationRates"};
constexpr Symbol<int(Handle, int, unsigned*)> kClock{"nvmlDeviceGetClockInfo"};
constexpr Symbol<int(Handle, unsigned long long*)> kClockReasons{
    "nvmlDeviceGetCurrentClocksThrottleReasons"};

// Never called. The first came with WideProcessInfo, and the second with its withdrawal.
constexpr Symbol<void> kProtectedMemory{"nvmlDeviceGetConfComputeMemSizeInfo"};
constexpr Symbol<void> kProcessDetails{"nvmlDeviceGetRunningProcessDetailList"};

}  // namespace nvml

namespace cuda {

constexpr int kStubLibrary = 34;
constexpr int kNoDevice = 100;
constexpr int kInvalidDevice = 101;
constexpr int kNotLicensed = 102;
constexpr int kNotReady = 600;
constexpr int kSystemNotReady = 802;
constexpr int kDriverMismatch = 803;
constexpr int kCompatUnsupported = 804;

using Address = unsigned long long;

constexpr Symbol<int(unsigned)> kInit{"cuInit"};
constexpr Symbol<int(int*)> kVersion{"cuDriverGetVersion"};
constexpr Symbol<int(int*)> kCount{"cuDeviceGetCount"};
constexpr Symbol<int(int*, int)> kDevice{"cuDeviceGet"};
constexpr Symbol<int(char*, int, int)> kName{"cuDeviceGetName"};
constexpr Symbol<int(char*, int, int)> kBusId{"cuDeviceGetPCIBusId"};
constexpr Symbol<int(Handle*, int)> kRetainContext{"cuDevicePrimaryCtxRetain"};
constexpr Symbol<int(Handle)> kSetContext{"cuCtxSetCurrent"};
constexpr Symbol<int()> kSynchronize{"cuCtxSynchronize"};
constexpr Symbol<int(Address*, size_t)> kAllocate{"cuMemAlloc_v2"};
constexpr Symbol<int(Address, unsigned, size_t)> kFill{"cuMemsetD32_v2"};
constexpr Symbol<int(void*, Address, size_t)> kCopyToHost{"cuMemcpyDtoH_v2"};
constexpr Symbol<int(Handle*, unsigned)> kCreateStream{"cuStreamCreate"};
constexpr Symbol<int(Handle)> kQueryStream{"cuStreamQuery"};

}  // namespace cuda

namespace nccl {

constexpr int kInt32 = 2;
constexpr int kSum = 0;
constexpr int kInProgress = 7;

struct UniqueId {
  char bytes[128];
};

constexpr Symbol<int(int*)> kVersion{"ncclGetVersion"};
constexpr Symbol<int(UniqueId*)> kUniqueId{"ncclGetUniqueId"};
constexpr Symbol<int(Handle*, int, UniqueId, int)> kInitRank{"ncclCommInitRank"};
constexpr Symbol<int(const void*, void*, size_t, int, int, Handle, Handle)> kAllReduce{
    "ncclAllReduce"};
constexpr Symbol<int(Handle, int*)> kAsyncError{"ncclCommGetAsyncError"};
constexpr Symbol<int(Handle)> kDestroy{"ncclCommDestroy"};
constexpr Symbol<int(Handle)> kAbort{"ncclCommAbort"};
constexpr Symbol<const char*(Handle)> kLastError{"ncclGetLastError"};

}  // namespace nccl
}  // namespace ddprun::preflight
