#include "supervisor/output/console.h"

#include <sys/stat.h>

#include <cerrno>
#include <climits>
#include <condition_variable>
#include <mutex>
#include <string>
#include <system_error>
#include <thread>

#include "supervisor/os/signals.h"
#include "supervisor/os/terminal.h"

namespace ddprun {
namespace {

constexpr size_t kFullBytes = 256 << 10;
// Only our own messages and the last of an ended rank's pipe are queued beyond "full".
constexpr size_t kMaxQueuedBytes = 64 << 20;

/// Ends at a line's end where it can, so that others who append to the file do not tear one.
std::string_view next_piece(std::string_view text, size_t most) {
  if (text.size() <= most) return text;
  const size_t newline = text.rfind('\n', most - 1);
  return text.substr(0, newline == std::string_view::npos ? most : newline + 1);
}

bool is_regular_file(int fd) {
  struct stat info{};
  return ::fstat(fd, &info) == 0 && S_ISREG(info.st_mode);
}

/// A pipe keeps PIPE_BUF bytes together, and small writes show that a slow reader is alive.
size_t bytes_per_write(int fd) { return is_regular_file(fd) ? kFullBytes : PIPE_BUF; }

}  // namespace

struct ConsoleStream::Queue {
  std::mutex mutex;
  std::condition_variable has_text;
  std::string text;
  uint64_t accepted = 0;
  uint64_t written = 0;
  uint64_t discard_until = 0;
  bool reader_gone = false;
  bool wake_wanted = false;
  int loss = 0;       // an errno
  os::Callback wake;  // null once the stream is destroyed
  os::Callback announce_loss;

