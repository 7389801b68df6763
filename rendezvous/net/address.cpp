#include "rendezvous/net/address.h"

#include <ifaddrs.h>

#include <cstring>

namespace ddprun::rdzv {

namespace ip = boost::asio::ip;

std::optional<Address> parse_address(const std::string& host, uint16_t port) {
  boost::system::error_code error;
  const ip::address address = ip::make_address(host, error);
  return error ? std::nullopt : std::optional(Address(address, port));
}

std::string host_of(const Address& address) {
  if (address.address().is_v4()) return address.address().to_string();
  const ip::address_v6 v6(address.address().to_v6().to_bytes());
  return v6.is_v4_mapped() ? ip::make_address_v4(ip::v4_mapped, v6).to_string() : v6.to_string();
}

std::vector<std::string> interface_addresses() {
  std::vector<std::string> hosts;
  ifaddrs* list = nullptr;
  if (::getifaddrs(&list) != 0) return hosts;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr != nullptr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if (family != AF_INET && family != AF_INET6) continue;
    Address address(family == AF_INET ? Tcp::v4() : Tcp::v6(), 0);
    std::memcpy(address.data(), entry->ifa_addr, address.size());
    hosts.push_back(host_of(address));
  }
  ::freeifaddrs(list);
  return hosts;
}

}  // namespace ddprun::rdzv
