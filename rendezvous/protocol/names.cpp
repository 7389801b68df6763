#include "rendezvous/protocol/names.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

namespace ddprun::rdzv {

bool is_loopback(std::string_view host) {
  const bool numeric = host.find_first_not_of("0123456789.") == std::string_view::npos;
  return host == "localhost" || host == "::1" || (numeric && host.starts_with("127."));
}

bool natural_less(const std::string& left, const std::string& right) {
  return ::strverscmp(left.c_str(), right.c_str()) < 0;
}

uint64_t stable_hash(std::string_view text) {
  uint64_t hash = 0xcbf29ce484222325;  // FNV-1a
  for (const char byte : text) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  return hash;
}

std::string to_text(const Endpoint& endpoint) {
  const bool v6 = endpoint.host.find(':') != std::string::npos;
  return fmt::format(fmt::runtime(v6 ? "[{}]:{}" : "{}:{}"), endpoint.host, endpoint.port);
}

Note note_of_hosts(Topic topic, std::vector<std::string> hosts) {
  constexpr size_t kMostNamed = 12;
  Note note{.topic = topic, .count = std::ssize(hosts)};
  note.hosts.resize(std::min(hosts.size(), kMostNamed));
  std::ranges::partial_sort_copy(hosts, note.hosts, natural_less);
  return note;
}

}  // namespace ddprun::rdzv
