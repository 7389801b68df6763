#pragma once

#include <functional>
#include <optional>
#include <string>

#include "supervisor/output/console.h"
#include "supervisor/output/tails.h"
#include "supervisor/output/terminal_link.h"

namespace ddprun {

/// Sees each piece of a rank's output.
using OutputObserver = std::function<void(std::string_view)>;

/// Output that torchrun would let a rank write straight to the console. It comes through a pipe,
/// or a pseudo-terminal if the console is a terminal, so that its end can be kept.
class PipedStream {
 public:
  /// Without a console the output is only kept.
  PipedStream(os::EventLoop& loop, os::Fd read_end, ConsoleStream* console,
              OutputObserver observer);
  ~PipedStream();

  /// Takes what has been written so far, even if the console is full.
  void drain();
  void follow_window_size();

  Tail tail() const;

  /// Where output is still open, its descriptor and the one it belongs on (-1 for nowhere).
  struct Unfinished {
    os::Fd from;
    int to;
  };
  std::optional<Unfinished> release();

 private:
  void on_readable();
  void close();
  void leave_console();
  size_t read_once();
  void forward(std::string_view text);
  void flush_partial_line();

  ConsoleStream* console_;
  PipeId id_;
  OutputObserver observer_;
  std::optional<os::ReadWatch> watch_;
  std::optional<TerminalLink> terminal_;
  os::Timer partial_line_timer_;
  std::string partial_line_;
  TailBuffer tail_;
  std::optional<os::Clock::time_point> last_output_;
};

/// Leaves a small process behind that copies these streams until their writers close them. A
/// daemon that outlives a job can then still print, as it can under torchrun.
void relay_in_background(std::vector<PipedStream::Unfinished> streams);

}  // namespace ddprun
