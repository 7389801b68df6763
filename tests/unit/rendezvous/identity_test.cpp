// Keeping jobs apart that meet at one endpoint.
#include "tests/unit/rendezvous/scripted_job.h"

namespace ddprun::rdzv::simulation {
namespace {

class Identity : public ScriptedJob {
 protected:
  Launcher& run(const std::string& name, uint64_t line, uint64_t program = 100) {
    config.command = {{line, line}, {line, line}, program};
    return join(name);
  }

  static Topic refusal(const Launcher& node) { return last<Failed>(node).problem.what.topic; }
};

TEST_F(Identity, AnotherCommandNeitherJoinsNorHearsAnything) {
  nodes(1, 2);
  Launcher& first = run("n1", 1);
  cluster.run(seconds(31));
  Launcher& stranger = run("other", 2);
  cluster.run(seconds(10));
  EXPECT_EQ(stranger.notices.size(), 1U);
  EXPECT_EQ(refusal(stranger), Topic::another_job);
  EXPECT_TRUE(all<Stop>(first).empty());
  EXPECT_EQ(place(run("n2", 1)).node_count, 2);
}

TEST_F(Identity, TheFirstRoundMayDifferWhichIsSaidOnce) {
  config.max_restarts = 1;
  Launcher& first = run("n1", 1);
  Launcher& second = run("n2", 2);
  fail(second);
  EXPECT_EQ(place(second).restart_count, 1);
  EXPECT_EQ(said(first) + said(second), "the command on n2 differs from that on n1\n");
  EXPECT_THAT(said(run("n3", 2)), HasSubstr("waiting as a spare"));
  EXPECT_EQ(refusal(run("other", 3)), Topic::another_job);
}

TEST_F(Identity, OneThatCameEarlyButGotNoSlotIsSentAway) {
  Launcher& first = run("n1", 1);
  config.command = {{2, 2}, {2, 2}};
  Launcher& stranger = start("other");
  cluster.run(seconds(1));
  run("n2", 1);
  EXPECT_EQ(refusal(stranger), Topic::another_job);
  EXPECT_TRUE(all<Stop>(first).empty());
}

TEST_F(Identity, ASpareSharesSuccessOnlyIfItsCommandRan) {
  config.run_id = "job";
  Launcher& first = run("n1", 1);
  Launcher& second = run("n2", 2);
  Launcher& alike = run("n3", 1);
  Launcher& with_own_arguments = run("n4", 3);
  EXPECT_THAT(said(with_own_arguments), HasSubstr("waiting as a spare"));
  EXPECT_EQ(refusal(run("other", 4, 101)), Topic::another_job);
  for (Launcher* node : {&first, &second}) act(*node, msg::Finish{.succeeded = true});
  EXPECT_EQ(last<Decided>(alike).payload, "verdict");
  EXPECT_EQ(refusal(with_own_arguments), Topic::command_never_ran);
}

TEST_F(Identity, AJobThatBeganOnOneNodeTakesItsIdAndScriptWithOtherArgumentsAndSaysSo) {
  config.run_id = "job";
  nodes(1, 3);
  Launcher& first = run("n1", 1);
  cluster.run(seconds(31));
  EXPECT_EQ(refusal(run("other", 3, 101)), Topic::another_job);
  Launcher& second = run("n2", 2);
  cluster.run(seconds(5));
  EXPECT_EQ(place(second).node_count, 2);
  EXPECT_THAT(said(first), HasSubstr("the command on n2 differs from that on n1"));
}

TEST_F(Identity, NodesThatShareTheirArgumentsTakeNoOthersUnderTheSameId) {
  config.run_id = "job";
  run("n1", 1);
  run("n2", 1);
  EXPECT_EQ(refusal(run("other", 2)), Topic::another_job);
}

TEST_F(Identity, AnIdAndATokenTogetherVouchForAnyCommand) {
  config.run_id = "job";
  config.token = "secret";
  run("n1", 1);
  run("n2", 1);
  EXPECT_THAT(said(run("n3", 2, 101)), HasSubstr("waiting as a spare"));
}

TEST_F(Identity, AStepTakesNoOutsiderAndDoesNotEndForOne) {
  config.run_id = "job";
  config.step_only = true;
  config.scheduler_step = "slurm-1.0";
  run("n1", 1);
  config.scheduler_step = "slurm-2.0";
  EXPECT_EQ(refusal(run("other", 1)), Topic::another_step);
  config.scheduler_step = "slurm-1.0";
  EXPECT_EQ(place(run("n2", 1)).node_count, 2);
}

TEST_F(Identity, WithEtcdASuccessorStillKnowsTheJobsCommands) {
  config.backend = Backend::etcd;
  nodes(1, 2);
  Launcher& first = run("n1", 1);
  Launcher& second = run("n2", 2);
  cluster.kill(first);
  cluster.run(seconds(10));
  EXPECT_EQ(refusal(run("other", 3)), Topic::another_job);
  run("n3", 1);
  cluster.run(seconds(5));
  EXPECT_EQ(place(second).node_count, 2);
}

}  // namespace
}  // namespace ddprun::rdzv::simulation
