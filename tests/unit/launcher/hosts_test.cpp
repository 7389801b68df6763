#include <gmock/gmock.h>

#include <random>

#include "launcher/hosts/frames.h"
#include "launcher/hosts/host_plan.h"

namespace ddprun::hosts {
namespace {

std::vector<Host> hosts_in(const std::string& text) {
  const auto hosts = parse_host_file(text);
  EXPECT_TRUE(hosts) << hosts.error().message;
  return hosts ? *hosts : std::vector<Host>{};
}

TEST(HostFile, ReadsTheSameHoweverItWasSaved) {
  for (const char* text : {
           "n1 slots=1\nn2 slots=2\n",
           "\ufeff# two\r\nn1 slots=1\r\n\r\nn2 slots=2",
           "n1 slots=1\rn2 slots=2\r",
           "  n1\tslots = 1 # first\nn2\u00a0Slots=2 max_slots=8  \n",
           "n1 slots=1\nspare slots=0\n#n3 slots=8\nn2 slots=2\n",
           "n1 slots=1\nn2\nn2\n",
       }) {
    EXPECT_EQ(hosts_in(text), (std::vector<Host>{{"n1", 1}, {"n2", 2}})) << text;
  }
}

TEST(HostFile, TakesUsersAddressesAndPorts) {
  EXPECT_EQ(hosts_in("me@n1\nfd00::2 slots=2\nbox port=22\nbox port=23"),
            (std::vector<Host>{{"me@n1"}, {"fd00::2", 2}, {"box", {}, 22}, {"box", {}, 23}}));
}

TEST(HostFile, NamesTheLineThatItCannotRead) {
  std::string many;
  for (size_t i = 0; i <= kMaxHosts; ++i) many += "n" + std::to_string(i) + "\n";
  for (const auto& [text, words] : std::initializer_list<std::pair<std::string, const char*>>{
           {"n1\nn2 8", "line 2: '8' is not understood"},
           {"n1 n2", "line 1: 'n2' is not understood"},
           {"n1:8", "could give slots or a port"},
           {"n1 slots=", "needs a whole number"},
           {"n1 slots=-1", "needs a whole number"},
           {"n1,slots=2", "is not a host's name"},
           {"-v", "is not a host's name"},
           {"n1;true", "is not a host's name"},
           {"n1 slots=2\r\nn1 slots=2", "line 2: n1 is listed twice"},
           {"# none\n", "lists no host"},
           {std::string("n\0001\0", 4), "UTF-16"},
           {many, "more than 1024 hosts"}}) {
    const auto hosts = parse_host_file(text);
    ASSERT_FALSE(hosts) << text;
    EXPECT_THAT(hosts.error().message, testing::HasSubstr(words));
  }
}

TEST(HostPlan, FindsAnAddressOfNodeZeroThatOthersCanUse) {
  const HostFacts second{"b", "10.0.0.2", "10.0.0.9"};
  EXPECT_EQ(choose_master_address({{"a", "10.0.0.1", "10.0.0.9"}, second}, "desk"), "10.0.0.1");
  EXPECT_EQ(choose_master_address({{"a"}, second}, "a"), "10.0.0.9");
  EXPECT_EQ(choose_master_address({{"a", "127.0.1.1", "127.0.0.1"}, second}, "a"), "10.0.0.9");
  EXPECT_EQ(choose_master_address({{"a", "127.0.0.1", "127.0.0.1"}, second}, "desk"), "a");
  EXPECT_EQ(choose_master_address({{"a"}}, "a"), "127.0.0.1");
}

TEST(HostPlan, CarriesNoGpuListThatFitsOnlyThisMachine) {
  const Environment numbers = {{"CUDA_VISIBLE_DEVICES", "2,3"}};
  EXPECT_EQ(carried_variables(numbers, ""), numbers);
  EXPECT_EQ(carried_variables({{"CUDA_VISIBLE_DEVICES", "GPU-1f"}, {"HOME", "/h"}}, ""),
            Environment{});
}

TEST(Frames, ArriveWholeHoweverTheyAreCut) {
  std::mt19937 random(1);
  std::vector<std::string> sent(200);
  std::string bytes;
  for (std::string& payload : sent) {
    payload.resize(random() % 300);
    for (char& byte : payload) byte = static_cast<char>(random());
    bytes += Frame{Frame::Kind::out, payload}.encode();
  }
  FrameReader reader;
  std::vector<std::string> received;
  for (size_t at = 0, size = 0; at < bytes.size(); at += size) {
    size = random() % 400;
    reader.add(std::string_view(bytes).substr(at, size));
    while (const auto frame = reader.next()) received.push_back(frame->payload);
  }
  EXPECT_EQ(received, sent);
  reader.add("You have new mail.\n");
  EXPECT_FALSE(reader.next());
  EXPECT_TRUE(reader.broken());
}

}  // namespace
}  // namespace ddprun::hosts
