#pragma once

#include <functional>
#include <string>
#include <vector>

#include "rendezvous/protocol/config.h"

namespace ddprun::rdzv {

/// What only the launcher can find out. Each may be unset, and may block: it is called on a thread
/// of its own, which may outlive the session.
struct Probes {
  /// This end of each TCP connection that the job's own processes may have made, whichever user
  /// and network namespace they run in.
  std::function<std::vector<Endpoint>()> job_sockets;
  /// Whether the ranks do nothing but wait for a node that does not answer, such as those at the
  /// `unheard` addresses. Their connections to the store do not count.
  std::function<bool(const std::vector<std::string>& unheard, uint16_t store_port)> ranks_are_stuck;
  /// The address of an endpoint whose name does not resolve, or "".
  std::function<std::string(const std::string& name)> address_of;
};

}  // namespace ddprun::rdzv
