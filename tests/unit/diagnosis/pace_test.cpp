#include "supervisor/diagnosis/collectives/pace.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <random>

namespace ddprun {
namespace {

/// Four ranks that work, then meet in a blocking collective. `work` is in microseconds.
std::vector<SlowRank> judge_job(
    const std::function<int64_t(int rank, int step)>& work,
    const std::function<void(PaceSample&)>& adjust = [](auto&) {}) {
  constexpr int kRanks = 4;
  constexpr int kSteps = 60;
  PaceJudge judge;
  std::vector<SlowRank> found;
  int64_t released = 1'700'000'000'000'000;
  for (int round = 0; round < 8; ++round) {
    std::vector<PaceSample> samples(kRanks);
    for (int rank = 0; rank < kRanks; ++rank) samples[rank] = {rank, true, {{"gloo 0 0"}}};
    for (int step = round * kSteps; step < (round + 1) * kSteps; ++step) {
      const int64_t began = released;
      for (PaceSample& sample : samples) {
        IssueTimes& times = sample.times[0];
        const int64_t issued = began + work(sample.rank, step);
        if (times.last_number > 0)
          times.gaps.insert(times.gaps.begin(), issued - times.last_microseconds);
        times.last_number = step + 1;
        times.last_microseconds = issued;
        released = std::max(released, issued);
      }
    }
    std::ranges::for_each(samples, adjust);
    for (const SlowRank& slow : judge.add(samples)) found.push_back(slow);
  }
  return found;
}

int64_t even_work(int, int) { return 100'000; }
int64_t rank_2_slower(int rank, int) { return rank == 2 ? 120'000 : 100'000; }

TEST(Pace, NamesASlowerRankOnceWithItsShare) {
  const auto slow = judge_job(rank_2_slower);
  ASSERT_EQ(slow.size(), 1U);
  EXPECT_EQ(slow[0].sample.rank, 2);
  EXPECT_NEAR(*slow[0].share, 1.0 / 6, 0.01);
}

TEST(Pace, ACheckpointNowAndThenIsNotSlowness) {
  EXPECT_TRUE(judge_job([](int rank, int step) {
                return rank == 0 && step % 50 == 7 ? 9'000'000 : 100'000;
              }).empty());
}

TEST(PaceProperty, StepsOfRandomLengthBlameNobody) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    std::mt19937 random(seed);
    EXPECT_TRUE(judge_job([&](int, int) {
                  return static_cast<int64_t>(50'000 + random() % 100'000);
                }).empty())
        << seed;
  }
}

TEST(Pace, AClockThatDiffersMakesNoRankSlowAndHidesNone) {
  const auto skew = [](int64_t microseconds, double measured, double error) {
    return [=](PaceSample& sample) {
      if (sample.rank != 2) return;
      sample.times[0].last_microseconds += microseconds;
      sample.clock_offset = measured;
      sample.clock_error = error;
    };
  };
  EXPECT_TRUE(judge_job(even_work, skew(5'000'000, 5, 0.001)).empty());
  EXPECT_TRUE(judge_job(even_work, skew(5'000'000, 4.96, 0.04)).empty());
  EXPECT_EQ(judge_job(rank_2_slower, skew(-5'000'000, -5, 0.001)).size(), 1U);
}

TEST(Pace, TheStagesOfAPipelineAreNotCompared) {
  EXPECT_TRUE(judge_job(rank_2_slower, [](PaceSample& each) {
                each.transfers = each.times[0].last_number;
              }).empty());
}

TEST(Pace, OnGpusALateHostCountsOnlyIfItsGpuIdles) {
  for (const int busy : {100, 80}) {
    const auto on_gpus = [&](PaceSample& sample) {
      sample.times[0].on_gpu = true;
      sample.gpu = {"H100", sample.rank == 2 ? busy : 100, 1980};
    };
    EXPECT_EQ(judge_job(rank_2_slower, on_gpus).size(), busy == 80 ? 1U : 0U);
  }
}

TEST(Pace, ASlowGpuIsNamedThoughItsCallsComeOnTime) {
  const auto with_gpu = [](const GpuLoad& odd) {
    return judge_job(even_work, [&](PaceSample& each) {
      each.gpu = each.rank == 1 ? odd : GpuLoad{"H100", 100, 1980};
    });
  };
  EXPECT_EQ(with_gpu({"H100", 100, 1500, "throttled for heat"}).at(0).sample.rank, 1);
  EXPECT_TRUE(with_gpu({"H100", 100, 1500}).empty());
  EXPECT_TRUE(with_gpu({"H100", 3, 345}).empty());
  EXPECT_TRUE(with_gpu({"A100", 100, 1200}).empty());
}

}  // namespace
}  // namespace ddprun
