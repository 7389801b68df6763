#include "launcher/job/slurm_ending.h"

#include <gmock/gmock.h>

#include <csignal>
#include <ctime>

namespace ddprun {
namespace {

Interruption ending_from_scontrol(const std::string& fields, const Environment& environment = {}) {
  Interruption interruption{.signal = SIGTERM};
  read_slurm_job("JobId=7 JobName=x Reason=TimeLimit " + fields + "\n", environment, interruption);
  return interruption;
}

// The states are those that Slurm 22.05 showed to a task that had just got SIGTERM.
TEST(SlurmEnding, FollowsTheJobsState) {
  const auto cause = [](const std::string& fields) {
    return ending_from_scontrol(fields).cause_id;
  };
  EXPECT_EQ(cause("JobState=COMPLETING Reason=TimeLimit Restarts=0 PreemptTime=None"),
            "scheduler-time-limit");
  EXPECT_EQ(cause("JobState=COMPLETING Reason=None PreemptTime=2026-12-25T09:44:09"),
            "scheduler-preempted");
  EXPECT_EQ(cause("JobState=COMPLETING Reason=BeginTime Restarts=1"), "scheduler-preempted");
  EXPECT_EQ(cause("JobState=COMPLETING Reason=None Restarts=0 PreemptTime=None"), "");
  EXPECT_EQ(cause("JobState=RUNNING Reason=None Restarts=0 PreemptTime=None"), "");
}

TEST(SlurmEnding, AnEarlierRequeueIsNotThisEnding) {
  const auto ending = ending_from_scontrol("JobState=COMPLETING Reason=None Restarts=1",
                                           {{"SLURM_RESTART_COUNT", "1"}});
  EXPECT_EQ(ending.cause_id, "");
  EXPECT_THAT(ending.evidence.at(0), testing::HasSubstr("scancel"));
}

TEST(SlurmEnding, WithoutScontrolOnlyALimitJustPassedCounts) {
  const auto cause = [](int seconds_ago, int signal) {
    Interruption interruption{.signal = signal};
    add_slurm_evidence(interruption,
                       {{"PATH", "/nonexistent"},
                        {"SLURM_JOB_ID", "7"},
                        {"SLURM_JOB_END_TIME", std::to_string(std::time(nullptr) - seconds_ago)}});
    return interruption.cause_id;
  };
  EXPECT_EQ(cause(20, SIGTERM), "scheduler-time-limit");
  EXPECT_EQ(cause(20, SIGHUP), "");
  EXPECT_EQ(cause(-600, SIGTERM), "");
  EXPECT_EQ(cause(7200, SIGTERM), "") << "the limit must have been raised";
}

}  // namespace
}  // namespace ddprun
