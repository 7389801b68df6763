#include "launcher/spec/slurm_step.h"

#include <gmock/gmock.h>

#include "launcher/spec/rendezvous_plan.h"

namespace ddprun {
namespace {

TEST(SlurmLists, ExpandAsScontrolDoes) {
  using testing::ElementsAre;
  EXPECT_THAT(*expand_host_list("b1,n[9-10,098-099]-ib"),
              ElementsAre("b1", "n9-ib", "n10-ib", "n098-ib", "n099-ib"));
  EXPECT_THAT(*expand_host_list("r[1-2]n[08-09]"), ElementsAre("r1n08", "r1n09", "r2n08", "r2n09"));
  EXPECT_THAT(*expand_task_counts("4,1(x3)"), ElementsAre(4, 1, 1, 1));
}

TEST(SlurmLists, RefuseWhatIsMalformedOrHuge) {
  for (const char* list :
       {"", "n[1", "n]", "n[]", "n[2-1]", "a,,b", "n[0-4294967295]", "a[1-999]b[1-999]"}) {
    EXPECT_FALSE(expand_host_list(list)) << list;
  }
  for (const char* counts : {"", "0", "1(x)", "1(x0)", "2(x2000000000)", "1(y2)"}) {
    EXPECT_FALSE(expand_task_counts(counts)) << counts;
  }
}

class PlanInSlurm : public testing::Test {
 protected:
  RendezvousPlan plan(const RendezvousFlags& flags = {}) const {
    return *plan_rendezvous(flags, task, "n10");
  }

