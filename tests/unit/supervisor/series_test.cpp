#include "supervisor/evidence/series.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <random>

namespace ddprun {
namespace {

using Curve = std::function<double(double)>;
constexpr double kHour = 3600;

Series sampled(const Curve& curve, double seconds, double every) {
  Series series;
  for (int i = 1; i * every <= seconds; ++i)
    series.add(i * every, static_cast<uint64_t>(curve(i * every)));
  return series;
}

/// When the first forecast comes.
std::optional<double> warned_at(const Curve& curve, double seconds, double every,
                                std::optional<double> training_since) {
  Series series;
  for (int i = 1; i * every <= seconds; ++i) {
    series.add(i * every, static_cast<uint64_t>(curve(i * every)));
    if (series.forecast(100'000, training_since)) return i * every;
  }
  return std::nullopt;
}

TEST(Series, AMonthFitsInItsPointsAndLosesItsStartUp) {
  const Series series =
      sampled([](double at) { return at < 600 ? at : 5000 + at / 100; }, 720 * kHour, 300);
  EXPECT_EQ(series.size(), Series::kMaxPoints);
  EXPECT_GT(series.last_rise()->from, 5000u);
  EXPECT_GT(series.last_rise()->seconds, 650 * kHour);
}

TEST(Series, ALateJumpIsNotSpreadOverTheRun) {
  const Growth jump =
      *sampled([](double at) { return at < 7190 ? 5000 : 60'000; }, 2 * kHour, 5).last_rise();
  EXPECT_EQ(jump.from, 5000u);
  EXPECT_EQ(jump.to, 60'000u);
  EXPECT_LT(jump.seconds, 60);
  const Growth level =
      *sampled([](double at) { return std::min(at * 50, 5000.0); }, 2 * kHour, 5).last_rise();
  EXPECT_EQ(level.from, level.to);
  EXPECT_GT(level.seconds, 1.9 * kHour);
}

TEST(Series, ANoisyLeakOfAnyPaceIsForetoldInTime) {
  std::mt19937 random(18);
  for (const double lasts : {30.0, 600.0, 5 * kHour, 100 * kHour}) {
    const auto leak = [&](double at) { return 20'000 + 80'000 * at / lasts + random() % 500; };
    const auto at = warned_at(leak, lasts, std::max(1.0, lasts / 300), 0);
    ASSERT_TRUE(at) << lasts;
    EXPECT_GT(lasts - *at, std::min(lasts / 3, 4 * kHour));
    EXPECT_LT(lasts - *at, 7 * kHour);
  }
}

TEST(Series, WhatLevelsOffJumpsOrSwingsIsNotForetold) {
  EXPECT_FALSE(warned_at([](double at) { return std::min(at * 700, 70'000.0); }, 600, 2, {}));
  EXPECT_FALSE(warned_at([](double at) { return at < 300 ? 10'000 : 95'000; }, 600, 2, 0));
  EXPECT_FALSE(warned_at([](double at) { return 80'000 + int(at) % 10 * 1000; }, 600, 2, {}));
}

}  // namespace
}  // namespace ddprun
