// Where gloo and NCCL will listen on this node.
#pragma once

#include <boost/describe/class.hpp>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/os/environment.h"

namespace ddprun::preflight {

/// One address of an interface.
struct Interface {
  std::string name;
  std::string address;  // numeric
  int mtu = 0;
  bool running = true;

  bool is_loopback() const { return address.starts_with("127.") || address == "::1"; }
  /// It means nothing to another machine without a zone.
  bool is_link_local() const { return address.starts_with("fe80:"); }
};
BOOST_DESCRIBE_STRUCT(Interface, (), (name, address, mtu))

/// In the kernel's order, which both libraries go by.
std::vector<Interface> list_interfaces();

/// The addresses of this machine's own name. May wait for a name server.
std::vector<std::string> resolve_own_name();

/// Those of GLOO_SOCKET_IFNAME; else the first of `own_name` that is on this machine; else
/// loopback.
std::vector<Interface> gloo_interfaces(const std::vector<Interface>& all,
                                       const Environment& environment,
                                       const std::vector<std::string>& own_name);

/// The one over which NCCL's ranks first find each other.
std::optional<Interface> nccl_interface(const std::vector<Interface>& all,
                                        const Environment& environment);

}  // namespace ddprun::preflight
