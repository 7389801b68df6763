// Rules that exist for one kind of output. Each has a sample and a near miss.
#include "tests/unit/diagnosis/samples.h"

namespace ddprun {
namespace {

std::string id_of(const std::string& log) { return verdict_of_log(log).id; }

TEST(SpecialCases, OnlyASignalHandlersErrorAnswersOurStop) {
  const auto id_when_raised_in = [](const std::string& file, const std::string& function) {
    const std::string tail =
        "Traceback (most recent call last):\n  File \"t.py\", line 1, in <module>\n  File \"" +
        file + "\", line 2, in " + function + "\nRuntimeError: stop\n";
    return verdict_of(job({victim(0, 1), stopped(1, tail)})).id;
  };
  for (const char* function : {"handle_sigterm", "_on_signal", "handler", "on_term"})
    EXPECT_EQ(id_when_raised_in("t.py", function), "peer-lost") << function;
  EXPECT_EQ(id_when_raised_in("data_handler.py", "load"), "python-exception");
}

TEST(SpecialCases, AnOldDriverExplainsOnlyAnErrorAboutGpus) {
  const std::string warning = "UserWarning: The NVIDIA driver on your system is too old\n";
  EXPECT_EQ(id_of(warning + uncaught("AssertionError: needs CUDA")), "cuda-driver-mismatch");
  EXPECT_EQ(id_of(warning + uncaught("KeyError: 1") +
                  "  host : GPU-7\n  rank : 0 (local_rank: 0)\n  exitcode : 1 (pid: 7)\n"),
            "python-exception");
}

TEST(SpecialCases, AnAbortIsACulpritsOnlyWhereNoWatchdogAbortsVictims) {
  const std::string aborted = "  rank : 1 (local_rank: 1)\n  exitcode : -6 (pid: 7)\n";
  EXPECT_EQ(id_of("[rank0]: " + kPeerClosed + "\n" + aborted), "abort");
  EXPECT_EQ(id_of("[rank0]: RuntimeError: NCCL error: remote process exited or there was a network "
                  "error\n" +
                  aborted),
            "peer-lost");
}

TEST(SpecialCases, AGapEndsAtALaunchersNextMessage) {
  const std::string rejected = "t.py: error: unrecognized arguments: --fast ";
  EXPECT_EQ(id_of(rejected + "--local_rank=1\n"), "local-rank-argument");
  for (const char* next :
       {"failed (exitcode: 2)", "[launch.py:1:sigkill_handler]", "Command '['python',",
        "Container rank 0", "Traceback (most recent call last):"})
    EXPECT_NE(id_of(rejected + next + " --local_rank=1\n"), "local-rank-argument") << next;
}

TEST(SpecialCases, ASpelledOutNewlineEndsALineBeforeAnExceptionButNotInAPath) {
  EXPECT_EQ(verdict_of_log(R"(    step()\ntorch.jit.ScriptError: bad)").summary,
            "a rank raised torch.jit.ScriptError: bad");
  EXPECT_EQ(verdict_of_log(R"(OSError: D:\nets\torch.pt)").summary,
            R"(a rank raised OSError: D:\nets\torch.pt)");
}

TEST(SpecialCases, AnErrorThatQuotesAnotherRanksPrefixIsNotThatRanks) {
  EXPECT_EQ(verdict_of_log("12%|# | [rank3]: KeyError: 1\n").rank, 3);
  EXPECT_EQ(strip_prefixes("ERROR from a peer: [rank3]: KeyError: 1").source, Source());
}

TEST(SpecialCases, AStoreErrorWhileJoiningIsATimeoutOnlyIfItSaysSo) {
  const auto joining = [](const std::string& error) {
    return "Timeout at NCCL work\nTraceback (most recent call last):\n  File \"a.py\", line 2, in "
           "next_rendezvous\n" +
           error + "\n";
  };
  EXPECT_EQ(id_of(joining("RuntimeError: Socket Timeout")), "rendezvous-timeout");
  EXPECT_EQ(id_of(joining("RendezvousConnectionError: failed")), "collective-timeout");
}

TEST(SpecialCases, NohupsNoticeStartsARun) {
  const std::string first =
      uncaught("RuntimeError: CUDA out of memory") + "exits with return code = 1\n";
  const std::string second = uncaught("KeyError: 1");
  EXPECT_EQ(id_of(first + "nohup: ignoring input\n" + second), "python-exception");
  EXPECT_EQ(id_of(first + second), "cuda-oom");
}

TEST(SpecialCases, HydraCutsTheTopOffAnUncaughtTraceback) {
  const std::string cut =
      "Traceback (most recent call last):\n  File \"t.py\", line 4, in main\nKeyError: 1\n";
  const auto confidence = [](const std::string& tail) {
    return verdict_of(job({exited(0, 1, 1, tail)})).confidence;
  };
  EXPECT_EQ(confidence("Error executing job with overrides: []\n" + cut), Confidence::confirmed);
  EXPECT_EQ(confidence(cut), Confidence::likely);
}

TEST(SpecialCases, MpichAndPaddleDescribeSignalsInTheirOwnWords) {
  const std::string mpich = "YOUR APPLICATION TERMINATED WITH THE EXIT STRING: ";
  EXPECT_EQ(id_of(mpich + "Segmentation fault (signal 11)\n"), "segfault");
  EXPECT_EQ(id_of(mpich + "done\n"), "none");
  const std::string paddle = "Access to an undefined portion of a memory object";
  EXPECT_EQ(id_of("FatalError: `" + paddle + "` is detected by the operating system.\n"),
            "unexplained-sigbus");
  EXPECT_EQ(id_of(paddle + "\n"), "none");
}

TEST(Decoding, OnlyAByteOrderMarkMakesTextUtf16) {
  using namespace std::string_literals;
  const auto decode = [](const std::string& bytes) {
    TextDecoder decoder;
    std::string text;
    for (size_t at = 0; at <= bytes.size(); ++at) {
      const Result<std::string> piece = decoder.decode(bytes.substr(at, 1));
      if (!piece) return piece.error().message;
      text += *piece;
    }
    return text;
  };
  std::string wide = "\xff\xfe", narrow;
  for (int i = 0; i < 200; ++i) {
    wide += "a\0\x3d\xd8\x25\xdd"s;
    narrow += "a🔥";
  }
  EXPECT_EQ(decode(wide), narrow);
  EXPECT_EQ(decode("\xfe\xff\0a"s), "a");
  EXPECT_THAT(decode("o\0k\0"s), HasSubstr("iconv -f UTF-16LE"));
  EXPECT_THAT(decode("\0o\0k"s), HasSubstr("iconv -f UTF-16BE"));
  EXPECT_EQ(decode("\0\0\0\0ok"s), "ok");  // a log that was truncated while in use
}

}  // namespace
}  // namespace ddprun
