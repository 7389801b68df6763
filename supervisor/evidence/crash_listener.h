#pragma once

#include <sys/socket.h>

#include <functional>
#include <optional>
#include <string>

#include "supervisor/capture/record.h"
#include "supervisor/diagnosis/model/evidence.h"
#include "supervisor/os/event_loop.h"

namespace ddprun {

struct ReceivedCrash {
  CrashRecord record;
  int session = 0;
  int local_rank = -1;  // as the process's environment had it, or -1
};

/// Receives what the capture library sends. A process may be reported more than once, each time
/// with more detail.
class CrashListener {
 public:
  CrashListener(os::EventLoop& loop, std::function<void(ReceivedCrash)> on_crash);

  /// Gets the answers to `request_stack`, as faulthandler prints them. A long one lacks its start.
  std::function<void(pid_t, std::string)> on_stack;
  /// Gets a process's fsync of a pipe, which waits for the errno, or 0, given to `answer`.
  std::function<void(dev_t, ino_t, std::function<void(int)> answer)> on_sync;

  /// Gets the variables of a process that changed some, as it ends.
  std::function<void(const capture::Variables&)> on_variables;

  /// Empty if no socket could be made.
  const std::string& socket_name() const { return name_; }

  /// Delivers what has arrived, without waiting for the loop.
  void read_pending();

 private:
  void pass_on(const capture::SyncRequest& request, const msghdr& message, bool is_ours);

  std::function<void(ReceivedCrash)> on_crash_;
  std::string name_;
  std::optional<os::ReadWatch> watch_;
};

/// Who a pid is, while it is still there to be asked.
Sender identify_sender(int pid, unsigned uid);

}  // namespace ddprun
