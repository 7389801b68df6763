#include "supervisor/os/cgroup.h"

#include <gtest/gtest.h>

#include "tests/unit/file_tree.h"

namespace ddprun::os {
namespace {

void declare_v2(const FileTree& tree, const std::string& own, const std::string& mounted = "/") {
  tree.write("/proc/self/cgroup", "0::" + own + "\n");
  tree.write("/proc/self/mountinfo", "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n30 22 0:26 " + mounted +
                                         " /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw\n");
}

void declare_v1(const FileTree& tree) {
  tree.write("/proc/self/cgroup", "5:cpu,pids:/job\n4:memory:/job/step\n1:name=systemd:/\n0::/\n");
  tree.write("/proc/self/mountinfo",
             "30 22 0:26 / /cg/unified rw - cgroup2 cgroup2 rw\n"
             "31 22 0:27 / /cg/memory rw - cgroup cgroup rw,memory\n"
             "32 22 0:28 / /cg/cpu,pids rw - cgroup cgroup rw,cpu,pids\n");
}

TEST(Cgroup, WithoutProcEverythingIsUnknown) {
  const FileTree tree;
  const MemoryCgroup memory = read_memory_cgroup(tree.root());
  EXPECT_FALSE(memory.limit_bytes || memory.peak_bytes || memory.room_bytes || memory.oom_kills);
  EXPECT_FALSE(read_cgroup_task_room(tree.root()));
}

TEST(Cgroup, V2TakesTheTightestLimitAndTheLeastRoomOverAncestors) {
  const FileTree tree;
  declare_v2(tree, "/pod/job/step");
  tree.write("/cg/pod/job/step/memory.max", "max\n");
  tree.write("/cg/pod/job/step/memory.events", "low 0\noom 5\noom_kill 2\noom_group_kill 7\n");
  tree.write("/cg/pod/job/memory.max", "1000\n");
  tree.write("/cg/pod/job/memory.current", "100\n");
  tree.write("/cg/pod/job/memory.peak", "640\n");
  tree.write("/cg/pod/memory.max", "4000\n");
  tree.write("/cg/pod/memory.current", "3900\n");
  tree.write("/cg/pod/memory.stat", "anon 3000\nshmem 600\ninactive_file 200\nactive_file 100\n");
  const MemoryCgroup memory = read_memory_cgroup(tree.root());
  EXPECT_EQ(memory.limit_bytes, 1000U);
  EXPECT_EQ(memory.peak_bytes, 640U);
  EXPECT_EQ(memory.room_bytes, 400U);
  EXPECT_EQ(memory.oom_kills, 2U);
  EXPECT_FALSE(memory.dies_as_group);
  tree.write("/cg/pod/job/memory.oom.group", "1\n");
  EXPECT_TRUE(read_memory_cgroup(tree.root()).dies_as_group);
}

TEST(Cgroup, UseAboveTheLimitLeavesNoRoom) {
  const FileTree tree;
  declare_v2(tree, "/");
  tree.write("/cg/memory.max", "1000\n");
  tree.write("/cg/memory.current", "1200\n");
  EXPECT_EQ(read_memory_cgroup(tree.root()).room_bytes, 0U);
}

TEST(Cgroup, AContainerSeesOnlyItsOwnPartOfTheTree) {
  const FileTree tree;
  declare_v2(tree, "/docker/abc/inner", "/docker/abc");
  tree.write("/cg/memory.max", "900\n");
  tree.write("/cg/inner/memory.max", "500\n");
  const MemoryCgroup memory = read_memory_cgroup(tree.root());
  EXPECT_EQ(memory.limit_bytes, 500U);
  EXPECT_FALSE(memory.room_bytes);
}

TEST(Cgroup, AMountOfSomeOtherCgroupSaysNothingAboutOurs) {
  for (const char* own : {"/jobs/ab", "/elsewhere"}) {
    const FileTree tree;
    declare_v2(tree, own, "/jobs/a");
    tree.write("/cg/memory.max", "900\n");
    EXPECT_FALSE(read_memory_cgroup(tree.root()).limit_bytes) << own;
  }
}

TEST(Cgroup, NamesMayHoldColonsAndEscapedCharacters) {
  const FileTree tree;
  declare_v2(tree, "/my\\x2djob/cri:abc", "/my\\134x2djob");
  tree.write("/cg/cri:abc/memory.max", "700\n");
  EXPECT_EQ(read_memory_cgroup(tree.root()).limit_bytes, 700U);
}

TEST(Cgroup, V1IsUsedWhereItHasTheController) {
  const FileTree tree;
  declare_v1(tree);
  tree.write("/cg/unified/memory.max", "1\n");
  tree.write("/cg/memory/job/step/memory.limit_in_bytes", "9223372036854771712\n");
  tree.write("/cg/memory/job/step/memory.oom_control", "oom_kill_disable 0\noom_kill 3\n");
  tree.write("/cg/memory/job/memory.limit_in_bytes", "2000\n");
  tree.write("/cg/memory/job/memory.usage_in_bytes", "1500\n");
  tree.write("/cg/memory/job/memory.max_usage_in_bytes", "1900\n");
  tree.write("/cg/memory/job/memory.stat", "inactive_file 1\ntotal_inactive_file 700\n");
  const MemoryCgroup memory = read_memory_cgroup(tree.root());
  EXPECT_EQ(memory.limit_bytes, 2000U);
  EXPECT_EQ(memory.peak_bytes, 1900U);
  EXPECT_EQ(memory.room_bytes, 1200U);
  EXPECT_EQ(memory.oom_kills, 3U);
}

TEST(Cgroup, V1WithoutALimitStillHasAPeak) {
  const FileTree tree;
  declare_v1(tree);
  tree.write("/cg/memory/job/step/memory.limit_in_bytes", "9223372036854771712\n");
  tree.write("/cg/memory/job/step/memory.max_usage_in_bytes", "77\n");
  const MemoryCgroup memory = read_memory_cgroup(tree.root());
  EXPECT_FALSE(memory.limit_bytes || memory.room_bytes);
  EXPECT_EQ(memory.peak_bytes, 77U);
}

TEST(Cgroup, TaskRoomIsTheLeastOverAncestors) {
  const FileTree v2;
  declare_v2(v2, "/a/b");
  v2.write("/cg/a/b/pids.max", "max\n");
  EXPECT_FALSE(read_cgroup_task_room(v2.root()));
  v2.write("/cg/a/b/pids.max", "50\n");
  v2.write("/cg/a/pids.max", "100\n");
  v2.write("/cg/a/pids.current", "90\n");
  EXPECT_EQ(read_cgroup_task_room(v2.root()), 10U);

  const FileTree v1;
  declare_v1(v1);
  v1.write("/cg/cpu,pids/job/pids.max", "64\n");
  v1.write("/cg/cpu,pids/job/pids.current", "4\n");
  EXPECT_EQ(read_cgroup_task_room(v1.root()), 60U);
}

}  // namespace
}  // namespace ddprun::os
