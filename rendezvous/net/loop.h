// Asio runs a handler that is already queued even after its timer or socket is gone. Here,
// destroying an object cancels its callback.
#pragma once

#include <boost/asio/io_context.hpp>
#include <boost/asio/steady_timer.hpp>
#include <functional>
#include <memory>
#include <utility>

#include "rendezvous/protocol/config.h"

namespace ddprun::rdzv {

namespace asio = boost::asio;
using Loop = asio::io_context;
using ErrorCode = boost::system::error_code;

inline Instant clock_now() {
  return std::chrono::floor<Duration>(std::chrono::steady_clock::now());
}

/// A handler that does nothing once `object` has been destroyed.
template <typename Handler>
auto while_alive(std::weak_ptr<void> object, Handler handler) {
  return [object = std::move(object), handler = std::move(handler)](auto&&... results) {
    if (!object.expired()) handler(std::forward<decltype(results)>(results)...);
  };
}

using Timer = std::shared_ptr<asio::steady_timer>;

/// Calls back unless the timer is reset or replaced first. Null for `kNever`.
[[nodiscard]] inline Timer call_at(Loop& loop, Instant when, std::function<void()> callback) {
  if (when == kNever) return nullptr;
  auto timer = std::make_shared<asio::steady_timer>(loop, when);
  timer->async_wait(while_alive(timer, [call = std::move(callback)](ErrorCode) { call(); }));
  return timer;
}

/// With no delay, on the loop's next turn.
[[nodiscard]] inline Timer call_after(Loop& loop, Duration delay, std::function<void()> callback) {
  return call_at(loop, clock_now() + delay, std::move(callback));
}

/// Runs what may block for good, such as a name look-up or a file read, on a thread that nobody
/// waits for. Asio's resolver would hold up our exit for as long as a name server stays silent.
class BlockingCall {
 public:
  using Callback = std::function<void()>;

  /// `work` may outlive its owner, so it holds its inputs by value. The callback that it returns
  /// runs on the loop. Throws `std::system_error` if no thread can be started.
  BlockingCall(Loop& loop, std::function<Callback()> work);
  ~BlockingCall();
  BlockingCall(const BlockingCall&) = delete;

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace ddprun::rdzv
