#include "launcher/watch/rank_activity.h"

#include <fmt/format.h>

#include <algorithm>

#include "supervisor/base/strings.h"
#include "supervisor/os/files.h"
#include "supervisor/os/processes.h"

namespace ddprun {
namespace {

constexpr double kWorkingCpuShare = 0.02;
constexpr uint64_t kWorkingBytes = 1 << 20;

/// A total falls when a child ends, which is activity too.
uint64_t distance_between(uint64_t a, uint64_t b) { return std::max(a, b) - std::min(a, b); }

}  // namespace

WorkSample sample_work(const std::vector<RankRecord>& ranks) {
  WorkSample sample{os::Clock::now()};
  const auto all = os::list_processes();
  for (const RankRecord& rank : ranks) {
    const auto is_root = [&](const os::ProcessInfo& each) { return each.pid == rank.outcome.pid; };
    for (const os::ProcessInfo& process : os::with_descendants(all, is_root)) {
      WorkSample::Totals& totals = sample.ranks[*rank.outcome.rank];
      totals.cpu_ticks += process.cpu_ticks;
      totals.bytes_written += os::read_bytes_written(process.pid).value_or(0);
    }
  }
  return sample;
}

bool has_worked(int rank, const WorkSample& before, const WorkSample& after) {
  if (!before.ranks.contains(rank) || !after.ranks.contains(rank)) return true;  // unseen
  const WorkSample::Totals& then = before.ranks.at(rank);
  const WorkSample::Totals& now = after.ranks.at(rank);
  const double cpu_seconds = static_cast<double>(distance_between(now.cpu_ticks, then.cpu_ticks)) /
                             static_cast<double>(::sysconf(_SC_CLK_TCK));
  return cpu_seconds >
             kWorkingCpuShare * std::chrono::duration<double>(after.at - before.at).count() ||
         distance_between(now.bytes_written, then.bytes_written) >= kWorkingBytes;
}

void WaitMeter::look_at(pid_t pid) {
  if (pid != pid_) *this = {};
  pid_ = pid;
  const auto process = os::read_process(pid);
  if (!process) return;
  ++looks_;
  blocked_looks_ += process->state == 'D';
  const std::string text = os::read_file(fmt::format("/proc/{}/schedstat", pid), 256).value_or("");
  const auto fields = words(text);
  const auto waited = fields.size() == 3 ? to_integer<uint64_t>(fields[1]) : std::nullopt;
  if (!waited || fields[0] == "0") return;
  last_ = {os::Clock::now(), *waited};
  if (!first_) first_ = last_;
}

std::pair<std::optional<double>, std::optional<double>> WaitMeter::take_shares() {
  std::optional<double> cpu;
  std::optional<double> io;
  if (first_ && last_->at > first_->at) {
    cpu = static_cast<double>(last_->cpu_wait_nanoseconds - first_->cpu_wait_nanoseconds) /
          std::chrono::duration<double, std::nano>(last_->at - first_->at).count();
  }
  if (looks_ > 0) io = static_cast<double>(blocked_looks_) / looks_;
  first_ = last_;
  looks_ = blocked_looks_ = 0;
  return {cpu, io};
}

}  // namespace ddprun
