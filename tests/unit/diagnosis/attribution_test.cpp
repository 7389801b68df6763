// Saved logs in which the cause is plain and the question is whose it is, or what came of it.
#include "tests/unit/diagnosis/samples.h"

namespace ddprun {
namespace {

std::string each_line(const std::string& prefix, const std::string& text) {
  std::istringstream lines(text);
  std::string prefixed;
  for (std::string line; std::getline(lines, line);) prefixed += prefix + line + "\n";
  return prefixed;
}

std::string summary_entry(int rank, int local_rank, int status) {
  return "[0]:\n  host      : n1\n  rank      : " + std::to_string(rank) +
         " (local_rank: " + std::to_string(local_rank) +
         ")\n  exitcode  : " + std::to_string(status) +
         " (pid: " + std::to_string(70 + local_rank) + ")\n";
}

std::string id_and_rank(const std::string& log) {
  const Verdict verdict = verdict_of_log(log);
  return verdict.id + " " + (verdict.rank ? std::to_string(*verdict.rank) : "-");
}

const std::string kRankZeroLostPeer = each_line("[rank0]: ", uncaught(kPeerClosed));

TEST(Attribution, AMessageMayNameItsOwnRank) {
  const std::string killed = "srun: error: n2: task 3: Killed\n";
  EXPECT_EQ(id_and_rank(killed), "unexplained-sigkill 3");
  EXPECT_EQ(id_and_rank("Sending process 7 closing signal SIGTERM\n" + killed),
            "unexplained-sigkill -");
  EXPECT_EQ(id_and_rank("[rank: 2] Child process with PID 9 terminated with code -11.\n"),
            "segfault 2");
  const std::string fault =
      " watchdog thread terminated with exception: CUDA error: misaligned address\n";
  EXPECT_EQ(id_and_rank("[Rank 5] NCCL" + fault), "cuda-illegal-access 5");
  EXPECT_EQ(id_and_rank("[PG 3 Rank 1] Process group" + fault), "cuda-illegal-access -");
  EXPECT_EQ(id_and_rank(each_line("[4]<stderr>:", uncaught("KeyError: 1"))), "python-exception 4");
}

TEST(Attribution, ASpawnedProcessIsARankUnlessALauncherRunsAboveIt) {
  const std::string died = "ProcessExitedException: process 2 terminated with signal SIGSEGV\n";
  const Verdict verdict = verdict_of_log(died);
  EXPECT_THAT(verdict.summary, testing::StartsWith("rank 2 "));
  EXPECT_THAT(verdict.notes, Contains(HasSubstr("local rank")));
  EXPECT_EQ(id_and_rank(died + summary_entry(0, 0, 1)), "segfault 0");
  EXPECT_EQ(
      id_and_rank("Container rank 1 status failed cmd ['python'] code -9 log log/workerlog.1\n"),
      "unexplained-sigkill 1");
}

TEST(Attribution, PrefixesStillCountWhenNewlinesAreLost) {
  std::string log = kRankZeroLostPeer + each_line("[rank3]: ", uncaught("KeyError: 1"));
  std::ranges::replace(log, '\n', ' ');
  EXPECT_EQ(id_and_rank(log), "python-exception 3");
}

TEST(Attribution, TheSummaryTurnsALocalRankIntoAGlobalOne) {
  const std::string log =
      each_line("[default5]:", uncaught("KeyError: 1")) + summary_entry(8, 0, 1);
  EXPECT_EQ(id_and_rank(log), "python-exception 13");
  EXPECT_EQ(id_and_rank(log + summary_entry(17, 1, 1)), "python-exception -");
}

TEST(Attribution, ARecordedTracebackBelongsToItsEntry) {
  const std::string recorded =
      "  traceback : " + each_line("  ", uncaught("KeyError: 1")).substr(2);
  EXPECT_EQ(id_and_rank(uncaught(kPeerClosed) + summary_entry(1, 1, 1) + recorded +
                        summary_entry(0, 0, 1)),
            "python-exception 1");
}

TEST(Attribution, AKernelsAssertionBelongsToTheRankThatThenFails) {
  EXPECT_EQ(
      id_and_rank("block: [1,0,0], thread: [3,0,0] Assertion `i < n` failed.\n" +
                  each_line("[rank1]: ", uncaught("RuntimeError: CUBLAS_STATUS_NOT_INITIALIZED"))),
      "cuda-device-assert 1");
}

TEST(Attribution, ASilentRankWithAStatusOfItsOwnOutranksAVictim) {
  EXPECT_EQ(id_and_rank(kRankZeroLostPeer + summary_entry(1, 1, 3)), "nonzero-exit 1");
  EXPECT_EQ(id_and_rank(kRankZeroLostPeer + summary_entry(1, 1, -6)), "abort 1");
  EXPECT_EQ(id_and_rank(kRankZeroLostPeer + summary_entry(1, 1, 1)), "peer-lost -");
}

TEST(Attribution, AMonitoredBarrierNamesTheLateRanks) {
  EXPECT_THAT(verdict_of_log(uncaught("RuntimeError: [Rank 0]: Ranks 2, 5 failed to pass "
                                      "monitoredBarrier in 9 ms"))
                  .ranks,
              ElementsAre(2, 5));
}

TEST(Aftermath, SignalsDuringALaunchersCleanUpAreNoCause) {
  const std::string clean_up =
      "srun: Terminating job step 5.0\n"
      "slurmstepd: error: *** STEP 5.0 ON n1 CANCELLED AT 2025-01-01T00:00:00 ***\n"
      "srun: error: n1: task 0: Killed\n";
  EXPECT_EQ(id_and_rank("srun: error: n2: task 2: Exited with exit code 3\n" + clean_up),
            "nonzero-exit 2");
  EXPECT_EQ(id_and_rank("srun: error: n2: task 2: Segmentation fault\n" + clean_up), "segfault 2");
}

TEST(Aftermath, SlurmsStepsAreNoStepsOfTraining) {
  const std::string crash = "srun: error: n1: task 0: Segmentation fault\n";
  EXPECT_EQ(
      id_and_rank(crash + "srun: Terminating job step 5.0\nsrun: Force Terminated job step 5.0\n"),
      "segfault 0");
  EXPECT_EQ(id_and_rank(crash + training_steps(5)), "none -");
}

TEST(Aftermath, OneNodesErrorOutranksTheStopOfAnother) {
  const std::string failure =
      each_line("[rank9]: ", uncaught("KeyError: 1")) + summary_entry(9, 1, 1);
  EXPECT_EQ(id_and_rank("Received 15 death signal\n" + failure), "python-exception 9");
  EXPECT_EQ(id_and_rank("JOB 5 CANCELLED AT 2025 DUE TO TIME LIMIT\n" + failure),
            "scheduler-time-limit -");
}

TEST(Aftermath, ARequeuedJobCanFailAnew) {
  EXPECT_EQ(id_and_rank("JOB 5 CANCELLED AT 2025 DUE TO PREEMPTION\n" + training_steps(30) +
                        uncaught("KeyError: 1")),
            "python-exception -");
}

}  // namespace
}  // namespace ddprun
