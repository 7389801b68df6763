#include "launcher/spec/slurm_step.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>

#include "rendezvous/protocol/config.h"
#include "rendezvous/protocol/names.h"
#include "supervisor/base/strings.h"
#include "supervisor/base/text.h"
#include "supervisor/os/files.h"
#include "supervisor/os/processes.h"

namespace ddprun {
namespace {

// Below the kernel's ephemeral ports, and clear of torchrun's 29400 and 29500.
constexpr uint16_t kFirstStepPort = 20000;
constexpr uint16_t kStepPortCount = 9001;
constexpr uint16_t kStepPortStride = 2251;
constexpr size_t kStepPortsTried = 4;
// Slurm numbers its batch, extern and interactive steps from here up.
constexpr uint32_t kFirstSpecialStep = 0xfffffff0;

std::string slurm_variable(const Environment& environment, const std::string& name) {
  return lookup(environment, "SLURM_" + name).value_or("");
}

/// "08-10,12" as "08", "09", "10", "12". Each range has the width of its first number.
std::optional<std::vector<std::string>> expand_ranges(std::string_view ranges) {
  std::vector<std::string> numbers;
  for (const std::string_view range : split(ranges, ',')) {
    const auto ends = split(range, '-');
    const auto first = to_integer<uint32_t>(ends.front());
    const auto last = to_integer<uint32_t>(ends.back());
    if (ends.size() > 2 || !first || !last || *first > *last) return std::nullopt;
    if (numbers.size() + (*last - *first) >= rdzv::kMaxNodes) return std::nullopt;
    for (uint64_t number = *first; number <= *last; ++number) {
      numbers.push_back(fmt::format("{:0{}}", number, ends.front().size()));
    }
  }
  return numbers;
}

/// Expands the first entry of `list` and removes it.
std::optional<std::vector<std::string>> take_host_entry(std::string_view& list) {
  std::vector<std::string> names = {""};
  while (!list.empty() && list.front() != ',') {
    size_t length = std::min(list.find_first_of("[],"), list.size());
    std::optional<std::vector<std::string>> parts{{std::string(list.substr(0, length))}};
    if (length == 0) {
      length = list.find(']') + 1;
      if (list.front() != '[' || length == 0) return std::nullopt;
      parts = expand_ranges(list.substr(1, length - 2));
    }
    if (!parts || names.size() * parts->size() > rdzv::kMaxNodes) return std::nullopt;
    if (names.back().size() + parts->back().size() > rdzv::kMaxNameBytes) return std::nullopt;
    std::vector<std::string> longer;
    for (const std::string& name : names) {
      for (const std::string& part : *parts) longer.push_back(name + part);
    }
    names = std::move(longer);
    list.remove_prefix(length);
  }
  if (!list.empty()) list.remove_prefix(1);
  if (names.front().empty()) return std::nullopt;
  return names;
}

std::vector<uint16_t> step_ports(const Environment& environment, const std::string& step_name) {
  std::vector<uint16_t> ports;
  const auto reserved = expand_ranges(slurm_variable(environment, "STEP_RESV_PORTS"));
  if (const auto port = reserved ? to_integer<uint16_t>(reserved->front()) : std::nullopt) {
    ports.push_back(*port);
  }
  const uint64_t start = rdzv::stable_hash(step_name) % kStepPortCount;
  for (size_t i = 0; i < kStepPortsTried; ++i) {
    ports.push_back(kFirstStepPort + (start + i * kStepPortStride) % kStepPortCount);
  }
  return ports;
}

/// From "2" or "a100:2", or since Slurm 23.02 from a list such as "cpu=4,gres/gpu:a100=2".
int gpus_per_task(const Environment& environment) {
  std::string request = slurm_variable(environment, "GPUS_PER_TASK");
  const std::string resources = slurm_variable(environment, "TRES_PER_TASK");
  for (const auto entry : split(resources, ',')) {
    if (entry.starts_with("gres/gpu") || entry.starts_with("gres:gpu")) request = entry;
  }
  return to_integer(request.substr(request.find_last_of(":=") + 1)).value_or(0);
}

void read_step_gpus(const Environment& environment, SlurmStep& step) {
  step.gpus_on_node =
      std::max(to_integer(slurm_variable(environment, "GPUS_ON_NODE")).value_or(0), 0);
  auto devices = lookup(environment, "CUDA_VISIBLE_DEVICES");
  if (!devices) devices = lookup(environment, "ROCR_VISIBLE_DEVICES");
  if (!devices) {
    step.visible_gpus = step.gpus_on_node;
  } else if (!devices->empty() && *devices != "NoDevFiles" && *devices != "-1") {
    step.gpu_list = *devices;
    step.visible_gpus = static_cast<int>(split(*devices, ',').size());
  }
  // --gpu-bind can undo the binding of --gpus-per-task, and the task then sees more than it asked.
  const bool as_asked = step.visible_gpus <= gpus_per_task(environment);
  step.own_gpus = step.visible_gpus > 0 && (step.visible_gpus < step.gpus_on_node || as_asked);
  step.gpus_may_overlap = step.own_gpus && step.visible_gpus > 1 && !as_asked;
}

}  // namespace

Result<std::vector<std::string>> expand_host_list(std::string_view list) {
  std::vector<std::string> names;
  std::string_view rest = list;
  do {
    const auto entry = take_host_entry(rest);
    if (!entry || names.size() + entry->size() > rdzv::kMaxNodes) {
      return Error{"'" + std::string(list.substr(0, 200)) + "' is not a list of 1 to " +
                   std::to_string(rdzv::kMaxNodes) + " hosts"};
    }
    names.insert(names.end(), entry->begin(), entry->end());
  } while (!rest.empty());
  return names;
}

Result<std::vector<int>> expand_task_counts(std::string_view counts) {
  std::vector<int> tasks;
  int64_t total = 0;
  for (const std::string_view entry : split(counts, ',')) {
    const size_t open = entry.ends_with(')') ? entry.find("(x") : std::string_view::npos;
    const auto count = to_integer(entry.substr(0, open));
    const auto times = open == std::string_view::npos
                           ? 1
                           : to_integer(entry.substr(open + 2, entry.size() - open - 3));
    total += int64_t{count.value_or(0)} * times.value_or(0);
    if (count < 1 || times < 1 || total > rdzv::kMaxNodes) {
      return Error{"'" + std::string(counts.substr(0, 200)) + "' is not a count of 1 to " +
                   std::to_string(rdzv::kMaxNodes) + " tasks"};
    }
    tasks.insert(tasks.end(), *times, *count);
  }
  return tasks;
}

int SlurmStep::task_count() const { return std::accumulate(tasks.begin(), tasks.end(), 0); }

int SlurmStep::task_index() const {
  return std::accumulate(tasks.begin(), tasks.begin() + node_index, local_task);
}

SlurmAncestry read_slurm_ancestry() {
  const auto self = os::read_process(::getpid()).value_or(os::ProcessInfo{});
  os::ProcessInfo task = self;
  auto parent = os::read_process(task.parent);
  for (; parent && parent->name != "slurmstepd"; parent = os::read_process(task.parent)) {
    task = *parent;
  }
  if (!parent) {  // hidden by a container, or left behind by tmux
    const std::string cgroups = os::read_file("/proc/self/cgroup").value_or("");
    return {contains(cgroups, "/step_batch"), self.has_terminal};
  }
  // Its title is like "slurmstepd: [12.batch]". Only a shell that someone types in gives each
  // command a process group of its own.
  return {contains_any(os::read_command_line(parent->pid), {".batch", ".extern", ".interactive"}),
          task.has_terminal && self.group != task.group};
}

bool in_slurm_step(const Environment& environment, const SlurmAncestry& ancestry) {
  const auto step = to_integer<uint32_t>(slurm_variable(environment, "STEP_ID"));
  const auto list = lookup(environment, "SLURM_STEP_NODELIST");
  if (!step || *step >= kFirstSpecialStep || !list || ancestry.in_special_step) return false;
  // Under --pty only the first task has the user's shell, so no other will run ddprun.
  if (environment.contains("SLURM_PTY_PORT") && ancestry.typed_at_terminal) return false;
  const auto node = lookup(environment, "SLURMD_NODENAME");
  const auto nodes = expand_host_list(*list);
  return !node || !nodes || std::ranges::count(*nodes, *node) > 0;
}

Result<SlurmStep> read_slurm_step(const Environment& environment) {
  const auto variable = [&](const std::string& name) { return slurm_variable(environment, name); };
  auto nodes = expand_host_list(variable("STEP_NODELIST"));
  if (!nodes) return Error{"SLURM_STEP_NODELIST: " + nodes.error().message};
  auto tasks = expand_task_counts(variable("STEP_TASKS_PER_NODE"));
  if (!tasks) return Error{"SLURM_STEP_TASKS_PER_NODE: " + tasks.error().message};
  const int node = to_integer(variable("NODEID")).value_or(-1);
  const int local = to_integer(variable("LOCALID")).value_or(-1);
  if (tasks->size() != nodes->size() || node < 0 || node >= std::ssize(*nodes) || local < 0 ||
      local >= (*tasks)[node]) {
    return Error{"SLURM_NODEID, SLURM_LOCALID and SLURM_STEP_TASKS_PER_NODE do not fit the " +
                 counted(nodes->size(), "node") + " of SLURM_STEP_NODELIST"};
  }
  SlurmStep step{.name = "slurm-" + variable("JOB_ID") + "." + variable("STEP_ID"),
                 .nodes = std::move(*nodes),
                 .tasks = std::move(*tasks),
                 .node_index = node,
                 .local_task = local};
  if (!variable("RESTART_COUNT").empty()) step.name += "." + variable("RESTART_COUNT");
  step.ports = step_ports(environment, step.name);
  read_step_gpus(environment, step);
  return step;
}

}  // namespace ddprun
