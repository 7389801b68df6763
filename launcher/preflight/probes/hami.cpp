#include "launcher/preflight/probes/hami.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <ctime>
#include <thread>

#include "launcher/preflight/probes/file_search.h"
#include "supervisor/base/strings.h"
#include "supervisor/base/text.h"
#include "supervisor/os/files.h"
#include "supervisor/os/processes.h"

namespace ddprun::preflight {
namespace {

constexpr int kHamiMaxDevices = 16;

/// The fields of the region file that we need, in the layouts of HAMi 2.4.1 to 2.9.0.
struct HamiRegion {
  uint32_t minor = 0;
  uint32_t owner = 0;
  bool taken = false;
  std::optional<bool> start_taken;
};

std::optional<HamiRegion> read_region(const std::string& path) {
  constexpr uint32_t kMagic = 19920718;
  constexpr size_t kUsualSize = 2008953;
  constexpr size_t kSizeIn281 = 2008985;
  const os::Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat info{};
  if (!file || ::fstat(file.get(), &info) != 0) return std::nullopt;
  if (info.st_size != kUsualSize && info.st_size != kSizeIn281) return std::nullopt;
  const auto word_at = [&](off_t offset) {
    uint32_t word = 0;
    return ::pread(file.get(), &word, sizeof word, offset) == sizeof word ? word : UINT32_MAX;
  };
  HamiRegion region{.minor = word_at(8), .owner = word_at(16), .taken = word_at(24) == 0};
  if (word_at(0) != kMagic || word_at(4) != 1 || region.minor < 1 || region.minor > 2) {
    return std::nullopt;
  }
  if (info.st_size == kSizeIn281) {
    region.start_taken = word_at(56) == 0;
  } else if (region.minor == 2) {
    region.start_taken = word_at(2008920) == 0;
  }
  return region;
}

/// True also if some process cannot be inspected: calling a lock stale invites its removal.
bool may_be_mapped(const std::string& path) {
  // The path differs in another mount namespace, and on overlayfs the inode may.
  struct stat info{};
  if (::stat(path.c_str(), &info) != 0) return false;
  const std::string by_inode = fmt::format(" {} ", info.st_ino);
  const std::string by_path = " " + real_path(path) + "\n";
  return std::ranges::any_of(os::list_folder("/proc"), [&](const std::string& name) {
    if (!to_integer(name)) return false;
    const std::string file = "/proc/" + name + "/maps";
    const auto maps = os::read_file(file, 8 << 20);
    return maps ? contains_any(*maps, {by_inode, by_path}) : errno == EACCES || errno == EPERM;
  });
}

/// Why this process may not use the path so; empty if it may.
std::string access_problem(const std::string& path, int mode) {
  if (::access(path.c_str(), mode) == 0) return "";
  return os::errno_error(printable(path)).message;
}

HamiLock look_at_lock_file(const std::string& root) {
  if (auto problem = access_problem(root + kHamiLockFolder, W_OK | X_OK); !problem.empty()) {
    return {LockState::unwritable, problem};
  }
  struct stat info{};
  if (::lstat((root + kHamiLockFile).c_str(), &info) != 0) {
    return {errno == ENOENT ? LockState::free : LockState::unknown};
  }
  const int64_t age = std::max<int64_t>(0, std::time(nullptr) - info.st_mtime);
  return {age > kHamiStaleSeconds ? LockState::stale : LockState::held,
          fmt::format("{} is {} s old", kHamiLockFile, age),
          fmt::format("{} {}.{}", info.st_ino, info.st_mtim.tv_sec, info.st_mtim.tv_nsec)};
}

HamiLock look_at_start_semaphore(const std::string& path) {
  if (!os::exists(path)) return {LockState::free};
  const auto region = read_region(path);
  if (!region || !region->start_taken)
    return {LockState::unknown, "the region's layout is new to us"};
  if (!*region->start_taken) return {LockState::free};
  if (may_be_mapped(path)) return {LockState::held, "the semaphore in the region file is taken"};
  // Its holder may have finished and left while we searched.
  if (read_region(path).value_or(*region).start_taken == false) return {LockState::free};
  return {LockState::stale, "its semaphore is taken, yet no process has the region file mapped"};
}

HamiLock look_at_record_lock(const std::string& path) {
  if (!os::exists(path)) return {LockState::free};
  const os::Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct flock query{.l_type = F_WRLCK, .l_whence = SEEK_SET};
  if (::fcntl(file.get(), F_GETLK, &query) != 0) return {};
  if (query.l_type == F_UNLCK) return {LockState::free};
  return {LockState::held, fmt::format("pid {} has locked the region file", query.l_pid),
          std::to_string(query.l_pid)};
}

HamiLock look_at_start_lock(const HamiFacts& hami, const std::string& root) {
  switch (hami.generation) {
    case HamiGeneration::endless_file:
    case HamiGeneration::expiring_file:
      return look_at_lock_file(root);
    case HamiGeneration::flock:
      return {LockState::unknown, "a flock cannot be seen without taking it"};
    case HamiGeneration::semaphore:
      return look_at_start_semaphore(hami.region_file);
    case HamiGeneration::record_lock:
      return look_at_record_lock(hami.region_file);
    case HamiGeneration::unknown:
      break;
  }
  return {LockState::unknown, "this build's way of locking is new to us"};
}

HamiLock look_at_region_lock(const std::string& path) {
  const bool exists = os::exists(path);
  const std::string problem =
      exists ? access_problem(path, R_OK | W_OK) : access_problem(parent_folder(path), W_OK | X_OK);
  if (!problem.empty()) return {LockState::unwritable, problem};
  if (!exists) return {LockState::free};
  const auto region = read_region(path);
  if (!region) return {LockState::unknown, "the region's layout is new to us"};
  if (!region->taken) return {LockState::free};
  if (region->owner == 0) {
    return {may_be_mapped(path) ? LockState::held : LockState::stale,
            "it is taken and has no owner"};
  }
  const auto owner = os::read_process(region->owner);
  const bool lives = owner && !owner->ended();
  return {lives ? LockState::held : LockState::stale,
          fmt::format("its owner, pid {}, {}", region->owner, lives ? "is alive" : "is dead"),
          std::to_string(region->owner)};
}

/// The path of the libvgpu that the loader will put into each rank.
std::optional<std::string> preloaded_libvgpu(const Environment& environment,
                                             const std::string& root) {
  const std::string lists = lookup(environment, "LD_PRELOAD").value_or("") + "\n" +
                            os::read_file(root + "/etc/ld.so.preload").value_or("");
  for (const std::string& entry : preload_entries(lists)) {
    if (!base_name(entry).starts_with("libvgpu")) continue;
    if (contains(entry, "/")) {
      if (os::exists(entry)) return entry;
      continue;
    }
    // The loader has searched for a bare name already, on behalf of this process.
    const std::string maps = os::read_file("/proc/self/maps").value_or("");
    for (const auto line : split(maps, '\n')) {
      if (base_name(line).starts_with(entry)) return std::string(line.substr(line.find('/')));
    }
  }
  return std::nullopt;
}

/// The library puts the lines of /overrideEnv into its environment before it reads any setting.
Environment with_hami_overrides(Environment environment, const std::string& root) {
  const std::string overrides = os::read_file(root + "/overrideEnv", 64 << 10).value_or("");
  for (const auto line : split(overrides, '\n')) {
    const size_t equals = line.find('=');
    if (equals != std::string_view::npos) {
      environment[std::string(line.substr(0, equals))] = line.substr(equals + 1);
    }
  }
  return environment;
}

}  // namespace

HamiGeneration hami_generation(std::string_view bytes) {
  // Newest first, since later builds keep text that nothing prints any more.
  if (contains(bytes, "Waiting for postinit file lock")) return HamiGeneration::record_lock;
  if (contains(bytes, "Waiting for postinit lock")) return HamiGeneration::semaphore;
  if (contains(bytes, "flock failed")) return HamiGeneration::flock;
  if (contains_any(bytes, {"remove unified_lock", "waiting 0.1-0.5 seconds"})) {
    return HamiGeneration::expiring_file;
  }
  if (contains(bytes, "unified_lock locked")) return HamiGeneration::endless_file;
  return HamiGeneration::unknown;
}

std::optional<uint64_t> parse_hami_quota(std::string_view text) {
  text = trim(text);
  const size_t unit =
      text.empty() ? std::string_view::npos : std::string_view("kKmMgG").find(text.back());
  const size_t shift = unit == std::string_view::npos ? 0 : 10 * (unit / 2 + 1);
  if (shift > 0) text.remove_suffix(1);
  const uint64_t count = to_integer<uint64_t>(text).value_or(0);
  if (count == 0 || count > UINT64_MAX >> shift) return std::nullopt;
  return count << shift;
}

std::optional<HamiFacts> find_hami(const Environment& environment, const std::string& root) {
  const auto path = preloaded_libvgpu(environment, root);
  if (!path) return std::nullopt;
  const MappedFile library(*path);
  const Environment settings = with_hami_overrides(environment, root);

  HamiFacts hami{.library = *path, .generation = hami_generation(library.bytes())};
  hami.crashes_in_nccl = hami.generation <= HamiGeneration::expiring_file &&
                         contains(library.bytes(), "cuMemCreate:%lld") &&
                         contains(library.bytes(), "unified_lock locked");
  hami.region_file =
      lookup(settings, "CUDA_DEVICE_MEMORY_SHARED_CACHE").value_or(root + "/tmp/cudevshr.cache");
  const auto region = read_region(hami.region_file);
  hami.may_be_2_8_2 =
      hami.generation == HamiGeneration::semaphore && (!region || region->minor == 2);
  const auto quota = [&](const std::string& suffix) {
    return parse_hami_quota(lookup(settings, "CUDA_DEVICE_MEMORY_LIMIT" + suffix).value_or(""));
  };
  for (int device = 0; device < kHamiMaxDevices; ++device) {
    const auto own = quota(fmt::format("_{}", device));
    hami.quotas.push_back(own ? own : quota(""));
  }
  hami.start_lock = look_at_start_lock(hami, root);
  hami.region_lock = look_at_region_lock(hami.region_file);
  return hami;
}

void await_hami_locks(HamiFacts& hami, Clock::duration patience, const Say& say,
                      const std::string& root) {
  const auto any_held = [&] {
    return hami.start_lock.state == LockState::held || hami.region_lock.state == LockState::held;
  };
  if (!any_held()) return;
  const auto look_again = [](HamiLock& lock, HamiLock now) {
    now.outlasted_wait =
        lock.outlasted_wait && now.state == LockState::held && now.holder == lock.holder;
    lock = std::move(now);
  };
  hami.start_lock.outlasted_wait = hami.start_lock.state == LockState::held;
  hami.region_lock.outlasted_wait = hami.region_lock.state == LockState::held;
  say(fmt::format("waiting up to {} for another process to release HAMi's {} lock",
                  format_seconds(patience),
                  hami.start_lock.outlasted_wait ? "start-up" : "region"));
  const auto deadline = Clock::now() + patience;
  do {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    look_again(hami.start_lock, look_at_start_lock(hami, root));
    look_again(hami.region_lock, look_at_region_lock(hami.region_file));
  } while (any_held() && Clock::now() < deadline);
}

}  // namespace ddprun::preflight
