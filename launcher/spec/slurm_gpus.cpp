#include "launcher/spec/slurm_gpus.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/socket.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <thread>
#include <utility>

#include "launcher/preflight/probes/host_probe.h"
#include "supervisor/base/strings.h"
#include "supervisor/os/sockets.h"

namespace ddprun {
namespace {

using namespace std::chrono_literals;

constexpr auto kWaitForTasks = 60s;
constexpr auto kUsualWaitForTasks = 5s;

using Owners = std::map<std::string, size_t>;

/// Finds `task` one more GPU, if need be by moving other tasks to GPUs that are still free.
bool give_gpu(const std::vector<GpuList>& lists, size_t task, Owners& owners,
              std::set<size_t>& asked) {
  if (!asked.insert(task).second) return false;
  for (const std::string& gpu : lists[task]) {
    if (owners.emplace(gpu, task).second) return true;
  }
  for (const std::string& gpu : lists[task]) {
    if (!give_gpu(lists, owners[gpu], owners, asked)) continue;
    owners[gpu] = task;
    return true;
  }
  return false;
}

/// Device cgroups number each task's GPUs from 0, so only the driver can say which they are.
GpuList name_gpus(const SlurmStep& step, const Environment& environment) {
  const auto entries = split(step.gpu_list, ',');
  GpuList names(entries.begin(), entries.end());
  const auto visible = preflight::find_visible_gpus(environment, "");
  if (!visible || visible->gpus.size() != names.size()) return names;
  for (size_t i = 0; i < names.size(); ++i) {
    const preflight::Gpu& gpu = visible->gpus[i];
    const std::string& name = gpu.uuid.empty() ? gpu.bus_id : gpu.uuid;
    if (to_integer(names[i]) && !name.empty()) names[i] = name;
  }
  return names;
}

/// The lists are published as names of abstract sockets, "PREFIX TASK/COUNT/POSITION/GPU". These
/// need no shared folder, and vanish with the launcher.
std::string socket_prefix(const SlurmStep& step) { return "ddprun-gpus-" + step.name + "/"; }

void publish(const SlurmStep& step, const GpuList& list) {
  for (size_t i = 0; i < std::max<size_t>(list.size(), 1); ++i) {
    const std::string name = fmt::format("{}{}/{}/{}/{}", socket_prefix(step), step.local_task,
                                         list.size(), i, list.empty() ? "" : list[i]);
    // Open for good: another task may start much later.
    ::listen(os::bind_abstract(name, SOCK_STREAM).release(), SOMAXCONN);
  }
}

/// Unset if some task has not published its list in time.
std::optional<std::vector<GpuList>> await_lists(const SlurmStep& step) {
  const std::string prefix = socket_prefix(step);
  std::vector<GpuList> lists(step.tasks[step.node_index]);
  std::set<std::string> seen;
  std::set<size_t> complete;
  bool announced = false;
  for (const auto start = preflight::Clock::now();
       preflight::Clock::now() < start + kWaitForTasks;) {
    for (const std::string& name : os::list_abstract(prefix)) {
      if (seen.contains(name) || !os::peer_is_same_user(os::connect_abstract(name).get())) continue;
      seen.insert(name);
      const auto fields = split(std::string_view(name).substr(prefix.size()), '/');
      if (fields.size() < 4) continue;
      const size_t task = to_integer<size_t>(fields[0]).value_or(lists.size());
      const size_t position = to_integer<uint8_t>(fields[2]).value_or(0);
      if (task >= lists.size()) continue;
      GpuList& list = lists[task];
      list.resize(to_integer<uint8_t>(fields[1]).value_or(0));
      if (position < list.size()) list[position].assign(fields[3].begin(), fields.back().end());
      if (std::ranges::count(list, "") == 0) complete.insert(task);
    }
    if (complete.size() == lists.size()) return lists;
    if (preflight::Clock::now() > start + kUsualWaitForTasks && !std::exchange(announced, true)) {
      preflight::say_on_stderr(fmt::format(
          "waiting up to {} s for this node's other tasks, to divide its GPUs: {} of {} started",
          kWaitForTasks.count(), complete.size(), lists.size()));
    }
    std::this_thread::sleep_for(10ms);
  }
  return std::nullopt;
}

/// Without the others' lists: as if neighbouring tasks shared their GPUs evenly.
std::vector<int> guess_positions(const SlurmStep& step) {
  const int share =
      std::clamp(step.gpus_on_node / step.tasks[step.node_index], 1, step.visible_gpus);
  std::vector<int> positions(share);
  std::iota(positions.begin(), positions.end(),
            step.local_task % (step.visible_gpus / share) * share);
  return positions;
}

std::vector<int> own_positions(const SlurmStep& step, const Environment& environment) {
  const GpuList own = name_gpus(step, environment);
  publish(step, own);
  const auto lists = await_lists(step);
  if (!lists) return guess_positions(step);
  const bool may_be_renumbered =
      own.front() == "0" && std::ranges::count(*lists, own) == std::ssize(*lists);
  return may_be_renumbered ? guess_positions(step) : divide_gpus(*lists)[step.local_task];
}

}  // namespace

std::vector<std::vector<int>> divide_gpus(const std::vector<GpuList>& lists) {
  Owners owners;
  for (bool gave = true; std::exchange(gave, false);) {
    for (size_t task = 0; task < lists.size(); ++task) {
      std::set<size_t> asked;
      gave |= give_gpu(lists, task, owners, asked);
    }
  }
  std::vector<std::vector<int>> positions(lists.size());
  for (const auto& [gpu, task] : owners) {
    positions[task].push_back(std::ranges::find(lists[task], gpu) - lists[task].begin());
  }
  for (auto& own : positions) std::ranges::sort(own);
  return positions;
}

int keep_own_gpus(const SlurmStep& step, Environment& environment) {
  if (!step.gpus_may_overlap) {
    publish(step, {});  // a task with a longer list may be waiting to hear from all
    return step.visible_gpus;
  }
  const std::vector<int> positions = own_positions(step, environment);
  const auto entries = split(step.gpu_list, ',');
  std::vector<std::string_view> kept;
  for (const int position : positions) kept.push_back(entries[position]);
  if (kept.empty()) kept.push_back(entries[step.local_task % entries.size()]);
  for (const char* name : {"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"}) {
    if (lookup(environment, name) != step.gpu_list) continue;
    environment[name] = fmt::to_string(fmt::join(kept, ","));
    ::setenv(name, environment[name].c_str(), 1);  // for CUDA in the checks' forked children
  }
  return static_cast<int>(positions.size());
}

}  // namespace ddprun
