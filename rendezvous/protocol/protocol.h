// What members and their coordinator say to each other.
//
// A connection keeps order but may break at any byte. Nothing is acknowledged: after a break each
// side repeats what still matters, and round numbers make a repeated message harmless.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "rendezvous/protocol/config.h"
#include "rendezvous/protocol/identity.h"
#include "rendezvous/protocol/notice.h"

namespace ddprun::rdzv {

/// Random, and never 0. A launcher that is started again is a new node.
using NodeId = uint64_t;

inline constexpr size_t kMaxFactsBytes = 4096;
inline constexpr size_t kMaxLineBytes = 64 << 10;
inline constexpr size_t kMaxInterfaces = 64;
inline constexpr size_t kMaxWaitingClients = 16384;
inline constexpr int kMaxRanksPerNode = 20'000;

namespace msg {

// From a member.

/// The first message on every connection.
struct Hello {
  NodeId id = 0;
  NodeId job = 0;  // set once the member knows the job to be under way
  int round = 0;   // the last one it started
  bool in_round = false;
  bool holding = false;  // as in `Start`
  bool probe = false;    // from a node 0 that only asks whether there is another

  std::string run_id;
  Backend backend = Backend::fixed;
  int min_nodes = 1;
  int max_nodes = 1;
  std::string scheduler_step;
  Command command;

  int node_rank = -1;  // -1 if not given
  std::string host;
  std::string role;
  int ranks = 1;
  std::string local_addr;
  std::string own_address;  // its end of this connection
  std::vector<std::string> interfaces;
  bool endpoint_is_no_host = false;  // it had to ask the scheduler for the address

  // The coordinator's side fills these in from the socket.
  std::string seen_from;
  std::string reached_at;
};
struct Ready {
  int after_round = 0;
  std::string facts;
};
struct StoreOpened {
  int round = 0;
  uint16_t port = 0;
  bool shared = true;
  Problem problem;  // if the port is 0
  std::string pass;
};
struct Fail {
  int round = 0;
  std::string payload;
};
struct Silent {
  int round = 0;
  bool silent = false;
};
struct Finish {
  int round = 0;
  bool succeeded = false;
  bool leaving = false;
  bool gives_way = false;  // it leaves if the job can go on without it
  bool only_to_spare = false;
  bool stopped = false;  // it was told to stop, so how its ranks ended says nothing
  std::string payload;
};
/// Its ranks wait for a node that is out of sight, and for nothing else.
struct Stuck {
  int round = 0;
};
struct Pong {
  int round = 0;
  bool holding = false;
};
struct Bye {};

// From the coordinator.

struct Welcome {
  NodeId job = 0;
  bool under_way = false;
  std::string host;
  Duration silence_warning{};
  Duration silence_limit{};
};
/// To node 0, before any rank starts.
struct OpenStore {
  int round = 0;
  std::vector<std::string> addresses;  // of the round's nodes
};
struct Start {
  int round = 0;
  Started started;
  /// The job could not go on without any one node, so silence alone stops no ranks.
  bool holding = false;
};
struct Halt {
  int round = 0;
  Stop stop;
};
struct RoundOver {
  int round = 0;
  Decided decided;
  std::vector<NodeId> gave_way;
};
/// The job goes on without this node, which may join again.
struct Dropped {
  Note reason;
};
struct Abort {
  Problem problem;
};
struct Ping {
  bool holding = false;
  /// Addresses of nodes that have been out of sight for long. Answer `Stuck` if the ranks are.
  std::vector<std::string> unheard;
};

// From either.

struct Refusal {
  std::string payload;
};
struct Line {
  Note note;
};
/// From a member, its part of an exchange. From the coordinator, the outcome.
struct Share {
  int round = 0;
  Published content;
};
struct Stalled {
  int round = 0;
  std::vector<Endpoint> clients;
};

}  // namespace msg

/// The index is the tag on the wire: add at the end, and raise `kProtocolVersion`.
using Message =
    std::variant<msg::Hello, msg::Ready, msg::StoreOpened, msg::Fail, msg::Silent, msg::Finish,
                 msg::Pong, msg::Bye, msg::Welcome, msg::OpenStore, msg::Start, msg::Halt,
                 msg::RoundOver, msg::Dropped, msg::Abort, msg::Ping, msg::Refusal, msg::Line,
                 msg::Stalled, msg::Stuck, msg::Share>;

/// Makes one visitor of several lambdas.
template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

/// What etcd keeps, so that another node can take over as coordinator.
struct JobRecord {
  struct Entry {
    NodeId id = 0;
    std::string host;
  };
  NodeId job = 0;
  int round = 0;
  int restarts = 0;
  std::vector<Entry> roster;  // the round's nodes by rank; once it is over, those that stay
  bool round_over = false;
  Decided decided;
  JobCommands commands;

  bool ended() const { return round_over && decided.next == Decided::Next::end; }
};

}  // namespace ddprun::rdzv
