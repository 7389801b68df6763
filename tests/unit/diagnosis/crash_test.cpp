#include "tests/unit/diagnosis/samples.h"

namespace ddprun {
namespace {

const std::string kWorkerBusError =
    "ERROR: Unexpected bus error encountered in worker.\n" +
    uncaught("RuntimeError: DataLoader worker (pid 7) is killed by signal: Bus error.");

Verdict verdict_of_crash(CrashRecord crash, const std::string& tail = "") {
  const bool own = crash.pid == 100;
  RankOutcome rank = own ? signalled(0, crash.signal, 1, tail) : exited(0, 1, 1, tail);
  rank.crashes = {std::move(crash)};
  return verdict_of(job({rank, victim(1, 2)}));
}

TEST(Crashes, ASegfaultNamesItsLibraryAndPythonLine) {
  const Verdict verdict = verdict_of_crash(
      {.pid = 100,
       .signal = 11,
       .code = 1,
       .stack_pointer = 0x7ffc00000000,
       .location = {"/w/libcollate.so", "write_null"}},
      "Fatal Python error: Segmentation fault\n\nCurrent thread 0x01 (most recent call first):\n  "
      "File \"/w/data.py\", line 12 in collate\n\n"
      "Thread 0x02 (most recent call first):\n  File \"/w/train.py\", line 5 in <module>\n");
  EXPECT_EQ(verdict.summary,
            "rank 0 on n1 crashed with a segmentation fault in write_null (libcollate.so)");
  EXPECT_EQ(verdict.confidence, Confidence::confirmed);
  EXPECT_EQ(verdict.exit_code, 139);
  EXPECT_THAT(verdict.evidence, Contains("at data.py:12 in collate"));
}

TEST(Crashes, AFaultBesideTheStackPointerIsAnOverflow) {
  EXPECT_THAT(verdict_of_crash({.pid = 100,
                                .signal = 11,
                                .code = 1,
                                .address = 0x7ffbfffffff8,
                                .stack_pointer = 0x7ffc00000000})
                  .summary,
              HasSubstr("stack overflow"));
}

TEST(Crashes, AGrandchildsCrashBelongsToItsRank) {
  const CrashRecord crash{
      .pid = 7, .signal = 11, .code = 1, .location = {"/usr/local/vgpu/libvgpu.so"}};
  const Verdict verdict =
      verdict_of_crash(crash, uncaught("torch.multiprocessing.spawn.ProcessExitedException: "
                                       "process 0 terminated with signal SIGSEGV"));
  EXPECT_EQ(verdict.id, "vgpu-fault");
  EXPECT_THAT(verdict.summary, HasSubstr("a child process of rank 0"));
  EXPECT_EQ(verdict.exit_code, 1);
  EXPECT_EQ(verdict_of_crash(crash, uncaught("KeyError: 1")).id, "python-exception");
}

TEST(Crashes, AnAbortShowsItsAssertionAndSkipsTheCLibrary) {
  const Verdict verdict = verdict_of_crash(
      {.pid = 100,
       .signal = 6,
       .code = -6,
       .sender = Sender{100},
       .location = {"/lib/libc.so.6"},
       .backtrace = {{"/lib/libc.so.6", "abort"}, {"/w/libcollate.so", "check"}}},
      "python: c.c:9: check: Assertion `row_count > 0' failed.\nFatal Python error: Aborted\n");
  EXPECT_EQ(verdict.id, "abort");
  EXPECT_THAT(words_of(verdict),
              testing::AllOf(HasSubstr("row_count > 0"), HasSubstr("in check (libcollate.so)")));
}

TEST(Crashes, TheKernelsCodeInTheProcessIsNotBlamed) {
  for (const char* location : {"[vdso]", "/lib/libc.so.6"}) {
    const Verdict verdict = verdict_of_crash(
        {.pid = 100,
         .signal = 11,
         .code = 1,
         .location = {location},
         .backtrace = {{"linux-vdso.so.1"}, {"/lib/libc.so.6"}, {"/w/libcollate.so", "check"}}});
    EXPECT_THAT(verdict.summary, HasSubstr("in check (libcollate.so)"));
  }
}

TEST(Crashes, ASignalThatWasSentIsNoCrash) {
  const Verdict verdict =
      verdict_of_crash({.pid = 100, .signal = 11, .sender = Sender{55, 1000, "bash"}});
  EXPECT_EQ(verdict.id, "killed-externally");
  EXPECT_THAT(verdict.summary, HasSubstr("pid 55 (bash)"));
}

TEST(Crashes, TheFirstCudaErrorOutranksTheSignalAfterIt) {
  EXPECT_EQ(verdict_of_crash({.pid = 100, .signal = 11, .code = 1},
                             uncaught("RuntimeError: CUDA error: CUBLAS_STATUS_EXECUTION_FAILED"))
                .id,
            "cublas-failure");
}

TEST(BusErrors, TheMappingDecidesWhateverPyTorchSays) {
  CrashRecord crash{.pid = 7,
                    .signal = 7,
                    .code = 2,
                    .mapping = FaultMapping{.path = "/dev/shm/torch_1"},
                    .shm = Space{16 * kMiB, 0}};
  const Verdict full = verdict_of_crash(crash, kWorkerBusError);
  EXPECT_EQ(full.id, "shm-exhausted");
  EXPECT_EQ(full.confidence, Confidence::confirmed);
  EXPECT_THAT(words_of(full), HasSubstr("0 bytes of 16 MiB"));

  crash.mapping = {.path = "/data/shard.bin", .file_offset = 2 * kMiB, .file_size = kMiB};
  crash.shm->free_bytes = 15 * kMiB;
  const Verdict truncated = verdict_of_crash(crash, kWorkerBusError);
  EXPECT_EQ(truncated.id, "mmap-file-fault");
  EXPECT_THAT(truncated.summary, HasSubstr("read past the end of /data/shard.bin"));
  EXPECT_THAT(truncated.ruled_out, ElementsAre(HasSubstr("shared memory")));
}

TEST(BusErrors, WithoutARecordNothingIsConfirmed) {
  Evidence evidence = job({signalled(0, 7, 1)});
  EXPECT_EQ(verdict_of(evidence).id, "unexplained-sigbus");
  evidence.nodes[0].shm_at_peak = {64 * kMiB, 0};
  EXPECT_EQ(verdict_of(evidence).id, "shm-exhausted");
  EXPECT_EQ(verdict_of(evidence).confidence, Confidence::likely);
}

TEST(Kills, TheOomCountersDecide) {
  const auto judge = [](std::optional<uint64_t> cgroup, std::optional<uint64_t> machine) {
    Evidence evidence = job({signalled(0, 9, 1)});
    evidence.nodes[0].cgroup_oom_kills = cgroup;
    evidence.nodes[0].machine_oom_kills = machine;
    if (cgroup.value_or(machine.value_or(0)) > 0) evidence.ranks[0].oom_kill_age = 0;
    const Verdict verdict = verdict_of(evidence);
    return std::pair(verdict.id, verdict.confidence);
  };
  using testing::Pair;
  EXPECT_THAT(judge(1, 1), Pair("host-oom", Confidence::confirmed));
  EXPECT_THAT(judge({}, 1), Pair("host-oom", Confidence::likely));
  EXPECT_THAT(judge(0, 0), Pair("killed-externally", Confidence::likely));
  EXPECT_THAT(judge(0, 1), Pair("killed-externally", Confidence::likely));
  EXPECT_THAT(judge({}, {}), Pair("unexplained-sigkill", Confidence::unknown));
}

TEST(Kills, AnOomKillOfAWorkerSaysSoAndOfAStrangerDoesNot) {
  Evidence evidence = job({exited(
      0, 1, 1, uncaught("RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed."))});
  evidence.nodes[0].cgroup_oom_kills = 1;
  evidence.ranks[0].oom_kill_age = 2;
  evidence.nodes[0].memory_limit_bytes = 1536 * kMiB;
  EXPECT_THAT(
      words_of(verdict_of(evidence)),
      testing::AllOf(HasSubstr("DataLoader worker of rank 0"), HasSubstr("limit is 1.5 GiB")));
  evidence.ranks = {exited(0, 1, 1, uncaught("KeyError: 1"))};
  EXPECT_EQ(verdict_of(evidence).id, "python-exception");
}

TEST(Kills, AnOomKillAtAnotherTimeIsNotThisRanks) {
  const auto judge = [](RankOutcome rank, std::optional<double> age) {
    rank.oom_kill_age = age;
    Evidence evidence = job({std::move(rank)});
    evidence.nodes[0].cgroup_oom_kills = 1;
    const Verdict verdict = verdict_of(evidence);
    return verdict.id + (verdict.confidence == Confidence::confirmed ? "!" : "?");
  };
  EXPECT_EQ(judge(signalled(0, 9, 1), 5), "killed-externally?");
  EXPECT_EQ(judge(signalled(0, 9, 1), std::nullopt), "killed-externally?");  // it came later
  EXPECT_EQ(judge(exited(0, 137, 1), 0.5), "host-oom!");
  EXPECT_EQ(judge(exited(0, 137, 1), 30), "host-oom?");
  EXPECT_EQ(judge(exited(0, 137, 1), 600), "killed-externally?");
  EXPECT_EQ(judge(exited(0, 1, 1, uncaught("EOFError")), 5), "host-oom?");
  EXPECT_EQ(judge(exited(0, 1, 1, uncaught("EOFError")), 600), "python-exception?");
}

TEST(Resources, TheFullVolumeAndTheLimitAreNamed) {
  Evidence evidence =
      job({exited(0, 1, 1, uncaught("RuntimeError: [enforce fail] unexpected pos 64 vs 0"))});
  evidence.nodes[0].volumes = {{"/tmp", {100 * kMiB, 90 * kMiB}}, {"/w/outputs", {4 * kMiB, 0}}};
  EXPECT_THAT(words_of(verdict_of(evidence)),
              testing::AllOf(HasSubstr("/w/outputs had 0 bytes"), Not(HasSubstr("/tmp"))));
  evidence.ranks = {exited(0, 1, 1, uncaught("OSError: [Errno 24] Too many open files"))};
  evidence.nodes[0].descriptor_limit = 256;
  EXPECT_THAT(words_of(verdict_of(evidence)), HasSubstr("256"));
}

TEST(Resources, OnlyAHardwareXidExplainsACudaError) {
  Evidence evidence =
      job({exited(0, 1, 1, uncaught("RuntimeError: CUDA error: unspecified launch failure"))});
  evidence.nodes[0].kernel_log = {"NVRM: Xid (PCI:0000:61:00): 13, Graphics Exception"};
  EXPECT_EQ(verdict_of(evidence).id, "cuda-error");
  evidence.nodes[0].kernel_log = {"NVRM: Xid (PCI:0000:61:00): 119, pid=1"};
  EXPECT_EQ(verdict_of(evidence).id, "gpu-hardware-fault");
  evidence.ranks = {exited(0, 1, 1, uncaught("KeyError: 1"))};
  EXPECT_EQ(verdict_of(evidence).id, "python-exception");
}

}  // namespace
}  // namespace ddprun
