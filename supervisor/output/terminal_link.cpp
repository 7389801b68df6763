#include "supervisor/output/terminal_link.h"

#include <fcntl.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <cstdlib>

#include "supervisor/os/files.h"
#include "supervisor/os/processes.h"

namespace ddprun {
namespace {

// Nothing announces a change of mode. Keys are left this long to whoever reads the real terminal.
constexpr std::chrono::milliseconds kTerminalPollInterval{20};

bool same_mode(const termios& a, const termios& b) {
  return a.c_iflag == b.c_iflag && a.c_oflag == b.c_oflag && a.c_lflag == b.c_lflag &&
         std::ranges::equal(a.c_cc, b.c_cc);
}

}  // namespace

TerminalLink::TerminalLink(os::EventLoop& loop, int master, int terminal)
    : master_(master), terminal_(terminal), timer_(loop) {
  // The rank is running and may have changed its mode already, so this is read off the real one.
  ::tcgetattr(terminal_, &usual_);
  usual_.c_oflag &= ~OPOST;
  latest_ = usual_;
}

TerminalLink::~TerminalLink() {
  if (terminals_own_ && may_use_terminal()) ::tcsetattr(terminal_, TCSANOW, &*terminals_own_);
}

// From the background, the kernel would stop us for it.
bool TerminalLink::may_use_terminal() const {
  const pid_t foreground = ::tcgetpgrp(terminal_);
  return foreground < 0 || foreground == ::getpgrp();
}

void TerminalLink::on_output() {
  follow_mode();
  if (timer_.pending()) return;
  timer_.start(kTerminalPollInterval, [this] {
    follow_mode();
    if (!terminals_own_) return;
    pass_keys();
    on_output();
  });
}

void TerminalLink::follow_mode() {
  termios mode{};
  if (::tcgetattr(master_, &mode) != 0 || same_mode(mode, latest_) || !may_use_terminal()) return;
  latest_ = mode;
  if (!terminals_own_) ::tcgetattr(terminal_, &terminals_own_.emplace());
  if (same_mode(mode, usual_)) {
    mode = *std::exchange(terminals_own_, std::nullopt);
  } else {
    mode.c_oflag |= terminals_own_->c_oflag & OPOST;
  }
  ::tcsetattr(terminal_, TCSANOW, &mode);
}

void TerminalLink::pass_keys() {
  int waiting = 0;
  ::ioctl(terminal_, FIONREAD, &waiting);
  if (!std::exchange(keys_waited_, waiting > 0) || waiting == 0) return;
  if (!may_use_terminal() || !has_reader()) return;
  // A descriptor of our own can be non-blocking, in case another reader is quicker.
  const bool is_ours = ::tcgetpgrp(terminal_) >= 0;
  const std::string path = is_ours ? "/dev/tty" : "/proc/self/fd/" + std::to_string(terminal_);
  const os::Fd keyboard(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  char keys[256];
  const ssize_t count = ::read(keyboard.get(), keys, sizeof keys);
  if (count > 0) std::ignore = ::write(master_, keys, count);
}

// curses reads its standard input, which is the real terminal, and may do so only now and then. So
// keys are taken only for a program that reads the pseudo-terminal.
bool TerminalLink::has_reader() const {
  char name[64];
  if (::ptsname_r(master_, name, sizeof name) != 0) return false;
  const auto ours = os::with_descendants(os::list_processes(), [](const os::ProcessInfo& process) {
    return process.parent == ::getpid();
  });
  return std::ranges::any_of(ours, [&](const os::ProcessInfo& process) {
    const auto files = os::list_open_files(process.pid);
    const auto holds = [&](const auto& wanted) { return std::ranges::any_of(files, wanted); };
    if (!holds([&](const auto& file) { return file.target == name; })) return false;
    const os::BlockedCall call = os::read_blocked_call(process.pid);
    const bool pages_a_pipe =
        !os::is_python(process.pid) && (call.name == "poll" || call.name == "select") &&
        holds([](const auto& file) { return file.fd == 0 && file.target.starts_with("pipe:"); });
    return pages_a_pipe || (call.name == "read" && call.file == name) ||
           holds([&](const auto& file) { return file.target == name && !file.writable; });
  });
}

}  // namespace ddprun