  void lose(int error) {
    if (std::exchange(loss, error) == 0 && wake) announce_loss();
  }
};

ConsoleStream::ConsoleStream(os::EventLoop& loop, int fd, bool carries_messages,
                             os::Callback on_loss)
    : fd_(fd),
      carries_messages_(carries_messages),
      is_terminal_(::isatty(fd) == 1),
      is_file_(is_regular_file(fd)),
      queue_(std::make_shared<Queue>()) {
  queue_->wake = [this, &loop] { loop.post([this] { wake_waiters(); }); };
  queue_->announce_loss = [&loop, on_loss = std::move(on_loss)] { loop.post(on_loss); };
}

ConsoleStream::~ConsoleStream() {
  const std::lock_guard lock(queue_->mutex);
  queue_->wake = nullptr;
  queue_->has_text.notify_one();
}

void ConsoleStream::write_queue(const std::shared_ptr<Queue>& queue, int fd, bool marks_gaps) {
  os::block_all_signals();
  const size_t most = bytes_per_write(fd);
  std::string batch;
  std::string gap_mark;
  std::unique_lock lock(queue->mutex);
  while (true) {
    queue->has_text.wait(lock, [&] { return !queue->text.empty() || !queue->wake; });
    if (!queue->wake) return;
    batch.clear();
    batch.swap(queue->text);
    for (std::string_view rest = batch; !rest.empty();) {
      const std::string_view piece = next_piece(rest, most);
      rest.remove_prefix(piece.size());
      if (queue->written < queue->discard_until) {
        queue->written += piece.size();
        continue;
      }
      lock.unlock();
      if (os::write_all(fd, gap_mark)) gap_mark.clear();
      const bool written = gap_mark.empty() && os::write_all(fd, piece);
      const int error = written ? 0 : errno;
      if (!written && marks_gaps) {
        gap_mark =
            "\nddprun: output was lost here: " + std::generic_category().message(error) + "\n";
      }
      lock.lock();
      queue->reader_gone = queue->reader_gone || error == EPIPE;
      // After other errors, such as a full disk or a closed terminal, the job goes on.
      if (!written && error != EPIPE) queue->lose(error);
      queue->written += piece.size();
    }
    if (std::exchange(queue->wake_wanted, false) && queue->wake) queue->wake();
  }
}

void ConsoleStream::write(const void* author, std::string_view text) {
  if (text.empty()) return;
  open_line_ = text.back() == '\n' ? nullptr : author;
  if (!has_thread_) {
    try {
      std::thread(write_queue, queue_, fd_, carries_messages_).detach();
      has_thread_ = true;
    } catch (const std::system_error&) {  // out of processes: better to block than to lose text
      if (!os::write_all(fd_, text) && errno != EPIPE) queue_->lose(errno);
      return;
    }
  }
  const std::lock_guard lock(queue_->mutex);
  if (queue_->reader_gone) return;
  if (queue_->text.size() > kMaxQueuedBytes) return queue_->lose(ENOBUFS);
  queue_->text += text;
  queue_->accepted += text.size();
  queue_->has_text.notify_one();
}

void ConsoleStream::end_line() {
  if (open_line_ != nullptr) write(nullptr, "\n");
}

void ConsoleStream::discard_queued() {
  const std::lock_guard lock(queue_->mutex);
  queue_->accepted -= std::exchange(queue_->text, "").size();
  queue_->discard_until = queue_->accepted;
}

bool ConsoleStream::full() const {
  const std::lock_guard lock(queue_->mutex);
  return queue_->accepted - queue_->written >= kFullBytes;
}

bool ConsoleStream::flushed() const {
  const std::lock_guard lock(queue_->mutex);
  return queue_->accepted == queue_->written;
}

bool ConsoleStream::reader_gone() const {
  const std::lock_guard lock(queue_->mutex);
  return queue_->reader_gone;
}

uint64_t ConsoleStream::bytes_accepted() const {
  const std::lock_guard lock(queue_->mutex);
  return queue_->accepted;
}

uint64_t ConsoleStream::bytes_written() const {
  const std::lock_guard lock(queue_->mutex);
  return queue_->written;
}

std::optional<std::string> ConsoleStream::take_loss() {
  const std::lock_guard lock(queue_->mutex);
  if (queue_->loss == 0) return std::nullopt;
  return std::generic_category().message(std::exchange(queue_->loss, 0));
}

void ConsoleStream::when_written(const void* owner, os::Callback callback) {
  forget(owner);
  waiters_.emplace_back(owner, std::move(callback));
  const std::lock_guard lock(queue_->mutex);
  if (queue_->accepted == queue_->written) {
    queue_->wake();
  } else {
    queue_->wake_wanted = true;
  }
}

void ConsoleStream::forget(const void* owner) {
  std::erase_if(waiters_, [&](const auto& waiter) { return waiter.first == owner; });
}

void ConsoleStream::wake_waiters() {
  // In turn, and only while there is room, so that one busy rank cannot starve the others.
  for (size_t turns = waiters_.size(); turns > 0 && !waiters_.empty() && !full(); --turns) {
    const os::Callback callback = std::move(waiters_.front().second);
    waiters_.erase(waiters_.begin());
    callback();
  }
  if (waiters_.empty()) return;
  auto [owner, callback] = waiters_.back();
  when_written(owner, std::move(callback));
}

Console::Console(os::EventLoop& loop)
    : Console(loop, os::same_destination(STDOUT_FILENO, STDERR_FILENO)) {}

Console::Console(os::EventLoop& loop, bool merged)
    : out_(loop, STDOUT_FILENO, merged, [this] { check_for_loss(); }) {
  if (!merged)
    err_ = std::make_unique<ConsoleStream>(loop, STDERR_FILENO, true, [this] { check_for_loss(); });
}

void Console::note_loss(const std::string& where_and_why) const {
  if (on_loss_) on_loss_(where_and_why);
}

void Console::check_for_loss() {
  if (const auto why = out().take_loss()) note_loss("standard output: " + *why);
  if (const auto why = err().take_loss()) note_loss("standard error: " + *why);
}

void Console::print(std::string_view lines) {
  if (lines.empty()) return;
  if (diverted_) return diverted_(lines);
  err().end_line();
  err().write(this, lines);
}

}  // namespace ddprun
