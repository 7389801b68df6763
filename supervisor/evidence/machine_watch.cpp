#include "supervisor/evidence/machine_watch.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <cerrno>
#include <csignal>

#include "supervisor/base/strings.h"
#include "supervisor/evidence/volumes.h"
#include "supervisor/os/files.h"
#include "supervisor/os/spawn.h"

namespace ddprun {
namespace {

constexpr std::chrono::seconds kSampleInterval{1};
constexpr size_t kMaxKernelLines = 32;
constexpr int kMaxKernelRecords = 100'000;

/// SIGKILL stays pending while a process frees its memory, which can take many seconds.
bool is_killed_or_gone(const std::string& root, pid_t pid) {
  constexpr std::string_view kKey = "\nShdPnd:";
  const std::string status =
      os::read_file(fmt::format("{}/proc/{}/status", root, pid)).value_or("");
  const size_t at = status.find(kKey);
  if (at == std::string::npos || contains(status, "\nState:\tZ")) return true;
  const std::string_view mask = split(std::string_view(status).substr(at + kKey.size()), '\n')[0];
  return (to_integer<uint64_t>(mask, 16).value_or(0) >> (SIGKILL - 1) & 1) != 0;
}

std::optional<uint64_t> rise(std::optional<uint64_t> before, std::optional<uint64_t> after) {
  if (!before || !after || *after < *before) return std::nullopt;
  return *after - *before;
}

}  // namespace

MachineWatch::MachineWatch(os::EventLoop& loop, std::string root)
    : root_(std::move(root)),
      timer_(loop),
      kernel_log_(::open((root_ + "/dev/kmsg").c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)),
      cgroup_before_(os::read_memory_cgroup(root_)),
      machine_kills_before_(os::read_oom_kills(root_ + "/proc/vmstat")),
      kills_(cgroup_before_.oom_kills ? cgroup_before_.oom_kills : machine_kills_before_) {
  if (kernel_log_) ::lseek(kernel_log_.get(), 0, SEEK_END);
  keep_sampling();
}

void MachineWatch::keep_sampling() {
  sample();
  timer_.start(kSampleInterval, [this] { keep_sampling(); });
}

void MachineWatch::ranks_ended(const std::vector<pid_t>& pids) {
  sample();
  for (const pid_t pid : pids) {
    live_ranks_.erase(pid);
    if (last_kill_)
      oom_kill_ages_.emplace(pid,
                             std::chrono::duration<double>(os::Clock::now() - *last_kill_).count());
  }
}

std::optional<double> MachineWatch::oom_kill_age(pid_t pid) const {
  const auto found = oom_kill_ages_.find(pid);
  return found == oom_kill_ages_.end() ? std::nullopt : std::optional(found->second);
}

// Segments of /dev/shm vanish with their process, and a count of kills names no victim.
void MachineWatch::sample() {
  const auto kills = os::read_oom_kills(cgroup_before_.oom_kills ? cgroup_before_.oom_kills_file
                                                                 : root_ + "/proc/vmstat");
  if (kills > kills_) {
    kills_ = kills;
    last_kill_ = os::Clock::now();
    for (const pid_t pid : live_ranks_) {
      if (is_killed_or_gone(root_, pid)) oom_kill_ages_[pid] = 0;
    }
  }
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
    if (!contains_any(text, {"Killed process", "oom-kill:", "NVRM:", "SXid"})) continue;
    if (lines.size() == kMaxKernelLines) lines.erase(lines.begin());
    lines.emplace_back(text);
  }
  return lines;
}

NodeEvidence MachineWatch::collect() {
  const os::MemoryCgroup cgroup = os::read_memory_cgroup(root_);
  return {
      .cgroup_oom_kills = rise(cgroup_before_.oom_kills, cgroup.oom_kills),
      .machine_oom_kills = rise(machine_kills_before_, os::read_oom_kills(root_ + "/proc/vmstat")),
      .memory_limit_bytes = cgroup.limit_bytes,
      // The peak covers the cgroup's whole life, so an unchanged one is another job's.
      .memory_peak_bytes =
          cgroup.peak_bytes > cgroup_before_.peak_bytes ? cgroup.peak_bytes : std::nullopt,
      .shm_at_peak = shm_at_peak_,
      .descriptor_limit = os::inherited_descriptor_limit(),
      .kernel_log = read_kernel_log()};
}

}  // namespace ddprun
