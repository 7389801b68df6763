#pragma once

#include <functional>
#include <map>

#include "launcher/watch/stack_look.h"
#include "supervisor/attempt.h"

namespace ddprun {

/// Announces a rank whose script has ended with an exception, and whose process lives on.
class RaisedWatch {
 public:
  RaisedWatch(os::EventLoop& loop, Attempt& attempt, double patience,
              std::function<void(Finding)> announce);

  void add_stack(pid_t pid, std::string_view dump) { stacks_.add_stack(pid, dump); }

 private:
  void look_later();
  void look();

  Attempt& attempt_;
  double patience_;
  std::function<void(Finding)> announce_;
  std::map<int, size_t> examined_;  // a hash of each rank's last traceback
  os::Timer timer_;
  os::Worker worker_;
  StackLook stacks_;
};

}  // namespace ddprun
