#pragma once

#include <functional>
#include <optional>

#include "supervisor/base/result.h"
#include "supervisor/os/worker.h"

namespace ddprun {

/// Keeps a file up to date off the loop. Writes never overtake each other, and of those that queue
/// behind a slow one only the newest is made.
class FileKeeper {
 public:
  /// It runs on a worker, and must own what it uses.
  using Write = std::function<std::optional<Error>()>;

  FileKeeper(os::EventLoop& loop, std::function<void(const Error&)> on_error)
      : on_error_(std::move(on_error)), worker_(loop), timer_(loop) {}

  void update(Write write);
  /// Calls back once the newest write is made, or the one in progress has taken `limit`.
  void when_written(os::Clock::duration limit, os::Callback callback);

 private:
  void write_next();

  std::function<void(const Error&)> on_error_;
  os::Worker worker_;
  os::Timer timer_;
  Write next_;
  os::Clock::time_point began_;
  os::Clock::duration limit_{};
  os::Callback on_written_;
};

}  // namespace ddprun
