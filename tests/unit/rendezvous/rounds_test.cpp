// Who stops, what it costs, and how a job ends.
#include "tests/unit/rendezvous/scripted_job.h"

namespace ddprun::rdzv::simulation {
namespace {

using Rounds = ScriptedJob;

TEST_F(Rounds, AFailureRestartsAllNodesUntilTheRestartsAreUsed) {
  config.max_restarts = 1;
  Launcher& first = join("n1");
  Launcher& second = join("n2");
  Launcher& spare = join("n3");
  fail(second);
  EXPECT_EQ(last<Stop>(first).payload, "boom");
  EXPECT_EQ(last<Judge>(first).results.at(1).payload, "failed");
  EXPECT_EQ(place(first).restart_count, 1);
  EXPECT_EQ(place(second).restart_count, 1);
  EXPECT_TRUE(all<Started>(spare).empty());
  fail(first);
  for (const Launcher* node : {&first, &second, &spare}) {
    EXPECT_EQ(last<Decided>(*node).next, Next::end);
    EXPECT_EQ(last<Decided>(*node).payload, "verdict");
  }
}

TEST_F(Rounds, ANodeThatWaitsForACulpritHearsOfTheLoss) {
  Launcher& first = join("n1");
  Launcher& second = join("n2");
  cluster.kill(second);
  act(first, msg::Fail{.payload = "lost a peer"});
  cluster.run(seconds(3));
  ASSERT_EQ(all<Stop>(first).size(), 1U);
  EXPECT_EQ(last<Stop>(first).why, Stop::Why::node_lost);
}

TEST_F(Rounds, TheLauncherCanForbidARestart) {
  config.max_restarts = 3;
  may_restart = false;
  join("n1");
  Launcher& second = join("n2");
  fail(second);
  EXPECT_EQ(last<Decided>(second).next, Next::end);
}

TEST_F(Rounds, AFinishedNodeWaitsAsLongAsTheOthersLive) {
  Launcher& first = join("n1");
  Launcher& second = join("n2");
  act(second, msg::Finish{.succeeded = true});
  cluster.run(std::chrono::hours(2));
  EXPECT_THAT(said(second), HasSubstr("waiting for those on n1"));
  EXPECT_EQ(said(first), "");
  cluster.kill(second);
  cluster.run(seconds(5));
  EXPECT_TRUE(all<Stop>(first).empty());
  act(first, msg::Finish{.succeeded = true});
  EXPECT_TRUE(last<Judge>(first).problems.empty());
  EXPECT_EQ(last<Decided>(first).next, Next::end);
}

TEST_F(Rounds, AHangNeedsSilenceOnEveryUnfinishedNode) {
  nodes(3, 3);
  Launcher& first = join("n1");
  Launcher& second = join("n2");
  Launcher& third = join("n3");
  act(third, msg::Finish{.succeeded = true});
  act(second, msg::Silent{.silent = true});
  act(second, msg::Silent{.silent = false});
  act(first, msg::Silent{.silent = true});
  EXPECT_TRUE(all<Stop>(first).empty());
  act(second, msg::Silent{.silent = true});
  EXPECT_EQ(last<Stop>(second).why, Stop::Why::hang);
  EXPECT_EQ(all<Judge>(first).size(), 1U);
}

TEST_F(Rounds, GrowingIsFreeAndUnjudgedThoughRanksFailMeanwhile) {
  nodes(2, 3);
  Launcher& first = join("n1");
  Launcher& second = join("n2");
  cluster.run(seconds(31));
  second.frozen_until = cluster.now() + seconds(1);
  join("n3");
  fail(second);  // before it has read the order to stop
  cluster.run(seconds(2));
  EXPECT_TRUE(all<Judge>(first).empty());
  EXPECT_EQ(place(second).node_count, 3);
  EXPECT_EQ(place(second).restart_count, 0);
}

TEST_F(Rounds, NodesThatComeTooLateToBeAddedAreToldSo) {
  nodes(2, 5);
  Launcher& first = join("n1");
  Launcher& second = join("n2");
  cluster.run(seconds(31));
  Launcher& just_before = join("n3");
  act(second, msg::Finish{.succeeded = true});
  Launcher& just_after = join("n4");
  cluster.run(seconds(5));
  EXPECT_TRUE(all<Stop>(first).empty());
  for (const Launcher* node : {&just_before, &just_after}) {
    EXPECT_EQ(said(*node), "some of the job's nodes have finished; waiting as a spare\n");
  }
}

TEST_F(Rounds, NoRankIsCalledAbsentFromAListOfWaitersThatWasCutShort) {
  Launcher& first = join("n1");
  Launcher& second = join("n2");
  act(first, msg::Stalled{.clients = std::vector<Endpoint>(kMaxWaitingClients + 1)});
  EXPECT_TRUE(all<StoreStalled>(second).empty());
  EXPECT_THAT(said(second), HasSubstr("16385 clients are waiting in the ranks' store"));
}

TEST_F(Rounds, ALossExcusesTheFailuresItCaused) {
  nodes(1, 3);
  Launcher& first = join("n1");
  Launcher& second = join("n2");
  Launcher& third = join("n3");
  cluster.kill(second);
  fail(third);
  cluster.run(seconds(2));
  EXPECT_EQ(finding_from(last<Judge>(first).problems.at(0)).host, "n2");
  EXPECT_EQ(place(third).node_rank, 1);
  EXPECT_EQ(place(third).node_count, 2) << "survivors do not sit out the last call";
  EXPECT_EQ(place(third).restart_count, 0);
}

TEST_F(Rounds, BelowMinAReplacementCostsARestart) {
  config.max_restarts = 1;
  Launcher& first = join("n1");
  cluster.kill(join("n2"));
  cluster.run(seconds(60));
  Launcher& replacement = join("n3");
  EXPECT_EQ(place(replacement).restart_count, 1);
  cluster.kill(replacement);
  cluster.run(seconds(3));
  EXPECT_EQ(finding_from(last<Judge>(first).problems.at(0)).id, "node-lost");
  EXPECT_EQ(last<Decided>(first).next, Next::end);
}

TEST_F(Rounds, ASpareStepsInForANodeThatLeaves) {
  join("n1");
  Launcher& second = join("n2");
  Launcher& spare = join("n3");
  EXPECT_THAT(said(spare), HasSubstr("waiting as a spare"));
  cluster.run(std::chrono::hours(1));
  act(second, msg::Finish{.leaving = true});
  EXPECT_EQ(last<Decided>(second).next, Next::resize);
  EXPECT_EQ(place(spare).restart_count, 0);
}

TEST_F(Rounds, ANodeGivesWayOnlyIfAnotherCanTakeItsPlace) {
  config.max_restarts = 1;
  join("n1");
  Launcher& second = join("n2");
  act(second, msg::Finish{.gives_way = true});
  EXPECT_EQ(place(second).restart_count, 1);
  Launcher& spare = join("n3");
  act(second, msg::Finish{.gives_way = true});
  EXPECT_TRUE(last<Decided>(second).gave_way);
  EXPECT_EQ(place(spare).restart_count, 1);
}

TEST_F(Rounds, AnExchangeWaitsForEveryRunningNodeAndMayBeRepeated) {
  Launcher& first = join("n1");
  Launcher& second = join("n2");
  const auto share = [&](Launcher& node, const char* payload) {
    act(node, msg::Share{.content = {Subject::ranks, payload}});
  };
  share(first, "old");
  share(first, "a");
  EXPECT_TRUE(all<Gathered>(first).empty());
  cluster.break_link(second);
  share(second, "b");
  EXPECT_EQ(last<Gathered>(first).payloads.at(0).payload, "a");
  EXPECT_TRUE(all<Gathered>(second).empty());
  cluster.publish(first, {Subject::ranks, {"for n1", "for n2"}});
  share(first, "c");
  EXPECT_EQ(last<Published>(second).payload, "for n2");
  act(second, msg::Finish{.succeeded = true});
  EXPECT_EQ(all<Gathered>(first).size(), 2U);
  EXPECT_EQ(last<Gathered>(first).payloads.at(1).payload, "b");
}

TEST_F(Rounds, ACoordinatorThatLeavesEndsTheJobWithOneVerdict) {
  Launcher& first = join("n1");
  join("n2");
  Launcher& spare = join("n3");
  act(first, msg::Finish{.leaving = true});
  EXPECT_EQ(last<Decided>(spare).payload, "verdict");
}

TEST_F(Rounds, ASilentNodeIsWarnedOfThenGivenUpAndMayReturn) {
  nodes(1, 2);
  Launcher& first = join("n1");
  Launcher& second = join("n2");
  second.frozen_until = cluster.now() + seconds(70);
  cluster.run(seconds(14));
  EXPECT_EQ(said(first), "");
  cluster.run(seconds(45));
  EXPECT_THAT(said(first), HasSubstr("no word from n2 for 15 s"));
  EXPECT_TRUE(all<Stop>(first).empty());
  cluster.run(seconds(2));
  EXPECT_EQ(place(first).node_count, 1);
  cluster.run(seconds(12));
  EXPECT_THAT(said(second), HasSubstr("the job gave this node up"));
  EXPECT_EQ(place(second).node_count, 2);
}

TEST_F(Rounds, WhatASilentConnectionSwallowedIsRepeatedOnANewOne) {
  config.max_restarts = 1;
  Launcher& first = join("n1");
  Launcher& second = join("n2");
  cluster.swallow_link(second);
  fail(second);
  cluster.run(seconds(20));
  EXPECT_EQ(last<Stop>(first).payload, "boom");
  EXPECT_TRUE(last<Judge>(first).problems.empty());
  EXPECT_EQ(place(second).restart_count, 1);
}

/// Two nodes that the job cannot do without, of which the second is cut off.
class OutOfSight : public ScriptedJob, public testing::WithParamInterface<Backend> {
 protected:
  void SetUp() override {
    config.backend = GetParam();
    first = &join("n1", 0);
    second = &join("n2", 1);
    second->cut_off_until = cluster.now() + std::chrono::hours(1);
  }

