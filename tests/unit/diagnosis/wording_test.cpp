// Further wordings of the causes, and words that only look like them.
#include "tests/unit/diagnosis/samples.h"

namespace ddprun {
namespace {

using Wordings = std::vector<std::pair<std::string, std::string>>;

void expect_causes(const Wordings& wordings) {
  for (const auto& [log, id] : wordings) EXPECT_EQ(verdict_of_log(log).id, id) << log;
}

std::string rank_ended_with(int status) {
  return "failed (exitcode: " + std::to_string(status) +
         ") local_rank: 0 (pid: 7) of binary: python\n";
}

TEST(Wordings, OfLaunchersAndShells) {
  expect_causes(
      {{"Received Signals.SIGHUP death signal\n", "terminal-hangup"},
       {"[launch.py:1:sigkill_handler] Main process received SIGINT, exiting\n", "interrupted"},
       {"=   KILLED BY SIGNAL: 11 (Segmentation fault)\n", "segfault"},
       {"run.sh: line 3: 41 Illegal instruction     python t.py\n", "illegal-instruction"},
       {"python[41]: segfault at 0 ip 7f01 sp 7f02 error 4 in libvgpu.so[7f00+38]\n", "vgpu-fault"},
       {"finished (interrupted by signal 11: SIGSEGV)\n", "segfault"},
       {"sh: 1: torchrun: not found\n", "missing-module"},
       {"run.sh: 行 3: 41 总线错误 python t.py\n", "unexplained-sigbus"},
       {"已杀死\n", "unexplained-sigkill"},
       {uncaught("OSError: [Errno 28] 设备上没有空间"), "disk-full"}});
}

TEST(Wordings, OfLibraries) {
  expect_causes(
      {{"Queue 0x1 aborting with error : HSA_STATUS_ERROR_MEMORY_FAULT\n", "cuda-illegal-access"},
       {"Queue 0x1 aborting with error : HSA_STATUS_ERROR_EXCEPTION\n", "cuda-error"},
       {uncaught("RuntimeError: HIP error: out of memory"), "cuda-oom"},
       {"Error: /src/loss.cu:9 Assertion `false` failed.\n", "cuda-device-assert"},
       {"NCCL WARN nvmlDeviceGetHandleByIndex(5) failed: Unknown Error\n", "gpu-hardware-fault"},
       {uncaught(
            "RuntimeError: the module has parameters that were not used in producing the loss"),
        "ddp-unused-parameters"}});
}

TEST(Wordings, MeanWhatTheirTracebackSays) {
  const std::string unresolved = "socket.gaierror: [Errno -2] Name or service not known";
  const std::string elastic = "torch/distributed/elastic/agent.py";
  expect_causes(
      {{raised_in("multiprocessing/synchronize.py", "__init__", "OSError: No space left on device"),
        "shm-exhausted"},
       {raised_in(elastic, "run", unresolved), "host-unresolvable"},
       {raised_in("http/client.py", "connect", unresolved), "python-exception"},
       {raised_in(elastic, "num_nodes_waiting", "RendezvousConnectionError: failed"), "peer-lost"},
       {"waitForInput: socket 3 timed out after 9ms\n" +
            raised_in(elastic, "_assign_worker_ranks", "DistStoreError: wait timeout after 9ms"),
        "rendezvous-timeout"}});
}

TEST(Wordings, AGapDoesNotReachIntoTheLaunchersMessage) {
  const std::string rejected = "t.py: error: unrecognized arguments: --fast\n";
  expect_causes(
      {{rejected + rank_ended_with(2), "nonzero-exit"},
       {rejected +
            "[launch.py:1:sigkill_handler] ['t.py', '--local_rank=1'] exits with return code = 2\n",
        "nonzero-exit"}});
}

TEST(Wordings, AFailedImportMayHaveBeenOptional) {
  const std::string missing = "ModuleNotFoundError: No module named 'fast'";
  const std::string handled = caught(missing) + "During handling of the above exception\n";
  expect_causes({{missing + "\nloading\n" + rank_ended_with(-11), "segfault"},
                 {missing + "\n" + rank_ended_with(1), "missing-module"},
                 {handled + uncaught("TypeError: bad keyword"), "python-exception"},
                 {handled + uncaught("RuntimeError: please install fast"), "missing-module"}});
  EXPECT_EQ(verdict_of_log(missing).confidence, Confidence::likely);
}

TEST(Wordings, ThatOnlyLookLikeACause) {
  expect_causes({{"Fatal Python error: Bus error\nExtension modules: lmdb.cpython (total: 1)\n",
                  "unexplained-sigbus"},
                 {uncaught("RuntimeError: DDP expects same model across all ranks, but rank 0 has "
                           "inconsistent 0 params.") +
                      uncaught(kGlooTimeout),
                  "collective-timeout"},
                 {"Warning: look for \"invoked oom-killer\" if the job dies\n", "none"},
                 {"failed call to cuInit: no CUDA-capable device is detected\n", "none"}});
}

TEST(Wordings, ATracebackThatIsCutShortStillShowsAFailure) {
  const std::string cut = "Traceback (most recent call last):\n  File \"t.py\", line 1, in main\n";
  expect_causes({{cut, "unknown"},
                 {cut + rank_ended_with(-11), "segfault"},
                 {"[W cuda.cpp:1] The NVIDIA driver on your system is too old\n" + cut,
                  "cuda-driver-mismatch"},
                 {"Exception ignored in: f\n" + cut, "none"}});
}

TEST(Wordings, AWarningExplainsAFailureThatSaysLittle) {
  expect_causes({{"UserWarning: The NVIDIA driver on your system is too old\n" +
                      uncaught("AssertionError: needs a GPU"),
                  "cuda-driver-mismatch"},
                 {"--- Logging error ---\nTraceback (most recent call last):\n  File \"log.py\", "
                  "line 1, in emit\n"
                  "OSError: No space left on device\nCall stack:\n  File \"t.py\", line 1, in "
                  "<module>\nMessage: 'saved'\n" +
                      rank_ended_with(120),
                  "disk-full"}});
}

}  // namespace
}  // namespace ddprun
