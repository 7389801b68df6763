// The ids of the causes that code refers to. A cause that only patterns find needs none.
#pragma once

namespace ddprun::cause_id {

inline constexpr const char* kAbort = "abort";
inline constexpr const char* kArithmeticFault = "arithmetic-fault";
inline constexpr const char* kBackendUnavailable = "backend-unavailable";
inline constexpr const char* kBadUsage = "bad-usage";
inline constexpr const char* kCarriageReturn = "carriage-return";
inline constexpr const char* kCollectiveMismatch = "collective-mismatch";
inline constexpr const char* kCollectiveTimeout = "collective-timeout";
inline constexpr const char* kCublasFailure = "cublas-failure";
inline constexpr const char* kCudaArchMismatch = "cuda-arch-mismatch";
inline constexpr const char* kCudaDriverMismatch = "cuda-driver-mismatch";
inline constexpr const char* kCudaError = "cuda-error";
inline constexpr const char* kCudaStubLibrary = "cuda-stub-library";
inline constexpr const char* kDiskFull = "disk-full";
inline constexpr const char* kEarlyExit = "early-exit";
inline constexpr const char* kFdLimit = "fd-limit";
inline constexpr const char* kGpuComputeMode = "gpu-compute-mode";
inline constexpr const char* kGpuCountMismatch = "gpu-count-mismatch";
inline constexpr const char* kGpuDriverMissing = "gpu-driver-missing";
inline constexpr const char* kGpuHardwareFault = "gpu-hardware-fault";
inline constexpr const char* kGpuListInvalid = "gpu-list-invalid";
inline constexpr const char* kGpuMemoryHeld = "gpu-memory-held";
inline constexpr const char* kGpuMig = "gpu-mig";
inline constexpr const char* kGpuPeerHidden = "gpu-peer-hidden";
inline constexpr const char* kGpuProbeFailed = "gpu-probe-failed";
inline constexpr const char* kHang = "hang";
inline constexpr const char* kHostOom = "host-oom";
inline constexpr const char* kIllegalInstruction = "illegal-instruction";
inline constexpr const char* kInterrupted = "interrupted";
inline constexpr const char* kKilledExternally = "killed-externally";
inline constexpr const char* kLaunchFailed = "launch-failed";
inline constexpr const char* kLocalRankArgument = "local-rank-argument";
inline constexpr const char* kLogDirUnwritable = "log-dir-unwritable";
inline constexpr const char* kMemlockLow = "memlock-low";
inline constexpr const char* kMemorySmall = "memory-small";
inline constexpr const char* kMissingLibrary = "missing-library";
inline constexpr const char* kMissingModule = "missing-module";
inline constexpr const char* kMmapFileFault = "mmap-file-fault";
inline constexpr const char* kNcclNetwork = "nccl-network";
inline constexpr const char* kNcclSelfTest = "nccl-self-test";
inline constexpr const char* kNestedLaunch = "nested-launch";
inline constexpr const char* kNoFailureFound = "no-failure-found";
inline constexpr const char* kNodeLost = "node-lost";
inline constexpr const char* kNonzeroExit = "nonzero-exit";
inline constexpr const char* kOutputLost = "output-lost";
inline constexpr const char* kPeerLost = "peer-lost";
inline constexpr const char* kPortInUse = "port-in-use";
inline constexpr const char* kProcessLimit = "process-limit";
inline constexpr const char* kPythonException = "python-exception";
inline constexpr const char* kRendezvousFailed = "rendezvous-failed";
inline constexpr const char* kRendezvousMismatch = "rendezvous-mismatch";
inline constexpr const char* kRendezvousTimeout = "rendezvous-timeout";
inline constexpr const char* kSchedulerPreempted = "scheduler-preempted";
inline constexpr const char* kSchedulerTimeLimit = "scheduler-time-limit";
inline constexpr const char* kScriptNotFound = "script-not-found";
inline constexpr const char* kSegfault = "segfault";
inline constexpr const char* kShmExhausted = "shm-exhausted";
inline constexpr const char* kShmSmall = "shm-small";
inline constexpr const char* kSlurmNoSrun = "slurm-no-srun";
inline constexpr const char* kSlurmTasksShareGpus = "slurm-tasks-share-gpus";
inline constexpr const char* kTerminalHangup = "terminal-hangup";
inline constexpr const char* kUnexplainedSigbus = "unexplained-sigbus";
inline constexpr const char* kUnexplainedSigkill = "unexplained-sigkill";
inline constexpr const char* kUnkillableRank = "unkillable-rank";
inline constexpr const char* kUnknown = "unknown";
inline constexpr const char* kVersionMismatch = "version-mismatch";
inline constexpr const char* kVgpuFault = "vgpu-fault";
inline constexpr const char* kVgpuLock = "vgpu-lock";
inline constexpr const char* kVgpuQuota = "vgpu-quota";
inline constexpr const char* kVgpuUnlicensed = "vgpu-unlicensed";
inline constexpr const char* kWatchdogTimeout = "watchdog-timeout";

}  // namespace ddprun::cause_id
