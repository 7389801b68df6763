#include "supervisor/stop_policy.h"

#include <gtest/gtest.h>

#include <csignal>
#include <random>

namespace ddprun {
namespace {

using namespace std::chrono_literals;
using Policy = StopPolicy;

struct EffectName {
  std::string operator()(const Policy::TellOthers&) const { return "tell"; }
  std::string operator()(const Policy::ClaimRanks&) const { return "claim"; }
  std::string operator()(const Policy::Inspect&) const { return "inspect"; }
  std::string operator()(const Policy::AskForStacks&) const { return "ask"; }
  std::string operator()(const Policy::SayWaiting&) const { return "say"; }
  std::string operator()(const Policy::Finish&) const { return "finish"; }
  std::string operator()(const Policy::SignalRanks& effect) const {
    return "signal" + std::to_string(effect.signal);
  }
  std::string operator()(const Policy::Sweep& effect) const {
    return "sweep" + std::to_string(effect.signal);
  }
};

struct PolicyRun {
  explicit PolicyRun(int ranks, bool only_node = true, bool restart_may_follow = false)
      : policy(ranks, only_node, 30s, restart_may_follow) {}

  std::string send(const Policy::Event& event) {
    std::string names;
    for (const auto& effect : policy.step(event, now)) {
      names += (names.empty() ? "" : " ") + std::visit(EffectName{}, effect);
    }
    return names;
  }
  std::string wait(std::chrono::milliseconds time) {
    now += time;
    return send(Policy::Tick{});
  }

