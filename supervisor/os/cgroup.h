#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace ddprun::os {

/// This process's memory cgroup, v1 or v2. Whatever cannot be read stays unset.
struct MemoryCgroup {
  std::optional<uint64_t> limit_bytes;  // the tightest over all ancestors; unset if there is none
  std::optional<uint64_t> peak_bytes;   // of the cgroup that has that limit, else of our own
  std::optional<uint64_t> room_bytes;   // least limit less unreclaimable use, over all ancestors
  std::optional<uint64_t> oom_kills;
  std::string oom_kills_file;  // where that count stands, after "oom_kill"
  bool dies_as_group = false;  // memory.oom.group: an OOM kill of one process ends them all
  std::string limit_folder;    // of the cgroup that has the limit
};

/// `root` goes in front of /proc and /sys paths.
MemoryCgroup read_memory_cgroup(const std::string& root = "");

/// The count after "oom_kill" in a cgroup's file or in /proc/vmstat.
std::optional<uint64_t> read_oom_kills(const std::string& path);

/// How many more tasks the pids controller allows; unset if it sets no limit.
std::optional<uint64_t> read_cgroup_task_room(const std::string& root = "");

}  // namespace ddprun::os
