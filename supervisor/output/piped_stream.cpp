#include "supervisor/output/piped_stream.h"

#include <poll.h>
#include <sys/stat.h>

#include <cerrno>

#include "supervisor/os/processes.h"
#include "supervisor/os/signals.h"
#include "supervisor/os/spawn.h"
#include "supervisor/os/terminal.h"

namespace ddprun {
namespace {

constexpr size_t kPipeReadBytes = 64 << 10;
constexpr size_t kLargestPipeBytes = 1 << 20;
// Long enough for the second half of a `print`, too short for a person at a prompt to notice.
constexpr std::chrono::milliseconds kPartialLineDelay{25};

void copy_until_closed(const std::vector<PipedStream::Unfinished>& streams) {
  ::setsid();
  os::rename_self("rank-relay");
  os::restore_signals();
  ::close(STDIN_FILENO);
  std::vector<pollfd> open;
  for (const auto& stream : streams) open.push_back({stream.from.get(), POLLIN, 0});
  for (size_t left = open.size(); left > 0;) {
    // Whoever reads our output waits for its end, so hold only what a daemon still holds.
    for (const int standard : {STDOUT_FILENO, STDERR_FILENO}) {
      bool needed = false;
      for (size_t i = 0; i < open.size(); ++i)
        needed = needed || (open[i].fd >= 0 && streams[i].to == standard);
      if (!needed) ::close(standard);
    }
    ::poll(open.data(), open.size(), -1);
    for (size_t i = 0; i < open.size(); ++i) {
      if (open[i].revents == 0) continue;
      char buffer[kPipeReadBytes];
      const ssize_t count = ::read(open[i].fd, buffer, sizeof buffer);
      if (count > 0) {
        os::write_all(streams[i].to, {buffer, static_cast<size_t>(count)});
      } else if (count == 0 || errno != EAGAIN) {
        open[i].fd = -1;
        --left;
      }
    }
  }
}

}  // namespace

PipedStream::PipedStream(os::EventLoop& loop, os::Fd read_end, ConsoleStream* console,
                         OutputObserver observer)
    : console_(console), observer_(std::move(observer)), partial_line_timer_(loop) {
  if (struct stat pipe{}; console != nullptr && ::fstat(read_end.get(), &pipe) == 0) {
    id_ = {pipe.st_dev, pipe.st_ino};
    console->sources[id_] = [this] { drain(); };
  }
  watch_.emplace(loop, std::move(read_end), [this] { on_readable(); });
  if (console != nullptr && console->terminal())
    terminal_.emplace(loop, watch_->fd(), console->fd());
}

PipedStream::~PipedStream() {
  flush_partial_line();
  leave_console();
}

void PipedStream::leave_console() {
  if (console_ == nullptr) return;
  console_->forget(this);
  console_->sources.erase(id_);
  console_ = nullptr;
}

void PipedStream::on_readable() {
  if (console_ != nullptr && console_->reader_gone()) {
    // The rank now gets the broken pipe that it would get under torchrun.
    read_once();
    close();
  } else if (console_ != nullptr && console_->full()) {
    watch_->pause();
    console_->when_written(this, [this] {
      read_once();
      if (watch_) watch_->resume();
    });
  } else {
    read_once();
  }
}

void PipedStream::close() {
  terminal_.reset();
  watch_.reset();
}

size_t PipedStream::read_once() {
  if (!watch_) return 0;
  char buffer[kPipeReadBytes];
  const ssize_t count = ::read(watch_->fd(), buffer, sizeof buffer);
  if (count <= 0) {
    if (count < 0 && errno == EAGAIN) return 0;
    close();  // a pseudo-terminal ends with EIO
    flush_partial_line();
    return 0;
  }
  const std::string_view text(buffer, count);
  if (terminal_) terminal_->on_output();
  last_output_ = os::Clock::now();
  tail_.append(text);
  if (observer_) observer_(text);
  if (console_ != nullptr) forward(text);
  return count;
}

void PipedStream::forward(std::string_view text) {
  if (const size_t newline = text.rfind('\n'); newline != std::string_view::npos) {
    partial_line_ += text.substr(0, newline + 1);
    text.remove_prefix(newline + 1);
    flush_partial_line();
  }
  partial_line_ += text;
  if (partial_line_.size() >= kLargestPipeBytes) flush_partial_line();
  if (partial_line_.empty() || partial_line_timer_.pending()) return;
  partial_line_timer_.start(kPartialLineDelay, [this] {
    // The rest of the line may be waiting unread, if we were the slow one.
    if (!console_->full() && read_once() > 0 && partial_line_timer_.pending()) return;
    if (!console_->full()) flush_partial_line();
    if (!partial_line_.empty()) forward("");
  });
}

void PipedStream::flush_partial_line() {
  partial_line_timer_.cancel();
  if (console_ != nullptr) console_->write(this, partial_line_);
  partial_line_.clear();
}

void PipedStream::drain() {
  // Bounded, because a child of the rank may still be writing.
  for (size_t total = 0, count = 1; count > 0 && total < kLargestPipeBytes; total += count) {
    count = read_once();
  }
  flush_partial_line();
}

void PipedStream::follow_window_size() {
  if (watch_ && console_ != nullptr) os::copy_window_size(console_->fd(), watch_->fd());
}

Tail PipedStream::tail() const {
  if (!last_output_) return {};
  return {tail_.text(), std::chrono::duration<double>(os::Clock::now() - *last_output_).count()};
}

std::optional<PipedStream::Unfinished> PipedStream::release() {
  drain();
  if (!watch_) return std::nullopt;
  Unfinished unfinished{watch_->release(), console_ != nullptr ? console_->fd() : -1};
  close();
  return unfinished;
}

void relay_in_background(std::vector<PipedStream::Unfinished> streams) {
  if (streams.empty() || ::getpid() == 1) return;  // the kernel ends everything with PID 1
  std::vector<int> keep;
  for (const auto& stream : streams) keep.push_back(stream.from.get());
  (void)os::fork_helper(keep, [&] { copy_until_closed(streams); });
}

}  // namespace ddprun
