#include "tests/unit/preflight/machine.h"

namespace ddprun::preflight {
namespace {

TEST_F(Machine, SharedMemoryHasTwoThresholds) {
  host.shm->free_bytes = 8 * 768 * kMiB;
  EXPECT_EQ(said(), "");
  host.shm->free_bytes = 8 * 144 * kMiB;
  EXPECT_THAT(said(), Says("note[shm-small]"));
  host.shm->free_bytes -= 1;
  EXPECT_THAT(said(), Says("warning[shm-small]", "8 ranks", "--shm-size=6g"));
  host.nccl.version = 21805;
  EXPECT_THAT(said(), Says("note[shm-small]"));
  host.shm = {0, 0};
  EXPECT_EQ(said(), "");
}

TEST_F(Machine, TheMemoryLimitAlsoBoundsSharedMemory) {
  host.memory = {.limit_bytes = kGiB, .room_bytes = kGiB};
  EXPECT_THAT(said(), Says("warning[shm-small] the memory limit", "--memory"));
}

TEST_F(Machine, TooLittleForNcclsPoolIsSaidButNotRefused) {
  host.shm = {64 * kMiB, 64 * kMiB};
  host.platform = Platform::kubernetes;
  job.one_rank_per_gpu = true;
  EXPECT_THAT(said(), testing::Not(testing::HasSubstr("does not fit")));
  job.environment["NCCL_CUMEM_ENABLE"] = "0";
  EXPECT_THAT(said(), Says("warning[shm-small]", "NCCL 2.28.9", "does not fit", "emptyDir"));
}

TEST_F(Machine, ACpuJobHearsOfSharedMemoryOnlyWhenItsWorkersWouldFindNone) {
  remove_gpus();
  host.script.has_loader_workers = true;
  host.shm = {64 * kMiB, 64 * kMiB};
  EXPECT_THAT(said(), Says("note[shm-small]"));
  host.shm->free_bytes = 4096;
  EXPECT_THAT(said(), Says("warning[shm-small]"));
}

TEST_F(Machine, MemoryMustHoldTorchOncePerRank) {
  remove_gpus();
  host.memory = {.limit_bytes = kGiB, .room_bytes = kGiB - 1};
  EXPECT_EQ(said(), "");
  host.script.imports_torch = true;
  EXPECT_THAT(said(), Says("warning[memory-small]"));
  host.memory.room_bytes = kGiB;
  EXPECT_EQ(said(), "");
}

TEST_F(Machine, FewerDescriptorsThanUsualAreWarnedOf) {
  host.limits.open_files = 1023;
  EXPECT_THAT(said(), Says("warning[fd-limit]", "1023", "ulimit -n 4096"));
}

TEST_F(Machine, TheTighterProcessLimitIsNamed) {
  host.limits.user_processes = 256;
  EXPECT_EQ(said(), "");
  host.limits.user_processes = 255;
  EXPECT_THAT(said(), Says("warning[process-limit]", "ulimit -u"));
  host.limits.cgroup_task_room = 100;
  EXPECT_THAT(said(), Says("warning[process-limit]", "--pids-limit"));
}

TEST_F(Machine, LockedMemoryMattersOnlyForInfinibandBetweenNodes) {
  host.infiniband = true;
  EXPECT_EQ(said(), "");
  job.max_nodes = 2;
  EXPECT_THAT(said(), Says("warning[memlock-low]", "8 MiB", "memlock=-1"));
  host.limits.may_lock_any_amount = true;
  EXPECT_EQ(printed(), "");
  job.environment["NCCL_IB_DISABLE"] = "1";
  EXPECT_EQ(said(), "");
}

TEST_F(Machine, TheLogFolderIsAnErrorOnlyInDoctorAndIfLogsMustGoThere) {
  host.log_folder.problem = "read-only";
  job.logs_needed = true;
  EXPECT_THAT(said(), Says("warning[log-dir-unwritable]"));
  job.for_doctor = true;
  EXPECT_THAT(said(), Says("error[log-dir-unwritable]"));
  job.logs_needed = false;
  EXPECT_THAT(said(), Says("warning[log-dir-unwritable]"));
  job.logs_needed = true;
  host.log_folder = {.space = os::FilesystemSpace{kGiB, kMiB}};
  EXPECT_EQ(said(), "");
  host.log_folder.space->free_bytes = 0;
  EXPECT_THAT(said(), Says("warning[disk-full]"));
}

TEST_F(Machine, ALauncherUnderALauncherIsNoticed) {
  job.environment = {{"RANK", "1"}, {"WORLD_SIZE", "2"}, {"LOCAL_WORLD_SIZE", "8"}};
  EXPECT_EQ(said(), "");
  job.environment["TORCHELASTIC_RUN_ID"] = "none";
  EXPECT_THAT(said(), Says("warning[nested-launch]", "8 ranks of another"));
  job = {.entry = JobShape::Entry::module, .target = "torch.distributed.run", .local_ranks = 2};
  EXPECT_THAT(said(), Says("warning[nested-launch]", "is a launcher"));
}

TEST_F(Machine, OneRankMaySpawn) {
  host.script = {.spawn_call = "mp.spawn", .spawn_line = 12};
  EXPECT_THAT(said(), Says("warning[nested-launch]", "train.py:12"));
  job.local_ranks = 1;
  EXPECT_EQ(said(), "");
}

TEST_F(Machine, TheLocalRankOptionMustBePassedInTheScriptsSpelling) {
  host.script = {.accepts_local_rank_underscore = true,
                 .requires_local_rank = true,
                 .rejects_other_options = true};
  EXPECT_THAT(said(), Says("warning[local-rank-argument]", "requires --local_rank"));
  job.passes_local_rank = true;
  EXPECT_THAT(said(), Says("warning[local-rank-argument]", "only --local_rank"));
  host.python.torch->version = "1.11.0";
  EXPECT_EQ(said(), "");
}

TEST_F(Machine, TorchIsMissingOnlyIfTheSearchWasComplete) {
  host.python.torch.reset();
  EXPECT_EQ(said(), "");
  host.script.imports_torch = true;
  host.other_python_with_torch = "/other/python";
  EXPECT_THAT(said(), Says("warning[missing-module]", "/env/bin/python", "/other/python"));
  host.python.search_complete = false;
  EXPECT_EQ(said(), "");
}

TEST_F(Machine, NcclTakesPrefixesAndGlooWholeNames) {
  for (const char* value : {"eth", "bond,ib", "=eth0", "^docker,lo", "^=eth", "eth0:5", ""}) {
    job.environment = {{"NCCL_SOCKET_IFNAME", value}};
    EXPECT_EQ(said(), "") << value;
  }
  for (const char* value : {"bond0", "=eth", "^lo,eth,ib", "eth0\r"}) {
    job.environment = {{"NCCL_SOCKET_IFNAME", value}};
    EXPECT_THAT(said(), Says("warning[nccl-network]", "lo, eth0, ib0")) << value;
  }
  job.environment = {{"GLOO_SOCKET_IFNAME", "eth0,ib0"}};
  EXPECT_EQ(said(), "");
  job.environment = {{"GLOO_SOCKET_IFNAME", "eth0,ib"}};
  EXPECT_THAT(said(), Says("warning[nccl-network]", "'ib'"));
}

TEST_F(Machine, AnUnusableHamiLockFolderIsRefusedOnlyWhereTheWaitNeverEnds) {
  host.hami = {.generation = HamiGeneration::endless_file, .start_lock = {LockState::unwritable}};
  EXPECT_THAT(said(), Says("warning[vgpu-lock]", "for ever", "mkdir"));
  job.one_rank_per_gpu = true;
  EXPECT_THAT(said(), Says("error[vgpu-lock]"));
  host.hami->generation = HamiGeneration::expiring_file;
  EXPECT_THAT(said(), Says("warning[vgpu-lock]", "20 to 100 s"));
}

TEST_F(Machine, TheRegionFileOfAnUnknownLibvgpuIsOnlyAGuess) {
  job.one_rank_per_gpu = true;
  host.hami = {.start_lock = {LockState::free}, .region_lock = {LockState::unwritable}};
  EXPECT_THAT(said(), Says("warning[vgpu-fault]"));
  host.hami->generation = HamiGeneration::semaphore;
  EXPECT_THAT(said(), Says("error[vgpu-fault]"));
}

TEST_F(Machine, AHeldHamiLockIsSuspectOnlyAfterOurOwnTeardown) {
  host.hami = {.generation = HamiGeneration::expiring_file,
               .start_lock = {.state = LockState::held, .outlasted_wait = true}};
  EXPECT_THAT(said(), Says("note[vgpu-lock]", "held"));
  job.restart_count = 1;
  EXPECT_THAT(said(), Says("warning[vgpu-lock]", "last attempt"));
}

TEST_F(Machine, HamisCrashNeedsAnNcclAndADriverThatReachIt) {
  host.hami = {.crashes_in_nccl = true, .start_lock = {LockState::free}};
  EXPECT_THAT(said(), Says("warning[vgpu-fault]", "2.8.3", "NCCL_CUMEM_HOST_ENABLE=0"));
  job.environment["NCCL_CUMEM_ENABLE"] = "0";
  EXPECT_THAT(said(), Says("warning[vgpu-fault]"));
  job.environment["NCCL_CUMEM_HOST_ENABLE"] = "0";
  EXPECT_EQ(said(), "");
  job.environment.clear();
  host.driver.cuda_version = 12040;
  EXPECT_EQ(said(), "");
  host.driver.cuda_version = 12060;
  host.nccl.version = 22602;
  EXPECT_EQ(said(), "");
  job.environment["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True";
  EXPECT_THAT(said(), Says("warning[vgpu-fault]", "expandable_segments"));
}

TEST_F(Machine, TheGravestFindingComesFirstAndEachNamesItsHost) {
  host.host = "gpu-07";
  host.shm->free_bytes = kGiB;
  host.log_folder.problem = "read-only";
  job.logs_needed = job.for_doctor = true;
  EXPECT_THAT(said(), Says("error[log-dir-unwritable]", "\nwarning[shm-small]"));
  EXPECT_THAT(findings(), testing::Each(testing::Field(&Finding::host, "gpu-07")));
}

}  // namespace
}  // namespace ddprun::preflight
