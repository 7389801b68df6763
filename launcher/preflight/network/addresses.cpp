#include "launcher/preflight/network/addresses.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <sys/ioctl.h>

#include "launcher/preflight/checks/checks.h"
#include "supervisor/os/fd.h"

namespace ddprun::preflight {
namespace {

/// Empty unless it is an IP address.
std::string numeric_host(const sockaddr* address) {
  char text[NI_MAXHOST] = "";
  if (address != nullptr && (address->sa_family == AF_INET || address->sa_family == AF_INET6)) {
    const socklen_t size =
        address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    ::getnameinfo(address, size, text, sizeof text, nullptr, 0, NI_NUMERICHOST);
  }
  return text;
}

}  // namespace

std::vector<Interface> list_interfaces() {
  std::vector<Interface> interfaces;
  ifaddrs* list = nullptr;
  if (::getifaddrs(&list) != 0) return interfaces;
  const os::Fd socket(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const std::string address = numeric_host(entry->ifa_addr);
    if (address.empty()) continue;
    ifreq request{};
    std::string_view(entry->ifa_name).copy(request.ifr_name, IFNAMSIZ - 1);
    ::ioctl(socket.get(), SIOCGIFMTU, &request);
    interfaces.push_back(
        {entry->ifa_name, address, request.ifr_mtu, (entry->ifa_flags & IFF_RUNNING) != 0});
  }
  ::freeifaddrs(list);
  return interfaces;
}

std::vector<std::string> resolve_own_name() {
  std::vector<std::string> addresses;
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (::getaddrinfo(os::host_name().c_str(), nullptr, &hints, &list) != 0) return addresses;
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    addresses.push_back(numeric_host(entry->ai_addr));
  }
  ::freeaddrinfo(list);
  return addresses;
}

std::vector<Interface> gloo_interfaces(const std::vector<Interface>& all,
                                       const Environment& environment,
                                       const std::vector<std::string>& own_name) {
  const std::string setting = lookup(environment, "GLOO_SOCKET_IFNAME").value_or("");
  if (setting.size() > 1) {  // torch ignores one letter
    std::vector<Interface> named;
    for (const std::string_view name : split(setting, ',')) {
      const auto found = std::ranges::find(all, name, &Interface::name);
      if (found != all.end()) named.push_back(*found);
    }
    return named;
  }
  for (const std::string& address : own_name) {
    const auto found = std::ranges::find(all, address, &Interface::address);
    if (found != all.end()) return {*found};
    if (address.starts_with("127.")) return {{"lo", address}};
  }
  return {{"lo", "127.0.0.1"}};
}

std::optional<Interface> nccl_interface(const std::vector<Interface>& all,
                                        const Environment& environment) {
  const std::string family = lookup(environment, "NCCL_SOCKET_FAMILY").value_or("");
  const std::string setting = lookup(environment, "NCCL_SOCKET_IFNAME").value_or("");
  std::vector<std::string> preferences = {"ib", "^docker,lo,virbr", "docker", "lo", "virbr"};
  if (setting.size() > 1) preferences = {setting};
  for (const std::string& preference : preferences) {
    for (const Interface& each : all) {
      const bool other_family = family == (contains(each.address, ":") ? "AF_INET" : "AF_INET6");
      const bool usable = each.running && !other_family && each.address != "::1";
      if (usable && nccl_selects(preference, each.name)) return each;
    }
  }
  return std::nullopt;
}

}  // namespace ddprun::preflight
