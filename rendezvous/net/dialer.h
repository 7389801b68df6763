#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "rendezvous/net/connection.h"
#include "rendezvous/protocol/note.h"

namespace ddprun::rdzv {

/// Looks names up and connects, one request at a time: a new one cancels the last, as does
/// destruction. Answers come from the event loop.
class Dialer {
 public:
  /// IPv4 addresses come first. With none at all, the outage says why.
  using OnResolved = std::function<void(std::vector<Address>, Outage)>;
  /// With a null connection, the outage says why. It always names what was dialled.
  using OnConnected = std::function<void(ConnectionPtr, Outage)>;

  explicit Dialer(Loop& loop) : loop_(loop) {}

  /// Answers within seconds. A slower look-up goes on, and serves a later request; until then, and
  /// while the name server fails, a name keeps the addresses it last had.
  void resolve(const Endpoint& endpoint, OnResolved on_resolved);
  void connect(const Endpoint& endpoint, OnConnected on_connected);
  /// To one known address, with no look-up.
  void connect(const Address& address, OnConnected on_connected);
  void cancel();

 private:
  struct Name {
    std::vector<Address> addresses;
    std::string error;
    Instant due{};  // of the look-up's answer; after that, of the next look-up
    std::optional<BlockingCall> lookup;
  };

  void look_up(const std::string& host, Name& name);
  void answer_at(Instant when);
  void try_next_address();
  void on_connect_result(ErrorCode error);

  Loop& loop_;
  Timer timer_;
  std::map<std::string, Name> names_;
  Endpoint asked_;
  OnResolved on_resolved_;

  Address last_reached_;
  std::vector<Address> untried_;
  std::shared_ptr<Tcp::socket> connecting_;
  Outage outage_;
  OnConnected on_connected_;
};

}  // namespace ddprun::rdzv
