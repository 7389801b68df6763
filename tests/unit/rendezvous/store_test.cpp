#include "rendezvous/store/store.h"

#include <gmock/gmock.h>

#include <map>

#include "tests/unit/rendezvous/store_requests.h"

namespace ddprun::rdzv::requests {
namespace {

class StoreTest : public testing::Test {
 protected:
  using Answers = std::map<Store::ClientId, std::string>;

  Answers ask(Store::ClientId client, StoreOp op, std::vector<std::string> strings = {},
              int64_t number = 0) {
    replies.clear();
    offence = store.apply(client, {op, std::move(strings), number}, now, replies);
    Answers answers;
    for (const auto& reply : replies)
      answers[reply.client] += reply.bytes + (reply.value ? *reply.value : "");
    return answers;
  }

  const std::string go{'\0'};
  Store store{4096};
  Instant now{};
  std::vector<Store::Reply> replies;
  std::optional<Note> offence;
};

TEST_F(StoreTest, AWaitEndsWhenItsLastKeyAppears) {
  EXPECT_EQ(ask(1, StoreOp::wait, {"a", "b", "a"}), Answers());
  EXPECT_EQ(ask(2, StoreOp::wait, {"a"}), Answers());
  EXPECT_EQ(ask(3, StoreOp::set, {"a", "1"}), (Answers{{2, go}}));
  EXPECT_EQ(ask(3, StoreOp::add, {"b"}, 5), (Answers{{1, go}, {3, u64(5)}}));
  EXPECT_FALSE(store.has_waiters());
}

TEST_F(StoreTest, AWaitThatWasGivenUpIsNeverAnswered) {
  for (const int client : {1, 2, 3}) ask(client, StoreOp::wait, {"a"});
  EXPECT_EQ(ask(1, StoreOp::cancel_wait), (Answers{{1, "\x01"}}));
  ask(2, StoreOp::count_keys);  // torch 1.x just goes on
  store.forget(3);
  EXPECT_EQ(ask(4, StoreOp::set, {"a", "1"}), Answers());
}

TEST_F(StoreTest, CompareSetAnswersWithTheExpectedValueForAnAbsentKey) {
  EXPECT_EQ(ask(1, StoreOp::compare_set, {"k", "wrong", "a"})[1], text("wrong"));
  EXPECT_EQ(ask(1, StoreOp::check, {"k"})[1], "\x01");
  EXPECT_EQ(ask(1, StoreOp::compare_set, {"k", "", "b"})[1], text("b"));
  EXPECT_EQ(ask(1, StoreOp::compare_set, {"k", "", "c"})[1], text("b"));
  EXPECT_EQ(ask(1, StoreOp::compare_set, {"k", "b", "d"})[1], text("d"));
}

TEST_F(StoreTest, CountersAreDecimalText) {
  ask(1, StoreOp::set, {"n", "40"});
  EXPECT_EQ(ask(1, StoreOp::add, {"n"}, -42)[1], u64(-2));
  EXPECT_EQ(ask(1, StoreOp::get, {"n"})[1], text("-2"));
  ask(1, StoreOp::set, {"n", "many"});
  ask(1, StoreOp::add, {"n"}, 1);
  EXPECT_EQ(offence, Note{Topic::not_a_number});
}

TEST_F(StoreTest, ABarrierOpensForAllAtItsSize) {
  EXPECT_EQ(ask(1, StoreOp::barrier, {"gate"}, 3), Answers());
  EXPECT_EQ(ask(2, StoreOp::barrier, {"gate"}, 3), Answers());
  EXPECT_EQ(ask(3, StoreOp::barrier, {"gate"}, 3), (Answers{{1, go}, {2, go}, {3, go}}));
}

TEST_F(StoreTest, APushWakesOnlyTheLongestWaiter) {
  ask(2, StoreOp::wait, {"q"});
  ask(1, StoreOp::wait, {"q"});
  EXPECT_EQ(ask(3, StoreOp::queue_push, {"q", "x"}), (Answers{{2, go}}));
  EXPECT_EQ(ask(2, StoreOp::queue_pop, {"q"})[2], u64(1) + text("x"));
  EXPECT_EQ(ask(2, StoreOp::queue_pop, {"q"})[2], u64(0));
  EXPECT_EQ(ask(2, StoreOp::check, {"q"})[2], "\x01");
}

TEST_F(StoreTest, AnAppendLeavesAReplyOnItsWayAlone) {
  ask(1, StoreOp::append, {"k", "ab"});
  ask(1, StoreOp::get, {"k"});
  const auto on_its_way = replies.at(0).value;
  ask(1, StoreOp::append, {"k", "c"});
  EXPECT_EQ(*on_its_way, "ab");
  EXPECT_EQ(ask(1, StoreOp::multi_get, {"k", "absent"})[1], text("abc") + text(""));
}

TEST_F(StoreTest, DeletingMakesRoomInAFullStore) {
  const std::string big(3000, 'x');
  ask(1, StoreOp::set, {"a", big});
  ask(1, StoreOp::set, {"b", big});
  EXPECT_TRUE(offence);
  EXPECT_EQ(ask(1, StoreOp::delete_key, {"a"})[1], u64(1));
  ask(1, StoreOp::set, {"b", big});
  EXPECT_FALSE(offence);
  EXPECT_EQ(ask(1, StoreOp::list_keys)[1], u64(1) + text("b"));
}

TEST_F(StoreTest, KnowsWhoHasWaitedLongest) {
  EXPECT_EQ(store.waiting_since(), kNever);
  ask(1, StoreOp::wait, {"a"});
  now += Duration(5);
  ask(2, StoreOp::barrier, {"gate"}, 2);
  EXPECT_EQ(store.waiting_since(), Instant());
  store.forget(1);
  EXPECT_EQ(store.waiting_since(), now);
  EXPECT_THAT(store.waiting_clients(), testing::ElementsAre(2));
}

}  // namespace
}  // namespace ddprun::rdzv::requests
