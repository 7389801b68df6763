#pragma once

#include <sys/types.h>

#include <boost/asio/generic/raw_protocol.hpp>
#include <optional>

#include "rendezvous/net/address.h"
#include "rendezvous/net/loop.h"

namespace ddprun::rdzv {

/// Asks the kernel whose a TCP socket is. It answers at once.
class SocketOwners {
 public:
  struct Owner {
    uid_t user = 0;
    bool closed = false;  // then the kernel no longer knows the user
  };

  explicit SocketOwners(Loop& loop);

  /// Unset if this network namespace has no socket connected `from` there `to` there, and under a
  /// kernel that cannot tell.
  std::optional<Owner> find(const Address& from, const Address& to);

 private:
  asio::generic::raw_protocol::socket netlink_;
};

}  // namespace ddprun::rdzv
