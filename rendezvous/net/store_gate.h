#pragma once

#include <functional>
#include <list>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "rendezvous/net/connection.h"
#include "rendezvous/net/probes.h"
#include "rendezvous/net/socket_owner.h"
#include "rendezvous/protocol/note.h"

namespace ddprun::rdzv {

/// Decides who may use the ranks' store. PyTorch's clients carry no credential, so a client is
/// known by its origin: the user who owns its socket if that is on this machine, or else its
/// address. These are let in:
///
/// - the launcher's user, root, and the addresses of the round's other nodes;
/// - any origin from which the round's pass has come. Each launcher sends it the way its ranks will
///   go, so this finds the NAT or proxy in between;
/// - the job's own processes, which may be in a container or have changed user.
class StoreGate {
 public:
  /// With a refusal, the client is not let in. Otherwise this takes over reading.
  using OnChecked = std::function<void(ConnectionPtr, std::optional<Note> refusal)>;

  StoreGate(Loop& loop, const Probes& probes) : loop_(loop), probes_(probes), owners_(loop) {}

  /// Begins a round. Returns its pass, if it `has_peers`.
  std::string open(const std::vector<std::string>& addresses, bool has_peers);
  /// Lets in whatever comes from where this connection of the round's launchers came.
  void vouch_for(const Connection& launcher);
  bool is_open() const { return open_; }
  void close();

  /// Takes over reading, from the first byte.
  void check(const ConnectionPtr& connection, OnChecked on_checked);

 private:
  struct Origin {
    std::string key;  // empty if it cannot be trusted for a later connection
    Note refusal;
  };
  struct Visitor {
    ConnectionPtr connection;
    OnChecked on_checked;
    std::optional<Origin> origin;  // once it has had to wait
    Instant came{};
    bool probed = false;
  };
  using Visitors = std::list<Visitor>;

  Origin origin_of(const Connection& connection);
  bool is_trusted(const Origin& origin) const;
  size_t on_opening(Visitors::iterator visitor, std::string_view bytes);
  void review_at(Instant when);
  void review();
  void probe();

  Loop& loop_;
  const Probes& probes_;
  SocketOwners owners_;
  bool open_ = false;
  std::string pass_;
  std::unordered_set<std::string> trusted_;
  Visitors visitors_;
  std::optional<BlockingCall> probing_;
  Timer review_timer_;
};

}  // namespace ddprun::rdzv
