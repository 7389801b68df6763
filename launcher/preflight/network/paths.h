// Trying the network paths that the ranks will use.
//
// A node only listens, and never accepts. Its kernel completes the handshake and acknowledges what
// is sent, so a launcher that is busy cannot be taken for a network that is broken.
#pragma once

#include <boost/describe.hpp>
#include <cstdint>

#include "launcher/preflight/network/addresses.h"
#include "supervisor/diagnosis/model/finding.h"
#include "supervisor/os/fd.h"

namespace ddprun::preflight {

/// An address that a library will give to its peers.
struct Offer {
  std::string library;  // "gloo" or "NCCL"
  Interface interface;
  bool expected = true;  // the job is likely to use this library
};
BOOST_DESCRIBE_STRUCT(Offer, (), (library, interface, expected))

/// What other nodes need to know to try this one.
struct NodeNetwork {
  std::string host;
  std::string machine;  // equal for launchers that share a network stack
  uint16_t port = 0;
  std::vector<Offer> offers;
  std::vector<Interface> interfaces;  // a few that could be named instead
};
BOOST_DESCRIBE_STRUCT(NodeNetwork, (), (host, machine, port, offers, interfaces))

/// Which libraries the job's ranks could use.
struct LibraryUse {
  bool has_torch = false;
  bool nccl = false;
};
BOOST_DESCRIBE_STRUCT(LibraryUse, (), (has_torch, nccl))

/// On an ephemeral port of every interface. Unset if that fails.
os::Fd listen_for_path_tests();
/// May wait for a name server.
NodeNetwork describe_network(int listener, const Environment& environment, LibraryUse use);

BOOST_DEFINE_ENUM_CLASS(PathTrouble, none, loopback, no_route, blocked, large_packets_lost)

struct Path {
  int peer = 0;  // a node rank
  std::string peer_host;
  Offer offer;
  PathTrouble trouble = PathTrouble::none;
  std::string detail;             // what the system said
  std::string working_interface;  // another of the peer's, if one passes the test
  int working_mtu = 0;            // where smaller packets get through
};
BOOST_DESCRIBE_STRUCT(Path, (),
                      (peer, peer_host, offer, trouble, detail, working_interface, working_mtu))

struct Peer {
  int node_rank = 0;
  NodeNetwork network;
};
BOOST_DESCRIBE_STRUCT(Peer, (), (node_rank, network))

/// For each node, the ones that it tries: its two neighbours in a ring of the job's machines. So
/// every link is tried in both directions, and a bad node fails with two different partners.
std::vector<std::vector<int>> choose_peers(const std::vector<NodeNetwork>& nodes);

/// Connects to each offer and sends a full-size packet. Blocks for a few seconds if one fails.
std::vector<Path> try_paths(const std::vector<Peer>& peers);

struct NodePaths {
  std::string host;
  std::vector<Path> paths;
};
BOOST_DESCRIBE_STRUCT(NodePaths, (), (host, paths))

/// Trouble with one library's paths.
struct PathFinding {
  Finding finding;
  std::string library;
  bool expected = true;  // if not, it is worth saying only after a failure in that library
};
BOOST_DESCRIBE_STRUCT(PathFinding, (), (finding, library, expected))

/// By node rank. A node that reported nothing may have exited, so paths to it do not count.
std::vector<PathFinding> judge_paths(const std::vector<std::optional<NodePaths>>& nodes);

}  // namespace ddprun::preflight