  Policy policy;
  Policy::Instant now = Policy::Instant() + 1h;
};

constexpr Policy::RankEnded kSuccess{};
constexpr Policy::RankEnded kCulprit{true};
constexpr Policy::RankEnded kLostPeer{true, PeerError::lost_peer};
constexpr Policy::RankEnded kTimedOut{true, PeerError::timed_out};
constexpr Policy::Interrupted kCtrlC{SIGINT, true};

TEST(StopPolicy, SuccessLeavesDaemonsAlone) {
  PolicyRun run(2);
  EXPECT_EQ(run.send(kSuccess), "");
  EXPECT_FALSE(run.policy.deadline());
  EXPECT_EQ(run.send(kSuccess), "finish");
}

TEST(StopPolicy, CulpritStopsTheOthersAtOnce) {
  PolicyRun run(2);
  EXPECT_EQ(run.send(kCulprit), "tell claim signal15");
  EXPECT_EQ(run.send(kCulprit), "sweep15");
  EXPECT_EQ(run.send(Policy::Leftovers{}), "finish");
  EXPECT_FALSE(run.policy.deadline());
}

TEST(StopPolicy, AfterAWarningTheOthersGetTheirTimeToSave) {
  PolicyRun run(3);
  run.send(Policy::Warned{600s});
  EXPECT_EQ(run.send(Policy::RankEnded{.failed = true, .answers_warning = true}), "tell");
  EXPECT_EQ(run.send(kLostPeer), "");
  EXPECT_EQ(run.wait(599s), "say");
  EXPECT_FALSE(run.policy.inspecting());
}

TEST(StopPolicy, AnotherNodeMayAnswerAWarningBeforeItComesHere) {
  PolicyRun run(2);
  run.send(Policy::StopRequested{StopReason::warned});
  run.send(Policy::Warned{600s});
  EXPECT_EQ(run.wait(599s), "say");
  EXPECT_EQ(run.wait(1s), "claim inspect");
}

TEST(StopPolicy, TheGraceFitsTheSchedulersTime) {
  for (const auto& [limit, use_all, kill_after] :
       {std::tuple(7s, false, 7s), std::tuple(90s, false, 30s), std::tuple(90s, true, 90s)}) {
    PolicyRun run(1);
    run.send(Policy::Interrupted{SIGTERM});
    run.send(Policy::Inspected{});
    run.send(Policy::GraceLimited{run.now + limit, use_all});
    EXPECT_EQ(run.wait(kill_after - 1s), "say");
    EXPECT_EQ(run.wait(1s), "signal9");
  }
}

TEST(StopPolicy, VictimsWaitForTheCulprit) {
  PolicyRun run(4);
  EXPECT_EQ(run.send(kLostPeer), "tell");
  EXPECT_EQ(run.wait(2s), "");
  EXPECT_EQ(run.send(kLostPeer), "");
  EXPECT_EQ(run.send(kCulprit), "tell claim signal15");
}

TEST(StopPolicy, TheRankThatAllOthersLostGetsLongerToSpeak) {
  PolicyRun run(2);
  run.send(kLostPeer);
  EXPECT_EQ(run.wait(3s), "say");
  EXPECT_EQ(run.wait(12s), "claim inspect");
  EXPECT_EQ(run.send(Policy::Inspected{}), "signal15");
}

TEST(StopPolicy, StragglerIsAskedForItsStackBeforeItIsStopped) {
  PolicyRun run(2);
  run.send(kTimedOut);
  EXPECT_EQ(run.wait(3s), "claim inspect");
  EXPECT_EQ(run.send(Policy::Inspected{}), "ask");
  EXPECT_EQ(run.wait(2s), "signal15");
}

TEST(StopPolicy, RepeatedSigtermKeepsTheGracePeriod) {
  PolicyRun run(1);
  run.send(Policy::Interrupted{SIGTERM});
  EXPECT_EQ(run.send(Policy::Inspected{}), "signal15");
  EXPECT_EQ(run.wait(3s), "say");
  for (int i = 0; i < 3; ++i) EXPECT_EQ(run.send(Policy::Interrupted{SIGTERM}), "");
  EXPECT_EQ(run.wait(26999ms), "");
  EXPECT_EQ(run.wait(1ms), "signal9");
}

TEST(StopPolicy, SecondCtrlCEndsTheGracePeriod) {
  PolicyRun run(1);
  run.send(kCtrlC);
  EXPECT_EQ(run.send(Policy::Inspected{}), "signal2");
  run.wait(200ms);
  EXPECT_EQ(run.send(Policy::Interrupted{SIGINT, false}), "") << "a wrapper's copy of the first";
  EXPECT_EQ(run.send(kCtrlC), "ask");
  EXPECT_EQ(run.send(Policy::StacksReceived{}), "signal9");
}

TEST(StopPolicy, UnkillableRankIsGivenUp) {
  PolicyRun run(2);
  run.send(kCulprit);
  EXPECT_EQ(run.wait(30s), "say signal9");
  EXPECT_EQ(run.wait(10s), "sweep9 finish");
}

TEST(StopPolicy, RestartWaitsAMinuteForARankThatIsSlowToDie) {
  PolicyRun run(2, true, true);
  run.send(kCulprit);
  EXPECT_EQ(run.wait(30s), "say signal9");
  EXPECT_EQ(run.wait(59s), "say");
  EXPECT_EQ(run.wait(1s), "sweep9 finish");
}

TEST(StopPolicy, SignalEndsTheLongerWaitForADyingRank) {
  PolicyRun run(2, true, true);
  run.send(kCulprit);
  run.wait(30s);
  EXPECT_EQ(run.wait(20s), "say");
  run.send(Policy::Interrupted{SIGTERM});
  EXPECT_EQ(run.wait(0s), "sweep9 finish");
}

TEST(StopPolicy, StrayGetsASecondAfterTheLastWriterHasFinished) {
  PolicyRun run(1);
  run.send(kCulprit);
  run.wait(900ms);
  run.send(Policy::Leftovers{2, true});
  EXPECT_EQ(run.wait(20s), "");
  run.send(Policy::Leftovers{2, true});
  run.send(Policy::Leftovers{1, false});
  EXPECT_EQ(run.wait(999ms), "");
  EXPECT_EQ(run.wait(1ms), "sweep9");
}

TEST(StopPolicy, ChildSignalledWithItsRankKeepsTheWholeGracePeriod) {
  PolicyRun run(1);
  run.send(Policy::Interrupted{SIGTERM});
  run.send(Policy::Inspected{});
  run.send(kCulprit);
  run.send(Policy::Leftovers{1, true});
  EXPECT_EQ(run.wait(29s), "say");
  EXPECT_EQ(run.wait(1s), "sweep9");
}

TEST(StopPolicy, RankKilledBySigtermLeavesTimeForOurOwn) {
  PolicyRun run(1);
  run.send(Policy::RankEnded{true, PeerError::none, true});
  EXPECT_EQ(run.send(Policy::Leftovers{}), "");
  EXPECT_EQ(run.send(Policy::Interrupted{SIGTERM}), "finish");
}

TEST(StopPolicy, AnyTroubleEndsInExactlyOneFinishWithoutFurtherHelp) {
  for (unsigned seed = 0; seed < 3000; ++seed) {
    std::mt19937 random(seed);
    const auto below = [&](int bound) { return static_cast<int>(random() % bound); };
    int alive = 1 + below(4);
    PolicyRun run(alive, below(2) == 0, below(2) == 0);
    std::string all = run.send(Policy::StopRequested{static_cast<StopReason>(below(4))});
    for (int events = below(12); events > 0; --events) {
      const Policy::Event others[] = {
          Policy::StopRequested{static_cast<StopReason>(below(4))},
          Policy::Interrupted{below(2) == 0 ? SIGINT : SIGTERM, below(2) == 0},
          Policy::Inspected{},
          Policy::StacksReceived{},
          Policy::Leftovers{below(2), below(2) == 0},
          Policy::Tick{}};
      run.now += std::chrono::milliseconds(below(4000));
      const bool rank_ends = alive > 0 && below(3) == 0;
      alive -= rank_ends ? 1 : 0;
      const Policy::RankEnded ended{below(2) == 0, static_cast<PeerError>(below(3)), below(4) == 0};
      all += " " + run.send(rank_ends ? Policy::Event(ended) : others[below(6)]);
    }
    for (int ticks = 0; const auto deadline = run.policy.deadline(); ++ticks) {
      ASSERT_LT(ticks, 20) << "seed " << seed;
      run.now = std::max(run.now, *deadline);
      all += " " + run.send(Policy::Tick{});
    }
    ASSERT_NE(all.find("finish"), std::string::npos) << "seed " << seed << ": " << all;
    EXPECT_EQ(all.find("finish"), all.rfind("finish")) << "seed " << seed;
    EXPECT_TRUE(alive == 0 || all.find("signal9") != std::string::npos) << "seed " << seed;
    EXPECT_NE(all.find("sweep"), std::string::npos) << "seed " << seed;
  }
}

}  // namespace
}  // namespace ddprun
