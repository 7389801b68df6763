#include "launcher/watch/watch_policy.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/unit/diagnosis/records.h"

namespace ddprun::records {
namespace {

using testing::ElementsAre;

/// Two nodes of one rank each, with the default patience, five seconds a turn.
class WatchTranscript : public testing::Test {
 protected:
  /// What is announced until the job has stood still for so long, each with its minute.
  std::vector<std::string> stand_still_until(double seconds) {
    std::vector<std::string> said;
    for (; still_for <= seconds; still_for += 5) {
      WatchPolicy::Turn turn{.now = now_ += 5};
      for (int node = 0; node < 2; ++node) {
        NodeLook look{call_.turn, call_.turn > 0, now_, node, 1, still_for};
        if (call_.question) look.answer = {call_.question->number, {replies[node]}};
        if (node == 0 || !second_has_finished) looks_[node] = encode_look(look);
        turn.looks.push_back({"host", node, looks_[node]});
      }
      call_ = *decode_call(encode_call(policy_.step(turn)));
      for (const Finding& finding : call_.findings) {
        said.push_back(finding.id + " of " + std::to_string(finding.rank.value_or(-1)) +
                       " in minute " + std::to_string(static_cast<int>(still_for / 60)));
      }
      if (call_.stall_lasted) said.emplace_back("moves");
    }
    return said;
  }

  RankReply replies[2] = {{0, in({world({open(6)})})}, {1, in({world({done(5)})})}};
  double still_for = 0;
  bool second_has_finished = false;

 private:
  WatchPolicy policy_{WatchSpec{}, built_in_catalogue()};
  WatchCall call_;
  std::string looks_[2];
  double now_ = 0;
};

TEST_F(WatchTranscript, AStallIsAnnouncedOnceAndSoIsItsEnd) {
  EXPECT_THAT(stand_still_until(3000), ElementsAre("stall of 1 in minute 5"));
  still_for = 0;
  EXPECT_THAT(stand_still_until(400), ElementsAre("moves", "stall of 1 in minute 5"));
}

TEST_F(WatchTranscript, APauseInWhichNoRankWaitsIsNoStall) {
  replies[0].record = replies[1].record;
  EXPECT_THAT(stand_still_until(3000), ElementsAre());
}

TEST_F(WatchTranscript, ARankThatWorksIsSparedUntilTheTimeoutIsNear) {
  replies[1].is_working = true;
  EXPECT_THAT(stand_still_until(470), ElementsAre());
  EXPECT_THAT(stand_still_until(600), ElementsAre("stall of 1 in minute 8"));
}

TEST_F(WatchTranscript, AWaitThatEndsUnannouncedEndsInSilence) {
  replies[1].is_working = true;
  stand_still_until(400);
  still_for = 0;
  EXPECT_THAT(stand_still_until(100), ElementsAre());
}

TEST_F(WatchTranscript, ANodeThatHasFinishedDoesNotHideTheStallThatItLeft) {
  stand_still_until(20);
  second_has_finished = true;
  EXPECT_THAT(stand_still_until(400), ElementsAre("stall of 1 in minute 5"));
}

}  // namespace
}  // namespace ddprun::records
