#pragma once

#include <termios.h>

#include <optional>

#include "supervisor/os/environment.h"
#include "supervisor/os/fd.h"

namespace ddprun::os {

/// A pseudo-terminal that looks like `terminal` to whoever writes to it, and passes bytes
/// unchanged.
std::optional<Pipe> make_terminal_like(int terminal);

/// Gives the terminal on standard input the mode that it has now, which a debugger that is killed
/// at its prompt cannot do.
class TerminalMode {
 public:
  TerminalMode();
  TerminalMode(const TerminalMode&) = delete;
  TerminalMode& operator=(const TerminalMode&) = delete;
  ~TerminalMode() { restore(); }

  void restore() const;

 private:
  std::optional<termios> saved_;
};

void copy_window_size(int from, int to);

/// Whether text for this descriptor is coloured: a terminal, and no NO_COLOR.
bool wants_colour(int fd, const Environment& environment);

/// Whether two descriptors lead to the same file, pipe or terminal.
bool same_destination(int first, int second);

}  // namespace ddprun::os
