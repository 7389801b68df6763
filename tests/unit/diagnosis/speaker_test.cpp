// A cause needs the exception type, frame or prefix that really emits its message.
#include "tests/unit/diagnosis/samples.h"

namespace ddprun {
namespace {

/// The phrase as a program might print it.
std::string spelled(std::string_view phrase) {
  std::string text;
  for (const char c : phrase) {
    if (c != '^' && c != '$') text += c == '#' ? "7" : c == '*' ? "x" : std::string(1, c);
  }
  return text;
}

TEST(Speakers, NoPhraseInAMessageOrInDataConfirmsItsCause) {
  for (const Cause* cause : built_in_catalogue().causes()) {
    for (const Pattern& pattern : cause->patterns) {
      // The other kinds are never confirmed, whoever says them.
      if ((row_of(pattern.kind).traits & (kCanConfirm | kStopsJob)) == 0) continue;
      const std::string words = spelled(pattern.phrase);
      for (const std::string& output :
           {uncaught("ValueError: bad sample: " + words), uncaught("KeyError: \"" + words + "\""),
            uncaught("RuntimeError: cannot parse the note " + words),
            uncaught("FileNotFoundError: [Errno 2] No such file or directory: \"" + words + "\""),
            uncaught("data.BadRow: row 3 says " + words), "sample 3 reads: " + words + "\n",
            "{\"answer\": \"" + words + "\"}\n"}) {
        for (const Verdict& verdict :
             {verdict_of_log(output), verdict_of(job({exited(0, 1, 1, output)}))}) {
          // The exit code is seen, not read.
          if (verdict.id != cause->id || verdict.id == "nonzero-exit") continue;
          EXPECT_NE(verdict.confidence, Confidence::confirmed) << output;
        }
      }
    }
  }
}

TEST(Speakers, AnOrdinaryExceptionStaysOneWhateverItQuotes) {
  for (const char* exception :
       {"KeyError: 'Rank'", "KeyError: 'RANK'", "ValueError: CUDA out of memory",
        "FileNotFoundError: [Errno 2] No such file or directory: 'results/cuda_out_of_memory.json'",
        "RuntimeError: cannot read cuda_out_of_memory.json",
        "OSError: [Errno 5] Input/output error: 'No space left on device.txt'",
        "ConnectionError: metrics database: Connection closed by peer",
        "RuntimeError: metrics database: Connection closed by peer",
        "ValueError: no such label:\ndevice-side assert triggered"}) {
    const Verdict verdict = verdict_of(job({exited(0, 1, 1, uncaught(exception))}));
    EXPECT_EQ(verdict.id, "python-exception") << exception;
    EXPECT_EQ(verdict.rank, 0) << exception;
  }
}

TEST(Speakers, PrintedDataDoesNotHideTheErrorThatFollows) {
  for (const char* data :
       {"answer: an illegal memory access was encountered\n", "the ticket says DUE TO TIME LIMIT\n",
        "quoting dmesg, Out of memory: Killed process 7\n"}) {
    const std::string output = data + uncaught("KeyError: 1");
    EXPECT_EQ(verdict_of_log(output).id, "python-exception") << data;
    EXPECT_EQ(verdict_of(job({exited(0, 1, 1, output)})).id, "python-exception") << data;
  }
}

TEST(Speakers, TheLibrarysOwnWordsStillConfirm) {
  for (const std::string& output :
       {uncaught("torch.OutOfMemoryError: CUDA out of memory."),
        uncaught("RuntimeError: CUDA error: invalid device ordinal"),
        uncaught("OSError: [Errno 12] Cannot allocate memory"),
        uncaught("OSError: [Errno 28] No space left on device: 'a'"),
        uncaught("ImportError: /env/_C.so: undefined symbol: _ZN3c10"),
        uncaught("ModuleNotFoundError: No module named 'a'"),
        nccl_error("ncclInvalidUsage", "Duplicate GPU detected : rank 0 and rank 1"),
        std::string("[ 812.345678] Out of memory: Killed process 7 (python)\n"),
        std::string(
            "[Mon Jan  1 10:00:00 2025] Memory cgroup out of memory: Killed process 7 (python)\n"),
        std::string("slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2025 DUE TO TIME LIMIT ***\n"),
        std::string("Loss.cu:250: forward: block: [0,0,0], thread: [1,0,0] Assertion `t >= 0` "
                    "failed.\n")}) {
    EXPECT_EQ(verdict_of_log(output).confidence, Confidence::confirmed) << output;
  }
}

TEST(Speakers, ARewrappedErrorIsStillTheLikelyCause) {
  const Verdict verdict =
      verdict_of_log(uncaught("RuntimeError: Worker failed with error 'CUDA out of memory.'"));
  EXPECT_EQ(verdict.id, "cuda-oom");
  EXPECT_EQ(verdict.confidence, Confidence::likely);
}

}  // namespace
}  // namespace ddprun