  void expect_each_lost_the_other() {
    EXPECT_EQ(finding_from(last<Judge>(*first).problems.at(0)).host, "n2");
    EXPECT_EQ(last<Decided>(*first).next, Next::end);
    EXPECT_THAT(
        said(*second) + (second->alive ? "" : finding_from(last<Failed>(*second).problem).summary),
        HasSubstr("the coordinator on n1 was lost"));
  }

  Launcher* first = nullptr;
  Launcher* second = nullptr;
};

TEST_P(OutOfSight, RanksThatGoOnAreLeftToIt) {
  cluster.run(seconds(3700));
  for (Launcher* node : {first, second}) {
    EXPECT_THAT(said(*node), HasSubstr("goes on for as long as its ranks do"));
    EXPECT_TRUE(all<Stop>(*node).empty());
    act(*node, msg::Finish{.succeeded = true});
  }
  EXPECT_TRUE(last<Judge>(*first).problems.empty());
  EXPECT_EQ(last<Decided>(*second).payload, "verdict");
}

TEST_P(OutOfSight, RanksThatFailEndTheJobAtOnce) {
  cluster.run(seconds(100));
  fail(*first);
  fail(*second);
  expect_each_lost_the_other();
}

TEST_P(OutOfSight, RanksThatHangEndTheJob) {
  cluster.run(seconds(100));
  for (Launcher* node : {first, second}) act(*node, msg::Silent{.silent = true});
  cluster.run(seconds(6));
  expect_each_lost_the_other();
}

TEST_P(OutOfSight, RanksThatOnlyWaitForTheOtherNodeGetFourMinutes) {
  first->ranks_stuck = second->ranks_stuck = true;
  cluster.run(seconds(235));
  EXPECT_TRUE(all<Stop>(*first).empty());
  cluster.run(seconds(15));
  expect_each_lost_the_other();
}

TEST_P(OutOfSight, NodesThatHaveFinishedWaitFourMinutes) {
  for (Launcher* node : {first, second}) act(*node, msg::Finish{.succeeded = true});
  cluster.run(seconds(235));
  EXPECT_TRUE(all<Judge>(*first).empty() && second->alive);
  cluster.run(seconds(30));
  expect_each_lost_the_other();
}

TEST_P(OutOfSight, AReplacementTakesOverExceptBesideRanksThatEtcdHasPromisedAWorld) {
  cluster.run(seconds(100));
  Launcher& replacement = join("n3", 1);
  cluster.run(seconds(10));
  EXPECT_EQ(all<Started>(replacement).size(), GetParam() == Backend::etcd ? 0U : 1U);
}

INSTANTIATE_TEST_SUITE_P(Backends, OutOfSight,
                         testing::Values(Backend::fixed, Backend::c10d, Backend::etcd));

TEST_F(Rounds, WithEtcdASpareThatCameLaterReplacesASilentCoordinator) {
  config.backend = Backend::etcd;
  Launcher& first = join("n1");
  join("n2");
  Launcher& spare = join("n3");
  first.cut_off_until = kNever;
  cluster.run(seconds(90));
  EXPECT_EQ(place(spare).node_count, 2);
  EXPECT_FALSE(all<Stop>(first).empty());
}

TEST_F(Rounds, WithEtcdANewcomerWaitsForAJobThatIsOnlyCutOff) {
  config.backend = Backend::etcd;
  nodes(1, 2);
  config.timeouts.last_call = {};
  Launcher& first = join("n1");
  first.cut_off_until = cluster.now() + seconds(300);
  Launcher& newcomer = join("n2");
  cluster.run(seconds(295));
  EXPECT_TRUE(all<Started>(newcomer).empty() && all<Stop>(first).empty());
  cluster.run(seconds(20));
  EXPECT_EQ(place(newcomer).node_count, 2);
}

TEST_F(Rounds, WithEtcdAJobThatLostAMachineCanBeStartedAgain) {
  config.backend = Backend::etcd;
  Launcher& first = join("old1");
  Launcher& second = join("old2");
  first.cut_off_until = kNever;
  cluster.kill(first);
  cluster.close(second);
  Launcher& fresh = join("new1");
  join("new2");
  cluster.run(seconds(30));
  EXPECT_EQ(place(fresh).node_count, 2);
}

TEST_F(Rounds, ManySilentNodesCostFewLines) {
  nodes(20, 20);
  Launcher& first = join("n0");
  for (int i = 1; i < 20; ++i) join("n" + std::to_string(i));
  first.cut_off_until = cluster.now() + seconds(30);
  cluster.run(seconds(60));
  EXPECT_THAT(said(first), HasSubstr("are answering again"));
  EXPECT_LE(all<Say>(first).size(), 4U);
}

TEST_F(Rounds, AJobThatIsSuspendedAsAWholeGoesOn) {
  Launcher& first = join("n1");
  Launcher& second = join("n2");
  first.frozen_until = cluster.now() + std::chrono::hours(1);
  second.frozen_until = first.frozen_until + seconds(1);
  cluster.run(std::chrono::hours(2));
  EXPECT_EQ(first.notices.size(), 1U);
  EXPECT_EQ(second.notices.size(), 1U);
}

TEST_F(Rounds, WithoutEtcdTheJobEndsWithItsCoordinator) {
  nodes(1, 2);
  Launcher& first = join("n1");
  Launcher& second = join("n2");
  cluster.kill(first);
  cluster.run(seconds(3));
  EXPECT_EQ(finding_from(last<Failed>(second).problem).id, "node-lost");
  EXPECT_EQ(finding_from(last<Failed>(second).problem).host, "n1");
}

TEST_F(Rounds, WithEtcdASuccessorKeepsTheRestartCount) {
  config.backend = Backend::etcd;
  config.max_restarts = 1;
  Launcher& first = join("n1");
  Launcher& second = join("n2");
  Launcher& spare = join("n3");
  fail(second);
  cluster.kill(first);
  cluster.run(seconds(5));
  EXPECT_EQ(place(second).node_rank, 0);
  EXPECT_EQ(place(spare).restart_count, 1);
}

TEST_F(Rounds, AJobEndsWellThoughEtcdIsDown) {
  config.backend = Backend::etcd;
  Launcher& first = join("n1");
  Launcher& second = join("n2");
  cluster.etcd_down_until = kNever;
  cluster.break_link(second);
  cluster.run(seconds(100));
  EXPECT_TRUE(all<Stop>(second).empty());
  for (Launcher* node : {&first, &second}) act(*node, msg::Finish{.succeeded = true});
  cluster.run(seconds(6));
  EXPECT_EQ(last<Decided>(second).payload, "verdict");
}

TEST_F(Rounds, TheRemainsOfAnEarlierJobInEtcdAreIgnored) {
  config.backend = Backend::etcd;
  config.max_restarts = 1;
  Launcher& first = join("old1");
  Launcher& second = join("old2");
  fail(second);
  cluster.kill(first);
  cluster.kill(second);
  Launcher& fresh = join("new1");
  Launcher& other = join("new2");
  cluster.run(seconds(20));
  EXPECT_EQ(place(fresh).restart_count, 0);
  EXPECT_THAT(said(fresh), testing::Not(HasSubstr("old")));
  for (Launcher* node : {&fresh, &other}) act(*node, msg::Finish{.succeeded = true});
  EXPECT_EQ(last<Decided>(other).payload, "verdict");
}

}  // namespace
}  // namespace ddprun::rdzv::simulation
