// Who gets which ranks, and how they reach the store.
#pragma once

#include <string>
#include <vector>

#include "rendezvous/protocol/protocol.h"

namespace ddprun::rdzv {

/// By node rank where given, then by name in natural order. The same two nodes always compare
/// alike, so survivors keep their order.
bool comes_before(const msg::Hello& left, const msg::Hello& right);

/// For nodes in order: everything but the restart count and the store's port. Under static
/// rendezvous the address stays empty, as each node uses the one it was given, unless that is no
/// host name.
std::vector<Assignment> assign_ranks(const std::vector<const msg::Hello*>& nodes);

/// Every address but loopback from which the node's ranks might connect.
std::vector<std::string> addresses_of(const msg::Hello& node);

/// Counts a node in. The number of groups, and of names in each, is bounded.
void add_to_groups(std::vector<FactsGroup>& groups, const std::string& facts,
                   const std::string& host);

}  // namespace ddprun::rdzv
