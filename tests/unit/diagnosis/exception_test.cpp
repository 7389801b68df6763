// A report says no less than the traceback, and its advice fits the evidence.
#include "supervisor/diagnosis/model/exchange.h"
#include "tests/unit/diagnosis/samples.h"

namespace ddprun {
namespace {

using testing::AllOf;

Verdict of_rank(const std::string& output, int code = 1) {
  return verdict_of(job({exited(0, code, 1, output)}));
}

TEST(Exceptions, TheWholeMessageIsShownButNotWhatIsLoggedAfterIt) {
  const Verdict verdict =
      of_rank(uncaught("RuntimeError: two problems:\n\tthe first\n\nthe second") +
              "[W101 10:00:00.1 ProcessGroupNCCL.cpp:1] not destroyed\nbye\n");
  EXPECT_THAT(verdict.evidence,
              ElementsAre("the first", "the second", "at train.py:41 in step: work()"));
  EXPECT_THAT(verdict_of_log(uncaught("KeyError: 1") + "another rank's line\n").evidence,
              Not(Contains(HasSubstr("another"))));
}

TEST(Exceptions, AHugeMessageAndADeepStackAreCutToTheirLimits) {
  std::string output = "Traceback (most recent call last):\n  File \"t.py\", line 1, in <module>\n";
  for (int depth = 0; depth < 1000; ++depth)
    output += "  File \"t.py\", line 2, in f" + std::to_string(depth) + "\n    g()\n";
  output += "KeyError: " + std::string(20'000, 'k') + "\n";
  const Verdict verdict = of_rank(output);
  EXPECT_LT(report_to_text({.root_cause = verdict}, false).size(), 3000u);
  EXPECT_THAT(verdict.traceback, AllOf(Contains(HasSubstr("<module>")),
                                       Contains(HasSubstr("[...]")), Contains(HasSubstr("f999"))));
  EXPECT_LT(verdict.traceback.size(), 1000u);
}

TEST(Exceptions, BothEndsOfAChainAreShownAndItIsSavedAsPrinted) {
  const std::string link = "The above exception was the direct cause of the following exception:";
  const Verdict verdict = of_rank(caught("OSError: no shard-7") + "\n" + link + "\n\n" +
                                  uncaught("RuntimeError: step failed"));
  EXPECT_THAT(words_of(verdict),
              AllOf(HasSubstr("step failed"), HasSubstr("raised before it: OSError: no shard-7")));
  EXPECT_THAT(verdict.traceback,
              AllOf(Contains("OSError: no shard-7"), Contains(link), Contains("    main()")));
  EXPECT_THAT(words_of(of_rank(caught("RuntimeError: CUDA out of memory.") + link + "\n" +
                               uncaught("RuntimeError: step failed"))),
              HasSubstr("raised after it: RuntimeError: step failed"));
}

TEST(Exceptions, AGroupIsItsMembers) {
  const auto group = [](const std::string& second) {
    return "  + Exception Group Traceback (most recent call last):\n  |   File \"t.py\", line 9, "
           "in <module>\n  |     run()\n"
           "  | ExceptionGroup: unhandled errors in a TaskGroup (2 sub-exceptions)\n  "
           "+-+---------------- 1 ----------------\n"
           "    | Traceback (most recent call last):\n    |   File \"t.py\", line 3, in load\n    "
           "|     parse()\n"
           "    | ValueError: first\n    +---------------- 2 ----------------\n    | " +
           second + "\n    +------------------------------------\n";
  };
  const Verdict verdict = of_rank(group("TypeError: second"));
  EXPECT_EQ(verdict.confidence, Confidence::confirmed);
  EXPECT_THAT(words_of(verdict), AllOf(HasSubstr("ValueError: first (at t.py:3 in load)"),
                                       HasSubstr("TypeError: second")));
  EXPECT_EQ(of_rank(group("OSError: [Errno 24] Too many open files")).id, "fd-limit");
}

TEST(Exceptions, WhatAThreadRaisedEarlierIsShown) {
  const std::string thread =
      "Exception in thread Thread-1 (fill):\nTraceback (most recent call last):\n  File \"t.py\", "
      "line 3, in fill\nKeyError: 'shard'\n";
  EXPECT_THAT(words_of(of_rank(thread + training_steps(2) + uncaught("TimeoutError: no batch"))),
              AllOf(HasSubstr("raised TimeoutError"),
                    HasSubstr("thread or worker of it raised KeyError: 'shard'")));
}

TEST(Exits, ArgparseAndHydraAreQuotedAndNamed) {
  const Verdict rejected =
      of_rank("usage: t.py [-h]\nt.py: error: unrecognized arguments: --lr 1\n", 2);
  EXPECT_EQ(rejected.detail, "script-arguments");
  EXPECT_THAT(rejected.summary,
              HasSubstr("rejected its arguments: t.py: error: unrecognized arguments: --lr 1"));
  const Verdict hydra =
      of_rank("Could not override 'a.b'.\nKey 'b' is not in struct\n    full_key: a.b\n");
  EXPECT_EQ(hydra.detail, "script-config");
  EXPECT_THAT(words_of(hydra),
              AllOf(HasSubstr("Could not override 'a.b'"), HasSubstr("not in struct")));
  EXPECT_THAT(hydra.fixes, Not(Contains(HasSubstr("sys.exit"))));
}

TEST(Exits, AnImportThatTheRankSurvivedIsNotWhyItLeft) {
  EXPECT_EQ(of_rank(uncaught("ModuleNotFoundError: No module named 'fast'") + training_steps(3) +
                    "loss is NaN\n")
                .summary,
            "rank 0 on n1 exited with code 1 after printing: loss is NaN");
}

TEST(Advice, FollowsTheDetail) {
  const auto gpu = [](const std::string& own, const std::string& used, const std::string& cached) {
    return uncaught(
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total "
        "capacity of 80.00 GiB of which 1.00 GiB is free. Including non-PyTorch memory, this "
        "process has " +
        own + " GiB memory in use. Of the allocated memory " + used +
        " GiB is allocated by PyTorch, and " + cached +
        " GiB is reserved by PyTorch but unallocated.");
  };
  const std::string taken =
      "RuntimeError: The server socket has failed to listen on any local network address.";
  const std::vector<std::pair<std::string, std::string>> details = {
      {gpu("20", "19", "0.1"), "held-by-others"},
      {gpu("79", "60", "18"), "fragmented"},
      {gpu("79", "77", "0.5"), "too-large"},
      {uncaught("RuntimeError: CUDA out of memory. Tried to allocate 20.00 MiB (GPU 0; 15.78 GiB "
                "total capacity; 1.20 GiB already allocated; 3.75 MiB free; 1.30 GiB reserved in "
                "total by PyTorch)"),
       "held-by-others"},
      {uncaught("RuntimeError: CUDA error: out of memory"), ""},
      {uncaught("OSError: [Errno 98] Address already in use"), "scripts-server"},
      {raised_in("torch/distributed/launcher/api.py", "launch_agent", taken), "launchers-store"},
      {uncaught_in("init_process_group", taken), "ranks-store"},
      {uncaught("ModuleNotFoundError: No module named 'peft.tuners'"), "module-version"},
      {uncaught("ModuleNotFoundError: No module named 'peft'"), ""},
      {uncaught("ImportError: cannot import name 'a' from 'b'"), "module-version"},
      {uncaught("ImportError: /lib/libstdc++.so.6: version `GLIBCXX_3.4.32' not found"),
       "old-libstdc++"},
      {uncaught("RuntimeError: PytorchStreamReader failed reading zip archive"),
       "damaged-checkpoint"},
      {raised_in("torch/serialization.py", "load", "EOFError: Ran out of input"),
       "damaged-checkpoint"},
      {uncaught("EOFError: Ran out of input"), ""},
      {uncaught("OSError: [Errno 116] Stale file handle"), "storage"},
      {uncaught("requests.exceptions.ConnectionError: Max retries exceeded"), "network"},
      {uncaught("PIL.UnidentifiedImageError: cannot identify image file"), "bad-data"},
      {"/usr/bin/env: 'python3\\r': No such file or directory\n", "carriage-return"},
      {nccl_error("ncclSystemError", "MNNVL (cliqueSize 8) is available but not working"), "imex"}};
  for (const auto& [output, detail] : details) {
    const Verdict verdict = of_rank(output);
    EXPECT_EQ(verdict.detail, detail) << output;
    EXPECT_TRUE(detail.empty() || !verdict.fixes.empty()) << output;
  }
  EXPECT_THAT(of_rank(uncaught("KeyError: 1")).fixes, IsEmpty());
}

TEST(Faults, AreNoSurerThanTheEvidence) {
  for (const char* error : {"ModuleNotFoundError: No module named 'a'", "TypeError: bad keyword"})
    EXPECT_EQ(of_rank(uncaught(error)).fault, Fault::program) << error;
  EXPECT_EQ(of_rank("t.py: error: unrecognized arguments: -x\n", 2).fault, Fault::program);
  EXPECT_EQ(
      of_rank(uncaught("RuntimeError: CUDA error: uncorrectable ECC error encountered")).fault,
      Fault::hardware);
  for (const std::string& output :
       {uncaught("RuntimeError: failed"), uncaught("OSError: [Errno 116] Stale file handle"),
        uncaught("ValueError: no GPU found"), uncaught("ValueError: the loss is NaN"),
        caught("TypeError: x"), std::string()})
    EXPECT_EQ(of_rank(output).fault, Fault::unknown) << output;
}

TEST(Advice, AFaultAtAMappingOnAFullDiskIsThatDisks) {
  Evidence evidence = job({signalled(0, 7, 1)});
  evidence.ranks[0].crashes = {
      {.pid = 100,
       .signal = 7,
       .code = 2,
       .mapping =
           FaultMapping{.path = "/d/a", .file_size = kMiB, .filesystem = Space{100 * kMiB, 0}}}};
  EXPECT_EQ(verdict_of(evidence).id, "disk-full");
  evidence.ranks[0].crashes[0].mapping->filesystem->free_bytes = 50 * kMiB;
  EXPECT_EQ(verdict_of(evidence).id, "mmap-file-fault");
}

TEST(Advice, OurOwnLibraryIsNeverNamed) {
  Evidence evidence = job({signalled(0, 6, 1)});
  evidence.ranks[0].crashes = {
      {.pid = 100,
       .signal = 6,
       .location = {"/lib/libc.so.6"},
       .backtrace = {{"/lib/libc.so.6"}, {"/tmp/libddprun-capture-1.so"}, {"/env/libfast.so"}}}};
  EXPECT_THAT(words_of(verdict_of(evidence)),
              AllOf(HasSubstr("in libfast.so"), Not(HasSubstr("ddprun"))));
}

TEST(Nccl, ItsOwnReasonIsQuoted) {
  EXPECT_THAT(verdict_of_log(nccl_error("ncclInternalError", "a new reason")).evidence,
              Contains("a new reason"));
  EXPECT_THAT(of_rank("n1:1:2 [0] init.cc:1 NCCL WARN a new reason\n" +
                      uncaught("RuntimeError: NCCL Error 3: internal error"))
                  .evidence,
              Contains("NCCL WARN a new reason"));
}

TEST(Nccl, TheOneRankThatDidNotTimeOutIsNamed) {
  const auto timeouts = [](std::initializer_list<int> ranks) {
    std::string log;
    for (const int rank : ranks)
      log += "[E ProcessGroupNCCL.cpp:1] [Rank " + std::to_string(rank) +
             "] Watchdog caught collective operation timeout\n";
    return verdict_of_log(log);
  };
  EXPECT_EQ(timeouts({0, 1, 3}).rank, 2);
  EXPECT_EQ(timeouts({0, 1, 3}).confidence, Confidence::likely);
  for (const auto& ranks : {std::initializer_list<int>{0, 1, 2}, {0, 3}, {8, 9, 11}, {1}})
    EXPECT_FALSE(timeouts(ranks).rank);
}

TEST(Nccl, AnotherTenantsXidIsNoEvidence) {
  Evidence evidence = job({exited(
      0, 1, 1, uncaught("RuntimeError: CUDA error: an illegal memory access was encountered"))});
  evidence.nodes[0].kernel_log = {"NVRM: Xid (PCI:0000:3B:00): 79, GPU has fallen off the bus."};
  evidence.nodes[0].gpu_bus_ids = {"0000:5e:00.0"};
  EXPECT_EQ(verdict_of(evidence).id, "cuda-illegal-access");
  evidence.nodes[0].gpu_bus_ids.emplace_back("0000:3b:00.0");
  EXPECT_EQ(verdict_of(evidence).id, "gpu-hardware-fault");
}

TEST(Secrets, StayOutOfReportsAndOfWhatNodesExchange) {
  const std::string url = "postgres://ml:hunter2222@db/runs";
  for (size_t padding = 0; padding < 2100;
       padding += padding < 170 || (padding > 330 && padding < 1950) ? 90 : 7) {
    Evidence evidence =
        job({exited(0, 1, 1, uncaught("OSError: " + std::string(padding, 'x') + " " + url))});
    evidence.findings = {{.id = "shm-small", .summary = url}};
    const Report report = report_of(evidence);
    EXPECT_THAT(report_to_json(report) + report_to_text(report, false), Not(HasSubstr(":hun")))
        << padding;
    evidence.findings.clear();
    EXPECT_THAT(encode_evidence(evidence, kMiB), Not(HasSubstr(":hun")));
  }
}

}  // namespace
}  // namespace ddprun
