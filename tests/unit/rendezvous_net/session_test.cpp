#include <filesystem>

#include "rendezvous/protocol/wire.h"
#include "tests/unit/rendezvous/store_requests.h"
#include "tests/unit/rendezvous_net/live_job.h"

namespace ddprun::rdzv::requests {
namespace {

using OneNode = LiveJob;
using TwoNodes = LiveJob;

TEST_F(OneNode, GetsAnEmptyStoreEachRoundAndNeedsNoThreadOrTimer) {
  Config config = alone();
  config.max_restarts = 1;
  Node& node = join(config);
  EXPECT_TRUE(node.unread.empty()) << "a notice came from inside a call";
  const Assignment first = next<Started>(node).assignment;
  EXPECT_EQ(first.master_addr, "127.0.0.1");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}), 1);
  io.poll();
  EXPECT_EQ(io.run_for(Duration(100)), 0U);

  const std::string add = greeting() + op(StoreOp::add) + text("n") + u64(1);
  Client& old_client = connect(first.master_port);
  EXPECT_EQ(exchange(old_client, add, 8), u64(1));
  node.session->finish({.payload = "evidence"});
  EXPECT_EQ(next<Judge>(node).results.at(0).payload, "evidence");
  node.session->decide("verdict", true);
  EXPECT_EQ(next<Decided>(node).next, Decided::Next::restart);
  node.session->join("");
  const Assignment second = next<Started>(node).assignment;
  EXPECT_EQ(second.restart_count, 1);
  EXPECT_EQ(exchange(connect(second.master_port), add, 8), u64(1));
  run_until([&] { return old_client.closed; });
}

TEST_F(OneNode, ABusyPortIsNamed) {
  Listener holder(io, {});
  ASSERT_FALSE(holder.open(port));
  Config config = pair(0);
  config.min_nodes = config.max_nodes = 1;
  const Problem problem = next<Failed>(join(config)).problem;
  EXPECT_EQ(finding_from(problem).id, "port-in-use");
  EXPECT_EQ(problem.what.port, port);
}

TEST_F(OneNode, TakesAnotherPortIfThePreferredOneIsBusy) {
  Config config = alone();
  config.preferred_store_port = port;
  EXPECT_EQ(next<Started>(join(config)).assignment.master_port, port);
  EXPECT_NE(next<Started>(join(config)).assignment.master_port, port);
}

TEST_F(OneNode, LeavesThePortToRankZeroWhenTheStoreIsNotShared) {
  Config config = alone();
  config.share_store = false;
  const Assignment assignment = next<Started>(join(config)).assignment;
  EXPECT_FALSE(assignment.launcher_serves_store);
  EXPECT_FALSE(Listener(io, {}).open(assignment.master_port));
}

TEST_F(OneNode, AnswersAFloodOfLargeRequestsInOrder) {
  Client& client = connect(next<Started>(join(alone())).assignment.master_port);
  const std::string value(3 << 20, 'v');
  std::string requests = greeting() + op(StoreOp::set) + text("k") + text(value);
  std::string expected;
  for (int i = 1; i <= 8; ++i) {
    requests += op(StoreOp::get) + text("k") + op(StoreOp::add) + text("n") + u64(1);
    expected += text(value) + u64(i);
  }
  EXPECT_TRUE(exchange(client, requests, expected.size()) == expected);
}

TEST_F(OneNode, MayBeDestroyedFromItsOwnNotice) {
  std::optional<Session> session;
  session.emplace(io, alone(), [&](const Notice&) { session.reset(); });
  session->join("");
  session->announce("never delivered");
  io.run();
  EXPECT_FALSE(session);
}

TEST_F(TwoNodes, CarryTheLargestPayloadsAndDeliverTheVerdictBeforeClosing) {
  Node& second = join(pair(1));
  Node& first = join(pair(0));
  EXPECT_EQ(next<Started>(second).assignment.master_port, port);
  const std::string payload(kMaxPayloadBytes, 'x');
  second.session->fail(payload);
  second.session->finish({.payload = payload});
  EXPECT_TRUE(next<Stop>(first).payload == payload);
  first.session->finish({});
  EXPECT_TRUE(next<Judge>(first).results.at(1).payload == payload);
  first.session->decide(payload, true);
  first.session->close([&] { first.session.reset(); });
  run_until([&] { return !first.session; });
  EXPECT_TRUE(next<Decided>(second).payload == payload);
}

