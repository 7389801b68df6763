#include "supervisor/evidence/machine_watch.h"

#include <fcntl.h>

#include <cerrno>

#include "supervisor/base/strings.h"
#include "supervisor/evidence/volumes.h"
#include "supervisor/os/cgroup.h"
#include "supervisor/os/files.h"
#include "supervisor/os/spawn.h"

namespace ddprun {
namespace {

constexpr std::chrono::seconds kShmSampleInterval{1};
constexpr size_t kMaxKernelLines = 32;
constexpr int kMaxKernelRecords = 100'000;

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

NodeEvidence MachineWatch::collect() {
  const os::MemoryCgroup cgroup = os::read_memory_cgroup(root_);
  return {.cgroup_oom_kills = rise(cgroup_kills_before_, cgroup.oom_kills),
          .machine_oom_kills = rise(machine_kills_before_, machine_oom_kills(root_)),
          .memory_limit_bytes = cgroup.limit_bytes,
          .memory_peak_bytes = cgroup.peak_bytes,
          .shm_at_peak = shm_at_peak_,
          .descriptor_limit = os::inherited_descriptor_limit(),
          .kernel_log = read_kernel_log()};
}

}  // namespace ddprun
