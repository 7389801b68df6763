#include "tests/unit/diagnosis/samples.h"

namespace ddprun {
namespace {

const std::string kBanner =
    "W0101 run.py:793] Setting OMP_NUM_THREADS environment variable for each process to be 1\n";
const std::string kUncaughtOom = uncaught("torch.OutOfMemoryError: CUDA out of memory.");

/// torchrun's output on the node whose first rank is `rank`.
std::string failed_launch(const std::string& output, int rank = 0) {
  return kBanner + output + "  host      : gpu-" + std::to_string(rank) +
         "\n  rank      : " + std::to_string(rank) +
         " (local_rank: 0)\n  exitcode  : 1 (pid: 70)\n";
}

TEST(Launches, TheLastOfAppendedRunsIsExplained) {
  const Verdict verdict =
      verdict_of_log(failed_launch(kUncaughtOom) + failed_launch(uncaught("KeyError: 'lr'")));
  EXPECT_THAT(verdict.summary, HasSubstr("KeyError"));
  EXPECT_THAT(verdict.notes, Contains(HasSubstr("more than one launch")));
  EXPECT_EQ(verdict_of_log(failed_launch(kUncaughtOom) + kBanner + "Received 1 death signal\n").id,
            "terminal-hangup");
}

TEST(Launches, DeepSpeedRunsAreToldApartToo) {
  const std::string start = "[INFO] [runner.py:607:main] cmd = python -m deepspeed.launcher\n";
  EXPECT_EQ(verdict_of_log(start + kUncaughtOom + "exits with return code = 1\n" + start +
                           "exits with return code = -9\n")
                .id,
            "unexplained-sigkill");
}

TEST(Launches, ManyOldRunsLeaveRoomForTheLast) {
  std::string log;
  for (int run = 0; run < 200; ++run)
    log += kBanner + training_steps(30) + "exits with return code = 1\n";
  EXPECT_EQ(verdict_of_log(log).id, "nonzero-exit");
}

TEST(Launches, AStopDoesNotHideTheNextRunsError) {
  EXPECT_EQ(verdict_of_log(kBanner + "Received 2 death signal\n" + failed_launch(kUncaughtOom)).id,
            "cuda-oom");
}

TEST(Launches, JoinedLogsOfNodesAreOneJob) {
  const Verdict alike =
      verdict_of_log(failed_launch(kUncaughtOom, 0) + failed_launch(kUncaughtOom, 8));
  EXPECT_THAT(alike.ranks, ElementsAre(0, 8));
  EXPECT_EQ(alike.confidence, Confidence::confirmed);
  EXPECT_THAT(alike.notes, Not(Contains(HasSubstr("more than one launch"))));
}

TEST(Launches, LeavingALaunchOutIsNeverConfirmed) {
  // With no ranks listed, these may be two nodes of one job, and the first the culprit.
  const std::string last = kBanner + kUncaughtOom + "exits with return code = 1\n";
  EXPECT_EQ(verdict_of_log(last).confidence, Confidence::confirmed);
  const Verdict verdict = verdict_of_log(kBanner + "exits with return code = -11\n" + last);
  EXPECT_EQ(verdict.id, "cuda-oom");
  EXPECT_EQ(verdict.confidence, Confidence::likely);
  EXPECT_THAT(verdict.notes, Contains(HasSubstr("other nodes of this job")));
}

TEST(Launches, WhatAnotherNodeCouldHaveCausedReplacesNothing) {
  for (const std::string& later :
       {uncaught(kPeerClosed), uncaught(kGlooTimeout), std::string("Received 15 death signal\n"),
        uncaught(kPeerClosed) + "Segmentation fault (core dumped)\n", std::string()}) {
    const Verdict verdict =
        verdict_of_log(failed_launch(kUncaughtOom) + kBanner + training_steps(30) + later);
    EXPECT_EQ(verdict.id, "cuda-oom") << later;
    EXPECT_EQ(verdict.confidence, Confidence::likely) << later;
  }
}

TEST(Launches, ANodeThatEndsTwiceRanTwice) {
  const auto ended = [](const std::string& host, int rank, int pid) {
    return "failed (exitcode: 1) local_rank: 0 (pid: " + std::to_string(pid) +
           ")\n  host      : " + host + "\n  rank      : " + std::to_string(rank) +
           " (local_rank: 0)\n  exitcode  : 1 (pid: " + std::to_string(pid) + ")\n";
  };
  const std::string first = kUncaughtOom + ended("a", 0, 70);
  for (const std::string& banner : {std::string(), kBanner}) {
    const Verdict rerun =
        verdict_of_log(first + banner + uncaught(kGlooTimeout) + ended("a", 0, 80));
    EXPECT_EQ(rerun.id, "collective-timeout");
    EXPECT_THAT(rerun.notes, Contains(HasSubstr("more than one launch")));
    EXPECT_EQ(verdict_of_log(first + banner + uncaught(kGlooTimeout) + ended("b", 8, 80)).id,
              "cuda-oom");
  }
  EXPECT_EQ(verdict_of_log(first + ended("a", 0, 70)).id, "cuda-oom");
  EXPECT_EQ(verdict_of_log(first + training_steps(30)).confidence, Confidence::likely);
}

TEST(Launches, AFailureAfterOurReportIsANewRunsUnlessItIsAVictims) {
  const std::string report = kUncaughtOom + "error[cuda-oom]: rank 0 ran out of GPU memory\n";
  EXPECT_EQ(verdict_of_log(report + uncaught("KeyError: 1")).id, "python-exception");
  EXPECT_EQ(verdict_of_log(report + uncaught(kPeerClosed)).id, "cuda-oom");
}

TEST(Launches, AnErrorBeforeTrainingIsNotWhyTrainingStopped) {
  const std::string stop = "Received 1 death signal\n";
  EXPECT_EQ(verdict_of_log(kUncaughtOom + training_steps(2) + stop).id, "terminal-hangup");
  EXPECT_EQ(verdict_of_log(training_steps(2) + kUncaughtOom + training_steps(1) + stop).id,
            "cuda-oom");
}

TEST(Launches, ABannerAloneStartsNoRun) {
  EXPECT_EQ(verdict_of_log(failed_launch(kUncaughtOom) + kBanner).confidence,
            Confidence::confirmed);
  EXPECT_EQ(verdict_of_log(kBanner + kUncaughtOom + failed_launch(uncaught("KeyError: 1"))).id,
            "cuda-oom");
  EXPECT_EQ(verdict_of_log("probe exited with code 1\n" + kBanner + training_steps(30)).id, "none");
}

TEST(Launches, AMuchLaterErrorCastsDoubtWithoutABanner) {
  const auto with_gap = [](int lines) {
    std::string log = kUncaughtOom;
    while (lines-- > 0) log += "loading a shard\n";
    return verdict_of_log(log + uncaught("KeyError: 'lr'"));
  };
  EXPECT_EQ(with_gap(5).confidence, Confidence::confirmed);
  EXPECT_EQ(with_gap(200).confidence, Confidence::likely);
  EXPECT_THAT(with_gap(200).notes, Contains(HasSubstr("KeyError: 'lr'")));
}

}  // namespace
}  // namespace ddprun