TEST_F(TwoNodes, BothHearWhichClientWaitsInTheStore) {
  Config config = pair(0);
  config.timeouts.store_stall = Duration(20);
  Node& first = join(config);
  Node& second = join(pair(1));
  next<Started>(second);
  Client& waiter = connect(port);
  waiter.connection->send(greeting() + op(StoreOp::wait) + u64(1) + text("never"));
  for (Node* node : {&first, &second}) {
    EXPECT_THAT(next<StoreStalled>(*node).waiting_ports,
                testing::ElementsAre(waiter.connection->local().port()));
  }
}

TEST_F(TwoNodes, TheC10dEndpointServesAStoreToo) {
  Config config = pair(0);
  config.backend = Backend::c10d;
  join(config);
  EXPECT_NE(next<Started>(join(config)).assignment.master_port, port);
  EXPECT_EQ(exchange(connect(port), greeting() + op(StoreOp::add) + text("/n") + u64(3), 8),
            u64(3));
}

TEST_F(TwoNodes, NeedTheSameToken) {
  const auto with_token = [&](int rank, const char* token) {
    Config config = pair(rank);
    config.token = token;
    return config;
  };
  Node& first = join(with_token(0, "right"));
  EXPECT_THAT(finding_from(next<Failed>(join(with_token(1, "wrong"))).problem).summary,
              HasSubstr("different DDPRUN_TOKEN"));
  EXPECT_THAT(describe(next<Say>(first)), HasSubstr("different DDPRUN_TOKEN"));
  EXPECT_THAT(finding_from(next<Failed>(join(with_token(1, ""))).problem).summary,
              HasSubstr("has DDPRUN_TOKEN set"));
  EXPECT_EQ(next<Started>(join(with_token(1, "right"))).assignment.node_count, 2);
}

TEST_F(TwoNodes, AnotherProtocolVersionIsNamed) {
  Node& first = join(pair(0));
  Client& future = connect(port);
  const std::string card = '\x63' + std::string(25, '\0');
  EXPECT_THAT(exchange(future, std::string(kLauncherKnock) + card, 30),
              testing::StartsWith("ddpr\x02"));
  EXPECT_THAT(describe(next<Say>(first)), HasSubstr("speaks version 99"));
}

TEST_F(TwoNodes, ASecondNodeZeroOnTheSameMachineIsNamed) {
  Node& first = join(pair(0));
  EXPECT_THAT(finding_from(next<Failed>(join(pair(0))).problem).summary,
              HasSubstr("node rank 0 is used twice"));
  EXPECT_THAT(describe(next<Say>(first)), HasSubstr("node rank 0 is used twice"));
}

TEST_F(TwoNodes, TwoStepsThatDerivedTheSamePortDoNotMeet) {
  const uint16_t second_choice = find_free_port();
  const auto of_step = [&](int rank, const char* step) {
    Config config = pair(rank);
    config.endpoints.push_back({"127.0.0.1", second_choice});
    config.scheduler_step = step;
    return config;
  };
  join(of_step(0, "a"));
  join(of_step(0, "b"));
  EXPECT_EQ(next<Started>(join(of_step(1, "b"))).assignment.master_port, second_choice);
  EXPECT_EQ(next<Started>(join(of_step(1, "a"))).assignment.master_port, port);
}

TEST_F(TwoNodes, ATimeoutSaysThatTheConnectionWasRefused) {
  Config config = pair(1);
  config.timeouts.join = Duration(500);
  const Finding problem = finding_from(next<Failed>(join(config)).problem);
  EXPECT_EQ(problem.id, "rendezvous-timeout");
  EXPECT_THAT(problem.summary, HasSubstr("refused the connection"));
}

}  // namespace
}  // namespace ddprun::rdzv::requests
