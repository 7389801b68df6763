// A rank writes to a pseudo-terminal of ours, but programs also use their output to set the
// terminal's mode, as curses does, and to read keys, as pagers do. This carries both across.
#pragma once

#include <termios.h>

#include <optional>
#include <string>

#include "supervisor/os/event_loop.h"

namespace ddprun {

class TerminalLink {
 public:
  /// `master` is the pseudo-terminal's, and `terminal` the real one. Both must outlive the link.
  TerminalLink(os::EventLoop& loop, int master, int terminal);
  /// Gives the terminal its own mode back.
  ~TerminalLink();

  /// Call when the rank has printed, as a program does when it changes the mode.
  void on_output();

 private:
  void follow_mode();
  void pass_keys();
  bool has_reader() const;
  bool may_use_terminal() const;

  int master_;
  int terminal_;
  termios usual_{};                       // of the pseudo-terminal
  termios latest_{};                      // likewise
  std::optional<termios> terminals_own_;  // set while it has the rank's mode
  bool keys_waited_ = false;
  os::Timer timer_;
};

}  // namespace ddprun
