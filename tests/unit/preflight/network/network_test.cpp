#include <gmock/gmock.h>

#include "launcher/preflight/network/node_pairs.h"
#include "launcher/preflight/network/paths.h"
#include "launcher/preflight/network/traits.h"

namespace ddprun::preflight {
namespace {

using testing::HasSubstr;

TEST(NetworkAddresses, AreChosenAsTheLibrariesChooseThem) {
  const std::vector<Interface> all = {{"lo", "127.0.0.1"},
                                      {"docker0", "172.17.0.1"},
                                      {"eth0", "10.0.0.1"},
                                      {"ib0", "10.1.0.1", 0, false},
                                      {"ib1", "10.2.0.1"}};
  EXPECT_EQ(nccl_interface(all, {}).value().name, "ib1");
  EXPECT_EQ(nccl_interface({all.begin(), all.begin() + 3}, {}).value().name, "eth0");
  EXPECT_EQ(nccl_interface(all, {{"NCCL_SOCKET_IFNAME", "^lo"}}).value().name, "docker0");
  EXPECT_FALSE(nccl_interface(all, {{"NCCL_SOCKET_IFNAME", "=eth"}}));
  EXPECT_EQ(gloo_interfaces(all, {}, {"203.0.113.1", "10.0.0.1"}).at(0).name, "eth0");
  EXPECT_EQ(gloo_interfaces(all, {}, {"127.0.1.1"}).at(0).address, "127.0.1.1");
  EXPECT_TRUE(gloo_interfaces(all, {}, {}).at(0).is_loopback());
  EXPECT_EQ(gloo_interfaces(all, {{"GLOO_SOCKET_IFNAME", "eth0,ib1"}}, {}).size(), 2U);
}

TEST(NetworkPeers, AreTwoForEachMachineHoweverLargeTheJob) {
  std::vector<NodeNetwork> nodes(2000, {.port = 1});
  for (size_t i = 0; i < nodes.size(); ++i) nodes[i].machine = std::to_string(i / 2);
  const auto peers = choose_peers(nodes);
  for (size_t i = 0; i < nodes.size(); ++i) ASSERT_EQ(peers[i].size(), i % 2 == 0 ? 2U : 0U);
  EXPECT_THAT(peers[0], testing::ElementsAre(2, 1998));
  EXPECT_TRUE(choose_peers({nodes[0], nodes[1]})[0].empty());
}

TEST(NetworkPaths, ToANodeThatHasExitedDoNotCount) {
  const NodePaths first{"n1", {{1, "n2", {"gloo", {"eth0", "10.0.0.2"}}, PathTrouble::blocked}}};
  EXPECT_EQ(judge_paths({first, NodePaths{"n2"}}).size(), 1U);
  EXPECT_TRUE(judge_paths({first, std::nullopt}).empty());
}

TEST(NodeTraits, NameTheOddNodeAndSkipWhatIsUnknown) {
  const std::string usual = trait_line("the locked-memory limit", "unlimited");
  const auto findings = compare_traits(
      {{usual + trait_line("torch", "2.8"), {"n1", "n2"}, 9},
       {usual + trait_line("torch", "2.1") + trait_line("NCCL_ALGO", "Tree"), {"n3"}, 1},
       {trait_line("--max-restarts", "0"), {"unchecked"}, 1}});
  ASSERT_EQ(findings.size(), 2U);
  EXPECT_EQ(findings[0].summary,
            "n3 differs from the other nodes in torch: 2.1 on n3; 2.8 on n1, n2 and 7 more");
  EXPECT_THAT(findings[1].summary, HasSubstr("NCCL_ALGO: Tree on n3; unset on n1"));
}

TEST(NodePairs, SingleOutAnyOneBadOrSlowNode) {
  for (int nodes = 3; nodes <= 9; ++nodes) {
    std::vector<std::string> hosts(nodes);
    for (int node = 0; node < nodes; ++node) hosts[node] = "n" + std::to_string(node);
    for (int bad = 0; bad < nodes; ++bad) {
      std::vector<std::vector<PairResult>> failing(nodes);
      std::vector<std::vector<PairResult>> slow(nodes);
      for (int round = 0; round < count_pair_rounds(nodes); ++round) {
        for (int node = 0; node < nodes; ++node) {
          const auto partner = partner_in_round(node, nodes, round);
          if (!partner) continue;
          ASSERT_EQ(partner_in_round(*partner, nodes, round), node);
          const bool hit = node == bad || partner == bad;
          failing[node].push_back({*partner, hit ? "it hung" : "", hit ? 0 : 9e9});
          slow[node].push_back({*partner, "", hit ? 1e9 : 9e9});
        }
      }
      EXPECT_EQ(judge_pairs(hosts, failing).host, hosts[bad]) << nodes;
      // The middle one of three is in every pair, so no pair is faster.
      EXPECT_EQ(judge_pairs(hosts, slow).host, nodes == 3 && bad == 1 ? "" : hosts[bad]) << nodes;
    }
  }
}

TEST(NodePairs, BlameNeitherOfTwo) {
  const Finding finding = judge_pairs({"n0", "n1"}, {{{1, "it hung"}}, {{0, "it hung"}}});
  EXPECT_EQ(finding.severity, Severity::error);
  EXPECT_EQ(finding.host, "");
}

}  // namespace
}  // namespace ddprun::preflight
