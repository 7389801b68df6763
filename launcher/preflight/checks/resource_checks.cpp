// Shared memory, memory, limits and the log folder.
#include "launcher/preflight/checks/checks.h"

namespace ddprun::preflight {
namespace {

constexpr uint64_t kBuffersAndOneBatch = 111 * kMiB;  // 4 NCCL buffers; 128 images of 224x224
constexpr uint64_t kComfortableShmPerRank = 768 * kMiB;

/// The size of NCCL's proxy pool, of which each rank may keep one in /dev/shm.
uint64_t nccl_pool_bytes(std::optional<int> version) {
  struct PoolSize {
    int since;
    uint64_t bytes;
  };
  constexpr PoolSize kSizes[] = {{22800, 34210176}, {22600, 33030528}, {22500, 31850880},
                                 {22200, 10486112}, {22100, 7340384},  {22000, 5767520},
                                 {21200, 4194656}};
  for (const auto [since, bytes] : kSizes) {
    if (version.value_or(since) >= since) return bytes;
  }
  return 0;
}

bool nccl_always_makes_pool(const HostFacts& host, const JobShape& job) {
  if (!host.nccl.version) return false;
  return *host.nccl.version < 22200 || job.max_nodes > 1 ||
         host.driver.cuda_version.value_or(12000) < 12000 ||
         lookup(job.environment, "NCCL_CUMEM_ENABLE") == "0" ||
         lookup(job.environment, "NCCL_RUNTIME_CONNECT") == "0";
}

std::string how_to_get_shm(Platform platform, int ranks) {
  const uint64_t gibibytes = (ranks * kComfortableShmPerRank + kGiB - 1) / kGiB;
  return fix_on(
      platform,
      {.docker = fmt::format("start the container with --shm-size={}g or --ipc=host", gibibytes),
       .kubernetes = fmt::format(
           "mount an emptyDir with medium: Memory and sizeLimit: {}Gi at /dev/shm", gibibytes),
       .slurm =
           "remove what your earlier jobs left in /dev/shm, or ask the administrator to enlarge "
           "it",
       .other = fmt::format("free or enlarge it: mount -o remount,size={0}G /dev/shm, or for a "
                            "container --shm-size={0}g",
                            gibibytes)});
}

std::string how_to_get_memory(Platform platform) {
  return fix_on(platform, {.docker = "raise the container's --memory",
                           .kubernetes = "raise the container's resources.limits.memory",
                           .slurm = "ask Slurm for more with --mem",
                           .other = "raise the cgroup's memory limit, or run fewer ranks"});
}

/// For what not every job needs. Doctor warns whatever the job.
Severity warning_if(bool needed, const JobShape& job) {
  return needed || job.for_doctor ? Severity::warning : Severity::note;
}

bool seems_to_use_torch(const HostFacts& host, const JobShape& job) {
  return uses_gpus(host, job) || host.script.imports_torch || job.for_doctor;
}

}  // namespace

MaybeFinding check_shm(const HostFacts& host, const JobShape& job) {
  Finding finding{cause_id::kShmSmall, warning_if(uses_gpus(host, job), job)};
  if (host.shm_missing) {
    finding.summary =
        "/dev/shm does not exist; NCCL and DataLoader workers cannot start without it";
    finding.fixes = {"mount a tmpfs at /dev/shm"};
    return finding;
  }
  if (!host.shm) return std::nullopt;
  const uint64_t size = host.shm->total_bytes > 0 ? host.shm->total_bytes : kUnlimited;
  const uint64_t free = host.shm->total_bytes > 0 ? host.shm->free_bytes : kUnlimited;
  // Without GPUs, a tight memory limit is the memory check's to tell.
  const uint64_t cgroup_room =
      uses_gpus(host, job) ? host.memory.room_bytes.value_or(kUnlimited) : kUnlimited;
  const uint64_t room = std::min(free, cgroup_room);
  const uint64_t ranks = job.local_ranks;
  const uint64_t pool = nccl_pool_bytes(host.nccl.version);
  const uint64_t per_rank = (pool + kMiB - 1) / kMiB * kMiB + kBuffersAndOneBatch;

  uint64_t wanted = ranks * per_rank;
  if (room >= wanted) {
    wanted = ranks * kComfortableShmPerRank;
    if (room >= wanted) return std::nullopt;
    finding.severity = Severity::note;
  }
  if (free < kMiB && host.script.has_loader_workers) finding.severity = Severity::warning;
  const std::string need =
      fmt::format("{} may need {}", counted(ranks, "rank"), format_bytes(wanted));
  if (cgroup_room < free && free >= wanted) {
    finding.summary =
        fmt::format("the memory limit leaves {} for /dev/shm; {}", format_bytes(room), need);
    finding.fixes = {how_to_get_memory(host.platform)};
  } else {
    finding.summary =
        fmt::format("/dev/shm has {} of {} free; {}", format_bytes(free), format_bytes(size), need);
    finding.fixes = {how_to_get_shm(host.platform, job.local_ranks)};
  }
  if (uses_nccl(host, job) && ranks > 1 && nccl_always_makes_pool(host, job) &&
      room < ranks * pool) {
    finding.evidence.push_back(
        fmt::format("NCCL {} alone takes {} for each rank, which does not fit",
                    format_nccl_version(*host.nccl.version), format_bytes(pool)));
  }
  finding.evidence.emplace_back(
      "DataLoader workers keep their batches there, and NCCL its buffers");
  return finding;
}

MaybeFinding check_memory(const HostFacts& host, const JobShape& job) {
  if (!host.memory.room_bytes || !seems_to_use_torch(host, job)) return std::nullopt;
  const uint64_t per_rank = uses_gpus(host, job) ? 512 * kMiB : 128 * kMiB;
  if (*host.memory.room_bytes >= job.local_ranks * per_rank) return std::nullopt;
  return Finding{
      .id = cause_id::kMemorySmall,
      .summary = fmt::format(
          "the memory limit of {} leaves {}; {} of torch may need {} just to start",
          format_bytes(host.memory.limit_bytes.value_or(0)), format_bytes(*host.memory.room_bytes),
          counted(job.local_ranks, "rank"), format_bytes(job.local_ranks * per_rank)),
      .fixes = {how_to_get_memory(host.platform)}};
}

MaybeFinding check_open_files(const HostFacts& host, const JobShape&) {
  constexpr uint64_t kUsualLimit = 1024;
  const Limits& limits = host.limits;
  if (limits.open_files.value_or(kUsualLimit) >= kUsualLimit) return std::nullopt;
  const uint64_t hard = limits.open_files_hard.value_or(0);
  std::string fix =
      host.platform == Platform::docker
          ? "start the container with --ulimit nofile=65536"
          : fmt::format("have the hard limit of {} raised, then ulimit -n 65536", hard);
  if (hard >= kUsualLimit)
    fix = fmt::format("run ulimit -n {} first", std::min<uint64_t>(hard, 65536));
  return Finding{.id = cause_id::kFdLimit,
                 .summary = fmt::format(
                     "each rank may open only {} files; sockets and DataLoader batches often "
                     "need {} or more",
                     *limits.open_files, kUsualLimit),
                 .fixes = {fix}};
}

MaybeFinding check_processes(const HostFacts& host, const JobShape& job) {
  const uint64_t per_rank = uses_gpus(host, job) ? 32 : seems_to_use_torch(host, job) ? 16 : 4;
  const uint64_t wanted = job.local_ranks * per_rank;
  const uint64_t by_cgroup = host.limits.cgroup_task_room.value_or(kUnlimited);
  const uint64_t by_user = host.limits.user_processes.value_or(kUnlimited);
  if (std::min(by_cgroup, by_user) >= wanted) return std::nullopt;
  const bool cgroup = by_cgroup < by_user;
  const PlatformFixes fixes{.docker = "raise the container's --pids-limit",
                            .kubernetes = "have the kubelet's podPidsLimit raised",
                            .other = "raise the cgroup's pids.max"};
  return Finding{.id = cause_id::kProcessLimit,
                 .summary = fmt::format(
                     "{} leaves room for {} processes and threads; {} may need {}",
                     cgroup ? "the cgroup's pids.max" : "ulimit -u", std::min(by_cgroup, by_user),
                     counted(job.local_ranks, "rank"), wanted),
                 .fixes = {cgroup ? fix_on(host.platform, fixes) : "raise ulimit -u"}};
}

MaybeFinding check_memlock(const HostFacts& host, const JobShape& job) {
  if (!host.infiniband || job.max_nodes < 2 || lookup(job.environment, "NCCL_IB_DISABLE") == "1" ||
      host.limits.locked_bytes.value_or(kUnlimited) >= kGiB) {
    return std::nullopt;
  }
  const PlatformFixes fixes{
      .docker = "start the container with --ulimit memlock=-1",
      .kubernetes = "add IPC_LOCK to the container's capabilities",
      .slurm = "run ulimit -l unlimited before srun, or use srun --propagate=NONE",
      .other = "run ulimit -l unlimited; the hard limit is set in /etc/security/limits.conf"};
  Finding finding{.id = cause_id::kMemlockLow,
                  .severity = warning_if(uses_nccl(host, job), job),
                  .summary = fmt::format(
                      "locked memory is limited to {}; NCCL over InfiniBand wants it unlimited",
                      format_bytes(*host.limits.locked_bytes)),
                  .fixes = {fix_on(host.platform, fixes)}};
  if (host.limits.may_lock_any_amount) {
    finding.severity = Severity::note;
    finding.evidence = {"this process has CAP_IPC_LOCK, which lifts the limit"};
  }
  return finding;
}

MaybeFinding check_log_folder(const HostFacts& host, const JobShape& job) {
  const LogFolderFacts& folder = host.log_folder;
  if (!folder.problem.empty()) {
    // access() can be wrong, as on some FUSE filesystems. A run is refused when mkdir fails.
    return Finding{
        .id = cause_id::kLogDirUnwritable,
        .severity = job.logs_needed && job.for_doctor ? Severity::error : Severity::warning,
        .summary = fmt::format("the log folder {} cannot be written", job.log_dir),
        .evidence = {folder.problem},
        .fixes = {"give --log-dir a folder that this user may write to"}};
  }
  // Some network and FUSE filesystems report a size of zero.
  if (!job.logs_needed || !folder.space || folder.space->total_bytes == 0) return std::nullopt;
  const bool no_inodes = folder.space->free_inodes == 0U;
  if (folder.space->free_bytes >= kMiB && !no_inodes) return std::nullopt;
  return Finding{
      .id = cause_id::kDiskFull,
      .summary = fmt::format("the log folder {} has {} free; logs need at least 1 MiB", job.log_dir,
                             no_inodes ? "no inodes" : format_bytes(folder.space->free_bytes)),
      .fixes = {"free some space there, or choose another --log-dir"}};
}

}  // namespace ddprun::preflight
