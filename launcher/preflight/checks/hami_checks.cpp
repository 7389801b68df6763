#include "launcher/preflight/checks/checks.h"

namespace ddprun::preflight {
namespace {

std::string remove_region_file(const HamiFacts& hami) {
  return fmt::format("while nothing in this container uses the GPU, delete {}; or restart the pod",
                     hami.region_file);
}

std::string remove_lock_file() {
  return fmt::format("if no process on this node, in any pod, is starting CUDA, delete {}",
                     kHamiLockFile);
}

}  // namespace

MaybeFinding check_hami_start_lock(const HostFacts& host, const JobShape& job) {
  if (!host.hami || host.hami->start_lock.state == LockState::free) return std::nullopt;
  const HamiFacts& hami = *host.hami;
  const HamiLock& lock = hami.start_lock;
  const bool endless = hami.generation == HamiGeneration::endless_file;
  const bool is_file = endless || hami.generation == HamiGeneration::expiring_file;
  Finding finding{.id = cause_id::kVgpuLock,
                  .summary = fmt::format("HAMi's start-up lock is {}", describe(lock.state)),
                  .evidence = {fmt::format("{}; HAMi {}", lock.detail, describe(hami.generation))}};
  const std::string cure = is_file ? remove_lock_file() : remove_region_file(hami);
  if (lock.state == LockState::unwritable) {
    finding.summary += endless ? ", so each rank will wait for ever as CUDA starts"
                               : ", so each rank will wait 20 to 100 s as CUDA starts";
    finding.fixes = {
        fmt::format("make the folder writable: mkdir -p {0} && chmod 777 {0}", kHamiLockFolder)};
    if (endless) finding.severity = severity_if_gpus_unusable(host, job);
  } else if (lock.state == LockState::stale) {
    finding.summary += is_file ? ", so the ranks will wait 20 to 100 s as CUDA starts"
                               : ", so each rank will wait about 330 s as CUDA starts";
    finding.fixes = {cure};
  } else if (lock.outlasted_wait && job.restart_count > 0 &&
             hami.generation != HamiGeneration::record_lock) {
    finding.summary += ", perhaps by a rank of the last attempt that was stopped as CUDA started";
    finding.fixes = {cure};
  } else {
    finding.severity = Severity::note;
    finding.summary += "; the ranks may have to wait their turn as CUDA starts";
  }
  return finding;
}

MaybeFinding check_hami_region(const HostFacts& host, const JobShape& job) {
  if (!host.hami) return std::nullopt;
  const HamiLock& lock = host.hami->region_lock;
  if (lock.state == LockState::unwritable) {
    const bool known = host.hami->generation != HamiGeneration::unknown;
    return Finding{
        .id = cause_id::kVgpuFault,
        .severity = known ? severity_if_gpus_unusable(host, job) : Severity::warning,
        .summary = "HAMi's region file is unwritable, so any process that uses the GPU will die",
        .evidence = {lock.detail},
        .fixes = {fmt::format("make {} writable, or point CUDA_DEVICE_MEMORY_SHARED_CACHE at a "
                              "place that is",
                              host.hami->region_file)}};
  }
  if (lock.state != LockState::stale && lock.state != LockState::held) return std::nullopt;
  const bool stuck = lock.state == LockState::stale || lock.outlasted_wait;
  return Finding{
      .id = cause_id::kVgpuLock,
      .severity = stuck ? Severity::warning : Severity::note,
      .summary = fmt::format("HAMi's region lock is {}, so the ranks may stall as CUDA starts; the "
                             "GPUs were not checked",
                             describe(lock.state)),
      .evidence = {host.hami->region_file + ": " + lock.detail},
      .fixes = {lock.state == LockState::held && !lock.holder.empty()
                    ? fmt::format("see what pid {} is doing, and end it if it hangs", lock.holder)
                    : remove_region_file(*host.hami)}};
}

MaybeFinding check_hami_nccl_crash(const HostFacts& host, const JobShape& job) {
  if (!host.hami || (!host.hami->crashes_in_nccl && !host.hami->may_be_2_8_2)) return std::nullopt;
  const auto setting = [&](const char* name) { return lookup(job.environment, name).value_or(""); };
  // NCCL tries a host allocation at its start from 2.26.3, given a driver for CUDA 12.6.
  const bool nccl_tries =
      !host.script.avoids_nccl && host.nccl.version.value_or(22603) >= 22603 &&
      host.driver.cuda_version.value_or(12060) >= 12060 &&
      (setting("NCCL_CUMEM_HOST_ENABLE") != "0" || setting("NCCL_CUMEM_ENABLE") != "0");
  const bool torch_tries =
      host.hami->crashes_in_nccl &&
      contains(setting("PYTORCH_CUDA_ALLOC_CONF") + setting("PYTORCH_ALLOC_CONF"),
               "expandable_segments:True");
  if (!nccl_tries && !torch_tries) return std::nullopt;

  const bool known = host.hami->crashes_in_nccl;
  const char* where = nccl_tries ? "NCCL's start-up" : "torch's allocator with expandable_segments";
  return Finding{
      .id = cause_id::kVgpuFault,
      .severity = known ? Severity::warning : Severity::note,
      .summary =
          known ? fmt::format("this HAMi (2.7.0 to 2.8.0) can crash with SIGSEGV in {}", where)
                : "if this HAMi is 2.8.2, which cannot be told from 2.9.0, it can crash in NCCL's "
                  "start-up",
      .evidence = {fmt::format("the hook for cuMemCreate in {} fails with 'Illegal device id'",
                               host.hami->library)},
      .fixes = {
          nccl_tries
              ? "upgrade to HAMi 2.8.3 or newer; until then, try NCCL_CUMEM_HOST_ENABLE=0 with "
                "NCCL_CUMEM_ENABLE=0 and a larger /dev/shm"
              : "upgrade to HAMi 2.8.3 or newer, or turn expandable_segments off",
          "use whole GPUs"}};
}

MaybeFinding check_hami_quota(const HostFacts& host, const JobShape&) {
  if (!host.hami) return std::nullopt;
  const auto& quotas = host.hami->quotas;
  std::vector<std::string> parts;
  for (size_t device = 0; device < quotas.size(); ++device) {
    if (quotas[device])
      parts.push_back(fmt::format("{} on GPU {}", format_bytes(*quotas[device]), device));
  }
  if (parts.empty()) return std::nullopt;
  return Finding{
      .id = cause_id::kVgpuQuota,
      .severity = Severity::note,
      .summary = "HAMi limits this container to " + join(parts, ", "),
      .fixes = {"if the job runs out of GPU memory, raise nvidia.com/gpumem in the pod's limits"}};
}

}  // namespace ddprun::preflight
