#pragma once

#include <functional>
#include <future>
#include <optional>
#include <string_view>
#include <thread>
#include <vector>

#include "supervisor/os/event_loop.h"

namespace ddprun::os {

/// Blocks the signals that a launcher acts on, so that they queue until `SignalReader` exists.
/// The kernel drops those sent to an unprepared PID 1, so this comes before all other work.
void hold_signals();

/// Undoes `hold_signals` and `SignalReader`, for a process that should die as any other does.
/// An ignored SIGHUP stays ignored. Safe between fork and exec.
void restore_signals();

/// For the calling thread. Safe between fork and exec.
void block_all_signals();

/// For blocking work before there is a loop, or anything to clean up. Once it has lived a quarter
/// of a second, a held stop signal ends the process with 128+N. A thread does that, because a
/// signal handler does not run while NFS waits for its server.
class ExitOnStopSignal {
 public:
  ExitOnStopSignal();
  ~ExitOnStopSignal();

 private:
  std::promise<void> ended_;
  std::thread thread_;
};

/// "SIGTERM" gives 15.
std::optional<int> catchable_signal(std::string_view name);

struct ReceivedSignal {
  int number = 0;
  bool from_kernel = false;  // a key at the terminal, or its hang-up
  int sender_pid = 0;        // 0 for the kernel, or a process outside our pid namespace
  unsigned sender_uid = 0;
};

class SignalReader {
 public:
  /// Reads the held signals and `also`.
  SignalReader(EventLoop& loop, const std::vector<int>& also,
               std::function<void(const ReceivedSignal&)> on_signal);

  /// Delivers what has queued, without waiting for the loop.
  void read_pending();

 private:
  std::function<void(const ReceivedSignal&)> on_signal_;
  ReadWatch watch_;
};

}  // namespace ddprun::os
