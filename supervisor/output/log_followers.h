// Tee. Ranks write straight to their log files and we read behind them, so a stalled console costs
// neither their time nor our memory. The files are touched only by a worker, in rounds.
#pragma once

#include <list>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "supervisor/os/worker.h"
#include "supervisor/output/piped_stream.h"

namespace ddprun {

/// A file that gets a copy of the tee'd lines which hold any of some strings.
struct FilteredLog {
  std::string path;
  os::Fd file;
  std::vector<std::string> needles;
};

class LogFollowers {
 public:
  LogFollowers(os::EventLoop& loop, const Console& console);
  ~LogFollowers();

  struct Log {
    std::string path;
    os::Fd file;
    off_t start = 0;
    ConsoleStream* console = nullptr;  // null if only the observer wants it
    std::string prefix;
    std::shared_ptr<FilteredLog> filtered;
    OutputObserver observer;
  };
  void follow(Log log);

  /// Every file is followed up to its present end and no further. Observers are dropped.
  void end_all();
  /// Stops following for good. Returns whether anything was left unread.
  bool abandon();
  /// Calls back once nothing is followed.
  void when_finished(os::Callback callback);
  /// For how long the file system has kept the present round waiting.
  os::Clock::duration stalled_for() const;

 private:
  struct File;
  struct Follower;
  struct Turn;
  struct Copy {
    std::shared_ptr<FilteredLog> to;
    std::string text;
  };
  void on_change();
  void schedule(os::Clock::duration delay);
  void start_round();
  void finish_round(const std::vector<Turn>& turns);
  void take(Follower& follower, const Turn& turn);

  os::EventLoop& loop_;
  const Console& console_;
  std::list<Follower> followers_;
  std::vector<Copy> copies_;  // for the next round to write
  std::optional<os::ReadWatch> changes_;
  std::set<int> fired_watches_;
  os::Worker worker_;
  os::Timer timer_;
  os::Clock::time_point round_began_;
  os::Clock::time_point next_round_;
  bool round_due_ = false;
  bool abandoned_ = false;
  os::Callback on_finished_;
};

}  // namespace ddprun
