#include "rendezvous/protocol/problems.h"

#include <cerrno>
#include <cstring>

#include "rendezvous/protocol/names.h"

namespace ddprun::rdzv {
namespace {

std::string backend_name(Backend backend) {
  if (backend == Backend::fixed) return "static";
  return backend == Backend::c10d ? "c10d" : "etcd";
}

std::string node_range(int min, int max) {
  return std::to_string(min) + (min == max ? "" : ":" + std::to_string(max));
}

std::string fix_for(const Config& config, Outage::Kind kind) {
  switch (kind) {
    case Outage::Kind::refused:
      return config.backend == Backend::fixed
                 ? "start node rank 0 on that host, with the same port"
                 : "start a launcher on that host; if the name is an alias that the host does not "
                   "know as its own, give that launcher --rdzv-conf is_host=1";
    case Outage::Kind::unreachable:
      return "check the address, and that no firewall blocks the port between the nodes";
    case Outage::Kind::unresolvable:
      return "check the spelling, or give the node's IP address";
    case Outage::Kind::etcd:
      return "check that etcd is healthy at --rdzv-endpoint, and the TLS keys in --rdzv-conf";
    case Outage::Kind::closed:
    case Outage::Kind::no_answer:
      break;
  }
  return "check that the program on that port is this job's ddprun, and that it is not stopped";
}

}  // namespace

std::string to_text(const Outage& outage) {
  const std::string detail = outage.detail.empty() ? "" : " (" + outage.detail + ")";
  switch (outage.kind) {
    case Outage::Kind::closed:
      return outage.target + " closed the connection" + detail;
    case Outage::Kind::refused:
      return outage.target + " refused the connection, so nothing listens there";
    case Outage::Kind::unreachable:
      return outage.target + " is unreachable" + detail;
    case Outage::Kind::unresolvable:
      return "the name in " + outage.target + " does not resolve" + detail;
    case Outage::Kind::etcd:
      return "etcd at " + outage.target + " cannot be used" + detail;
    case Outage::Kind::no_answer:
      break;
  }
  return outage.target + " has not answered" + detail;
}

Problem coordinator_timeout(const Config& config, const Outage& outage) {
  Problem problem{.id = "rendezvous-timeout",
                  .summary = "no coordinator was reached in " + to_text(config.timeouts.join) +
                             ": " + to_text(outage),
                  .fixes = {fix_for(config, outage.kind)}};
  if (!config.waiting_hint.empty()) problem.evidence.push_back(config.waiting_hint);
  return problem;
}

Problem node_lost(const std::string& host, std::optional<int> node_rank, const std::string& how) {
  const std::string place = node_rank ? " (node rank " + std::to_string(*node_rank) + ")" : "";
  return {
      .id = "node-lost",
      .summary = "node " + host + place + " was lost: " + how,
      .fixes = {"look at the output and the system log of " + host,
                "to survive a lost node, give --nnodes MIN:MAX, a spare node or --max-restarts"},
      .host = host};
}

Problem coordinator_lost(const std::string& host, const std::string& how) {
  return {.id = "node-lost",
          .summary = "the coordinator on " + host + " was lost: " + how,
          .fixes = {"look at the output and the system log of " + host +
                        ", and at the network between it and this node",
                    "to survive the coordinator's node, use --rdzv-backend etcd"},
          .host = host};
}

Problem cannot_listen(uint16_t port, int error) {
  const std::string number = std::to_string(port);
  const std::string fix = "choose another port with --master-port or --rdzv-endpoint";
  if (error == EADDRINUSE && port != 0) {
    return {.id = "port-in-use",
            .summary = "port " + number + " is already in use",
            .fixes = {fix},
            .port = port};
  }
  return {.id = "rendezvous-failed",
          .summary = "cannot listen on " + (port == 0 ? "any port" : "port " + number) + ": " +
                     std::strerror(error),
          .fixes = {port == 0 ? "check that the network is up, loopback included" : fix}};
}

Problem mismatch(std::string summary, std::string fix) {
  return {.id = "rendezvous-mismatch", .summary = std::move(summary), .fixes = {std::move(fix)}};
}

std::optional<Problem> find_mismatch(const Config& ours, const msg::Hello& theirs) {
  const auto differ = [&](const std::string& flag, const std::string& their_value,
                          const std::string& our_value) {
    return mismatch(
        theirs.host + " has " + flag + " " + their_value + ", but the coordinator on " +
            ours.host_name + " has " + our_value,
        "give every node of a job the same " + flag + ", and give different jobs different ports");
  };
  if (theirs.run_id != ours.run_id) {
    return differ("--rdzv-id", "'" + theirs.run_id + "'", "'" + ours.run_id + "'");
  }
  if (theirs.backend != ours.backend) {
    return differ("--rdzv-backend", backend_name(theirs.backend), backend_name(ours.backend));
  }
  if (theirs.min_nodes != ours.min_nodes || theirs.max_nodes != ours.max_nodes) {
    return differ("--nnodes", node_range(theirs.min_nodes, theirs.max_nodes),
                  node_range(ours.min_nodes, ours.max_nodes));
  }
  if (ours.backend == Backend::fixed &&
      (theirs.node_rank < 0 || theirs.node_rank >= ours.max_nodes)) {
    return mismatch(theirs.host + " has --node-rank " + std::to_string(theirs.node_rank) +
                        " in a job of " + counted(ours.max_nodes, "node"),
                    "number the nodes from 0");
  }
  return std::nullopt;
}

Problem node_rank_taken(int node_rank, const std::string& holder, const std::string& newcomer) {
  return mismatch("node rank " + std::to_string(node_rank) + " is used twice, on " + holder +
                      " and on " + newcomer,
                  "give each node its own --node-rank; a variable such as $SLURM_NODEID has to be "
                  "expanded on the node, not by the script that starts all of them");
}

Problem torchrun_peer(const std::string& address) {
  return mismatch("the peer at " + address +
                      " is torchrun or a PyTorch store; a job cannot mix torchrun and ddprun nodes",
                  "run ddprun on every node, or use another port if that is a different job");
}

}  // namespace ddprun::rdzv
