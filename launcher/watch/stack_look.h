#pragma once

#include <functional>
#include <map>
#include <vector>

#include "supervisor/os/worker.h"
#include "supervisor/rank_set.h"

namespace ddprun {

/// Finds where some ranks stand, and leaves them running.
class StackLook {
 public:
  struct Seen {
    RankOutcome rank;        // with its tails and snapshots
    bool was_asked = false;  // it is Python, and has the capture library
  };

  explicit StackLook(os::EventLoop& loop) : worker_(loop), timer_(loop) {}

  void start(std::vector<RankRecord> ranks, std::function<void(std::vector<Seen>)> done);
  /// A process's answer to `request_stack`.
  void add_stack(pid_t pid, std::string_view dump);
  bool busy() const { return done_ != nullptr; }

 private:
  void finish_if_answered();
  void finish();

  os::Worker worker_;
  os::Timer timer_;
  std::function<void(std::vector<Seen>)> done_;
  std::vector<Seen> seen_;
  std::map<pid_t, std::vector<PythonFrame>> stacks_;
};

}  // namespace ddprun
