#include "launcher/spec/rendezvous_plan.h"

#include <gmock/gmock.h>

#include "rendezvous/protocol/names.h"

namespace ddprun {
namespace {

class PlanFromFlags : public testing::Test {
 protected:
  static RendezvousPlan plan(const RendezvousFlags& flags, const Environment& environment = {}) {
    const auto result = plan_rendezvous(flags, environment, "here");
    if (!result) throw std::runtime_error(result.error().message);
    return *result;
  }
  static std::string error(const RendezvousFlags& flags) {
    const auto result = plan_rendezvous(flags, {}, "here");
    return result ? "accepted" : result.error().message;
  }
  static std::string endpoint(const RendezvousFlags& flags) {
    return rdzv::to_text(plan(flags).config.endpoints.at(0));
  }
};

TEST_F(PlanFromFlags, OneNodeWithoutAPortIsStandalone) {
  const auto config = plan({.id = "mine", .node_rank = 3, .master_addr = "elsewhere"}).config;
  EXPECT_TRUE(config.endpoints.empty());
  EXPECT_EQ(config.run_id.size(), 36U);
  EXPECT_EQ(plan({.id = "mine", .master_port = 1234}).config.run_id, "mine");
  EXPECT_EQ(plan({.nnodes = "1:4", .backend = "plug-in", .standalone = true}).config.max_nodes, 1);
}

TEST_F(PlanFromFlags, AStaticRendezvousSaysThatItIgnoresARange) {
  EXPECT_THAT(plan({.nnodes = "1:2"}).config.waiting_hint, testing::HasSubstr("c10d or etcd"));
  EXPECT_EQ(plan({.nnodes = "2", .endpoint = "head:1"}).config.waiting_hint, "");
  EXPECT_EQ(plan({.nnodes = "1:2", .backend = "c10d", .endpoint = "head"}).config.waiting_hint, "");
}

TEST_F(PlanFromFlags, SeveralNodesThatWaitOnLoopbackAreToldSo) {
  EXPECT_THAT(plan({.nnodes = "2"}).config.waiting_hint, testing::HasSubstr("is loopback"));
  EXPECT_THAT(plan({.nnodes = "2", .backend = "c10d"}).config.waiting_hint,
              testing::HasSubstr("localhost is loopback"));
}

TEST_F(PlanFromFlags, EndpointsHaveTorchrunsDefaults) {
  EXPECT_EQ(endpoint({.nnodes = "2"}), "127.0.0.1:29500");
  EXPECT_EQ(endpoint({.nnodes = "2", .master_addr = "fd00::1"}), "[fd00::1]:29500");
  EXPECT_EQ(endpoint({.endpoint = "[::1]:7", .master_port = 8}), "[::1]:7");
  EXPECT_EQ(endpoint({.nnodes = "2", .backend = "c10d"}), "localhost:29400");
  EXPECT_EQ(endpoint({.nnodes = "2", .backend = "c10d", .endpoint = "[fd00::1]"}),
            "[fd00::1]:29400");
  EXPECT_EQ(endpoint({.backend = "etcd-v2", .endpoint = "a,b:1"}), "a:2379");
}

TEST_F(PlanFromFlags, StaticRendezvousTakesTheLargerNodeCount) {
  EXPECT_EQ(plan({.nnodes = "1:3"}).config.min_nodes, 3);
}

TEST_F(PlanFromFlags, ConfKeysBelongToTheirBackend) {
  using std::chrono::seconds;
  const std::string conf = " timeout = 7 ,join_timeout=5,unknown=1";
  EXPECT_EQ(plan({.nnodes = "2", .conf = conf}).config.timeouts.join, seconds(7));
  EXPECT_EQ(plan({.nnodes = "2", .backend = "c10d", .conf = conf}).config.timeouts.join,
            seconds(5));
  const auto c10d =
      plan(
          {.nnodes = "2", .backend = "c10d", .conf = "timeout=7,keep_alive_interval=2,is_host=Yes"})
          .config;
  EXPECT_EQ(c10d.timeouts.join, seconds(600));
  EXPECT_EQ(c10d.timeouts.silence_warning, seconds(6));
  EXPECT_EQ(c10d.timeouts.silence_limit, seconds(24));
  EXPECT_EQ(c10d.is_host, true);
  const auto etcd =
      plan({.backend = "etcd", .conf = "protocol=https,cacert=ca,ssl_cert=c,key=k"}).config.etcd;
  EXPECT_TRUE(etcd.tls);
  EXPECT_EQ(etcd.ca_file + etcd.cert_file + etcd.key_file, "cack");
}

TEST_F(PlanFromFlags, BadValuesAreNamed) {
  using testing::HasSubstr;
  for (const char* nnodes : {"", "0", "3:2", "1:2:3", "two", "100001", "99999999999"}) {
    EXPECT_THAT(error({.nnodes = nnodes}), HasSubstr("--nnodes")) << nnodes;
  }
  for (const char* address : {"host", "host:", "host:65536", ":1", "a b:1", "tcp://host:1"}) {
    EXPECT_THAT(error({.endpoint = address}), HasSubstr(address));
  }
  for (const char* conf :
       {"a", "a=", "=b", "timeout=soon", "timeout=-1", "timeout=nan", "keep_alive_interval=0"}) {
    EXPECT_THAT(error({.conf = conf}), HasSubstr("--rdzv-conf")) << conf;
  }
  EXPECT_THAT(error({.backend = "zeus"}), HasSubstr("Python plug-ins are not supported"));
  EXPECT_THAT(error({.nnodes = "2", .node_rank = 2}), HasSubstr("--node-rank 2 is outside 0 to 1"));
  EXPECT_THAT(error({.nnodes = "2", .master_port = 0}), HasSubstr("other nodes cannot know"));
  EXPECT_THAT(error({.nnodes = "2", .standalone = true}),
              HasSubstr("--standalone is for one node"));
  EXPECT_THAT(error({.nnodes = "2", .backend = "c10d", .conf = "store_type=file"}),
              HasSubstr("store_type"));
}

TEST_F(PlanFromFlags, OlderTorchGetsTheStoreItsTorchrunWouldGive) {
  const auto fitted = [](const RendezvousFlags& flags, int major, int minor) {
    RendezvousPlan result = plan(flags);
    fit_to_torch(result, major, minor);
    return result.config;
  };
  EXPECT_EQ(fitted({}, 2, 8).preferred_store_port, 29500);
  EXPECT_EQ(fitted({}, 2, 14).preferred_store_port, 0);
  EXPECT_TRUE(fitted({}, 1, 11).torch_1_store && fitted({}, 1, 11).share_store);
  EXPECT_FALSE(fitted({.standalone = true}, 2, 1).share_store);
  EXPECT_TRUE(fitted({.standalone = true}, 2, 8).share_store);
}

TEST(CommandDigest, LeavesOutTheNodesNameAndWithAnIdItsUserAndFolder) {
  const auto on = [](const std::string& host, const std::string& argument, const char* origin,
                     const char* id) {
    return digest_command({"train.py", argument}, origin, {.run_id = id, .host_name = host});
  };
  const rdzv::Command first = on("n1.site", "--log=n1", "a", "none");
  EXPECT_EQ(on("n2.site", "--log=n2", "a", "none").mark.on_any_host, first.mark.on_any_host);
  EXPECT_EQ(on("n2.site", "--log=n1", "a", "none").mark.exact, first.mark.exact);
  EXPECT_NE(on("n1.site", "--log=x", "a", "none").mark.on_any_host, first.mark.on_any_host);
  EXPECT_NE(on("n1.site", "--log=n1", "b", "none").mark.exact, first.mark.exact);
  EXPECT_EQ(on("n1", "", "a", "job").mark.exact, on("n1", "", "b", "job").mark.exact);
}

}  // namespace
}  // namespace ddprun
