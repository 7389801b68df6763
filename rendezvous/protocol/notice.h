// What the rendezvous tells its launcher. Payloads are the launchers' own; it only carries them.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "rendezvous/protocol/note.h"

namespace ddprun::rdzv {

/// The most a payload may hold.
inline constexpr size_t kMaxPayloadBytes = 1 << 20;

/// This node's place in a round.
struct Assignment {
  int restart_count = 0;
  int node_rank = 0;
  int node_count = 1;
  int first_rank = 0;
  int world_size = 1;
  int first_role_rank = 0;
  int role_world_size = 1;
  std::string master_addr;
  uint16_t master_port = 0;
  bool launcher_serves_store = true;
  int max_restarts = 0;    // the coordinator's
  std::string store_pass;  // for the launcher, not the ranks; see `StoreGate`
  std::string job_label;   // the coordinator's
};

struct NodePayload {
  std::string host;
  int node_rank = 0;
  std::string payload;
};

/// Nodes that joined with the same `facts`.
struct FactsGroup {
  std::string facts;
  std::vector<std::string> hosts;  // the first few
  int count = 0;
};

/// Start the ranks; the store is up and empty.
struct Started {
  Assignment assignment;
  std::vector<FactsGroup> facts;
};

/// Stop the ranks, then call `finish`. The loss of a node is told even to one that is stopping.
struct Stop {
  enum class Why { failure, hang, node_lost, resize };
  Why why = Why::failure;
  std::string payload;  // what the failing node gave to `fail`
};

/// On the coordinator only: every node has finished or is gone. Answer with `decide`. A round
/// that was stopped only to change its size is not judged.
struct Judge {
  std::vector<NodePayload> results;
  std::vector<Problem> problems;  // nodes that went away; one that is `leaving` gave a result
};

/// The round is over, with the same payload on every node. The payload is empty for a `resize`
/// that nobody judged. A spare gets only `end`, without having had `Started`.
struct Decided {
  enum class Next { restart, resize, end };  // call `join` again for the first two
  Next next = Next::end;
  std::string payload;    // what the coordinator gave to `decide`
  bool gave_way = false;  // the job goes on without this node, which had offered that
  std::vector<std::string> hosts_that_gave_way;
};

/// A node refused to start, so the job is over on every node.
struct Refused {
  std::string payload;  // what that node gave to `refuse`
};

/// The job is over for this node and no verdict will come. Ranks may still be running.
struct Failed {
  Problem problem;
};

/// A line for the user: who is awaited, who has gone silent.
struct Say {
  Note note;
};

/// Some ranks have waited a minute in the store. Sent to every node, at most once a round.
struct StoreStalled {
  std::vector<uint16_t> waiting_ports;  // source ports of this node's connections that wait
};

/// What the nodes of a running round compare. Each subject is an exchange of its own.
enum class Subject : uint8_t { nodes, paths, pairs, accounts, ranks, scheduler };

/// On the coordinator only: every node whose ranks still run has shared something new.
struct Gathered {
  Subject subject = Subject::nodes;
  std::vector<NodePayload> payloads;  // each node's latest, by node rank
};

/// What the coordinator's launcher gave to `publish`.
struct Published {
  Subject subject = Subject::nodes;
  std::string payload;
};

using Notice = std::variant<Started, Stop, Judge, Decided, Refused, Failed, Say, StoreStalled,
                            Gathered, Published>;

}  // namespace ddprun::rdzv
