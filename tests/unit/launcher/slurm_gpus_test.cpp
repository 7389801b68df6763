#include "launcher/spec/slurm_gpus.h"

#include <gmock/gmock.h>

#include <random>
#include <set>

namespace ddprun {
namespace {

using Positions = std::vector<std::vector<int>>;

TEST(DividingGpus, TasksWithOneListTakeTurnsWhereverTheyStand) {
  const GpuList near = {"a", "b"}, far = {"c", "d"};
  EXPECT_EQ(divide_gpus({near, near, far, far}), (Positions{{0}, {1}, {0}, {1}}));
  EXPECT_EQ(divide_gpus({near, far, near, far}), (Positions{{0}, {0}, {1}, {1}}));
  EXPECT_EQ(divide_gpus({near, far}), (Positions{{0, 1}, {0, 1}}));
  EXPECT_EQ(divide_gpus({near, near, near, far}), (Positions{{0}, {1}, {}, {0, 1}}));
}

TEST(DividingGpus, EveryGpuHasOneOwnerAndNoTaskGoesWithoutIfThatIsPossible) {
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    // Each task has a GPU that could be its own, among any others.
    std::vector<GpuList> lists(1 + random() % 8);
    std::set<std::string> listed;
    for (size_t task = 0; task < lists.size(); ++task) {
      for (size_t gpu = 0; gpu < 10; ++gpu) {
        if (gpu == task || random() % 4 == 0) lists[task].push_back(std::to_string(gpu));
      }
      listed.insert(lists[task].begin(), lists[task].end());
    }
    std::ranges::shuffle(lists, random);
    const Positions positions = divide_gpus(lists);
    std::vector<std::string> kept;
    for (size_t task = 0; task < lists.size(); ++task) {
      ASSERT_FALSE(positions[task].empty()) << round;
      for (const int position : positions[task]) kept.push_back(lists[task].at(position));
    }
    ASSERT_THAT(kept, testing::UnorderedElementsAreArray(listed)) << round;
  }
}

}  // namespace
}  // namespace ddprun
