// Compiles only if launcher/preflight/facts/nvidia_api.h agrees with NVIDIA's header. The test
// suite builds it with one of CHECK_NVML, CHECK_CUDA and CHECK_NCCL, wherever that header is
// installed.
#include <string_view>
#include <type_traits>

#include "launcher/preflight/facts/nvidia_api.h"

namespace ours = ddprun::preflight;

/// Whether a value is passed the same way as either type. Our handles are pointers to void.
template <typename Ours, typename Real>
constexpr bool passed_alike() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Real>) {
    if constexpr (std::is_void_v<std::remove_pointer_t<Ours>>) {
      return true;
    } else {
      return passed_alike<std::remove_pointer_t<Ours>, std::remove_pointer_t<Real>>();
    }
  } else {
    return sizeof(Ours) == sizeof(Real) && std::is_pointer_v<Ours> == std::is_pointer_v<Real> &&
           std::is_class_v<Ours> == std::is_class_v<Real>;
  }
}

template <typename OurResult, typename... Ours, typename RealResult, typename... Real>
constexpr bool called_alike(ours::Symbol<OurResult(Ours...)>, RealResult (*)(Real...)) {
  return passed_alike<OurResult, RealResult>() && (passed_alike<Ours, Real>() && ...);
}

#define EXPANDED_NAME(function) #function
#define SAME_FUNCTION(symbol, function)                                          \
  static_assert(std::string_view(ours::symbol.name) == EXPANDED_NAME(function)); \
  static_assert(called_alike(ours::symbol, static_cast<decltype(&function)>(nullptr)))
#define SAME_VALUE(constant, real) static_assert(ours::constant == static_cast<long>(real))
#define SAME_FIELD(Ours, field, Real, real_field)                           \
  static_assert(offsetof(ours::Ours, field) == offsetof(Real, real_field)); \
  static_assert(sizeof(ours::Ours::field) == sizeof(Real::real_field))

#ifdef CHECK_NVML
#include <nvml.h>

SAME_FUNCTION(nvml::kInit, nvmlInit_v2);
SAME_FUNCTION(nvml::kShutdown, nvmlShutdown);
SAME_FUNCTION(nvml::kDriverVersion, nvmlSystemGetDriverVersion);
SAME_FUNCTION(nvml::kCudaVersion, nvmlSystemGetCudaDriverVersion_v2);
SAME_FUNCTION(nvml::kCount, nvmlDeviceGetCount_v2);
SAME_FUNCTION(nvml::kHandle, nvmlDeviceGetHandleByIndex_v2);
SAME_FUNCTION(nvml::kUuid, nvmlDeviceGetUUID);
SAME_FUNCTION(nvml::kName, nvmlDeviceGetName);
SAME_FUNCTION(nvml::kPciInfo, nvmlDeviceGetPciInfo_v3);
SAME_FUNCTION(nvml::kMemory, nvmlDeviceGetMemoryInfo);
SAME_FUNCTION(nvml::kCapability, nvmlDeviceGetCudaComputeCapability);
SAME_FUNCTION(nvml::kUtilization, nvmlDeviceGetUtilizationRates);
SAME_FUNCTION(nvml::kClock, nvmlDeviceGetClockInfo);
SAME_FUNCTION(nvml::kClockReasons, nvmlDeviceGetCurrentClocksThrottleReasons);
static_assert(sizeof(ours::nvml::Utilization) == sizeof(nvmlUtilization_t));
static_assert(ours::nvml::kSmClock == NVML_CLOCK_SM);
static_assert(ours::nvml::kHardwareSlowdown == nvmlClocksThrottleReasonHwSlowdown);
static_assert(ours::nvml::kThermalSlowdown == (nvmlClocksThrottleReasonSwThermalSlowdown |
                                               nvmlClocksThrottleReasonHwThermalSlowdown));
