#pragma once

#include <functional>
#include <memory>

#include "launcher/watch/watch_policy.h"
#include "supervisor/os/worker.h"

namespace ddprun {

/// On the coordinator's launcher: runs `WatchPolicy` off the loop, as the looks of thousands of
/// nodes take a while to read, and paces the turns.
class WatchJudge {
 public:
  WatchJudge(os::EventLoop& loop, const WatchSpec& spec, std::function<void(std::string)> publish);

  void hear(std::vector<rdzv::NodePayload> looks);

 private:
  std::shared_ptr<WatchPolicy> policy_;
  os::Clock::duration interval_;
  std::function<void(std::string)> publish_;
  double called_at_ = 0;
  os::Worker worker_;
  os::Timer timer_;
};

}  // namespace ddprun
