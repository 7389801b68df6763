// One rank's two streams: opened off the loop, then relayed on it.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/os/spawn.h"
#include "supervisor/output/log_followers.h"
#include "supervisor/output/tails.h"

namespace ddprun {

/// Where one of a rank's two streams goes.
struct StreamSpec {
  std::string log_path;  // empty for no file
  bool on_console = true;
  bool inherited = false;  // the rank gets our own descriptor, and we see nothing
};

struct RankStreams {
  StreamSpec out;
  StreamSpec err;
  std::string prefix;  // for lines that go to both a file and the console
};

struct FilterSpec {
  std::string path;
  std::vector<std::string> needles;  // empty for no such file
};

/// Blocks on the file system.
std::shared_ptr<FilteredLog> open_filtered_log(const FilterSpec& spec);

/// The descriptors of both streams. A log file that cannot be made falls back on a pipe, and a
/// pipe on our own descriptor, so output trouble never stops a rank from starting.
struct OpenedStreams {
  /// Blocks on the file system. An `observed` log is followed even if the console does not show it.
  OpenedStreams(RankStreams spec, const ConsoleLayout& console, bool observed);

  /// For the rank, until `close_write_ends`, which may block too.
  os::Stdio stdio() const;
  void close_write_ends();

  struct Ends {
    os::Fd write;
    os::Fd read;
    std::optional<off_t> log_start;  // unset for a pipe; an earlier round may have used the file
    std::optional<Error> loss;       // why a stream that only its file would hold has none
  };
  RankStreams spec;
  bool merged;  // both go through `err`
  Ends out;
  Ends err;
};

/// What the ranks of one attempt share for their output.
struct OutputRoutes {
  os::EventLoop& loop;
  Console& console;
  LogFollowers& followers;
  std::shared_ptr<FilteredLog> filtered_out;
  std::shared_ptr<FilteredLog> filtered_err;
  std::function<OutputObserver(bool is_err)>
      make_observer;  // one per stream; null if nobody observes
};

class RankOutput {
 public:
  RankOutput(const OutputRoutes& routes, OpenedStreams streams);

  void drain();
  void follow_window_size();
  void release_unfinished(std::vector<PipedStream::Unfinished>& into);
  Tails tails() const { return {out_.tail(), err_.tail()}; }

 private:
  struct Stream {
    std::unique_ptr<PipedStream> pipe;
    Tail in_log;

    Tail tail() const { return pipe ? pipe->tail() : in_log; }
  };
  static Stream relay(const OutputRoutes& routes, const StreamSpec& spec, OpenedStreams::Ends ends,
                      LogFollowers::Log log);
  void each_pipe(const std::function<void(PipedStream&)>& action);

  Stream out_;
  Stream err_;
};

}  // namespace ddprun
