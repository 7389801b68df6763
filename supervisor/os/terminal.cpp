#include "supervisor/os/terminal.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

#include <cstdlib>

namespace ddprun::os {
namespace {

/// In the background the mode is the shell's, and the kernel would stop us for setting it.
bool input_is_ours() {
  const pid_t foreground = ::tcgetpgrp(STDIN_FILENO);
  return foreground < 0 || foreground == ::getpgrp();
}

bool is_pipe_end(int fd) {
  struct stat info{};
  return ::fstat(fd, &info) == 0 && S_ISFIFO(info.st_mode);
}

}  // namespace

TerminalMode::TerminalMode() {
  // A pager behind a pipe sets modes of its own, and outlives us.
  if (is_pipe_end(STDOUT_FILENO) || is_pipe_end(STDERR_FILENO)) return;
  if (termios mode{}; ::tcgetattr(STDIN_FILENO, &mode) == 0 && input_is_ours()) saved_ = mode;
}

void TerminalMode::restore() const {
  if (saved_ && input_is_ours()) ::tcsetattr(STDIN_FILENO, TCSANOW, &*saved_);
}

std::optional<Pipe> make_terminal_like(int terminal) {
  constexpr int kFlags = O_RDWR | O_NOCTTY | O_CLOEXEC;
  Fd master(::posix_openpt(kFlags));
  char name[64];
  if (!master || ::unlockpt(master.get()) != 0 ||
      ::ptsname_r(master.get(), name, sizeof name) != 0) {
    return std::nullopt;
  }
  Fd slave(::open(name, kFlags));
  termios settings{};
  if (!slave || ::tcgetattr(terminal, &settings) != 0) return std::nullopt;
  settings.c_oflag &= ~OPOST;  // the real terminal does its own newline handling
  ::tcsetattr(slave.get(), TCSANOW, &settings);
  copy_window_size(terminal, master.get());
  return Pipe{std::move(master), std::move(slave)};
}

void copy_window_size(int from, int to) {
  winsize size{};
  if (::ioctl(from, TIOCGWINSZ, &size) == 0) ::ioctl(to, TIOCSWINSZ, &size);
}

bool wants_colour(int fd, const Environment& environment) {
  return ::isatty(fd) == 1 && lookup(environment, "NO_COLOR").value_or("").empty() &&
         lookup(environment, "TERM") != "dumb";
}

bool same_destination(int first, int second) {
  struct stat a{};
  struct stat b{};
  return ::fstat(first, &a) == 0 && ::fstat(second, &b) == 0 && a.st_dev == b.st_dev &&
         a.st_ino == b.st_ino;
}

}  // namespace ddprun::os
