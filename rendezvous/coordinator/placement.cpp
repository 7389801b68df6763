#include "rendezvous/coordinator/placement.h"

#include <algorithm>
#include <unordered_map>

#include "rendezvous/protocol/names.h"

namespace ddprun::rdzv {
namespace {

constexpr size_t kMostFactsGroups = 16;
constexpr size_t kMostHostsInGroup = 4;

bool is_external(const std::string& address) { return !address.empty() && !is_loopback(address); }

/// A host's name often does not resolve, so use addresses that have carried a connection.
/// `fallback` is one at which some node has reached the coordinator.
std::string store_address(const msg::Hello& store_node, const msg::Hello& client,
                          const std::string& fallback) {
  if (!store_node.local_addr.empty()) return store_node.local_addr;
  if (is_external(store_node.own_address)) return store_node.own_address;
  // The store is on the coordinator's machine.
  return is_external(client.reached_at) ? client.reached_at : fallback;
}

}  // namespace

bool comes_before(const msg::Hello& left, const msg::Hello& right) {
  // As unsigned, "not given" sorts last.
  if (left.node_rank != right.node_rank) {
    return static_cast<unsigned>(left.node_rank) < static_cast<unsigned>(right.node_rank);
  }
  const std::string& a = left.local_addr.empty() ? left.host : left.local_addr;
  const std::string& b = right.local_addr.empty() ? right.host : right.local_addr;
  if (natural_less(a, b)) return true;
  return !natural_less(b, a) && left.id < right.id;
}

std::vector<Assignment> assign_ranks(const std::vector<const msg::Hello*>& nodes) {
  std::string fallback = "127.0.0.1";
  for (const msg::Hello* node : nodes) {
    if (is_external(node->reached_at)) fallback = node->reached_at;
  }
  const bool given_address = nodes.front()->backend == Backend::fixed &&
                             std::ranges::none_of(nodes, &msg::Hello::endpoint_is_no_host);
  std::vector<Assignment> assignments;
  std::unordered_map<std::string, int> role_sizes;
  int world_size = 0;
  for (const msg::Hello* node : nodes) {
    int& role_size = role_sizes[node->role];
    assignments.push_back(
        {.node_rank = static_cast<int>(assignments.size()),
         .node_count = static_cast<int>(nodes.size()),
         .first_rank = world_size,
         .first_role_rank = role_size,
         .master_addr = given_address ? "" : store_address(*nodes.front(), *node, fallback)});
    world_size += node->ranks;
    role_size += node->ranks;
  }
  for (size_t i = 0; i < nodes.size(); ++i) {
    assignments[i].world_size = world_size;
    assignments[i].role_world_size = role_sizes[nodes[i]->role];
  }
  return assignments;
}

std::vector<std::string> addresses_of(const msg::Hello& node) {
  std::vector<std::string> addresses = node.interfaces;
  addresses.insert(addresses.end(), {node.own_address, node.seen_from});
  std::erase_if(addresses, [](const std::string& host) { return !is_external(host); });
  std::ranges::sort(addresses);
  addresses.erase(std::unique(addresses.begin(), addresses.end()), addresses.end());
  return addresses;
}

void add_to_groups(std::vector<FactsGroup>& groups, const std::string& facts,
                   const std::string& host) {
  auto group = std::ranges::find(groups, facts, &FactsGroup::facts);
  if (group == groups.end()) {
    if (groups.size() == kMostFactsGroups) return;
    group = groups.insert(group, {.facts = facts});
  }
  if (group->hosts.size() < kMostHostsInGroup) group->hosts.push_back(host);
  ++group->count;
}

}  // namespace ddprun::rdzv
