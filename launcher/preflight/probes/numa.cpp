#include "launcher/preflight/probes/numa.h"

#include <fmt/core.h>
#include <sched.h>

#include <algorithm>
#include <functional>
#include <map>

#include "supervisor/base/strings.h"
#include "supervisor/base/text.h"
#include "supervisor/os/files.h"

namespace ddprun::preflight {
namespace {

constexpr int kMaxCpus = 65536;

class CpuTopology {
 public:
  CpuTopology(const std::string& root, const CpuSet& allowed)
      : system_(root + "/sys/devices/system/"), allowed_(allowed) {}

  CpuSet node_cpus(int node) const {
    CpuSet cpus = parse_cpu_list(read(fmt::format("node/node{}/cpulist", node)));
    std::erase_if(cpus, [&](int cpu) { return !allowed_.contains(cpu); });
    return cpus;
  }

  CpuSet socket_cpus(const CpuSet& of_node) const {
    const std::string socket = socket_of(*of_node.begin());
    CpuSet cpus = of_node;
    for (const int node : parse_cpu_list(read("node/possible"))) {
      CpuSet others = node_cpus(node);
      if (!others.empty() && socket_of(*others.begin()) == socket) cpus.merge(others);
    }
    return cpus;
  }

  std::vector<CpuSet> by_core(const CpuSet& cpus) const {
    return grouped(cpus, [&](int cpu) {
      return read(fmt::format("cpu/cpu{}/topology/thread_siblings_list", cpu));
    });
  }

  std::vector<CpuSet> by_last_cache(const CpuSet& cpus) const {
    return grouped(cpus, [&](int cpu) { return last_cache_sharers(cpu); });
  }

 private:
  std::string read(const std::string& path) const {
    return std::string(trim(os::read_file(system_ + path).value_or("")));
  }

  std::string socket_of(int cpu) const {
    return read(fmt::format("cpu/cpu{}/topology/physical_package_id", cpu));
  }

  std::string last_cache_sharers(int cpu) const {
    const std::string caches = fmt::format("cpu/cpu{}/cache/", cpu);
    int highest = -1;
    std::string sharers;
    for (const std::string& name : os::list_folder(system_ + caches)) {
      const int level = to_integer(read(caches + name + "/level")).value_or(-1);
      if (level <= highest || read(caches + name + "/type") == "Instruction") continue;
      highest = level;
      sharers = read(caches + name + "/shared_cpu_list");
    }
    return sharers;
  }

  /// In the order of each group's lowest member, allowed or not.
  static std::vector<CpuSet> grouped(const CpuSet& cpus,
                                     const std::function<std::string(int)>& companions) {
    std::map<int, CpuSet> by_lowest;
    for (const int cpu : cpus) {
      const CpuSet group = parse_cpu_list(companions(cpu));
      by_lowest[group.empty() ? cpu : *group.begin()].insert(cpu);
    }
    std::vector<CpuSet> groups;
    for (auto& [lowest, group] : by_lowest) groups.push_back(std::move(group));
    return groups;
  }

  std::string system_;
  const CpuSet& allowed_;
};

/// `place` is this GPU's position among the `sharers` on its node.
Result<CpuSet> cpus_for_gpu(const CpuTopology& topology, std::string_view mode, int node,
                            size_t place, size_t sharers) {
  CpuSet cpus = topology.node_cpus(node);
  if (cpus.empty()) return Error{fmt::format("this process may use no CPU of NUMA node {}", node)};
  if (mode == "node") return cpus;
  if (mode == "socket") return topology.socket_cpus(cpus);
  if (mode == "core-complex") {
    auto caches = topology.by_last_cache(cpus);
    std::ranges::stable_sort(caches, std::greater(), &CpuSet::size);
    return caches[place % caches.size()];
  }
  if (mode != "exclusive") {
    return Error{
        fmt::format("'{}' is not node, socket, exclusive or core-complex", printable(mode))};
  }
  auto cores = topology.by_core(cpus);
  const size_t each = cores.size() / sharers;
  const size_t spare = cores.size() % sharers;
  if (each == 0) {
    return Error{
        fmt::format("NUMA node {} has {} GPUs, but this process may use only {} of its cores", node,
                    sharers, cores.size())};
  }
  const size_t first = place * each + std::min(place, spare);
  CpuSet own;
  for (size_t i = 0; i < each + (place < spare ? 1 : 0); ++i) own.merge(cores[first + i]);
  return own;
}

}  // namespace

CpuSet parse_cpu_list(std::string_view text) {
  CpuSet cpus;
  for (const auto piece : split(text, ',')) {
    const auto ends = split(piece, '-');
    const auto first = to_integer(ends.front());
    const auto last = to_integer(ends.back());
    if (ends.size() > 2 || !first || !last || *last >= kMaxCpus) continue;
    for (int cpu = *first; cpu <= *last; ++cpu) cpus.insert(cpu);
  }
  return cpus;
}

CpuSet allowed_cpus() {
  std::vector<cpu_set_t> mask(kMaxCpus / CPU_SETSIZE);
  const size_t bytes = mask.size() * sizeof(cpu_set_t);
  CpuSet cpus;
  if (::sched_getaffinity(0, bytes, mask.data()) != 0) return cpus;
  for (int cpu = 0; cpu < kMaxCpus; ++cpu) {
    if (CPU_ISSET_S(cpu, bytes, mask.data())) cpus.insert(cpu);
  }
  return cpus;
}

Result<std::vector<std::vector<int>>> plan_numa_binding(std::string_view mode, int local_ranks,
                                                        const std::vector<Gpu>& gpus,
                                                        const CpuSet& allowed,
                                                        const std::string& root) {
  if (std::cmp_less(gpus.size(), local_ranks)) {
    return Error{fmt::format("each rank is bound near its own GPU; ranks: {}, visible GPUs: {}",
                             local_ranks, gpus.size())};
  }
  std::vector<int> nodes;
  for (const Gpu& gpu : gpus) {
    const std::string path = root + "/sys/bus/pci/devices/" + gpu.bus_id + "/numa_node";
    // A machine with one node says -1, and some virtual ones do not show the device at all.
    nodes.push_back(std::max(0, to_integer(os::read_file(path).value_or("")).value_or(0)));
  }
  const CpuTopology topology(root, allowed);
  std::vector<std::vector<int>> plan;
  for (int rank = 0; rank < local_ranks; ++rank) {
    const size_t place = std::count(nodes.begin(), nodes.begin() + rank, nodes[rank]);
    const size_t sharers = std::ranges::count(nodes, nodes[rank]);
    const auto cpus = cpus_for_gpu(topology, mode, nodes[rank], place, sharers);
    if (!cpus) return Error{fmt::format("local rank {}: {}", rank, cpus.error().message)};
    plan.emplace_back(cpus->begin(), cpus->end());
  }
  return plan;
}

}  // namespace ddprun::preflight
