#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <optional>
#include <unordered_map>

namespace ddprun::os {

struct ExitStatus {
  std::optional<int> code;
  std::optional<int> signal;
  bool core_dumped = false;
};

/// Collects every child, adopted orphans included, and tells those who asked.
class Reaper {
 public:
  void watch(pid_t pid, std::function<void(const ExitStatus&)> on_exit);
  void forget(pid_t pid);

  /// Call on SIGCHLD.
  void reap();

  /// Nothing is collected until the result is released, so that a child which another thread
  /// starts cannot be gone before it is watched.
  [[nodiscard]] std::shared_ptr<void> pause();

 private:
  std::weak_ptr<void> paused_;
  bool missed_ = false;
  std::unordered_map<pid_t, std::function<void(const ExitStatus&)>> watchers_;
};

}  // namespace ddprun::os