static_assert(ours::nvml::kPowerBrake == nvmlClocksThrottleReasonHwPowerBrakeSlowdown);
SAME_FUNCTION(nvml::kComputeMode, nvmlDeviceGetComputeMode);
SAME_FUNCTION(nvml::kProcesses, nvmlDeviceGetComputeRunningProcesses_v3);
SAME_FUNCTION(nvml::kMigMode, nvmlDeviceGetMigMode);
SAME_FUNCTION(nvml::kMigSlots, nvmlDeviceGetMaxMigDeviceCount);
SAME_FUNCTION(nvml::kMigHandle, nvmlDeviceGetMigDeviceHandleByIndex);
SAME_FUNCTION(nvml::kVirtualization, nvmlDeviceGetVirtualizationMode);
SAME_FUNCTION(nvml::kLicences, nvmlDeviceGetGridLicensableFeatures_v4);
SAME_FUNCTION(nvml::kRemappedRows, nvmlDeviceGetRemappedRows);
SAME_FUNCTION(nvml::kFieldValues, nvmlDeviceGetFieldValues);
SAME_FUNCTION(nvml::kRetirementPending, nvmlDeviceGetRetiredPagesPendingStatus);
SAME_FUNCTION(nvml::kNumaNode, nvmlDeviceGetNumaNodeId);
SAME_FUNCTION(nvml::kOldFabric, nvmlDeviceGetGpuFabricInfo);

SAME_VALUE(nvml::kNoPermission, NVML_ERROR_NO_PERMISSION);
SAME_VALUE(nvml::kInsufficientSize, NVML_ERROR_INSUFFICIENT_SIZE);
SAME_VALUE(nvml::kDriverNotLoaded, NVML_ERROR_DRIVER_NOT_LOADED);
SAME_VALUE(nvml::kGpuLost, NVML_ERROR_GPU_IS_LOST);
SAME_VALUE(nvml::kResetRequired, NVML_ERROR_RESET_REQUIRED);
SAME_VALUE(nvml::kBlockedBySystem, NVML_ERROR_OPERATING_SYSTEM);
SAME_VALUE(nvml::kVersionMismatch, NVML_ERROR_LIB_RM_VERSION_MISMATCH);
SAME_VALUE(nvml::kUnknownError, NVML_ERROR_UNKNOWN);
SAME_VALUE(nvml::kComputeProhibited, NVML_COMPUTEMODE_PROHIBITED);
SAME_VALUE(nvml::kComputeExclusive, NVML_COMPUTEMODE_EXCLUSIVE_PROCESS);
SAME_VALUE(nvml::kVirtualGuest, NVML_GPU_VIRTUALIZATION_MODE_VGPU);
SAME_VALUE(nvml::kMigEnabled, NVML_DEVICE_MIG_ENABLE);
SAME_VALUE(nvml::kRecoveryActionField, NVML_FI_DEV_GET_GPU_RECOVERY_ACTION);
SAME_VALUE(nvml::kRecoverByReset, NVML_GPU_RECOVERY_ACTION_GPU_RESET);
SAME_VALUE(nvml::kRecoverByReboot, NVML_GPU_RECOVERY_ACTION_NODE_REBOOT);
SAME_VALUE(nvml::kRecoverByDrainingP2p, NVML_GPU_RECOVERY_ACTION_DRAIN_P2P);
SAME_VALUE(nvml::kRecoverByDrainAndReset, NVML_GPU_RECOVERY_ACTION_DRAIN_AND_RESET);
SAME_VALUE(nvml::kFabricNotStarted, NVML_GPU_FABRIC_STATE_NOT_STARTED);
SAME_VALUE(nvml::kFabricInProgress, NVML_GPU_FABRIC_STATE_IN_PROGRESS);
SAME_VALUE(nvml::kFabricCompleted, NVML_GPU_FABRIC_STATE_COMPLETED);
SAME_VALUE(nvml::VersionedFabricInfo{}.version, nvmlGpuFabricInfo_v2);
SAME_VALUE(nvml::kTextSize, NVML_DEVICE_UUID_V2_BUFFER_SIZE);
SAME_VALUE(nvml::kTextSize, NVML_DEVICE_NAME_V2_BUFFER_SIZE);

SAME_FIELD(nvml::PciInfo, bus_id, nvmlPciInfo_t, busId);
SAME_FIELD(nvml::Memory, total, nvmlMemory_t, total);
SAME_FIELD(nvml::Memory, used, nvmlMemory_t, used);
SAME_FIELD(nvml::ProcessInfo, pid, nvmlProcessInfo_t, pid);
SAME_FIELD(nvml::ProcessInfo, used_bytes, nvmlProcessInfo_t, usedGpuMemory);
SAME_FIELD(nvml::LicensableFeature, state, nvmlGridLicensableFeature_t, featureState);
SAME_FIELD(nvml::LicensableFeatures, supported, nvmlGridLicensableFeatures_t,
           isGridLicenseSupported);
