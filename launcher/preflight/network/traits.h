// What should be the same on all nodes of a job.
#pragma once

#include <string>
#include <vector>

#include "launcher/preflight/facts/host_facts.h"

namespace ddprun::preflight {

/// Lines of "NAME\tVALUE", which are equal on nodes that are alike. What is unknown is left out.
/// Reads files.
std::string describe_traits(const HostFacts& host, const JobShape& job);

std::string trait_line(std::string_view name, std::string_view value);
/// Empty if there is no such trait.
std::string_view find_trait(std::string_view traits, std::string_view name);

/// Nodes with the same traits.
struct TraitGroup {
  std::string traits;
  std::vector<std::string> hosts;  // the first few
  int count = 0;
};

/// A warning for each trait that differs, which names the odd nodes first.
std::vector<Finding> compare_traits(const std::vector<TraitGroup>& groups);

/// Such as "2 active at 400 Gb/sec, 1 down". Empty if there are no ports.
std::string describe_infiniband(const std::string& sysfs = "/sys/class/infiniband");

}  // namespace ddprun::preflight
