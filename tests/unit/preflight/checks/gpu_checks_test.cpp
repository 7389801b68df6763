#include "tests/unit/preflight/machine.h"

namespace ddprun::preflight {
namespace {

TEST_F(Machine, AHealthyOneHasNoFinding) { EXPECT_EQ(said(), ""); }

TEST_F(Machine, WhatIsUnknownIsNeverAFinding) {
  EXPECT_TRUE(run_checks(HostFacts{}, job).empty());
  host.driver.gpus.assign(8, Gpu{});
  EXPECT_EQ(said(), "");
}

TEST_F(Machine, ACpuJobWithoutGpusPrintsNothing) {
  remove_gpus();
  host.driver.nvml_status = nvml::kDriverNotLoaded;
  host.driver.cuda_status = cuda::kStubLibrary;
  host.shm = {64 * kMiB, 64 * kMiB};
  host.infiniband = true;
  job.max_nodes = 2;
  job.environment = {{"CUDA_VISIBLE_DEVICES", "0,1"}, {"NCCL_SOCKET_IFNAME", "bond0"}};
  EXPECT_EQ(printed(), "");
}

TEST_F(Machine, AJobThatKeepsToTheCpuHearsNothingOfGpus) {
  host.driver.gpus[0].fault = nvml::kGpuLost;
  host.driver.gpus[1].compute_mode = nvml::kComputeProhibited;
  host.driver.gpus[2].licensed = false;
  host.driver.cuda_status = cuda::kStubLibrary;
  host.hami = {.crashes_in_nccl = true, .start_lock = {LockState::stale}};
  host.shm = {64 * kMiB, 64 * kMiB};
  host.infiniband = true;
  job.max_nodes = 2;
  job.local_ranks = 16;
  job.environment = {{"NCCL_SOCKET_IFNAME", "bond0"}};

  host.script = read_script_hints("dist.init_process_group('gloo')");
  EXPECT_EQ(printed(), "");
  host.script = {};
  job.environment["CUDA_VISIBLE_DEVICES"] = "";
  EXPECT_EQ(printed(), "");
  host.script = read_script_hints("os.environ['CUDA_VISIBLE_DEVICES'] = '3'");
  EXPECT_THAT(printed(), testing::HasSubstr("warning[vgpu-lock]"));
  host.script = {};
  job.environment.erase("CUDA_VISIBLE_DEVICES");
  host.python.torch = {.version = "2.8.0+cpu", .cpu_only = true};
  // The wrong torch is no sign of a CPU job, and must not hide the next thing to mend.
  EXPECT_THAT(printed(), testing::AllOf(testing::HasSubstr("warning[backend-unavailable]"),
                                        testing::HasSubstr("warning[vgpu-lock]")));
}

TEST_F(Machine, GlooOnGpusHearsNothingOfNccl) {
  host.script = read_script_hints("dist.init_process_group('gloo')\nmodel.cuda()");
  host.driver.gpus[0].mig_enabled = true;
  host.driver.gpus[0].mig_uuids = {"MIG-a"};
  host.hami = {.crashes_in_nccl = true, .start_lock = {LockState::free}};
  host.infiniband = true;
  job.max_nodes = 2;
  job.local_ranks = 16;
  job.environment = {{"NCCL_SOCKET_IFNAME", "bond0"}};
  EXPECT_EQ(printed(), "");
  host.driver.gpus[1].fault = nvml::kGpuLost;
  EXPECT_THAT(printed(), Says("warning[gpu-hardware-fault]"));
}

TEST_F(Machine, AScriptThatSetsItsOwnListMayReachHiddenGpus) {
  job.environment["CUDA_VISIBLE_DEVICES"] = "0";
  host.script = read_script_hints("os.environ['CUDA_VISIBLE_DEVICES'] = os.environ['LOCAL_RANK']");
  EXPECT_EQ(printed(), "");
  job.local_ranks = 9;
  EXPECT_THAT(said(), Says("warning[gpu-count-mismatch]"));
  job.local_ranks = 8;
  host.script = read_script_hints("assert os.environ['CUDA_VISIBLE_DEVICES'] == '0'");
  EXPECT_THAT(said(), Says("warning[gpu-count-mismatch]"));
}

TEST_F(Machine, AGpuThatNoRankTakesMayBeOldOrAwaitAReset) {
  host.driver.gpus[7].capability = 35;
  host.driver.gpus[7].recovery_action = nvml::kRecoverByReset;
  job.local_ranks = 7;
  EXPECT_EQ(printed(), "");
}

TEST_F(Machine, ATaskThatSharesItsNodeLooksAtItsOwnGpus) {
  host.driver.gpus[0].used_bytes = 70 * kGiB;
  job.local_ranks = 2;
  job.first_local_rank = 2;
  EXPECT_EQ(said(), "");
  host.driver.gpus[3].used_bytes = 70 * kGiB;
  EXPECT_THAT(said(), Says("warning[gpu-memory-held] GPU 3"));
}

TEST_F(Machine, OnlyNvidiasOwnWordRefusesACount) {
  job.one_rank_per_gpu = true;
  remove_gpus();
  EXPECT_EQ(printed(), "");
  host.driver.nvml_status = nvml::kUnknownError;
  EXPECT_THAT(said(), Says("error[gpu-count-mismatch]"));
}

TEST_F(Machine, MoreRanksThanGpusIsRefusedOnlyWithOneRankPerGpu) {
  job.local_ranks = 9;
  EXPECT_THAT(said(),
              Says("warning[gpu-count-mismatch]", "9 ranks", "8 GPUs", "--nproc-per-node 8"));
  job.one_rank_per_gpu = true;
  EXPECT_THAT(said(), Says("error[gpu-count-mismatch]"));
}

TEST_F(Machine, GpusSharedOrHiddenOnPurposeAreNotWarnedOf) {
  job.local_ranks = 16;
  for (const Environment& environment :
       std::vector<Environment>{{{"CUDA_MPS_PIPE_DIRECTORY", "/mps"}},
                                {{"NCCL_MULTI_RANK_GPU_ENABLE", "1"}},
                                {{"CUDA_VISIBLE_DEVICES", ""}},
                                {{"CUDA_VISIBLE_DEVICES", "-1"}}}) {
    job.environment = environment;
    EXPECT_THAT(said(), Says("note[gpu-count-mismatch]"));
  }
  host.script.needs_nccl = true;
  EXPECT_THAT(said(), Says("warning[gpu-count-mismatch]"));
}

TEST_F(Machine, TheEntryThatCutTheListIsNamed) {
  job.environment["CUDA_VISIBLE_DEVICES"] = "0,1,9,2";
  EXPECT_THAT(said(), Says("warning[gpu-count-mismatch]", "2 GPUs visible", "ends at '9'"));
  job.local_ranks = 2;
  EXPECT_THAT(said(), Says("warning[gpu-list-invalid]", "ends at '9'"));
  job.environment["CUDA_VISIBLE_DEVICES"] = "0,1,";
  EXPECT_EQ(said(), "");
  job.environment["CUDA_VISIBLE_DEVICES"] = "0,0";
  EXPECT_THAT(said(), Says("warning[gpu-count-mismatch]", "repeats '0'"));
}

TEST_F(Machine, TextFromOutsideCannotDriveTheTerminal) {
  job.environment["CUDA_VISIBLE_DEVICES"] = "\x1b[2J";
  host.driver.gpus[0].name = "\x1b[2J";
  host.driver.gpus[0].fault = nvml::kGpuLost;
  EXPECT_THAT(said(), testing::AllOf(testing::HasSubstr("\\x1b[2J"),
                                     testing::Not(testing::HasSubstr("\x1b"))));
}

TEST_F(Machine, VirtualLocalRankTakesEachEntryOnItsOwn) {
  job.virtual_local_rank = true;
  job.local_ranks = 4;
  job.environment["CUDA_VISIBLE_DEVICES"] = "GPU-ab0, GPU-ab1, 2, 3";
  EXPECT_EQ(said(), "");
  job.environment["CUDA_VISIBLE_DEVICES"] = "0,0,1,1";
  host.driver.cuda_status = cuda::kInvalidDevice;  // given the whole list, which no rank gets
  EXPECT_EQ(said(), "");
}

TEST_F(Machine, ALostGpuMattersAsMuchAsTheJobIsSureToUseIt) {
  host.driver.gpus[7].fault = nvml::kGpuLost;
  EXPECT_THAT(said(), Says("warning[gpu-hardware-fault]", "GPU 7", "lost"));
  job.one_rank_per_gpu = true;
  EXPECT_THAT(said(), Says("error[gpu-hardware-fault]"));
  host.script.gloo_only = true;
  EXPECT_THAT(said(), Says("warning[gpu-hardware-fault]"));
  job.local_ranks = 2;
  job.environment["CUDA_VISIBLE_DEVICES"] = "0,1";
  EXPECT_THAT(said(), Says("note[gpu-hardware-fault]"));
}

TEST_F(Machine, APendingResetIsNeverRefused) {
  job.one_rank_per_gpu = true;
  host.driver.gpus[1].recovery_action = nvml::kRecoverByReset;
  EXPECT_THAT(said(), Says("warning[gpu-hardware-fault]", "reset"));
}

TEST_F(Machine, HeldMemoryIsReportedWithItsHolder) {
  Gpu& gpu = host.driver.gpus[2];
  gpu.processes = {{41, kGiB, ""}, {42, 6 * kGiB, "python"}};
  gpu.used_bytes = 8 * kGiB - 1;
  EXPECT_EQ(said(), "");
  gpu.used_bytes = 8 * kGiB;
  EXPECT_THAT(said(), Says("warning[gpu-memory-held]", "GPU 2", "| pid 42 (python) holds 6"));
  job.local_ranks = 2;
  EXPECT_EQ(said(), "");
}

TEST_F(Machine, MemoryWithoutAHolderMustExceedWhatADriverReserves) {
  host.driver.gpus[0].used_bytes = 19 * kGiB;
  EXPECT_EQ(said(), "");
  host.driver.gpus[0].used_bytes = 20 * kGiB;
  EXPECT_THAT(said(), Says("warning[gpu-memory-held]", "cannot be seen"));
}

TEST_F(Machine, ExclusiveModeIsFineUntilAGpuMustBeShared) {
  Gpu& gpu = host.driver.gpus[0];
  gpu.compute_mode = nvml::kComputeExclusive;
  EXPECT_EQ(said(), "");
  gpu.processes = {{77}};
  EXPECT_THAT(said(), Says("warning[gpu-compute-mode]", "pid 77"));
  host.mps_running = true;
  EXPECT_EQ(said(), "");
  gpu.compute_mode = nvml::kComputeProhibited;
  EXPECT_THAT(said(), Says("warning[gpu-compute-mode]", "PROHIBITED"));
}

TEST_F(Machine, MigServesOneRankButNotNccl) {
  Gpu& gpu = host.driver.gpus[0];
  gpu.mig_enabled = true;
  job.local_ranks = 1;
  EXPECT_THAT(said(), Says("warning[gpu-mig]", "no instance"));
  gpu.mig_uuids = {"MIG-a", "MIG-b"};
  job.environment["CUDA_VISIBLE_DEVICES"] = "MIG-a,MIG-b";
  EXPECT_EQ(said(), "");
  job.local_ranks = 2;
  EXPECT_THAT(said(), Says("warning[gpu-mig]", "NCCL"));
}

TEST_F(Machine, AVgpuNeedsALicence) {
  host.driver.gpus[0].licensed = true;
  EXPECT_EQ(said(), "");
  host.driver.gpus[0].licensed = false;
  EXPECT_THAT(said(), Says("warning[vgpu-unlicensed]"));
}

TEST_F(Machine, AProbeThatFailsLeavesTheCountUnknown) {
  host.driver = {.trouble = "died of SIGSEGV in nvmlInit_v2"};
  job.one_rank_per_gpu = true;
  EXPECT_THAT(printed(), Says("warning[gpu-probe-failed]", "SIGSEGV"));
  EXPECT_EQ(findings().size(), 1U);
}

TEST_F(Machine, AMissingDriverIsWarnedOfWhereAGpuIsExpected) {
  remove_gpus();
  EXPECT_EQ(said(), "");
  host.script.needs_nccl = true;
  EXPECT_THAT(said(), Says("warning[gpu-driver-missing]", "--gpus all"));
  host.script.needs_nccl = false;
  host.driver.nvml_status = nvml::kDriverNotLoaded;
  EXPECT_THAT(said(), Says("note[gpu-driver-missing]"));
  host.nvidia_hardware = true;
  EXPECT_THAT(said(), Says("warning[gpu-driver-missing]", "not loaded"));
}

TEST_F(Machine, OnlyANewerCudaMajorIsAMismatch) {
  host.driver.cuda_version = 12020;
  EXPECT_EQ(said(), "");
  host.python.torch->cuda = "13.0";
  EXPECT_THAT(said(), Says("warning[cuda-driver-mismatch]", "CUDA 13.0", "CUDA 12.2"));
}

TEST_F(Machine, CudasOwnErrorsAreExplained) {
  host.driver.cuda_status = 0;
  EXPECT_EQ(said(), "");
  host.driver.cuda_status = cuda::kSystemNotReady;
  EXPECT_THAT(said(), Says("warning[cuda-driver-mismatch]", "fabricmanager"));
  host.driver.cuda_status = cuda::kCompatUnsupported;
  EXPECT_THAT(said(), Says("warning[cuda-driver-mismatch]", "compat"));
  host.driver.cuda_status = cuda::kStubLibrary;
  EXPECT_THAT(said(), Says("warning[cuda-stub-library]"));
  host.driver.cuda_status = 999;
  EXPECT_THAT(said(), Says("warning[cuda-error]", "999"));
}

TEST_F(Machine, AnArchitectureServesLaterMinorsAndPtxServesLaterGpus) {
  struct Case {
    const char* built;
    int gpu;
    bool works;
  };
  for (const auto [built, gpu, works] :
       {Case{"sm_86", 89, true}, Case{"sm_86", 80, false}, Case{"sm_90", 120, false},
        Case{"compute_90", 120, true}, Case{"compute_90", 80, false}, Case{"sm_100a", 103, false},
        Case{"sm_100f", 103, true}, Case{"sm_90a", 90, true}}) {
    host.python.torch->architectures = {built};
    for (Gpu& each : host.driver.gpus) each.capability = gpu;
    EXPECT_EQ(said().starts_with("warning[cuda-arch-mismatch]"), !works) << built << " on " << gpu;
  }
}

TEST_F(Machine, ACpuOnlyTorchIsWarnedOfUnlessTheScriptIsForGloo) {
  host.python.torch = {.version = "2.8.0+cpu", .cpu_only = true};
  EXPECT_THAT(said(), Says("warning[backend-unavailable]", "CPU-only", "8 GPUs"));
  host.script.gloo_only = true;
  EXPECT_EQ(printed(), "");
}

TEST_F(Machine, AmdGraphicsDoesNotDisturbAJobWhoseTorchCannotUseIt) {
  host.driver = {GpuSource::rocm, {Gpu{}}};
  EXPECT_EQ(printed(), "");
  host.python.torch = {.version = "2.8.0+rocm6.4", .hip = "6.4"};
  EXPECT_THAT(said(), Says("warning[gpu-count-mismatch]", "1 GPU visible"));
}

}  // namespace
}  // namespace ddprun::preflight
