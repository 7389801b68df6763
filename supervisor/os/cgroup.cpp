#include "supervisor/os/cgroup.h"

#include <algorithm>
#include <vector>

#include "supervisor/base/strings.h"
#include "supervisor/os/files.h"

namespace ddprun::os {
namespace {

/// Our own cgroup's folder first, then each visible ancestor's.
struct Hierarchy {
  bool v2 = false;
  std::vector<std::string> folders;
};

bool lists(std::string_view commas, std::string_view word) {
  const auto entries = split(commas, ',');
  return std::find(entries.begin(), entries.end(), word) != entries.end();
}

Hierarchy find_hierarchy(const std::string& root, std::string_view controller) {
  Hierarchy hierarchy;
  std::optional<std::string_view> own;
  const std::string memberships = read_file(root + "/proc/self/cgroup").value_or("");
  for (const auto line : split(memberships, '\n')) {
    const auto fields = split(line, ':');
    if (fields.size() < 3 || (!fields[1].empty() && !lists(fields[1], controller))) continue;
    own = line.substr(fields[0].size() + fields[1].size() + 2);
    hierarchy.v2 = fields[1].empty();
    if (!hierarchy.v2) break;
  }
  if (!own) return hierarchy;

  const std::string mounts = read_file(root + "/proc/self/mountinfo", 8 << 20).value_or("");
  for (const auto line : split(mounts, '\n')) {
    if (line.find(hierarchy.v2 ? " - cgroup2 " : " - cgroup ") == std::string_view::npos) continue;
    const auto fields = words(line);
    if (fields.size() < 9 || (!hierarchy.v2 && !lists(fields.back(), controller))) continue;
    // A container may have only its own part of the tree mounted.
    std::string_view path = *own;
    if (const std::string part = unescape_mount_path(fields[3]); part != "/") {
      if (path != part && !path.starts_with(part + "/")) continue;
      path.remove_prefix(part.size());
    }
    const std::string mount_point = root + unescape_mount_path(fields[4]);
    hierarchy.folders.clear();
    for (; path.size() > 1 && path[0] == '/'; path = path.substr(0, path.rfind('/'))) {
      hierarchy.folders.push_back(mount_point + std::string(path));
    }
    hierarchy.folders.push_back(mount_point);
  }
  return hierarchy;
}

std::optional<uint64_t> read_count(const std::string& path) {
  return to_integer<uint64_t>(read_file(path, 64).value_or(""));
}

std::optional<uint64_t> unreclaimable_bytes(const std::string& folder, bool v2) {
  const auto used = read_count(folder + (v2 ? "/memory.current" : "/memory.usage_in_bytes"));
  if (!used) return std::nullopt;
  const std::string stat = read_file(folder + "/memory.stat").value_or("");
  const uint64_t cache =
      keyed_count(stat, v2 ? "active_file" : "total_active_file").value_or(0) +
      keyed_count(stat, v2 ? "inactive_file" : "total_inactive_file").value_or(0);
  return *used - std::min(*used, cache);
}

void keep_least_room(std::optional<uint64_t>& room, uint64_t limit, uint64_t used) {
  room = std::min(room.value_or(UINT64_MAX), limit - std::min(limit, used));
}

}  // namespace

std::optional<uint64_t> read_oom_kills(const std::string& path) {
  return keyed_count(read_file(path).value_or(""), "oom_kill");
}

MemoryCgroup read_memory_cgroup(const std::string& root) {
  constexpr uint64_t kNoLimit = uint64_t{1} << 62;  // v1 shows "no limit" as a huge number
  const auto [v2, folders] = find_hierarchy(root, "memory");
  MemoryCgroup cgroup;
  if (folders.empty()) return cgroup;
  std::string limiting = folders.front();
  for (const std::string& folder : folders) {
    if (!cgroup.oom_kills) {
      cgroup.oom_kills_file = folder + (v2 ? "/memory.events" : "/memory.oom_control");
      cgroup.oom_kills = read_oom_kills(cgroup.oom_kills_file);
    }
    cgroup.dies_as_group |= v2 && read_count(folder + "/memory.oom.group") == 1u;
    const auto limit = read_count(folder + (v2 ? "/memory.max" : "/memory.limit_in_bytes"));
    if (!limit || *limit >= kNoLimit) continue;
    if (*limit < cgroup.limit_bytes.value_or(kNoLimit)) {
      cgroup.limit_bytes = limit;
      limiting = cgroup.limit_folder = folder;
    }
    if (const auto used = unreclaimable_bytes(folder, v2)) {
      keep_least_room(cgroup.room_bytes, *limit, *used);
    }
  }
  cgroup.peak_bytes = read_count(limiting + (v2 ? "/memory.peak" : "/memory.max_usage_in_bytes"));
  return cgroup;
}

std::optional<uint64_t> read_cgroup_task_room(const std::string& root) {
  std::optional<uint64_t> room;
  for (const std::string& folder : find_hierarchy(root, "pids").folders) {
    if (const auto limit = read_count(folder + "/pids.max")) {
      keep_least_room(room, *limit, read_count(folder + "/pids.current").value_or(0));
    }
  }
  return room;
}

}  // namespace ddprun::os
