// What this module needs of the event loop. Destroying one of these cancels its callback.
#pragma once

#include <functional>
#include <memory>

#include "rendezvous/protocol/config.h"

namespace boost::asio {
class io_context;
}

namespace ddprun::rdzv {

using Loop = boost::asio::io_context;

Instant clock_now();

class Timer {
 public:
  explicit Timer(Loop& loop);
  ~Timer();

  /// Replaces what was set before. `kNever` only cancels.
  void at(Instant when, std::function<void()> callback);
  void after(Duration delay, std::function<void()> callback);
  /// On the loop's next turn.
  void soon(std::function<void()> callback);
  void cancel();
  bool armed() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// Owns a non-blocking descriptor. Sockets are made with system calls, not by Asio, which would
/// leave them open across exec.
class Descriptor {
 public:
  Descriptor(Loop& loop, int fd);
  ~Descriptor();

  int fd() const;
  /// Gives up ownership.
  int release();
  /// Each calls back once, also on an error or a hang-up.
  void when_readable(std::function<void()> callback);
  void when_writable(std::function<void()> callback);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace ddprun::rdzv
