#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <type_traits>

#include "supervisor/os/event_loop.h"

namespace ddprun::os {

/// A thread for calls that may never return, as any call into a file system may not. It makes one
/// call at a time. A call that is given up keeps its thread, and the next call gets a new one.
///
/// The thread lasts until the worker is cancelled or destroyed, and so do the processes that it
/// has started with `spawn`.
class Worker {
 public:
  explicit Worker(EventLoop& loop);
  ~Worker();

  /// Calls `work()` on the thread, then `done(result)` on the loop. The result is unset if the work
  /// threw or missed the deadline. `work` must own all that it uses, since it may outlive us.
  /// `done` may destroy the worker. A call in progress is cancelled.
  template <typename Work, typename Done>
  void run(std::optional<Clock::duration> deadline, Work work, Done done) {
    using Value = std::optional<std::invoke_result_t<Work&>>;
    const auto value = std::make_shared<Value>();
    start(
        deadline, [work = std::move(work), value]() mutable { value->emplace(work()); },
        [done = std::move(done), value](bool returned) mutable {
          done(returned ? std::move(*value) : Value());
        });
  }

  /// Calls back once if the call in progress is still out after five seconds.
  void when_slow(Callback callback);
  /// Brings the deadline of the call in progress forward to at most `limit` from now.
  void hurry(Clock::duration limit);
  /// Gives up the call in progress, and calls nothing back.
  void cancel();

  bool busy() const { return done_ != nullptr; }
  /// Whether the last call that was given up has still not returned.
  bool stuck() const { return !given_up_.expired(); }

 private:
  struct Thread;
  void start(std::optional<Clock::duration> deadline, Callback work,
             std::function<void(bool)> done);
  void finish(bool returned);

  EventLoop& loop_;
  std::shared_ptr<Thread> thread_;
  std::weak_ptr<Thread> given_up_;
  std::function<void(bool)> done_;
  Clock::time_point deadline_;
  Timer deadline_timer_;
  Timer slow_timer_;
};

}  // namespace ddprun::os
