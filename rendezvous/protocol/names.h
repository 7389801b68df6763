// Names of nodes and addresses.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "rendezvous/protocol/note.h"

namespace ddprun::rdzv {

/// "localhost" or a numeric loopback address.
bool is_loopback(std::string_view host);

/// Runs of digits compare as numbers, so "n2" comes before "n10".
bool natural_less(const std::string& left, const std::string& right);

/// The same on every machine and in every release.
uint64_t stable_hash(std::string_view text);

/// "host:port", or "[host]:port" for IPv6.
std::string to_text(const Endpoint& endpoint);

/// A note that counts `hosts`, and names the first few in natural order.
Note note_of_hosts(Topic topic, std::vector<std::string> hosts);

}  // namespace ddprun::rdzv
