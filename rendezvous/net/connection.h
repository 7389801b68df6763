#pragma once

#include <functional>
#include <list>
#include <memory>
#include <string>
#include <string_view>

#include "rendezvous/net/address.h"
#include "rendezvous/net/loop.h"

namespace ddprun::rdzv {

/// A TCP connection that never blocks and holds no buffer while idle. It closes when the last
/// owner lets go, which a handler may do. Handlers run only from the event loop.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  struct Handlers {
    /// Returns how many bytes it used. The rest is offered again with what follows.
    std::function<size_t(std::string_view)> on_data;
    std::function<void()> on_closed;
    /// Read nothing while `congested`, so a peer that does not read cannot pile up replies.
    bool pause_when_congested = false;
  };

  explicit Connection(Tcp::socket socket);
  ~Connection();

  /// How many exist in this process.
  static size_t count();

  /// May be called from `on_data`, to hand what is left to another reader.
  void read(Handlers handlers);

  /// Offers nothing more, not even the end of the stream, until `resume`. Call it from `on_data`.
  void hold() { held_ = true; }
  void resume();

  void send(std::string_view bytes);
  void send(std::shared_ptr<const std::string> bytes);
  /// Like `send`, but the bytes wait for `flush` or the end of `on_data`.
  void queue(std::string_view bytes);
  void queue(std::shared_ptr<const std::string> bytes);
  void flush();
  /// Sends what is queued, then the end of the stream.
  void finish_sending();

  size_t unsent_bytes() const { return unsent_bytes_; }
  bool congested() const;
  /// It ended because the peer did not answer, rather than closing or resetting it.
  bool timed_out() const { return timed_out_; }
  bool is_reset() const;
  const Address& remote() const { return remote_; }
  const Address& local() const { return local_; }
  /// For an owner that does its own reading and writing.
  Tcp::socket& socket() { return socket_; }

 private:
  /// Either bytes of its own or a share of someone else's.
  struct Chunk {
    std::string own;
    std::shared_ptr<const std::string> shared;
    std::string_view bytes() const { return shared ? *shared : own; }
  };

  void await(Tcp::socket::wait_type what, void (Connection::*then)());
  void await_input();
  void on_readable();
  void offer(std::string_view bytes);
  void on_writable();
  void note_error(ErrorCode error);
  void discard_sent(size_t count);
  bool paused() const { return held_ || (handlers_->pause_when_congested && congested()); }
  bool abandoned() const;

  Tcp::socket socket_;
  Address local_;
  Address remote_;
  std::shared_ptr<const Handlers> handlers_;
  std::string unused_input_;
  std::list<Chunk> output_;
  size_t sent_of_first_ = 0;
  size_t unsent_bytes_ = 0;
  bool awaiting_input_ = false;
  bool awaiting_room_ = false;
  bool finishing_ = false;
  bool closed_ = false;
  bool timed_out_ = false;
  bool held_ = false;
};

using ConnectionPtr = std::shared_ptr<Connection>;

}  // namespace ddprun::rdzv
