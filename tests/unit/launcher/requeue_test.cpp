#include "launcher/job/requeue.h"

#include <gmock/gmock.h>

#include "launcher/job/back_off.h"
#include "launcher/job/slurm_ending.h"
#include "launcher/spec/lightning.h"

namespace ddprun {
namespace {

using namespace std::chrono_literals;

/// `fields` go first, and so replace those of a running batch job with a limit of an hour.
SlurmJob job_with(const std::string& fields, const std::string& state = "RUNNING") {
  return *parse_slurm_job("JobId=7 JobName=x EndTime=1 JobState=" + state + " " + fields +
                              " Reason=None Requeue=1 Restarts=0 BatchFlag=1 StartTime=1000 "
                              "EndTime=4600 PreemptTime=None StdOut=/my runs/lr=1/o.out Power= \n",
                          {});
}

TEST(Requeue, RanksAreWarnedTheLeadBeforeTheLimit) {
  EXPECT_EQ(plan_warning(job_with(""), 300, 1000).warn_in, 3300);
  EXPECT_EQ(plan_warning(job_with(""), 300, 4500).warn_in, 0);
  EXPECT_EQ(plan_warning(job_with(""), 3600, 1000).warn_in, 1800) << "or it would never get on";
  EXPECT_FALSE(plan_warning(job_with("EndTime=Unknown"), 300, 1000).warn_in);
  EXPECT_FALSE(plan_warning(job_with("", "COMPLETING"), 300, 4500).warn_in);
  const WarningPlan preempted = plan_warning(job_with("PreemptTime=1100"), 300, 1100);
  EXPECT_EQ(preempted.warn_in, 0);
  EXPECT_EQ(preempted.cause_id, "scheduler-preempted");
}

TEST(Requeue, ObstaclesAreFoundAtTheStart) {
  EXPECT_FALSE(find_requeue_obstacle(job_with(""), 300));
  EXPECT_TRUE(find_requeue_obstacle(job_with(""), 3600));
  EXPECT_TRUE(find_requeue_obstacle(job_with("Requeue=0"), 300));
  EXPECT_TRUE(find_requeue_obstacle(job_with("BatchFlag=0"), 300));
  EXPECT_TRUE(find_requeue_obstacle(std::nullopt, 300));
}

TEST(Requeue, NeverTwiceAndNeverAfterScancel) {
  EXPECT_FALSE(result_without_asking(job_with("")));
  EXPECT_FALSE(result_without_asking(job_with("Reason=TimeLimit", "COMPLETING")));
  EXPECT_FALSE(result_without_asking(job_with("PreemptTime=1100", "COMPLETING")));
  EXPECT_TRUE(result_without_asking(job_with("Restarts=1", "COMPLETING"))->is_requeued);
  EXPECT_FALSE(result_without_asking(job_with("", "COMPLETING"))->is_requeued);
}

TEST(Requeue, OneTaskOfAnArrayIsNamedAlone) {
  Environment environment = {
      {"SLURM_JOB_ID", "7"}, {"SLURM_ARRAY_JOB_ID", "7"}, {"SLURM_ARRAY_TASK_ID", "3"}};
  EXPECT_EQ(slurm_job_name(environment), "7_3");
  environment["SLURM_JOB_ID"] = "9";
  EXPECT_EQ(slurm_job_name(environment), "9");
  EXPECT_EQ(slurm_job_name({{"SLURM_JOB_ID", "7,8"}}), "");
}

TEST(SlurmJob, TheOutputsPathMayHoldBlanks) {
  EXPECT_EQ(job_with("").output, "/my runs/lr=1/o.out");
}

TEST(SlurmJob, SigkillFollowsOnlyIfTheJobIsEnding) {
  constexpr char kConfiguration[] = "KillOnBadExit = 0\nKillWait                = 12 sec\n";
  EXPECT_EQ(seconds_until_kill(job_with("", "COMPLETING"), kConfiguration, 0), 12);
  EXPECT_EQ(seconds_until_kill(job_with("", "COMPLETING"), "", 0), 30);
  EXPECT_EQ(seconds_until_kill(job_with("PreemptTime=4500"), kConfiguration, 4500), 112);
  EXPECT_EQ(
      seconds_until_kill(job_with("PreemptTime=4500 EndTime=Unknown"), "x GraceTime=60 y", 4500),
      90);
  EXPECT_FALSE(seconds_until_kill(job_with(""), kConfiguration, 4500));
}

TEST(BackOff, DoublesUpToALimitAndEndsWithAnAttemptThatRanWell) {
  BackOff back_off;
  for (const int seconds : {0, 1, 2, 4, 8, 16, 32, 60, 60})
    EXPECT_EQ(back_off.after_failure(5s).count(), seconds);
  EXPECT_EQ(back_off.after_failure(1h), 0s);
  EXPECT_EQ(back_off.after_failure(5s), 1s);
}

TEST(Lightning, IsKnownByItsImport) {
  EXPECT_TRUE(is_lightning_script("import lightning.pytorch as pl\npl.Trainer()"));
  EXPECT_TRUE(is_lightning_script("def f():\n  from pytorch_lightning import Trainer\r\n"));
  EXPECT_FALSE(is_lightning_script("# import lightning\nfrom transformers import Trainer"));
  EXPECT_FALSE(is_lightning_script("from lightning import Fabric"));
  EXPECT_FALSE(is_lightning_script("import lightning\nTrainer(plugins=TorchElasticEnvironment())"));
}

TEST(Lightning, NeedsNodesThatAreAlike) {
  RendezvousPlan plan{.followed_step = SlurmStep{.tasks = {1, 1}}};
  EXPECT_TRUE(fits_lightnings_tasks(plan));
  plan.followed_step->tasks = {2, 2};
  EXPECT_FALSE(fits_lightnings_tasks(plan)) << "each task counts as a node";
  plan.share.emplace();
  EXPECT_TRUE(fits_lightnings_tasks(plan));
  plan.followed_step->tasks = {2, 1};
  EXPECT_FALSE(fits_lightnings_tasks(plan));
}

}  // namespace
}  // namespace ddprun