SAME_FIELD(nvml::LicensableFeatures, count, nvmlGridLicensableFeatures_t, licensableFeaturesCount);
SAME_FIELD(nvml::LicensableFeatures, features, nvmlGridLicensableFeatures_t,
           gridLicensableFeatures);
// The function is declared for the struct's newest version, and takes any.
static_assert(std::is_function_v<decltype(nvmlDeviceGetGpuFabricInfoV)>);
static_assert(sizeof(ours::nvml::VersionedFabricInfo) == sizeof(nvmlGpuFabricInfo_v2_t));
SAME_FIELD(nvml::FabricInfo, status, nvmlGpuFabricInfo_t, status);
SAME_FIELD(nvml::FabricInfo, state, nvmlGpuFabricInfo_t, state);
SAME_FIELD(nvml::VersionedFabricInfo, health, nvmlGpuFabricInfo_v2_t, healthMask);
SAME_FIELD(nvml::FieldValue, field, nvmlFieldValue_t, fieldId);
SAME_FIELD(nvml::FieldValue, status, nvmlFieldValue_t, nvmlReturn);
static_assert(offsetof(ours::nvml::FieldValue, value) == offsetof(nvmlFieldValue_t, value));
#endif

#ifdef CHECK_CUDA
#include <cuda.h>

SAME_FUNCTION(cuda::kInit, cuInit);
SAME_FUNCTION(cuda::kVersion, cuDriverGetVersion);
SAME_FUNCTION(cuda::kCount, cuDeviceGetCount);
SAME_FUNCTION(cuda::kDevice, cuDeviceGet);
SAME_FUNCTION(cuda::kName, cuDeviceGetName);
SAME_FUNCTION(cuda::kBusId, cuDeviceGetPCIBusId);
SAME_FUNCTION(cuda::kRetainContext, cuDevicePrimaryCtxRetain);
SAME_FUNCTION(cuda::kSetContext, cuCtxSetCurrent);
SAME_FUNCTION(cuda::kSynchronize, cuCtxSynchronize);
SAME_FUNCTION(cuda::kAllocate, cuMemAlloc);
SAME_FUNCTION(cuda::kFill, cuMemsetD32);
SAME_FUNCTION(cuda::kCopyToHost, cuMemcpyDtoH);
SAME_FUNCTION(cuda::kCreateStream, cuStreamCreate);
SAME_FUNCTION(cuda::kQueryStream, cuStreamQuery);

SAME_VALUE(cuda::kStubLibrary, CUDA_ERROR_STUB_LIBRARY);
SAME_VALUE(cuda::kNoDevice, CUDA_ERROR_NO_DEVICE);
SAME_VALUE(cuda::kInvalidDevice, CUDA_ERROR_INVALID_DEVICE);
SAME_VALUE(cuda::kNotLicensed, CUDA_ERROR_DEVICE_NOT_LICENSED);
SAME_VALUE(cuda::kNotReady, CUDA_ERROR_NOT_READY);
SAME_VALUE(cuda::kSystemNotReady, CUDA_ERROR_SYSTEM_NOT_READY);
SAME_VALUE(cuda::kDriverMismatch, CUDA_ERROR_SYSTEM_DRIVER_MISMATCH);
SAME_VALUE(cuda::kCompatUnsupported, CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE);
#endif

#ifdef CHECK_NCCL
#include <nccl.h>

SAME_FUNCTION(nccl::kVersion, ncclGetVersion);
SAME_FUNCTION(nccl::kUniqueId, ncclGetUniqueId);
SAME_FUNCTION(nccl::kInitRank, ncclCommInitRank);
SAME_FUNCTION(nccl::kAllReduce, ncclAllReduce);
SAME_FUNCTION(nccl::kAsyncError, ncclCommGetAsyncError);
SAME_FUNCTION(nccl::kDestroy, ncclCommDestroy);
SAME_FUNCTION(nccl::kAbort, ncclCommAbort);
SAME_FUNCTION(nccl::kLastError, ncclGetLastError);

SAME_VALUE(nccl::kInt32, ncclInt32);
SAME_VALUE(nccl::kSum, ncclSum);
SAME_VALUE(nccl::kInProgress, ncclInProgress);
#endif
