// Under torchrun a rank's stdout may be a file, and the rank may fsync it. Here it is a pipe, so
// the capture library passes the call on to us.
#pragma once

#include <deque>
#include <functional>

#include "supervisor/os/worker.h"
#include "supervisor/output/console.h"

namespace ddprun {

class ConsoleSync {
 public:
  ConsoleSync(os::EventLoop& loop, Console& console) : console_(console), worker_(loop) {}
  ~ConsoleSync();

  /// Answers with fsync's errno, or 0, once what is in the pipe has reached the disk. Like fsync it
  /// has no deadline. A pipe that leads to no file of ours gets EINVAL.
  void request(PipeId pipe, std::function<void(int)> answer);

 private:
  struct Request {
    ConsoleStream* stream;
    uint64_t end_of_output;
    std::function<void(int)> answer;
  };
  void serve_first();

  Console& console_;
  os::Worker worker_;
  std::deque<Request> requests_;
};

}  // namespace ddprun
