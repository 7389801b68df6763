// The launcher's stdout and stderr. They are shared with other processes and so cannot be made
// non-blocking; a thread writes to each, and a slow reader never holds up the loop.
#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "supervisor/os/event_loop.h"

namespace ddprun {

class ConsoleStream {
 public:
  ConsoleStream(os::EventLoop& loop, int fd);
  ~ConsoleStream();

  int fd() const { return fd_; }
  /// Its descriptor, if it is a terminal.
  std::optional<int> terminal() const { return is_terminal_ ? std::optional(fd_) : std::nullopt; }

  /// Queues text. `author` is whoever may go on with a line that it leaves unfinished.
  void write(const void* author, std::string_view text);
  /// Who wrote the unfinished last line; null at the start of a line.
  const void* open_line() const { return open_line_; }
  /// Starts a new line if one is unfinished.
  void end_line();

  /// Drops what has not been written yet.
  void discard_queued();

  /// Authors that can wait should, so that the queue stays bounded.
  bool full() const;
  bool flushed() const;
  bool reader_gone() const;
  uint64_t bytes_written() const;

  /// Calls back once, when more has been written. `owner` can take that back with `forget`.
  void when_written(const void* owner, os::Callback callback);
  void forget(const void* owner);

 private:
  struct Queue;
  static void write_queue(const std::shared_ptr<Queue>& queue, int fd);
  void wake_waiters();

  int fd_;
  bool is_terminal_;
  bool has_thread_ = false;
  const void* open_line_ = nullptr;
  std::shared_ptr<Queue> queue_;
  std::vector<std::pair<const void*, os::Callback>> waiters_;
};

/// What it takes to open a rank's streams.
struct ConsoleLayout {
  bool merged = false;
  std::optional<int> out_terminal;
  std::optional<int> err_terminal;
};

class Console {
 public:
  explicit Console(os::EventLoop& loop);

  ConsoleStream& out() { return out_; }
  /// The same object as `out` when both lead to one place, which keeps their order.
  ConsoleStream& err() { return err_ ? *err_ : out_; }
  bool merged() const { return !err_; }
  ConsoleLayout layout() { return {merged(), out().terminal(), err().terminal()}; }

  /// Whole lines of the launcher's own, to stderr.
  void print(std::string_view lines);

 private:
  ConsoleStream out_;
  std::unique_ptr<ConsoleStream> err_;
};

}  // namespace ddprun
