#include "supervisor/os/reaper.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <utility>

namespace ddprun::os {

void Reaper::watch(pid_t pid, std::function<void(const ExitStatus&)> on_exit) {
  watchers_[pid] = std::move(on_exit);
}

void Reaper::forget(pid_t pid) { watchers_.erase(pid); }

std::shared_ptr<void> Reaper::pause() {
  if (auto existing = paused_.lock()) return existing;
  std::shared_ptr<void> pause(this, [this](void*) {
    if (std::exchange(missed_, false)) ::kill(::getpid(), SIGCHLD);
  });
  paused_ = pause;
  return pause;
}

void Reaper::reap() {
  missed_ = !paused_.expired();
  if (missed_) return;
  int status = 0;
  for (pid_t pid = 0; (pid = ::waitpid(-1, &status, WNOHANG)) > 0;) {
    auto watcher = watchers_.extract(pid);
    if (watcher.empty()) continue;
    watcher.mapped()(WIFSIGNALED(status) ? ExitStatus{.signal = WTERMSIG(status),
                                                      .core_dumped = WCOREDUMP(status) != 0}
                                         : ExitStatus{.code = WEXITSTATUS(status)});
  }
}

}  // namespace ddprun::os
