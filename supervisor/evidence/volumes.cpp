#include "supervisor/evidence/volumes.h"

#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "supervisor/base/strings.h"
#include "supervisor/os/files.h"

namespace ddprun {
namespace {

constexpr size_t kMaxVolumes = 16;
constexpr size_t kMaxDumps = 64;
constexpr uint64_t kFullBelowBytes = 1 << 20;

/// Only local filesystems: a dead network server would use up the deadline.
std::vector<Volume> full_local_volumes() {
  const std::set<std::string_view> local = {"ext2", "ext3",    "ext4", "xfs",  "btrfs",
                                            "zfs",  "overlay", "f2fs", "tmpfs"};
  std::vector<Volume> full;
  const std::string mounts = os::read_file("/proc/self/mounts").value_or("");
  for (const auto line : split(mounts, '\n')) {
    const auto fields = words(line);
    if (fields.size() < 4 || !local.contains(fields[2]) || !fields[3].starts_with("rw")) continue;
    const std::string path = os::unescape_mount_path(fields[1]);
    if (path.starts_with("/dev") || path.starts_with("/sys/") || path.starts_with("/proc/"))
      continue;
    const auto volume = os::is_folder(path) ? measure_volume(path) : std::nullopt;
    if (!volume || full.size() == kMaxVolumes) continue;
    const Space& space = volume->space;
    if (space.free_bytes < std::min(kFullBelowBytes, space.total_bytes / 16) ||
        volume->free_inodes == 0U) {
      full.push_back(*volume);
    }
  }
  return full;
}

}  // namespace

std::optional<Volume> measure_volume(const std::string& path) {
  const auto space = os::filesystem_space(path);
  if (!space || space->total_bytes == 0) return std::nullopt;
  return Volume{path, {space->total_bytes, space->free_bytes}, space->free_inodes};
}

std::vector<Volume> measure_volumes(const std::vector<std::string>& folders) {
  std::vector<Volume> volumes = full_local_volumes();
  for (const std::string& folder : folders) {
    const auto path = os::real_path(folder);
    const auto volume = path ? measure_volume(*path) : std::nullopt;
    if (volume && std::ranges::count(volumes, *path, &Volume::path) == 0)
      volumes.push_back(*volume);
  }
  return volumes;
}

std::vector<std::string> find_flight_recorder_dumps(const Environment& environment, time_t since) {
  const std::string cache = lookup(environment, "XDG_CACHE_HOME")
                                .value_or(lookup(environment, "HOME").value_or("") + "/.cache");
  // The default has changed between releases.
  std::vector<std::string> prefixes = {"/tmp/nccl_trace_rank_", cache + "/torch/nccl_trace_rank_",
                                       cache + "/torch/comm_lib_trace_rank_"};
  for (const char* name : {"TORCH_NCCL_DEBUG_INFO_TEMP_FILE", "TORCH_FR_DUMP_TEMP_FILE"}) {
    if (const auto prefix = lookup(environment, name)) prefixes = {*prefix};
  }
  std::vector<std::string> dumps;
  for (const std::string& prefix : prefixes) {
    const std::string folder = prefix.substr(0, prefix.rfind('/') + 1);
    for (const std::string& name : os::list_folder(folder.empty() ? "." : folder)) {
      const std::string path = folder + name;
      struct stat info{};
      if (path.starts_with(prefix) && to_integer(path.substr(prefix.size())) &&
          ::stat(path.c_str(), &info) == 0 && info.st_mtime >= since) {
        dumps.push_back(path);
      }
    }
  }
  std::ranges::sort(dumps);
  if (dumps.size() > kMaxDumps) dumps.resize(kMaxDumps);
  return dumps;
}

}  // namespace ddprun
