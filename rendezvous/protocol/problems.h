// The wording of what can go wrong between launchers.
#pragma once

#include <optional>
#include <string>

#include "rendezvous/protocol/protocol.h"

namespace ddprun::rdzv {

/// Why a member has no connection to its coordinator.
struct Outage {
  enum class Kind { closed, refused, unreachable, unresolvable, no_answer, etcd };
  Kind kind = Kind::no_answer;
  std::string target;  // host:port
  std::string detail;  // what the system said
};
std::string to_text(const Outage& outage);

Problem coordinator_timeout(const Config& config, const Outage& outage);
/// `how` is a clause, such as "its launcher exited".
Problem node_lost(const std::string& host, std::optional<int> node_rank, const std::string& how);
Problem coordinator_lost(const std::string& host, const std::string& how);
/// From the errno of a failed bind.
Problem cannot_listen(uint16_t port, int error);

Problem mismatch(std::string summary, std::string fix);
/// Unset if `theirs` may join the job that `ours` describes.
std::optional<Problem> find_mismatch(const Config& ours, const msg::Hello& theirs);
Problem node_rank_taken(int node_rank, const std::string& holder, const std::string& newcomer);
Problem torchrun_peer(const std::string& address);

}  // namespace ddprun::rdzv
