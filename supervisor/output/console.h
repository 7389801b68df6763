// The launcher's stdout and stderr. They are shared with other processes and so cannot be made
// non-blocking; a thread writes to each, and a slow reader never holds up the loop.
#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "supervisor/os/event_loop.h"

namespace ddprun {

using PipeId = std::pair<dev_t, ino_t>;

class ConsoleStream {
 public:
  /// `on_loss` is called on the loop when `take_loss` has something. A stream that
  /// `carries_messages` also marks the gap, once it can be written again.
  ConsoleStream(os::EventLoop& loop, int fd, bool carries_messages, os::Callback on_loss);
  ~ConsoleStream();

  int fd() const { return fd_; }
  bool is_file() const { return is_file_; }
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
  /// Also while an author still waits, which it can do after the queue has stopped being full.
  bool backed_up() const { return full() || !waiters_.empty(); }
  bool flushed() const;
  bool reader_gone() const;
  uint64_t bytes_accepted() const;
  uint64_t bytes_written() const;
  /// Why text has been lost since the last call, if any has.
  std::optional<std::string> take_loss();

  /// Calls back once, when more has been written. `owner` can take that back with `forget`.
  void when_written(const void* owner, os::Callback callback);
  void forget(const void* owner);

  /// The pipes that feed it, each with a callback that empties the pipe into it.
  std::map<PipeId, os::Callback> sources;

 private:
  struct Queue;
  static void write_queue(const std::shared_ptr<Queue>& queue, int fd, bool marks_gaps);
  void wake_waiters();

  int fd_;
  bool carries_messages_;
  bool is_terminal_;
  bool is_file_;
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
  /// Sends those lines elsewhere.
  void divert(std::function<void(std::string_view)> to) { diverted_ = std::move(to); }

  /// Calls back with "WHERE: WHY" whenever some of the job's output could not be written.
  void on_loss(std::function<void(const std::string&)> callback) { on_loss_ = std::move(callback); }
  /// For output that was bound for a file.
  void note_loss(const std::string& where_and_why) const;
  /// Notes what the two streams have lost, without waiting for the loop.
  void check_for_loss();

 private:
  Console(os::EventLoop& loop, bool merged);

  std::function<void(const std::string&)> on_loss_;
  std::function<void(std::string_view)> diverted_;
  ConsoleStream out_;
  std::unique_ptr<ConsoleStream> err_;
};

}  // namespace ddprun
