// The launcher's end of the readers in one attempt's ranks.
#pragma once

#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/capture/reader_link.h"
#include "supervisor/diagnosis/collectives/dump.h"
#include "supervisor/os/event_loop.h"

namespace ddprun {

/// What a rank said when it was asked for its record.
struct ReaderAnswer {
  std::vector<std::string> dumps;
  std::string gap;
  bool is_silent = false;

  /// Parses up to megabytes, so it belongs on a worker.
  RecorderContents contents() const;
};
using ReaderAnswers = std::map<int, ReaderAnswer>;  // by local rank

class RankReaders {
 public:
  /// With an empty name, no reader ever comes.
  RankReaders(os::EventLoop& loop, const std::string& socket_name, int local_ranks);

  /// Called with the local rank whose counters an answer to `poll` shows to have changed.
  std::function<void(int)> on_moved;
  void poll();

  /// Calls back from the loop, within two seconds. A rank without a reader is left out, and one
  /// that has ended gives its last record, if it sent one.
  void fetch(const std::function<capture::ReaderRequest(int)>& request_for,
             std::function<void(ReaderAnswers)> done);

  /// The last records of the ranks that have ended, without waiting for the loop.
  ReaderAnswers last_records();

  /// The process that joined the group, which a wrapper may have started.
  std::optional<pid_t> pid_of(int local_rank) const;

 private:
  struct Fetch {
    explicit Fetch(os::EventLoop& loop) : timer(loop) {}
    os::Timer timer;
    ReaderAnswers answers;
    int awaited = 0;
    std::function<void(ReaderAnswers)> done;
  };
  struct Reader {
    std::optional<os::ReadWatch> watch;
    pid_t pid = 0;
    int local_rank = -1;
    std::string unread;
    ReaderAnswer arriving;
    std::vector<std::string> counters;
    bool owes_counters = false;
    std::deque<std::weak_ptr<Fetch>> owes;
  };

  void accept();
  /// False if nothing more is there for now.
  bool read(Reader& reader);
  /// False if the reader is to be dropped.
  bool take(Reader& reader, capture::ReaderFrame::Kind kind, std::string text);
  void settle(Reader& reader, const ReaderAnswer* answer);
  void drop(Reader& reader);
  void finish_in(os::Clock::duration delay, const std::shared_ptr<Fetch>& fetch);

  os::EventLoop& loop_;
  int local_ranks_;
  std::optional<os::ReadWatch> listener_;
  os::Timer retry_;
  std::list<Reader> readers_;
  std::map<int, Reader*> by_rank_;
  ReaderAnswers last_;
  std::list<std::shared_ptr<Fetch>> fetches_;
};

}  // namespace ddprun
