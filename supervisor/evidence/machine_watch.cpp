#include "supervisor/evidence/machine_watch.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <set>

#include "supervisor/base/strings.h"
#include "supervisor/os/cgroup.h"
#include "supervisor/os/files.h"
#include "supervisor/os/spawn.h"

namespace ddprun {
namespace {

constexpr std::chrono::seconds kShmSampleInterval{1};
constexpr size_t kMaxKernelLines = 32;
constexpr int kMaxKernelRecords = 100'000;
constexpr size_t kMaxVolumes = 16;
constexpr size_t kMaxDumps = 64;
constexpr uint64_t kFullBelowBytes = 1 << 20;

std::optional<uint64_t> machine_oom_kills(const std::string& root) {
  constexpr std::string_view kKey = "\noom_kill ";
  const std::string counters = os::read_file(root + "/proc/vmstat").value_or("");
  const size_t at = counters.find(kKey);
  if (at == std::string::npos) return std::nullopt;
  const size_t start = at + kKey.size();
  return to_integer<uint64_t>(counters.substr(start, counters.find('\n', start) - start));
}

std::optional<uint64_t> rise(std::optional<uint64_t> before, std::optional<uint64_t> after) {
  if (!before || !after || *after < *before) return std::nullopt;
  return *after - *before;
}

std::optional<Volume> measure_volume(const std::string& path) {
  const auto space = os::filesystem_space(path);
  if (!space || space->total_bytes == 0) return std::nullopt;
  return Volume{path, {space->total_bytes, space->free_bytes}, space->free_inodes};
}

/// Only local filesystems: asking a dead network server would block for good.
std::vector<Volume> full_local_volumes(const std::string& root) {
  const std::set<std::string_view> local = {"ext2", "ext3",    "ext4", "xfs",  "btrfs",
                                            "zfs",  "overlay", "f2fs", "tmpfs"};
  std::vector<Volume> full;
  const std::string mounts = os::read_file(root + "/proc/self/mounts").value_or("");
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

MachineWatch::MachineWatch(os::EventLoop& loop, std::string root)
    : root_(std::move(root)),
      timer_(loop),
      kernel_log_(::open((root_ + "/dev/kmsg").c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)),
      cgroup_kills_before_(os::read_memory_cgroup(root_).oom_kills),
      machine_kills_before_(machine_oom_kills(root_)) {
  if (kernel_log_) ::lseek(kernel_log_.get(), 0, SEEK_END);
  keep_sampling();
}

void MachineWatch::keep_sampling() {
  sample_shm();
  timer_.start(kShmSampleInterval, [this] { keep_sampling(); });
}

void MachineWatch::sample_shm() {
  const auto shm = measure_volume(root_ + "/dev/shm");
  if (shm && (!shm_at_peak_ || shm->space.free_bytes < shm_at_peak_->free_bytes)) {
    shm_at_peak_ = shm->space;
  }
}

std::vector<std::string> MachineWatch::read_kernel_log() {
  std::vector<std::string> lines;
  char record[8192];
  for (int i = 0; kernel_log_ && i < kMaxKernelRecords; ++i) {
    const ssize_t count = ::read(kernel_log_.get(), record, sizeof record);
    if (count < 0 && errno == EPIPE) continue;  // the ring has overwritten some
    if (count <= 0) break;
    std::string_view text(record, count);
    text.remove_prefix(text.find(';') + 1);
    text = text.substr(0, text.find('\n'));
    const auto holds = [&](std::string_view word) { return text.find(word) != text.npos; };
    if (!holds("Killed process") && !holds("oom-kill:") && !holds("NVRM:")) continue;
    if (lines.size() == kMaxKernelLines) lines.erase(lines.begin());
    lines.emplace_back(text);
  }
  return lines;
}

NodeEvidence MachineWatch::collect(const std::vector<std::string>& folders) {
  const os::MemoryCgroup cgroup = os::read_memory_cgroup(root_);
  NodeEvidence node{.cgroup_oom_kills = rise(cgroup_kills_before_, cgroup.oom_kills),
                    .machine_oom_kills = rise(machine_kills_before_, machine_oom_kills(root_)),
                    .memory_limit_bytes = cgroup.limit_bytes,
                    .memory_peak_bytes = cgroup.peak_bytes,
                    .shm_at_peak = shm_at_peak_,
                    .descriptor_limit = os::inherited_descriptor_limit(),
                    .volumes = full_local_volumes(root_),
                    .kernel_log = read_kernel_log()};
  for (const std::string& folder : folders) {
    char resolved[PATH_MAX];
    if (::realpath(folder.c_str(), resolved) == nullptr) continue;
    const auto listed = [&](const Volume& volume) { return volume.path == resolved; };
    const auto volume = measure_volume(resolved);
    if (volume && std::ranges::none_of(node.volumes, listed)) node.volumes.push_back(*volume);
  }
  return node;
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
