// Names of nodes and addresses: comparing them, and writing them for people.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "rendezvous/protocol/config.h"

namespace ddprun::rdzv {

/// "localhost" or a numeric loopback address.
bool is_loopback(std::string_view host);

/// Runs of digits compare as numbers, so "n2" comes before "n10".
bool natural_less(std::string_view left, std::string_view right);

/// The same on every machine and in every release.
uint64_t stable_hash(std::string_view text);

/// "host:port", or "[host]:port" for IPv6.
std::string to_text(const Endpoint& endpoint);
/// Such as "90 s" or "0.5 s".
std::string to_text(Duration duration);
/// Such as "1 node" or "3 nodes".
std::string counted(size_t count, std::string_view noun);
/// The first few in natural order, then how many more there are.
std::string name_list(std::vector<std::string> names);
/// Sorted numbers, such as "0-3,7", cut short if there are many runs.
std::string number_ranges(const std::vector<int>& numbers);

}  // namespace ddprun::rdzv
