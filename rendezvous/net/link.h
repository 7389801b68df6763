#pragma once

#include <functional>
#include <memory>
#include <string>
#include <unordered_map>

#include "rendezvous/net/connection.h"
#include "rendezvous/protocol/protocol.h"

namespace ddprun::rdzv {

/// A connection between two launchers. It opens with
///
///     member:      knock, card          a card is version, has a token?, step tag, nonce
///     coordinator: "ddpr", card
///     member:      proof                with a token only: an HMAC over both nonces
///     coordinator: proof                all zeros if the member's was wrong
///
/// and then carries frames. The last owner may let go of it inside a handler.
class Link : public std::enable_shared_from_this<Link> {
 public:
  enum class Side { member, coordinator };

  struct End {
    enum class Why {
      closed,
      no_answer,
      not_ddprun,
      torch_store,
      other_step,  // another of the scheduler's jobs, met while trying several ports
      mismatch,    // version or token
    };
    Why why = Why::closed;
    Note mismatch;
  };

  struct Handlers {
    std::function<void()> on_open;
    std::function<void(Message)> on_message;
    std::function<void(const End&)> on_end;
  };

  /// `config` must outlive the link.
  Link(Loop& loop, ConnectionPtr connection, Side side, const Config& config, Handlers handlers);

  void send(std::shared_ptr<const std::string> frame);
  void send(const Message& message);
  /// False once it has ended or been released.
  bool is_connected() const { return connection_ != nullptr; }
  const Connection& connection() const { return *connection_; }
  /// Ends the link without a call to `on_end`. The connection may still have bytes to send.
  ConnectionPtr release();

 private:
  enum class State { card, proof, first_frame, frames };

  size_t on_data(std::string_view bytes);
  size_t read_card(std::string_view bytes);
  size_t read_proof(std::string_view bytes);
  size_t read_frame(std::string_view bytes);
  std::string card() const;
  std::string proof(Side prover) const;
  void open();
  size_t end_in_mismatch(Note note);
  size_t end(const End& end);

  Loop& loop_;
  ConnectionPtr connection_;
  Side side_;
  const Config& config_;
  Handlers handlers_;
  State state_ = State::card;
  std::string own_nonce_;
  std::string peer_nonce_;
  Timer deadline_;
};

/// Keeps connections open until the peer has closed too. Closing with unread input would send a
/// reset, which can make the peer lose our last message.
class Farewells {
 public:
  Farewells(Loop& loop, std::function<void()> on_empty)
      : loop_(loop), on_empty_(std::move(on_empty)) {}

  void add(const ConnectionPtr& connection);
  bool empty() const { return open_.empty(); }

 private:
  struct Parting {
    ConnectionPtr connection;
    Timer deadline;
  };

  Loop& loop_;
  std::function<void()> on_empty_;
  std::unordered_map<const Connection*, Parting> open_;
};

}  // namespace ddprun::rdzv
