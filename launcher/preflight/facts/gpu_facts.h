// What the GPU driver, NCCL and HAMi say about the machine. Members that a BOOST_DESCRIBE list
// names are those that a probe's child process sends back.
#pragma once

#include <fmt/core.h>

#include <boost/describe.hpp>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace ddprun::preflight {

constexpr unsigned kMaxGpus = 256;

struct GpuProcess {
  int pid = 0;  // in a container, often the host's number for it
  std::optional<uint64_t> used_bytes;
  std::string name;  // only if our process of that number has the CUDA driver loaded
};
BOOST_DESCRIBE_STRUCT(GpuProcess, (), (pid, used_bytes, name))

/// Text that could not be read is empty.
struct Gpu {
  int index = 0;  // as nvidia-smi numbers it
  std::string name;
  std::string uuid;
  std::string bus_id;            // as in sysfs: 0000:3b:00.0
  int fault = 0;                 // NVML's error, if the GPU is lost or must be reset
  unsigned recovery_action = 0;  // what NVML says it needs, such as a reset
  bool repair_pending = false;   // faulty memory will be remapped or retired at the next reset
  bool remap_failed = false;
  bool outside_fabric = false;  // it has NVSwitch links, and the fabric manager has not set them up
  bool is_numa_node = false;    // its memory is the operating system's to manage, as on GH200
  std::optional<uint64_t> total_bytes;
  std::optional<uint64_t> used_bytes;
  std::optional<int> capability;  // 90 is sm_90
  std::optional<int> compute_mode;
  std::optional<bool> licensed;  // set on an NVIDIA vGPU only
  bool mig_enabled = false;
  std::vector<std::string> mig_uuids;
  std::vector<GpuProcess> processes;
  // These three are read only while a job runs.
  std::optional<int> busy_percent;
  std::optional<int> megahertz;
  uint64_t clock_reasons = 0;
};
BOOST_DESCRIBE_STRUCT(Gpu, (),
                      (index, name, uuid, bus_id, fault, recovery_action, repair_pending,
                       remap_failed, outside_fabric, is_numa_node, total_bytes, used_bytes,
                       capability, compute_mode, licensed, mig_enabled, mig_uuids, processes,
                       busy_percent, megahertz, clock_reasons))

/// Who listed the GPUs. CUDA's list has the visibility variable applied already.
BOOST_DEFINE_ENUM_CLASS(GpuSource, none, nvml, cuda, rocm)

struct DriverFacts {
  GpuSource source = GpuSource::none;
  std::vector<Gpu> gpus;            // those this process may open
  std::optional<int> nvml_status;   // of its start; unset without the library
  std::string version;              // 550.54.15
  std::string cuda_path;            // of libcuda.so.1
  std::optional<int> cuda_version;  // 12080 is 12.8
  std::optional<int> cuda_status;   // of cuInit, where that was called, or a stub's refusal
  std::optional<int> cuda_count;
  std::vector<std::string> cuda_bus_ids;  // of the visible GPUs by ordinal, where CUDA was started
  std::string trouble;                    // how the probe hung or crashed
  bool left_alone = false;                // not asked, because of HAMi's region lock
  std::chrono::milliseconds time_taken{};
};
BOOST_DESCRIBE_STRUCT(DriverFacts, (),
                      (source, gpus, nvml_status, version, cuda_path, cuda_version, cuda_status,
                       cuda_count, cuda_bus_ids))

/// The visibility variable, applied.
struct Visibility {
  enum class Stop { none, not_a_device, no_such_device, ambiguous, repeated };
  std::optional<int> count;
  std::vector<Gpu> gpus;  // by ordinal, where known; a MIG instance stands as its GPU
  std::string variable;   // empty if none is set
  std::string value;
  Stop stop = Stop::none;
  std::string stop_entry;  // the entry that cut the list short
};

struct NcclFacts {
  std::string path;            // empty if none could be loaded
  std::optional<int> version;  // 22809 is 2.28.9
  std::string trouble;         // how the probe hung or crashed
  bool only_slow = false;      // as a library of this size is on a busy network filesystem
};
BOOST_DESCRIBE_STRUCT(NcclFacts, (), (path, version))

inline std::string format_cuda_version(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

inline std::string format_nccl_version(int version) {
  const int per_major = version < 10000 ? 1000 : 10000;  // the code grew a digit in 2.9
  return fmt::format("{}.{}.{}", version / per_major, version % per_major / 100, version % 100);
}

constexpr const char* kHamiLockFolder = "/tmp/vgpulock";
constexpr const char* kHamiLockFile = "/tmp/vgpulock/lock";
constexpr int64_t kHamiStaleSeconds = 100;  // the longest that a waiter waits

/// By the start-up lock that each uses.
enum class HamiGeneration { unknown, endless_file, expiring_file, flock, semaphore, record_lock };

inline std::string_view describe(HamiGeneration generation) {
  constexpr std::string_view kReleases[] = {"of unknown version", "2.5.0 or older",
                                            "2.5.1 to 2.8.0",     "between 2.8.0 and 2.8.1",
                                            "2.8.1 to 2.9.0",     "newer than 2.9.0"};
  return kReleases[static_cast<int>(generation)];
}

BOOST_DEFINE_ENUM_CLASS(LockState, unknown, free, held, stale, unwritable)

inline std::string_view describe(LockState state) {
  return boost::describe::enum_to_string(state, "");
}

struct HamiLock {
  LockState state = LockState::unknown;
  std::string detail;           // what was seen
  std::string holder;           // changes when the lock changes hands
  bool outlasted_wait = false;  // held, by the same holder, for as long as we waited
};

struct HamiFacts {
  std::string library;
  HamiGeneration generation = HamiGeneration::unknown;
  bool crashes_in_nccl = false;  // 2.7.0 to 2.8.0
  bool may_be_2_8_2 = false;     // which has the same defect, and no mark of its own
  std::string region_file;
  HamiLock start_lock;
  HamiLock region_lock;
  std::vector<std::optional<uint64_t>> quotas;  // by device; it can manage 16
};

}  // namespace ddprun::preflight
