#include "launcher/preflight/network/paths.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ip/v6_only.hpp>
#include <list>
#include <map>
#include <set>
#include <thread>

#include "launcher/preflight/checks/checks.h"

namespace ddprun::preflight {
namespace {

using namespace std::chrono_literals;
using Tcp = boost::asio::ip::tcp;

constexpr auto kStepLimit = 3500ms;             // three SYNs, or four sends of a packet
constexpr auto kAlternativeStepLimit = 1200ms;  // these only improve the advice
constexpr size_t kMostOffers = 4;
constexpr size_t kMostAlternatives = 6;
constexpr size_t kMostPathsNamed = 4;
constexpr int kHeaderBytes = 60;  // IPv6 and TCP
constexpr int kLargestPacket = 16 << 10;

/// One connection: the handshake, one byte, then a full-size packet.
struct Dial {
  std::string address;
  uint16_t port = 0;
  int mtu = 0;  // below the interface's, if set
  PathTrouble trouble = PathTrouble::none;
  std::string detail;
};

/// Sends on each socket that has had no trouble, and waits for the acknowledgements.
void send_on_all(std::vector<Dial>& dials, std::vector<Tcp::socket>& sockets, bool full_size,
                 std::chrono::milliseconds limit) {
  std::list<size_t> waiting;
  for (size_t i = 0; i < dials.size(); ++i) {
    if (dials[i].trouble != PathTrouble::none) continue;
    int size = 1;
    socklen_t length = sizeof size;
    if (full_size)
      ::getsockopt(sockets[i].native_handle(), IPPROTO_TCP, TCP_MAXSEG, &size, &length);
    const std::string packet(std::min(size, kLargestPacket), '\0');
    ::send(sockets[i].native_handle(), packet.data(), packet.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    waiting.push_back(i);
  }
  // No event tells of an acknowledgement. Turns are counted, as this process may be suspended.
  constexpr auto kTurn = 5ms;
  for (auto left = limit; !waiting.empty() && left > 0ms; left -= kTurn) {
    std::this_thread::sleep_for(kTurn);
    waiting.remove_if([&](size_t i) {
      int unacknowledged = 0;
      ::ioctl(sockets[i].native_handle(), SIOCOUTQ, &unacknowledged);
      return unacknowledged == 0;
    });
  }
  for (const size_t i : waiting) {
    dials[i].trouble = full_size ? PathTrouble::large_packets_lost : PathTrouble::blocked;
    dials[i].detail = "it connects, but nothing gets through";
  }
}

void run_dials(std::vector<Dial>& dials, std::chrono::milliseconds limit) {
  namespace errors = boost::asio::error;
  boost::asio::io_context io;
  std::vector<Tcp::socket> sockets;
  sockets.reserve(dials.size());
  for (Dial& dial : dials) {
    boost::system::error_code ignored;  // connecting reports it
    const Tcp::endpoint target(boost::asio::ip::make_address(dial.address, ignored), dial.port);
    Tcp::socket& socket = sockets.emplace_back(io);
    socket.open(target.protocol(), ignored);
    if (const int size = dial.mtu - kHeaderBytes; size > 0) {
      ::setsockopt(socket.native_handle(), IPPROTO_TCP, TCP_MAXSEG, &size, sizeof size);
    }
    dial.trouble = PathTrouble::blocked;
    dial.detail = "no answer";
    socket.async_connect(target, [&dial](const boost::system::error_code& error) {
      const bool no_route =
          error == errors::network_unreachable || error == errors::host_unreachable;
      if (!error || no_route) dial.trouble = error ? PathTrouble::no_route : PathTrouble::none;
      dial.detail = error.message();
    });
  }
  io.run_for(limit);
  io.poll();
  send_on_all(dials, sockets, false, limit);
  send_on_all(dials, sockets, true, limit);
}

/// Looks for an interface or a packet size with which the failed paths would work.
void try_alternatives(std::vector<Path>& paths, const std::vector<const NodeNetwork*>& networks) {
  std::vector<Dial> dials;
  std::vector<std::pair<Path*, std::string>> purposes;  // with the interface, if it is another
  for (size_t i = 0; i < paths.size(); ++i) {
    Path& path = paths[i];
    if (path.trouble == PathTrouble::none) continue;
    for (const int mtu : {1500, 1400, 1280}) {
      if (path.trouble != PathTrouble::large_packets_lost || mtu >= path.offer.interface.mtu)
        continue;
      dials.push_back({path.offer.interface.address, networks[i]->port, mtu});
      purposes.emplace_back(&path, "");
    }
    for (const Interface& other : networks[i]->interfaces) {
      if (other.name == path.offer.interface.name) continue;
      dials.push_back({other.address, networks[i]->port});
      purposes.emplace_back(&path, other.name);
    }
  }
  run_dials(dials, kAlternativeStepLimit);
  for (size_t i = 0; i < dials.size(); ++i) {
    const auto& [path, interface] = purposes[i];
    if (dials[i].trouble != PathTrouble::none) continue;
    path->working_mtu = std::max(path->working_mtu, dials[i].mtu);
    if (path->working_interface.empty()) path->working_interface = interface;
  }
}

struct FailedPath {
  std::string from;
  const Path* path;
};

std::string describe_path(const FailedPath& failed) {
  const Path& path = *failed.path;
  const Interface& at = path.offer.interface;
  const std::string& library = path.offer.library;
  if (path.trouble == PathTrouble::loopback) {
    return fmt::format("{} on {} would offer the loopback address {} ({}), which {} cannot reach",
                       library, path.peer_host, at.address, at.name, failed.from);
  }
  if (path.trouble == PathTrouble::large_packets_lost) {
    return fmt::format("full-size packets from {} to {} vanish on {} ({}, MTU {}), which {} uses",
                       failed.from, path.peer_host, at.name, at.address, at.mtu, library);
  }
  return fmt::format("{} cannot connect to a free port of {} on {} ({}), which {} uses: {}",
                     failed.from, path.peer_host, at.name, at.address, library, path.detail);
}

std::vector<std::string> fixes_for_path(const Path& path) {
  const char* variable = path.offer.library == "gloo" ? "GLOO_SOCKET_IFNAME" : "NCCL_SOCKET_IFNAME";
  const std::string& name = path.offer.interface.name;
  std::vector<std::string> fixes;
  if (path.working_mtu > 0) {
    fixes.push_back(
        fmt::format("an MTU of {0} works: run `ip link set {1} mtu {0}` on the nodes, or raise the "
                    "MTU of the switches between them",
                    path.working_mtu, shell_word(name)));
  }
  if (!path.working_interface.empty()) {
    fixes.push_back(fmt::format("set {}={}, over which {} can be reached", variable,
                                shell_word(path.working_interface), path.peer_host));
  }
  if (!fixes.empty()) return fixes;
  if (path.trouble == PathTrouble::large_packets_lost) return {"lower the MTU of " + name};
  const std::string elsewhere =
      fmt::format("set {} to an interface that every node can reach", variable);
  if (path.trouble == PathTrouble::loopback) return {elsewhere};
  return {
      "let the firewall pass every TCP port between the nodes, since ranks listen on free ports of "
      "their own; the rendezvous port is not enough",
      elsewhere};
}

/// A node that fails with two different partners, while other nodes reach each other.
std::optional<std::string> node_in_common(const std::vector<FailedPath>& failed) {
  std::set<std::string> common = {failed[0].from, failed[0].path->peer_host};
  for (const FailedPath& each : failed) {
    std::erase_if(common, [&](const auto& host) {
      return host != each.from && host != each.path->peer_host;
    });
  }
  return common.size() == 1 && failed[0].from != failed[0].path->peer_host
             ? std::optional(*common.begin())
             : std::nullopt;
}

}  // namespace

os::Fd listen_for_path_tests() {
  constexpr int kBacklog = 256;
  for (const Tcp family : {Tcp::v6(), Tcp::v4()}) {
    os::Fd socket(::socket(family.family(), SOCK_STREAM | SOCK_CLOEXEC, 0));
    const int off = 0;
    ::setsockopt(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
    if (::listen(socket.get(), kBacklog) == 0) return socket;  // which binds it to any port
  }
  return {};
}

NodeNetwork describe_network(int listener, const Environment& environment, LibraryUse use) {
  Tcp::endpoint bound;
  socklen_t size = bound.capacity();
  ::getsockname(listener, bound.data(), &size);
  NodeNetwork node{
      .host = os::host_name(),
      .machine = os::read_file("/proc/sys/kernel/random/boot_id").value_or(os::host_name()) +
                 os::read_link("/proc/self/ns/net").value_or(""),
      .port = bound.port()};
  const std::vector<Interface> all = list_interfaces();
  const auto is_set = [&](const char* name) {
    return lookup(environment, name).value_or("").size() > 1;
  };
  const bool names_gloos = is_set("GLOO_SOCKET_IFNAME");
  for (const Interface& each : gloo_interfaces(
           all, environment, names_gloos ? std::vector<std::string>() : resolve_own_name())) {
    // Many machines' names stand for loopback, which harms only a job that does use gloo.
    const bool expected = names_gloos || (!use.nccl && (use.has_torch || !each.is_loopback()));
    if (node.offers.size() < kMostOffers) node.offers.push_back({"gloo", each, expected});
  }
  const auto nccl = nccl_interface(all, environment);
  if (nccl && (use.nccl || is_set("NCCL_SOCKET_IFNAME"))) node.offers.push_back({"NCCL", *nccl});
  std::erase_if(node.offers, [](const Offer& offer) { return offer.interface.is_link_local(); });
  for (const Interface& each : all) {
    const bool listed = std::ranges::count(node.interfaces, each.name, &Interface::name) > 0;
    if (each.is_loopback() || each.is_link_local() || listed) continue;
    if (node.interfaces.size() < kMostAlternatives) node.interfaces.push_back(each);
  }
  return node;
}

std::vector<std::vector<int>> choose_peers(const std::vector<NodeNetwork>& nodes) {
  std::vector<int> ring;
  std::set<std::string_view> machines;
  for (int rank = 0; rank < std::ssize(nodes); ++rank) {
    if (nodes[rank].port != 0 && machines.insert(nodes[rank].machine).second) ring.push_back(rank);
  }
  std::vector<std::vector<int>> peers(nodes.size());
  for (size_t i = 0; i < ring.size() && ring.size() > 1; ++i) {
    peers[ring[i]] = {ring[(i + 1) % ring.size()]};
    if (ring.size() > 2) peers[ring[i]].push_back(ring[(i + ring.size() - 1) % ring.size()]);
  }
  return peers;
}

std::vector<Path> try_paths(const std::vector<Peer>& peers) {
  std::vector<Path> paths;
  std::vector<const NodeNetwork*> networks;
  std::vector<Dial> dials;
  for (const auto& [rank, network] : peers) {
    for (const Offer& offer : network.offers) {
      const bool loopback = offer.interface.is_loopback();
      paths.push_back(
          {rank, network.host, offer, loopback ? PathTrouble::loopback : PathTrouble::none});
      networks.push_back(&network);
      if (!loopback) dials.push_back({offer.interface.address, network.port});
    }
  }
  run_dials(dials, kStepLimit);
  auto dial = dials.begin();
  for (Path& path : paths) {
    if (path.trouble == PathTrouble::loopback) continue;
    path.trouble = dial->trouble;
    path.detail = (dial++)->detail;
  }
  try_alternatives(paths, networks);
  return paths;
}

std::vector<PathFinding> judge_paths(const std::vector<std::optional<NodePaths>>& nodes) {
  std::map<std::pair<std::string, PathTrouble>, std::vector<FailedPath>> by_kind;
  for (const auto& node : nodes) {
    if (!node) continue;
    for (const Path& path : node->paths) {
      const bool peer_stayed = std::cmp_less(unsigned(path.peer), nodes.size()) && nodes[path.peer];
      const bool known = path.offer.library == "gloo" || path.offer.library == "NCCL";
      if (path.trouble == PathTrouble::none || !peer_stayed || !known) continue;
      by_kind[{path.offer.library, path.trouble}].push_back({node->host, &path});
    }
  }
  std::vector<PathFinding> findings;
  for (const auto& [kind, failed] : by_kind) {
    const Path& first = *failed[0].path;
    Finding finding{.id = first.trouble == PathTrouble::large_packets_lost ? cause_id::kNetworkMtu
                                                                           : cause_id::kNetworkPath,
                    .summary = printable(describe_path(failed[0]))};
    if (const auto host = node_in_common(failed)) {
      finding.evidence.push_back(printable(
          fmt::format("{} is the one node that all {} failed paths share", *host, failed.size())));
    }
    for (size_t i = 1; i < std::min(failed.size(), kMostPathsNamed); ++i) {
      finding.evidence.push_back(printable(describe_path(failed[i])));
    }
    if (failed.size() > kMostPathsNamed) {
      finding.evidence.push_back(
          fmt::format("and {} more like these", failed.size() - kMostPathsNamed));
    }
    for (const std::string& fix : fixes_for_path(first)) finding.fixes.push_back(printable(fix));
    findings.push_back({std::move(finding), kind.first, first.offer.expected});
  }
  return findings;
}

}  // namespace ddprun::preflight
