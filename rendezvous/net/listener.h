#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "rendezvous/net/connection.h"
#include "rendezvous/protocol/note.h"

namespace ddprun::rdzv {

/// A port that launchers and the ranks' store clients share. Their first bytes tell them apart.
class Listener {
 public:
  struct Handlers {
    /// These two take over reading, from the first byte. Unset, such peers are disconnected.
    std::function<void(ConnectionPtr)> on_launcher;
    std::function<void(ConnectionPtr)> on_store_client;
    /// At most once: connections cannot be accepted.
    std::function<void(Note)> on_complaint;
  };

  Listener(Loop& loop, Handlers handlers) : loop_(loop), handlers_(std::move(handlers)) {}

  /// On every interface, as a script may use any of the machine's names. Returns why it failed.
  std::optional<Problem> open(uint16_t port);
  void close();
  /// 0 unless it is open.
  uint16_t port() const { return acceptor_ ? acceptor_->local_endpoint().port() : 0; }

 private:
  ErrorCode listen(const Address& address);
  void accept();
  void wait_for_room(ErrorCode error);
  void admit(Tcp::socket socket);
  size_t route(uint64_t id, std::string_view opening);

  Loop& loop_;
  Handlers handlers_;
  std::shared_ptr<Tcp::acceptor> acceptor_;
  Timer retry_;
  /// Oldest first. They have no deadline, as torch 1.x keeps a connection on which it never
  /// speaks, but they are the first to go when descriptors run short.
  std::map<uint64_t, ConnectionPtr> silent_;
  uint64_t accepted_ = 0;
};

}  // namespace ddprun::rdzv
