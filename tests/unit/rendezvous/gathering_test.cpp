#include "tests/unit/rendezvous/scripted_job.h"

namespace ddprun::rdzv::simulation {
namespace {

using Gathering = ScriptedJob;

TEST_F(Gathering, OneNodeNeedsNoTimer) {
  nodes(1, 1);
  Launcher& node = join("n1");
  EXPECT_EQ(place(node).world_size, 1);
  EXPECT_EQ(node.member->deadline(), kNever);
  EXPECT_EQ(node.coordinator->deadline(), kNever);
}

TEST_F(Gathering, OrdersByNodeRankThenByName) {
  nodes(3, 3);
  Launcher& ten = join("n10");
  Launcher& two = join("n2");
  Launcher& given = join("z", 0);
  EXPECT_EQ(place(given).node_rank, 0);
  EXPECT_EQ(place(two).node_rank, 1);
  EXPECT_EQ(place(ten).node_rank, 2);
}

TEST_F(Gathering, StartsBelowMaxOnlyAfterTheLastCall) {
  nodes(1, 3);
  Launcher& first = join("n1");
  join("n2");
  cluster.run(seconds(29));
  EXPECT_TRUE(all<Started>(first).empty());
  EXPECT_THAT(said(first), HasSubstr("2 of up to 3 nodes joined (n1, n2)"));
  cluster.run(seconds(2));
  EXPECT_EQ(place(first).node_count, 2);
}

TEST_F(Gathering, NamesWhoIsMissingWhileWaitingAndOnTimeout) {
  config.backend = Backend::fixed;
  nodes(5, 5);
  join("n0", 0);
  Launcher& other = join("n3", 3);
  start("n4", 4);
  const std::string attendance =
      "2 of 5 nodes joined (n0, n3); not ready yet: n4; missing: node ranks 1-2";
  cluster.run(seconds(6));
  EXPECT_THAT(said(other), HasSubstr(attendance));
  cluster.run(seconds(600));
  EXPECT_EQ(finding_from(last<Failed>(other).problem).id, "rendezvous-timeout");
  EXPECT_THAT(finding_from(last<Failed>(other).problem).summary, HasSubstr(attendance));
}

TEST_F(Gathering, AStrangerIsNamedOnBothSidesAndHarmsNobody) {
  Launcher& first = join("n1");
  nodes(3, 3);
  Launcher& stranger = join("other");
  EXPECT_EQ(finding_from(last<Failed>(stranger).problem).id, "rendezvous-mismatch");
  EXPECT_THAT(said(first), HasSubstr("other has --nnodes 3, but the coordinator on n1 has 2"));
  nodes(2, 2);
  EXPECT_EQ(place(join("n2")).node_count, 2);
}

TEST_F(Gathering, AMismatchWithinOneNamedJobEndsIt) {
  config.run_id = "ours";
  Launcher& first = join("n1");
  nodes(3, 3);
  join("n2");
  EXPECT_EQ(finding_from(last<Failed>(first).problem).id, "rendezvous-mismatch");
}

TEST_F(Gathering, ANodeRankIsTakenOnlyWhileItsHolderAnswers) {
  config.backend = Backend::fixed;
  Launcher& first = join("n0", 0);
  Launcher& holder = join("n1", 1);
  EXPECT_THAT(finding_from(last<Failed>(join("twin", 1)).problem).summary,
              HasSubstr("node rank 1 is used twice, on n1 and on twin"));
  cluster.kill(holder);
  Launcher& replacement = join("n1-again", 1);
  cluster.run(seconds(3));
  EXPECT_EQ(last<Decided>(first).next, Next::resize);
  EXPECT_EQ(place(replacement).node_rank, 1);
}

TEST_F(Gathering, ANodeRankGoesToANewcomerThatIsStillThere) {
  config.backend = Backend::fixed;
  nodes(3, 3);
  Launcher& first = join("n0", 0);
  join("n1", 1).cut_off_until = kNever;
  Launcher& impatient = join("n1-again", 1);
  EXPECT_THAT(said(impatient), HasSubstr("n1 already has node rank 1"));
  cluster.close(impatient);
  Launcher& patient = join("n1-once-more", 1);
  join("n2", 2);
  cluster.run(seconds(61));
  EXPECT_EQ(all<Started>(patient).size(), 1U);
  EXPECT_THAT(said(first), testing::Not(HasSubstr("n1-again")));
}

TEST_F(Gathering, ANodeThatComesJustInTimeStartsTheJob) {
  Launcher& first = join("n2");
  cluster.run(seconds(599));
  Launcher& second = start("n1");
  cluster.run(Duration(100));
  cluster.call(second, Member::Join{});
  second.frozen_until = cluster.now() + seconds(2);  // it has the store to open
  cluster.run(seconds(4));
  EXPECT_EQ(all<Started>(first).size(), 1U);
}

TEST_F(Gathering, ARefusalReachesNodesThatComeALittleLater) {
  Launcher& first = start("n1");
  act(first, msg::Refusal{"no GPU"});
  cluster.run(seconds(3));
  Launcher& second = join("n2");
  EXPECT_EQ(last<Refused>(first).payload, "no GPU");
  EXPECT_EQ(last<Refused>(second).payload, "no GPU");
}

TEST_F(Gathering, ARefusalIsShownEvenIfNobodyElseComes) {
  Launcher& first = start("n1");
  act(first, msg::Refusal{"no GPU"});
  cluster.run(seconds(11));
  EXPECT_EQ(last<Refused>(first).payload, "no GPU");
  Launcher& orphan = start("n2");
  act(orphan, msg::Refusal{"no script"});
  cluster.run(seconds(11));
  EXPECT_EQ(last<Refused>(orphan).payload, "no script");
}

TEST_F(Gathering, AnUnfitLatecomerDoesNotEndARunningJob) {
  Launcher& first = join("n1");
  join("n2");
  Launcher& late = start("n3");
  act(late, msg::Refusal{"no GPU"});
  EXPECT_EQ(last<Refused>(late).payload, "no GPU");
  EXPECT_TRUE(first.alive && all<Stop>(first).empty());
}

TEST_F(Gathering, GroupsNodesByTheirFacts) {
  nodes(3, 3);
  act(start("n1"), Member::Join{"torch 2.8"});
  act(start("n2"), Member::Join{"torch 2.8"});
  Launcher& odd = start("n3");
  act(odd, Member::Join{"torch 2.1"});
  const auto groups = last<Started>(odd).facts;
  ASSERT_EQ(groups.size(), 2U);
  EXPECT_EQ(groups[0].count, 2);
  EXPECT_THAT(groups[1].hosts, testing::ElementsAre("n3"));
}

}  // namespace
}  // namespace ddprun::rdzv::simulation
