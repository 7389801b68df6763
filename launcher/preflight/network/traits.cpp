#include "launcher/preflight/network/traits.h"

#include <fmt/ranges.h>

#include <boost/crc.hpp>
#include <map>
#include <set>

#include "launcher/preflight/checks/checks.h"

namespace ddprun::preflight {
namespace {

constexpr std::string_view kLockLimit = "the locked-memory limit";
constexpr size_t kMostDifferences = 8;
constexpr size_t kMostValuesNamed = 4;
constexpr size_t kMostHostsNamed = 4;

/// These name a node's own devices and files, or only change what it logs.
bool may_rightly_differ(std::string_view variable) {
  return contains_any(variable, {"DEBUG", "IFNAME", "_HCA", "GID_INDEX", "HOSTID", "COMM_ID",
                                 "_ADDR", "_FILE", "_HOME", "_DIR", "_PATH", "_ROOT", "VERSION"});
}

/// Some systems set it to a share of the memory, which differs a little between like machines.
std::string describe_lock_limit(const Limits& limits) {
  const uint64_t bytes = limits.locked_bytes.value_or(0);
  if (limits.may_lock_any_amount || bytes == kUnlimited) return "unlimited";
  return bytes >= kGiB ? "1 GiB or more" : format_bytes(bytes);
}

std::string name_hosts(const TraitGroup& group) {
  const auto more = group.count - std::ssize(group.hosts);
  return join(group.hosts, ", ") + (more > 0 ? fmt::format(" and {} more", more) : "");
}

/// The groups by their value of one trait, the rarest first.
std::vector<TraitGroup> group_by(const std::vector<TraitGroup>& groups, std::string_view name) {
  std::vector<TraitGroup> by_value;
  for (const TraitGroup& group : groups) {
    std::string_view value = find_trait(group.traits, name);
    const bool was_checked = !find_trait(group.traits, kLockLimit).empty();
    if (value.empty() && was_checked && name.starts_with("NCCL_")) value = "unset";
    if (value.empty() && was_checked && name.starts_with("InfiniBand")) value = "none";
    if (value.empty()) continue;
    auto same = std::ranges::find(by_value, value, &TraitGroup::traits);
    if (same == by_value.end()) same = by_value.insert(same, {std::string(value)});
    same->count += group.count;
    for (const std::string& host : group.hosts) {
      if (same->hosts.size() < kMostHostsNamed) same->hosts.push_back(host);
    }
  }
  std::ranges::stable_sort(by_value, {}, &TraitGroup::count);
  return by_value;
}

std::string fix_for_trait(std::string_view name) {
  if (name.starts_with("NCCL_")) return fmt::format("set {} alike on every node", name);
  if (name.starts_with("--"))
    return fmt::format("give every node the same {}; the coordinator's applies", name);
  if (name.starts_with("the content")) return "copy the script to every node again";
  if (name.starts_with("InfiniBand")) return "compare the output of `ibstat` on these nodes";
  if (name.starts_with("GPU")) return "use nodes with the same GPUs, or the slowest sets the pace";
  if (name == kLockLimit) return "set `ulimit -l unlimited` on every node";
  return "use the same image or environment, and the same driver, on every node";
}

}  // namespace

std::string trait_line(std::string_view name, std::string_view value) {
  return value.empty() ? "" : printable(name, 80) + "\t" + printable(value, 80) + "\n";
}

std::string_view find_trait(std::string_view traits, std::string_view name) {
  for (const std::string_view line : split(traits, '\n')) {
    if (line.starts_with(name) && line.substr(name.size()).starts_with('\t'))
      return line.substr(name.size() + 1);
  }
  return {};
}

std::string describe_infiniband(const std::string& sysfs) {
  std::map<std::string, int> ports;
  for (const std::string& device : os::list_folder(sysfs)) {
    const std::string folder = fmt::format("{}/{}/ports/", sysfs, device);
    for (const std::string& port : os::list_folder(folder)) {
      // They read like "4: ACTIVE" and "400 Gb/sec (4X NDR)".
      const bool active = os::read_file(folder + port + "/state").value_or("").starts_with("4:");
      const std::string rate = os::read_file(folder + port + "/rate").value_or("");
      ++ports[active ? fmt::format("active at {}", trim(rate.substr(0, rate.find('(')))) : "down"];
    }
  }
  std::vector<std::string> parts;
  for (const auto& [state, count] : ports) parts.push_back(fmt::format("{} {}", count, state));
  return join(parts, ", ");
}

std::string describe_traits(const HostFacts& host, const JobShape& job) {
  std::set<std::string> models;
  for (const Gpu& gpu : gpus_in_use(host, job)) models.insert(gpu.name);
  std::string traits = trait_line(kLockLimit, describe_lock_limit(host.limits));
  if (host.python.torch) traits += trait_line("torch", host.python.torch->version);
  if (host.nccl.version) traits += trait_line("NCCL", format_nccl_version(*host.nccl.version));
  traits += trait_line("driver", host.driver.version) + trait_line("GPU model", join(models, ", "));
  traits += trait_line("InfiniBand ports", describe_infiniband());
  const auto script =
      job.entry == JobShape::Entry::script ? os::read_file(job.target, 16 * kMiB) : std::nullopt;
  if (script) {
    boost::crc_32_type checksum;
    checksum.process_bytes(script->data(), script->size());
    traits +=
        trait_line(fmt::format("the content of {}", base_name(job.target)),
                   fmt::format("{} with CRC {:08x}", counted(script->size(), "byte"), checksum()));
  }
  for (const auto& [name, value] : job.environment) {
    if (name.starts_with("NCCL_") && !may_rightly_differ(name)) traits += trait_line(name, value);
  }
  return traits;
}

std::vector<Finding> compare_traits(const std::vector<TraitGroup>& groups) {
  std::vector<std::string_view> names;
  for (const TraitGroup& group : groups) {
    for (const std::string_view line : split(group.traits, '\n')) {
      const std::string_view name = line.substr(0, line.find('\t'));
      if (name != line && std::ranges::count(names, name) == 0) names.push_back(name);
    }
  }
  std::vector<Finding> findings;
  for (const std::string_view name : names) {
    const std::vector<TraitGroup> values = group_by(groups, name);
    if (values.size() < 2 || findings.size() == kMostDifferences) continue;
    std::vector<std::string> parts;
    for (size_t i = 0; i < values.size(); ++i) {
      if (i + 1 < kMostValuesNamed || i + 1 == values.size()) {
        parts.push_back(fmt::format("{} on {}", values[i].traits, name_hosts(values[i])));
      }
    }
    const bool one_is_odd = values.size() == 2 && values[0].count == 1 && values[1].count > 1;
    const bool is_version = name == "torch" || name == "NCCL" || name == "driver";
    findings.push_back({.id = is_version ? cause_id::kVersionMismatch : cause_id::kNodesDiffer,
                        .summary = printable(fmt::format(
                            "{} in {}: {}",
                            one_is_odd ? name_hosts(values[0]) + " differs from the other nodes"
                                       : "the nodes differ",
                            name, join(parts, "; "))),
                        .fixes = {printable(fix_for_trait(name))}});
  }
  return findings;
}

}  // namespace ddprun::preflight
