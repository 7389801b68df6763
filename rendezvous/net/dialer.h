#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rendezvous/net/connection.h"
#include "rendezvous/net/resolver.h"
#include "rendezvous/protocol/problems.h"

namespace ddprun::rdzv {

/// Looks names up and connects, one request at a time: a new one cancels the last, as does
/// destruction. Answers come from the event loop.
class Dialer {
 public:
  /// With a null connection, the outage says why.
  using OnConnected = std::function<void(ConnectionPtr, Outage)>;

  explicit Dialer(Loop& loop) : loop_(loop), timer_(loop), resolver_(loop) {}

  void resolve(const std::string& host, Resolver::OnResolved on_resolved);
  void connect(const Endpoint& endpoint, OnConnected on_connected);
  /// To one known address, with no look-up.
  void connect(const Address& address, OnConnected on_connected);
  void cancel();

 private:
  void try_next_address();
  void on_connect_result(int error);

  Loop& loop_;
  Timer timer_;
  Resolver resolver_;
  std::string last_reached_;

  std::vector<Address> untried_;
  std::optional<Descriptor> connecting_;
  Outage outage_;
  OnConnected on_connected_;
};

}  // namespace ddprun::rdzv
