#include <set>

#include "supervisor/base/strings.h"
#include "tests/unit/diagnosis/samples.h"

namespace ddprun {
namespace {

struct CauseSample {
  std::string id;
  std::string fires;
  std::string near_miss;
};

std::string torchrun_failure(int status) {
  return "E0101 api.py:869] failed (exitcode: " + std::to_string(status) +
         ") local_rank: 1 (pid: 77) of binary: python\n";
}

std::string repeated(const std::string& line, int times) {
  std::string text;
  while (times-- > 0) text += line + "\n";
  return text;
}

std::vector<CauseSample> cause_samples() {
  const std::string lock =
      "[HAMI-core Msg(7:9:utils.c:27)]: unified_lock locked, waiting 1 second...";
  const std::string hami_start = "[HAMI-core Msg(7:9:libvgpu.c:839)]: Initializing.....\n";
  const std::string unresolved =
      "[W socket.cpp:601] [c10d] The IPv6 network addresses of (box, 29500) cannot be retrieved "
      "(gai error: -2).";
  const std::string spawn =
      "Traceback (most recent call last):\n  File \"t.py\", line 9, in <module>\n"
      "torch.multiprocessing.spawn.ProcessRaisedException:\n-- Process 0 terminated with the "
      "following error:\n"
      "RuntimeError: Address already in use\n";
  const std::string cancelled =
      "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2025-01-01T00:00:00";
  const std::string old_gpu =
      "UserWarning: RTX 5090 with CUDA capability sm_120 is not compatible with the current "
      "PyTorch installation.\n";
  const std::string old_driver =
      "UserWarning: CUDA initialization: The NVIDIA driver on your system is too old\n";
  return {
      {"shm-exhausted",
       uncaught("RuntimeError: unable to write to file </torch_1_2>: No space left on device (28)"),
       uncaught("RuntimeError: unable to open shared memory object </torch_1_2> in read-write "
                "mode: Too many open files (24)")},
      {"mmap-file-fault",
       "Fatal Python error: Bus error\n  File \"/env/site-packages/numpy/core/memmap.py\", line 3 "
       "in __getitem__\n",
       "Fatal Python error: Segmentation fault\n  File "
       "\"/env/site-packages/numpy/core/memmap.py\", line 3 in __getitem__\n"},
      {"host-oom", "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0.\n",
       uncaught("RuntimeError: CUDA error: out of memory")},
      {"fd-limit", uncaught("OSError: [Errno 24] Too many open files"),
       caught("OSError: [Errno 24] Too many open files") + training_steps(5)},
      {"disk-full", uncaught("OSError: [Errno 122] Disk quota exceeded"),
       uncaught("OSError: [Errno 28] No space left on device: '/dev/shm/x'")},
      {"gpu-count-mismatch", uncaught("RuntimeError: CUDA error: invalid device ordinal"),
       old_driver +
           uncaught("ValueError: ProcessGroupNCCL is only supported with GPUs, no GPUs found!")},
      {"gpu-peer-hidden",
       "transport/p2p.cc:275 NCCL WARN Cuda failure 101 'invalid device ordinal'\n",
       uncaught("RuntimeError: CUDA error: invalid device ordinal")},
      {"duplicate-gpu", "Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 1000\n",
       "[W1 ProcessGroupNCCL.cpp:1] using GPU 0 to perform barrier\n"},
      {"cuda-oom",
       uncaught("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"),
       uncaught(
           "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate more than 1EB memory.")},
      {"cuda-illegal-access",
       uncaught("RuntimeError: CUDA error: misaligned address") + torchrun_failure(-11),
       uncaught("RuntimeError: CUDA error: an illegal instruction was encountered")},
      {"cuda-device-assert", uncaught("RuntimeError: CUDA error: device-side assert triggered"),
       uncaught("RuntimeError: CUDA error: unknown error\nCompile with `TORCH_USE_CUDA_DSA` to "
                "enable device-side assertions.")},
      {"cublas-failure", uncaught("RuntimeError: CUDA error: CUBLAS_STATUS_EXECUTION_FAILED"),
       uncaught("RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED")},
      {"cuda-driver-mismatch", old_driver + uncaught("RuntimeError: No CUDA GPUs are available"),
       old_driver + uncaught("KeyError: 'lr'")},
      {"cuda-arch-mismatch", old_gpu + uncaught("RuntimeError: NCCL Error 1: unhandled cuda error"),
       old_gpu + uncaught("KeyError: 'lr'")},
      {"cuda-error", uncaught("RuntimeError: CUDA error: unspecified launch failure"),
       "n1:1:2 [0] NCCL INFO Cuda failure 'invalid argument'\n"},
      {"gpu-hardware-fault", "NVRM: Xid (PCI:0000:61:00): 48, pid=7, a double bit error\n",
       "NVRM: Xid (PCI:0000:48:00): 31, pid=7, MMU Fault\n"},
      {"vgpu-lock", repeated(lock, 30),
       repeated(lock, 5) + "[HAMI-core Msg(7:9:libvgpu.c:855)]: Initialized\n"},
      {"vgpu-fault", hami_start + torchrun_failure(-11),
       hami_start + training_steps(5) + torchrun_failure(-11)},
      {"segfault", torchrun_failure(-11), "WARNING: avoids a Segmentation fault (core dumped)\n"},
      {"abort", "free(): invalid pointer\n" + torchrun_failure(-6),
       "  what():  std::bad_alloc\n" + torchrun_failure(-6)},
      {"illegal-instruction", torchrun_failure(132),
       uncaught("RuntimeError: CUDA error: an illegal instruction was encountered")},
      {"arithmetic-fault", torchrun_failure(-8), uncaught("FloatingPointError: the loss is NaN")},
      {"terminal-hangup", "Received 1 death signal, shutting down workers\n",
       "Received 15 death signal, shutting down workers\n"},
      {"interrupted", uncaught("KeyboardInterrupt"),
       uncaught("KeyError: 'lr'") + "Received 2 death signal\n"},
      {"killed-externally", cancelled + " ***\n",
       "Sending process 7 closing signal SIGTERM\n" + torchrun_failure(1)},
      {"scheduler-time-limit",
       "Received 15 death signal\n" + cancelled + " DUE TO TIME LIMIT ***\n", cancelled + " ***\n"},
      {"scheduler-preempted", cancelled + " DUE TO PREEMPTION ***\n",
       cancelled + " DUE TO TIME LIMIT ***\n"},
      {"collective-timeout", uncaught(kGlooTimeout),
       uncaught("ValueError: bad batch") + uncaught(kGlooTimeout)},
      {"collective-mismatch",
       "[rank0]:Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7, OpType=ALLREDUCE, "
       "Timeout(ms)=1)\n"
       "[rank1]:Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7, OpType=BROADCAST, "
       "Timeout(ms)=1)\n",
       "[rank0]:Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7, OpType=SEND, "
       "Timeout(ms)=1)\n"
       "[rank1]:Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7, OpType=RECV, "
       "Timeout(ms)=1)\n"},
      {"ddp-unused-parameters",
       uncaught("RuntimeError: Expected to have finished reduction in the prior iteration"),
       "Warning: find_unused_parameters=True was specified in DDP constructor\n"},
      {"peer-lost", uncaught(kPeerClosed),
       uncaught("ConnectionResetError: [Errno 104] Connection reset by peer")},
      {"nccl-network", "n1:1:2 [0] NCCL WARN Bootstrap : no socket interface found\n",
       "n1:1:2 [0] NCCL WARN socketStartConnect: Connect to 10.0.0.2<1> failed\n" +
           torchrun_failure(-9)},
      {"nccl-network", "Net : Call to recv from 10.0.0.2<4001> failed : No route to host\n",
       "Net : Call to recv from 10.0.0.2<4001> failed : Connection reset by peer\n"},
      {"nccl-network", "n1:1:2 [0] NCCL WARN Could not find NET with id 3\n",
       "n1:1:2 [0] NCCL WARN Could not find a path for pattern 4\n"},
      {"cuda-error", "n1:1:2 [0] NCCL WARN HIP failure 'invalid argument'\n",
       "n1:1:2 [0] NCCL WARN HIP failure 'out of memory'\n"},
      {"cuda-oom", "n1:1:2 [0] NCCL WARN HIP failure 'out of memory'\n",
       "n1:1:2 [0] NCCL WARN HIP failure 'invalid argument'\n"},
      {"node-lost", cancelled + " DUE TO NODE FAILURE ***\n", cancelled + " ***\n"},
      {"port-in-use", spawn,
       "[W socket.cpp:426] failed to bind to [::]:29400 (errno: 98 - Address already in use).\n"},
      {"rendezvous-timeout",
       uncaught("torch.distributed.DistStoreError: Timed out after 9 seconds waiting for clients. "
                "1/2 clients joined."),
       unresolved + "\n" + uncaught("TimeoutError: The client socket has timed out after 60s")},
      {"host-unresolvable", repeated(unresolved, 4), unresolved + "\n" + training_steps(3)},
      {"nested-launch", spawn + torchrun_failure(1), spawn},
      {"local-rank-argument", "train.py: error: unrecognized arguments: --local_rank=1\n",
       "If your script expects `--local-rank` argument to be set\n"},
      {"launch-env-missing", raised_in("os.py", "__getitem__", "KeyError: 'LOCAL_RANK'"),
       uncaught("KeyError: 'LOCAL_RANK'")},
      {"launch-env-missing", "KeyError: 'RANK'\n", "KeyError: 'Rank'\n"},
      {"process-limit", uncaught("RuntimeError: can't start new thread"),
       uncaught("RuntimeError: can't create new thread at interpreter shutdown")},
      {"gpu-peer-access",
       nccl_error("ncclUnhandledCudaError",
                  "Cuda failure 217 'peer access is not supported between these two devices'"),
       nccl_error("ncclUnhandledCudaError", "Cuda failure 1 'invalid argument'")},
      {"nvlink-fabric",
       nccl_error("ncclSystemError",
                  "MNNVL (cliqueSize 8) is available but not working on this system."),
       "n1:1:2 [0] NCCL INFO MNNVL 1 cliqueId 7ffe cliqueSize 8\n"},
      {"nvlink-fabric",
       nccl_error("ncclUnhandledCudaError",
                  "Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2097152"),
       "n1:1:2 [0] NCCL WARN Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2\n" +
           training_steps(5)},
      {"gpu-compute-mode",
       uncaught("RuntimeError: CUDA error: CUDA-capable device(s) is/are busy or unavailable"),
       uncaught("OSError: [Errno 16] Device or resource busy")},
      {"ddp-ready-twice", uncaught("RuntimeError: Expected to mark a variable ready only once."),
       uncaught("RuntimeError: Trying to backward through the graph a second time")},
      {"nccl-error",
       nccl_error("ncclInvalidUsage", "No algorithm/protocol available for function AllReduce"),
       nccl_error("ncclInvalidUsage", "")},
      {"nccl-error", nccl_error("ncclInvalidUsage", "a reason of a later release"),
       nccl_error("ncclInvalidUsage", "Duplicate GPU detected : rank 0 and rank 1")},
      {"nccl-error",
       nccl_error("ncclSystemError",
                  "Error while attaching to shared memory segment /dev/shm/nccl-a (size 9), error: "
                  "No such file or directory (2)"),
       nccl_error("ncclSystemError",
                  "Error while creating shared memory segment /dev/shm/nccl-a (size 9)")},
      {"nccl-network", nccl_error("ncclInvalidUsage", "Failed to initialize any NET plugin"),
       "n1:1:2 [0] NCCL INFO NET/Plugin: Could not find: libnccl-net.so.\n"},
      {"nccl-network", nccl_error("ncclInvalidUsage", "Error: network IB not found."),
       uncaught("ValueError: network resnet9 not found")},
      {"worker-vanished",
       uncaught("concurrent.futures.process.BrokenProcessPool: A process in the process pool was "
                "terminated abruptly"),
       "(Worker pid=7) MemoryError\n" +
           uncaught("ray.exceptions.ActorDiedError: The actor died unexpectedly")},
      {"gpu-hardware-fault", "NVRM: Xid (PCI:0000:5f:00): 145, RLW_REMAP Fatal XC0 i0 Link 02\n",
       "NVRM: Xid (PCI:0000:5f:00): 145, RLW_REMAP Nonfatal XC0 i0 Link 02\n"},
      {"gpu-hardware-fault",
       "nvidia-nvswitch0: SXid (PCI:0000:a9:00.0): 20034, Fatal, Link 30 LTSSM Fault Up\n",
       "nvidia-nvswitch0: SXid (PCI:0000:a9:00.0): 12028, Non-fatal, Link 32 egress error\n"},
      {"gpu-hardware-fault",
       "NVRM: Xid (PCI:0000:01:00): 154, GPU recovery action changed from 0x0 (None) to 0x2 (Node "
       "Reboot Required)\n",
       "NVRM: Xid (PCI:0000:01:00): 154, GPU recovery action changed from 0x1 (GPU Reset Required) "
       "to 0x0 (None)\n"},
      {"vgpu-lock",
       repeated("[HAMI-core Warn(7:9:a.c:1)]: Waiting for postinit file lock", 5) +
           uncaught(kGlooTimeout),
       "[HAMI-core Warn(7:9:a.c:1)]: Waiting for postinit file lock\n" + training_steps(3)},
      {"collective-timeout",
       "[rank0]:[E1225 17:30:00.1 WorkNCCL.cpp:370] [TC][rank=0] Operation timed out after 600431 "
       "ms\n",
       "curl: (28) Operation timed out after 30001 milliseconds\n"},
      {"script-not-found", "/usr/bin/env: 'python3\\r': No such file or directory\n",
       "cat: notes.txt: No such file or directory\n"},
      {"backend-unavailable",
       uncaught("RuntimeError: Distributed package doesn't have MPI built in"),
       "[W socket.cpp:663] system error: 10049\n"},
      {"missing-module", uncaught("ModuleNotFoundError: No module named 'yaml'"),
       "No module named 'xformers'. Proceeding without it.\n" + torchrun_failure(1)},
      {"missing-library", uncaught("ImportError: libGL.so.1: cannot open shared object file"),
       "UserWarning: Failed to load image Python extension: undefined symbol: _ZN3c10\n" +
           torchrun_failure(1)},
      {"script-not-found",
       "python: can't open file 'train.py\r': [Errno 2] No such file or directory\n",
       uncaught("FileNotFoundError: [Errno 2] No such file or directory: 'train.py'")},
      {"python-exception", uncaught("shapes.BadBatch: 4x17"),
       caught("ValueError: 4x17") + training_steps(2)},
      {"nonzero-exit", torchrun_failure(3), "Process 7 exited with code 0\n"},
      {"unexplained-sigbus", torchrun_failure(-7),
       "ERROR: Unexpected bus error encountered in worker.\n" + torchrun_failure(-7)},
      {"unexplained-sigkill", torchrun_failure(-9),
       "Unable to shutdown process 7 via 15, forcefully exitting via 9\n" + torchrun_failure(1)},
      {"unknown", uncaught("torch.distributed.elastic.multiprocessing.errors.ChildFailedError:"),
       training_steps(3)},
  };
}

TEST(Catalogue, EachSampleFiresAndItsNearMissDoesNot) {
  for (const CauseSample& sample : cause_samples()) {
    EXPECT_EQ(verdict_of_log(sample.fires).id, sample.id) << sample.fires;
    EXPECT_NE(verdict_of_log(sample.near_miss).id, sample.id) << sample.near_miss;
  }
}

TEST(Catalogue, EveryCauseWithAPatternHasASample) {
  std::set<std::string> sampled;
  for (const CauseSample& sample : cause_samples()) sampled.insert(sample.id);
  for (const CauseGroup& group : built_in_catalogue().groups()) {
    for (const Cause& cause : group.causes) {
      EXPECT_TRUE(cause.patterns.empty() || sampled.contains(std::string(cause.id))) << cause.id;
    }
  }
}

TEST(Catalogue, EveryPatternMatchesItsOwnWords) {
  const PhraseIndex all(built_in_catalogue());
  for (size_t index = 0; index < all.terms.size(); ++index) {
    const Pattern* pattern = all.terms[index].pattern;
    if (!pattern) continue;
    std::string line(pattern->phrase);
    std::replace(line.begin(), line.end(), '#', '7');
    PhraseScanner scanner(all.phrases);
    EXPECT_THAT(scanner.scan(line), Contains(testing::Field(&PhraseHit::phrase, index))) << line;
  }
}

TEST(Catalogue, EveryIdThatCodeRefersToHasACause) {
  const std::string header = read_source_file("supervisor/diagnosis/model/cause_ids.h");
  const auto pieces = split(header, '"');
  ASSERT_GT(pieces.size(), 100u);
  for (size_t i = 1; i < pieces.size(); i += 2)
    EXPECT_TRUE(built_in_catalogue().find(pieces[i])) << pieces[i];
}

TEST(Catalogue, EveryCauseHasAFixOnEveryPlatform) {
  using enum Platform;
  for (const Cause* cause : built_in_catalogue().causes()) {
    if (cause->id == cause_id::kPythonException) continue;  // only its details have any
    for (const Platform platform : {bare, docker, kubernetes, slurm})
      EXPECT_THAT(fixes_for(*cause, platform), Not(IsEmpty())) << cause->id;
  }
}

TEST(Catalogue, LoadingNamesWhatIsWrong) {
  const auto problem = [](std::vector<Cause> causes) {
    const Result<Catalogue> loaded = Catalogue::load({{"test", std::move(causes)}});
    return loaded ? "" : loaded.error().message;
  };
  EXPECT_EQ(
      problem({{.id = "a", .patterns = {{"^disk # is * full$"}}, .explains = {"b"}}, {.id = "b"}}),
      "");
  EXPECT_EQ(problem({{.id = "a"}, {.id = "a"}}), "cause a: another cause has this id");
  EXPECT_EQ(problem({{.id = "a", .leads_to = {"b"}}}), "cause a: there is no cause b");
  EXPECT_EQ(problem({{.id = "a", .warns_of = "b"}}), "cause a: there is no cause b");
  EXPECT_THAT(problem({{.id = "Two words"}}), HasSubstr("lower-case"));
  for (const char* phrase : {"", "OOM", "段错误段错误", "rc # failed", "failed *", "failed * #"})
    EXPECT_THAT(problem({{.id = "a", .patterns = {{phrase}}}}), HasSubstr("four ASCII")) << phrase;
}

TEST(Catalogue, TheOneThatIsPassedInDecides) {
  std::vector<CauseGroup> groups = built_in_catalogue().groups();
  groups.push_back(
      {"site",
       {{.id = "licence", .headline = "has no licence", .patterns = {{"licence expired"}}}}});
  const Evidence evidence = job({exited(0, 1, 1, uncaught("RuntimeError: licence expired"))});
  EXPECT_EQ(diagnose(evidence, *Catalogue::load(groups))->summary, "rank 0 on n1 has no licence");
  EXPECT_EQ(verdict_of(evidence).id, "python-exception");
}

TEST(Catalogue, EveryKindOfClueHasItsRow) {
  for (int kind = 0; kind <= static_cast<int>(ClueKind::decisive); ++kind)
    EXPECT_EQ(
        std::ranges::count(clue_kinds::kTable, static_cast<ClueKind>(kind), &ClueKindRow::kind), 1);
}

TEST(Catalogue, APrintedVerdictOfAnyCauseIsExplainedAsItself) {
  std::vector<Verdict> verdicts;
  for (const CauseSample& sample : cause_samples())
    verdicts.push_back(verdict_of_log(sample.fires));
  for (const Cause* cause : built_in_catalogue().causes()) {
    verdicts.push_back(
        verdict_from({.id = std::string(cause->id), .severity = Severity::error, .summary = "seen"},
                     built_in_catalogue()));
  }
  for (const Verdict& verdict : verdicts) {
    const std::string printed = report_to_text({.root_cause = verdict}, false);
    const Verdict again = verdict_of_log(printed);
    EXPECT_EQ(report_to_text({.root_cause = again}, false), printed);
    EXPECT_EQ(again.rank, verdict.rank) << printed;
    EXPECT_EQ(again.interrupted, verdict.interrupted) << printed;
  }
}

TEST(Catalogue, FixesFitThePlatform) {
  const Cause& shm = built_in_catalogue().at("shm-exhausted");
  EXPECT_THAT(fixes_for(shm, Platform::docker), Contains(HasSubstr("--shm-size")));
  EXPECT_THAT(fixes_for(shm, Platform::kubernetes), Contains(HasSubstr("emptyDir")));
  EXPECT_THAT(fixes_for(shm, Platform::slurm), Not(Contains(HasSubstr("Docker"))));
}

}  // namespace
}  // namespace ddprun