  Environment task = {{"SLURM_JOB_ID", "41"},
                      {"SLURM_JOB_NUM_NODES", "4"},
                      {"SLURM_STEP_ID", "0"},
                      {"SLURM_STEP_NODELIST", "n[2,10]"},
                      {"SLURM_STEP_TASKS_PER_NODE", "1(x2)"},
                      {"SLURM_NODEID", "1"},
                      {"SLURM_LOCALID", "0"},
                      {"SLURM_GPUS_ON_NODE", "4"},
                      {"CUDA_VISIBLE_DEVICES", "0,1,2,3"}};
};

TEST_F(PlanInSlurm, TheStepGivesEverything) {
  const RendezvousPlan result = plan();
  EXPECT_EQ(result.config.max_nodes, 2);
  EXPECT_EQ(result.config.node_rank, 1);
  EXPECT_EQ(result.config.run_id, "slurm-41.0");
  EXPECT_EQ(result.config.endpoints.at(0).host, "n2");
  EXPECT_EQ(result.default_ranks, 4);
  EXPECT_FALSE(result.share);
  task["SLURM_RESTART_COUNT"] = "1";
  EXPECT_NE(plan().config.endpoints[0].port, result.config.endpoints[0].port);
  task["SLURM_STEP_RESV_PORTS"] = "32001-32002";
  EXPECT_EQ(plan().config.endpoints[0].port, 32001);
}

TEST_F(PlanInSlurm, TasksThatSeeAllGpusShareTheNode) {
  task["SLURM_STEP_TASKS_PER_NODE"] = "3,2";
  task["SLURM_LOCALID"] = "1";
  const RendezvousPlan result = plan();
  EXPECT_EQ(result.config.node_rank, 4);
  EXPECT_EQ(result.default_ranks, 2);
  EXPECT_EQ(result.share.value().first_local_rank, 2);
  EXPECT_EQ(result.share->local_world_size, 4);
  EXPECT_EQ(result.share->node_rank, 1);
  task["CUDA_VISIBLE_DEVICES"] = "1";
  EXPECT_FALSE(plan().share) << "LOCAL_RANK must be 0 for a task that sees one GPU";
}

TEST_F(PlanInSlurm, GpusPerTaskCountsOnlyWhileItBinds) {
  task["SLURM_STEP_TASKS_PER_NODE"] = "4(x2)";
  for (const auto& [name, value] : {std::pair("SLURM_GPUS_PER_TASK", "a100:2"),
                                    {"SLURM_TRES_PER_TASK", "cpu=4,gres/gpu:a100=2"}}) {
    task[name] = value;
    task["CUDA_VISIBLE_DEVICES"] = "0,1,2,3";
    EXPECT_EQ(plan().default_ranks, 1);
    task["CUDA_VISIBLE_DEVICES"] = "0,1";
    EXPECT_FALSE(plan().gpu_step.value().gpus_may_overlap);
    EXPECT_TRUE(plan({.nproc_given = true}).findings.empty());
    task.erase(name);
  }
  EXPECT_TRUE(plan().gpu_step.value().gpus_may_overlap);
  EXPECT_EQ(plan({.nproc_given = true}).findings.at(0).id, "slurm-tasks-share-gpus");
}

TEST_F(PlanInSlurm, TasksThatDoNotDivideTheGpusAreWarnedOf) {
  task["SLURM_STEP_TASKS_PER_NODE"] = "1,3";
  EXPECT_EQ(plan().default_ranks, 1);
  EXPECT_THAT(plan().findings.at(0).summary, testing::HasSubstr("3 tasks for this node's 4 GPUs"));
}

TEST_F(PlanInSlurm, FlagsThatWorkUnderTorchrunKeepTheirMeaning) {
  for (const RendezvousFlags& flags :
       {RendezvousFlags{.standalone = true}, {.nnodes = "1"}, {.master_port = 1234}}) {
    EXPECT_EQ(plan(flags).config.max_nodes, 1);
    EXPECT_FALSE(plan(flags).default_ranks);
  }
  const auto classic = plan({.nnodes = "2", .backend = "c10d", .endpoint = "head:1"}).config;
  EXPECT_EQ(classic.endpoints.at(0).host, "head");
  EXPECT_EQ(classic.node_rank, 1);
  EXPECT_EQ(plan({.nnodes = "2", .master_addr = "head"}).config.node_rank, 0);
}

TEST_F(PlanInSlurm, ARangeMakesTheStepElastic) {
  EXPECT_EQ(plan({.nnodes = "1:2"}).config.backend, rdzv::Backend::c10d);
  EXPECT_FALSE(plan_rendezvous({.nnodes = "3"}, task, "n10"));
}

TEST_F(PlanInSlurm, AnInteractiveShellHasNoPeersButWhatSrunStartsFromItHas) {
  task["SLURM_PTY_PORT"] = "1";
  EXPECT_EQ(plan_rendezvous({}, task, "n10", {.typed_at_terminal = true})->config.max_nodes, 1);
  EXPECT_EQ(plan().config.max_nodes, 2);
  task["SLURM_STEP_ID"] = "4294967290";
  EXPECT_EQ(plan().config.max_nodes, 1);
}

TEST_F(PlanInSlurm, AnotherStepsVariablesAreIgnored) {
  EXPECT_EQ(plan_rendezvous({}, task, "n10", {.in_special_step = true})->config.max_nodes, 1);
  task["SLURMD_NODENAME"] = "n3";
  EXPECT_EQ(plan().config.max_nodes, 1);
}

TEST_F(PlanInSlurm, OnlyAStepThatCanFillTheJobKeepsOthersOut) {
  EXPECT_TRUE(plan().config.step_only);
  EXPECT_TRUE(plan({.nnodes = "2", .master_addr = "n2"}).config.step_only);
  EXPECT_FALSE(plan({.nnodes = "3", .master_addr = "n2"}).config.step_only);
}

TEST_F(PlanInSlurm, AMissingSrunIsRefusedOnlyWhenNobodyCouldJoin) {
  task.erase("SLURM_STEP_ID");
  EXPECT_EQ(plan({.nnodes = "4"}).findings.at(0).severity, Severity::error);
  EXPECT_EQ(plan({.nnodes = "4", .endpoint = "n2:1"}).findings.at(0).severity, Severity::warning);
  EXPECT_EQ(plan().findings.at(0).severity, Severity::warning);
  EXPECT_TRUE(plan({.standalone = true}).findings.empty());
}

}  // namespace
}  // namespace ddprun
