#include <random>

#include "supervisor/base/json.h"
#include "supervisor/base/strings.h"
#include "tests/unit/diagnosis/samples.h"

namespace ddprun {
namespace {

const std::string kTwoRankLog =
    "[rank0]: " + kPeerClosed + "\n" +
    uncaught("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB") +
    "E0101 api.py:869] failed (exitcode: 1) local_rank: 0 (pid: 70) of binary: python\n"
    "[1]:\n  host      : gpu-7\n  rank      : 5 (local_rank: 1)\n  exitcode  : 1 (pid: 71)\n"
    "Root Cause (first observed failure):\n[0]:\n  host      : gpu-7\n  rank      : 0 (local_rank: "
    "0)\n  exitcode  : 1 (pid: 70)\n";

std::string replace_all(std::string text, const std::string& from, const std::string& to) {
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
    text.replace(at, from.size(), to);
  return text;
}

std::string with_prefix(const std::string& prefix) {
  return prefix + replace_all(kTwoRankLog, "\n", "\n" + prefix);
}

std::string as_utf16(const std::string& ascii, bool little) {
  std::string wide;
  for (const char c : ascii) wide += little ? std::string{c, '\0'} : std::string{'\0', c};
  return wide;
}

TEST(LogReading, TheVerdictSurvivesHowLogsAreSaved) {
  const std::vector<std::string> forms = {kTwoRankLog,
                                          "\xef\xbb\xbf" + replace_all(kTwoRankLog, "\n", "\r\n"),
                                          replace_all(kTwoRankLog, "\n", "\r"),
                                          "\xff\xfe" + as_utf16(kTwoRankLog, true),
                                          "\xfe\xff" + as_utf16(kTwoRankLog, false),
                                          with_prefix("> "),
                                          with_prefix("2025-01-01T10:00:00.123Z "),
                                          with_prefix("[2025-01-01 10:00:00,123] "),
                                          with_prefix("node04: "),
                                          with_prefix("trainer-1  | "),
                                          with_prefix("\x1b[1;31m"),
                                          with_prefix("[0m"),
                                          with_prefix("日志："),
                                          replace_all(kTwoRankLog, "\n", "\\n"),
                                          replace_all(kTwoRankLog, "\n", "\n\n"),
                                          replace_all(kTwoRankLog, "_", ""),
                                          replace_all(kTwoRankLog, " ", "\xc2\xa0"),
                                          replace_all(kTwoRankLog, "out of mem", "out of\nmem"),
                                          replace_all(kTwoRankLog, "CUDA out", "CU\nDA out")};
  for (const std::string& form : forms) {
    const Verdict verdict = verdict_of_log(form);
    EXPECT_EQ(verdict.id, "cuda-oom") << form;
    EXPECT_EQ(verdict.rank, 5) << form;
    EXPECT_EQ(verdict.host, "gpu-7") << form;
  }
}

TEST(LogReading, JsonRecordsAndNotebookOutputsAreUnwrapped) {
  std::string records, cell;
  for (const std::string_view line : split(kTwoRankLog, '\n')) {
    const std::string quoted =
        replace_all(codec::Json(std::string(line) + "\n").dump(), "<", "\\u003c");
    records += "{\"time\": 1, \"log\": " + quoted + "}\n";
    cell += "   " + quoted + ",\n";
  }
  const std::string source =
      "  \"source\": [\n   \"print('CUDA error: device-side assert triggered')\"\n  ],\n";
  const std::string clean = report_to_json(report_of(evidence_in_log(kTwoRankLog)));
  EXPECT_EQ(report_to_json(report_of(evidence_in_log(records))), clean);
  EXPECT_EQ(
      report_to_json(report_of(evidence_in_log("  \"text\": [\n" + cell + "  ],\n" + source))),
      clean);
}

TEST(LogReading, OnlyLinesThatATerminalBrokeAreJoined) {
  const auto unwrapped = [](const std::string& text) {
    std::string result;
    Unwrapper unwrapper([&](std::string_view piece) { result += piece; });
    unwrapper.feed(text);
    unwrapper.finish();
    return result;
  };
  const std::string line = "ValueError: " + std::string(100, 'v');
  EXPECT_EQ(unwrapped(line.substr(0, 80) + "\r\n" + line.substr(80) + "\nnext\n"),
            line + "\nnext\n");
  const std::string row = "step 1 " + std::string(73, '7') + "\n";
  for (const std::string& text : {row + row + row, std::string(80, '=') + "\nnext\n",
                                  line.substr(0, 80) + "\nnext\n" + line + "\n", line + "\nnext\n"})
    EXPECT_EQ(unwrapped(text), text);
}

TEST(LogReading, SrunsLabelsAreRanksOnlyIfNothingSaysOtherwise) {
  EXPECT_EQ(verdict_of_log("0: starting\n1: KeyError: 1\n").rank, 1);
  EXPECT_FALSE(verdict_of_log("0: KeyError: 1\n").rank);
  EXPECT_FALSE(verdict_of_log("1: [rank8]: starting\n1: KeyError: 1\n").rank);
}

TEST(LogReading, LostNewlinesKeepTheCause) {
  const std::string flat = replace_all("UserWarning: undefined symbol: x\n" +
                                           uncaught("ModuleNotFoundError: No module named 'yaml'"),
                                       "\n", " ");
  EXPECT_EQ(verdict_of_log(flat).id, "missing-module");
}

TEST(LogReading, APhraseIsFoundAcrossThePartsOfALongLine) {
  for (size_t offset = LineSplitter::kMaxLineBytes - 40; offset < LineSplitter::kMaxLineBytes;
       ++offset) {
    EXPECT_EQ(verdict_of_log(std::string(offset, 'x') + "anillegalmemoryaccesswasencountered").id,
              "cuda-illegal-access")
        << offset;
  }
}

TEST(LogReading, TheSizeOfThePiecesNeverMatters) {
  const std::string log = "\xff\xfe" + as_utf16(kTwoRankLog, true);
  const std::string whole = report_to_json(report_of(evidence_in_log(log)));
  for (const size_t bytes : {1, 3, 7, 511, 513})
    EXPECT_EQ(report_to_json(report_of(evidence_in_log(log, bytes))), whole);
}

TEST(LogReading, SourceCodeInATracebackIsNoMessage) {
  const std::string log =
      "Traceback (most recent call last):\n  File \"t.py\", line 1, in <module>\n"
      "    if \"CUDA out of memory\" in message[key]:\nKeyError: 'text'\n";
  EXPECT_EQ(verdict_of_log(log).id, "python-exception");
}

TEST(LogReading, ALocalRankIsNotTakenForAGlobalOne) {
  const Verdict verdict =
      verdict_of_log("failed (exitcode: -11) local_rank: 3 (pid: 9) of binary: python\n");
  EXPECT_FALSE(verdict.rank);
  EXPECT_THAT(verdict.summary, HasSubstr("local rank 3"));
}

TEST(LogReading, OtherLaunchersNameRanksToo) {
  EXPECT_EQ(verdict_of_log("mpirun noticed that process rank 14 with PID 3 on node a exited on "
                           "signal 11 (Segmentation fault).\n")
                .rank,
            14);
  EXPECT_EQ(verdict_of_log("KeyError: 1\nABORT!!! Out of all 4 trainers, the trainer process with "
                           "rank=[2] was aborted.\n")
                .rank,
            2);
  EXPECT_EQ(verdict_of_log(" 6: KeyError: 1\n").rank, 6);
}

TEST(LogReading, WhatFollowsAStopIsNotItsCause) {
  EXPECT_EQ(verdict_of_log("Received 15 death signal\n" +
                           uncaught("ValueError: I/O operation on closed file"))
                .id,
            "killed-externally");
}

TEST(LogReading, ATimeoutAfterCtrlCIsNotItsCause) {
  const std::string interrupt = uncaught("KeyboardInterrupt");
  EXPECT_EQ(verdict_of_log(interrupt + uncaught(kGlooTimeout)).id, "interrupted");
  EXPECT_EQ(verdict_of_log(uncaught(kGlooTimeout) + interrupt).id, "collective-timeout");
  EXPECT_EQ(verdict_of_log(interrupt + training_steps(5) + uncaught(kGlooTimeout)).id,
            "collective-timeout");
}

TEST(LogReading, AWorkersHangUpOutweighsTheBrokenPipeThatItLeaves) {
  const std::string hangup =
      uncaught("RuntimeError: DataLoader worker (pid 9) is killed by signal: Hangup.");
  const Verdict verdict =
      verdict_of_log(caught("ConnectionResetError: [Errno 104] Connection reset by peer") + hangup);
  EXPECT_EQ(verdict.id, "terminal-hangup");
  EXPECT_EQ(verdict.confidence, Confidence::likely);
  EXPECT_EQ(verdict_of_log(uncaught("KeyError: 1") + hangup).id, "python-exception");
}

TEST(LogReading, ASpawnedChildThatLostItsParentIsNotTheCause) {
  const std::string interrupt = uncaught("KeyboardInterrupt");
  const std::string truncated = "_pickle.UnpicklingError: pickle data was truncated";
  const std::string orphan =
      "Traceback (most recent call last):\n  File \"<string>\", line 1, in <module>\n"
      "  File \"/env/lib/python3.12/multiprocessing/spawn.py\", line 132, in _main\n";
  EXPECT_EQ(verdict_of_log(interrupt + orphan + truncated + "\n").id, "interrupted");
  EXPECT_EQ(verdict_of_log(uncaught(truncated) + interrupt).id, "python-exception");
}

TEST(LogReading, TheFrameThatWaitsInSpawnIsNoEvidence) {
  EXPECT_THAT(verdict_of_log(uncaught("torch.multiprocessing.spawn.ProcessExitedException: "
                                      "process 1 terminated with signal SIGSEGV"))
                  .evidence,
              Not(Contains(HasSubstr("train.py"))));
  EXPECT_THAT(verdict_of_log(uncaught("KeyError: 1")).evidence, Contains(HasSubstr("train.py")));
}

TEST(LogReading, AnExceptionsNameIsNotTakenForAHost) {
  EXPECT_THAT(verdict_of_log(uncaught("cv2.error: the image is empty")).summary,
              HasSubstr("raised cv2.error: the image"));
  EXPECT_THAT(verdict_of_log("gpu2.lab: KeyError: 1\n").summary, HasSubstr("raised KeyError"));
}

TEST(LogReading, TheVerdictThatDdprunPrintedStands) {
  const Report live = report_of(job({victim(0, 1), signalled(1, 11, 1)}));
  const Report again =
      report_of(evidence_in_log(uncaught(kPeerClosed) + report_to_text(live, true)));
  EXPECT_EQ(report_to_text(again, false), report_to_text(live, false));
  EXPECT_EQ(again.root_cause->rank, 1);
  EXPECT_EQ(again.root_cause->host, "n1");
  const Finding warning{.id = "shm-small", .summary = "s", .evidence = {"Too many open files"}};
  EXPECT_EQ(verdict_of_log(finding_to_text(warning, false)).id, "none");
}

TEST(LogReading, APrintedVerdictKeepsItsRanksAndItsOutcome) {
  const Report crash =
      report_of(job({signalled(0, 11, 1), signalled(1, 11, 1), victim(2, 2), signalled(3, 11, 1)}));
  const Verdict again = verdict_of_log(report_to_text(crash, false));
  EXPECT_THAT(again.ranks, ElementsAre(0, 1, 3));
  EXPECT_EQ(again.host, "n1");
  EXPECT_FALSE(again.interrupted);
  for (const int signal : {1, 2, 15}) {
    Evidence stop = job({stopped(0)});
    stop.nodes[0].interruption = {.signal = signal};
    EXPECT_TRUE(verdict_of_log(report_to_text(report_of(stop), false)).interrupted) << signal;
  }
  EXPECT_FALSE(
      verdict_of_log(report_to_text(report_of(job({signalled(0, 15, 1)})), false)).interrupted);
}

TEST(LogReading, TheVerdictOfAnEarlierRunInTheSameFileDoesNotStand) {
  const std::string first = "error[scheduler-preempted]: the job was preempted\n";
  EXPECT_EQ(verdict_of_log(first + training_steps(3)).id, "scheduler-preempted");
  EXPECT_EQ(verdict_of_log(first + training_steps(50)).id, "none");
  EXPECT_EQ(verdict_of_log(first + training_steps(50) + uncaught("KeyError: 1")).id,
            "python-exception");
}

TEST(LogReading, AToolThatTheScriptRanIsNoLauncher) {
  const auto failed = [](const std::string& command) {
    return uncaught("subprocess.CalledProcessError: Command '" + command +
                    "' returned non-zero exit status 128.");
  };
  for (const char* tool : {"['git', 'rev-parse', 'HEAD']", "git diff | wc -l",
                           "['/usr/bin/gcc', 'a.c', '-I/usr/include/python3.10']",
                           "['/env/lib/python3.10/triton/bin/ptxas', '-v']"}) {
    EXPECT_THAT(verdict_of_log(failed(tool)).summary, HasSubstr("raised subprocess.Called"))
        << tool;
  }
  for (const char* launcher :
       {"['/env/bin/python3.8', '-u', 'a.py']", "cd x && A=1 torchrun a.py", "['./run.sh']"}) {
    EXPECT_EQ(verdict_of_log(failed(launcher)).id, "nonzero-exit") << launcher;
    // A rank's own status is known, so there the exception says more.
    EXPECT_THAT(verdict_of(job({exited(0, 1, 1, failed(launcher))})).summary,
                HasSubstr("rank 0 on n1 raised subprocess.Called"));
  }
}

TEST(LogReading, OnlyTheLastAttemptCounts) {
  const std::string first =
      kTwoRankLog + "Worker group FAILED. 1/1 attempts left; will restart worker group\n";
  EXPECT_EQ(verdict_of_log(first).id, "cuda-oom");
  const std::string ours = "ddprun: attempt 0 failed [abort]: rank 1 aborted; restart 1 of 3\n";
  EXPECT_EQ(verdict_of_log(uncaught(kPeerClosed) + ours + training_steps(1)).id, "none");
  EXPECT_EQ(verdict_of_log(first + training_steps(2)).id, "none");
  EXPECT_EQ(verdict_of_log(first + uncaught("KeyError: 1")).id, "python-exception");
}

TEST(LogReading, AnErrorAtImportDoesNotHideTheOneThatEndedTheJob) {
  std::string log = "ModuleNotFoundError: No module named 'triton'\n";
  for (int line = 0; line < 10; ++line) log += "loading the model\n";
  EXPECT_THAT(verdict_of_log(log + uncaught("KeyError: 'lr'")).summary, HasSubstr("KeyError"));
}

TEST(LogReading, MoreSpeakersThanTheLimitStillGiveTheCause) {
  std::string log;
  for (size_t rank = 0; rank <= Launch::kMaxSources; ++rank)
    log += "[rank" + std::to_string(rank) + "]: File a\n";
  EXPECT_EQ(verdict_of_log(log + "[rank99999]: OSError: [Errno 122] Disk quota exceeded\n").id,
            "disk-full");
}

TEST(LogReading, RandomBytesHaveNoCauseAndDamagedLogsGiveCleanText) {
  std::mt19937 random(1);
  std::string noise(1 << 16, 0);
  for (char& byte : noise) byte = static_cast<char>(random());
  noise.insert(0, 512, ' ');  // or it would be refused unread
  EXPECT_EQ(verdict_of_log(noise).id, "none");
  for (int round = 0; round < 300; ++round) {
    std::string log = kTwoRankLog;
    for (int change = 0; change < 8; ++change)
      log[random() % log.size()] = static_cast<char>(random());
    const Report report = report_of(evidence_in_log(log));
    EXPECT_EQ(report_to_text(report, false).find_first_of("\x1b\r\a\b"), std::string::npos);
    EXPECT_TRUE(report_from_json(report_to_json(report)).report);
  }
}

}  // namespace
}  // namespace ddprun
