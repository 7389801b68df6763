#include "launcher/preflight/self_test/self_test.h"

#include <gmock/gmock.h>

#include <set>

namespace ddprun::preflight {
namespace {

/// The summary for a machine on which the trials that `fails` picks fail.
std::string verdict_on(int gpus, const std::function<bool(const std::set<int>&)>& fails,
                       int calls_left = 99) {
  const auto run = [&](const std::vector<Trial>& trials) {
    std::vector<TrialResult> results;
    if (calls_left-- <= 0) return results;
    for (const Trial& trial : trials) {
      results.push_back(
          {fails({trial.ordinals.begin(), trial.ordinals.end()}) ? "broken" : "", -1, 4e9});
    }
    return results;
  };
  return judge_all_reduce(gpus, run, [](const std::string&) {}).summary;
}

TEST(SelfTest, RoundsHoldEveryPairOnceAndNoGpuTwice) {
  for (int gpus = 2; gpus <= 17; ++gpus) {
    std::set<std::vector<int>> pairs;
    for (const auto& round : pair_rounds(gpus)) {
      std::set<int> busy;
      for (const Trial& trial : round) {
        EXPECT_TRUE(pairs.insert(trial.ordinals).second);
        for (const int gpu : trial.ordinals) EXPECT_TRUE(gpu < gpus && busy.insert(gpu).second);
      }
    }
    EXPECT_EQ(pairs.size(), static_cast<size_t>(gpus * (gpus - 1) / 2));
  }
}

TEST(SelfTest, BlameGoesNoFurtherThanThePairsShow) {
  using testing::EndsWith;
  const auto gpu_5 = [](const auto& gpus) { return gpus.contains(5); };
  EXPECT_THAT(verdict_on(8, [](const auto&) { return false; }), EndsWith("7.0 GB/s"));
  EXPECT_THAT(verdict_on(8, gpu_5), testing::HasSubstr("GPU 5 fails with every partner"));
  EXPECT_THAT(verdict_on(8, [](const auto& gpus) { return gpus.contains(2) && gpus.contains(6); }),
              EndsWith("between GPUs 2 and 6"));
  EXPECT_THAT(verdict_on(8, [](const auto& gpus) { return gpus.size() > 2; }),
              EndsWith("works on its own"));
  EXPECT_THAT(verdict_on(8, [](const auto&) { return true; }), EndsWith("so does every pair"));
  EXPECT_THAT(verdict_on(2, [](const auto& gpus) { return gpus.contains(1); }),
              EndsWith("GPU 1 fails even alone"));
  EXPECT_THAT(verdict_on(2, [](const auto& gpus) { return gpus.size() == 2; }),
              EndsWith("each works alone"));
  EXPECT_THAT(verdict_on(8, gpu_5, 3), EndsWith("over 8 GPUs fails"));
}

}  // namespace
}  // namespace ddprun::preflight
