#include "supervisor/os/worker.h"

#include <gtest/gtest.h>

#include <future>
#include <stdexcept>
#include <thread>

namespace ddprun::os {
namespace {

using namespace std::chrono_literals;

struct WorkerTest : testing::Test {
  std::optional<int> result_of(std::function<int()> work, std::optional<Clock::duration> deadline) {
    std::optional<int> result;
    worker.run(deadline, std::move(work), [&](std::optional<int> value) {
      result = value;
      loop.stop();
    });
    loop.run();
    return result;
  }

  std::function<int()> blocked_call() {
    return [released = release.get_future().share()] { return released.wait(), 1; };
  }

  EventLoop loop;
  Worker worker{loop};
  std::promise<void> release;
};

TEST_F(WorkerTest, WorksOffTheLoopsThread) {
  const auto loops = std::this_thread::get_id();
  EXPECT_EQ(result_of([=] { return std::this_thread::get_id() == loops ? 1 : 2; }, 60s), 2);
  EXPECT_FALSE(worker.busy());
}

TEST_F(WorkerTest, ACallThatThrowsHasNoResult) {
  EXPECT_EQ(result_of([]() -> int { throw std::runtime_error("no"); }, 60s), std::nullopt);
}

TEST_F(WorkerTest, ACallThatNeverReturnsHoldsUpNoOther) {
  EXPECT_EQ(result_of(blocked_call(), 50ms), std::nullopt);
  EXPECT_EQ(result_of([] { return 3; }, 60s), 3);
  release.set_value();
  while (worker.stuck()) std::this_thread::yield();
  EXPECT_EQ(result_of([] { return 4; }, 60s), 4);  // and its late result is dropped
}

TEST_F(WorkerTest, HurryingSetsADeadline) {
  loop.post([&] { worker.hurry(1ms); });
  EXPECT_EQ(result_of(blocked_call(), std::nullopt), std::nullopt);
}

TEST_F(WorkerTest, ACancelledCallNeverCallsBack) {
  worker.run(1ms, [] { return 1; }, [](std::optional<int>) { FAIL(); });
  worker.cancel();
  EXPECT_EQ(result_of([] { return 2; }, 60s), 2);
}

}  // namespace
}  // namespace ddprun::os
