// What a rank uses and does, as /proc shows it.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/diagnosis/model/history.h"
#include "supervisor/os/event_loop.h"
#include "supervisor/os/processes.h"

namespace ddprun {

/// A file that is open and has been written in bulk, and that is no log.
struct OpenSave {
  std::string path;
  bool has_grown = false;  // since the last look
  bool by_main = false;    // and not by a helper, which may outlive the rank
};

struct RankSample {
  pid_t main = 0;  // its largest process, which behind a wrapper is not the rank's own
  uint64_t memory = 0;
  uint64_t address_space = 0;
  std::vector<OpenSave> saves;

  /// Whether some process reads its standard input, or waits on descriptors that may include it.
  enum class Input { none, may_await, awaits };
  struct Tree {
    uint64_t others_memory = 0;
    uint64_t descriptors = 0;
    ProcessLimits limits;
    bool has_worked = false;  // these two since the last look at the tree
    bool has_compiled = false;
    bool is_traced = false;  // stopped by a debugger
    Input input = Input::none;
  };
  std::optional<Tree> tree;
};

ProcessLimits parse_process_limits(std::string_view limits);

/// For one rank. It may block on the files that the rank writes.
class UsageReader {
 public:
  explicit UsageReader(pid_t rank) : rank_(rank) {}

  /// The look at its whole tree of processes costs far more than the rest, and is taken anyway the
  /// first time. `Tree::input` is read only on request. Unset once the rank is dying or gone.
  std::optional<RankSample> read(bool with_tree, bool with_input);

 private:
  struct File {
    std::string path;
    uint64_t position = 0;  // when it last counted as grown
    bool is_log = false;
  };
  struct Process {
    uint64_t cpu_ticks = 0;
    uint64_t bytes_written = 0;
    bool loads_data = false;
    std::map<int, File> files;
  };
  RankSample::Tree read_tree(bool with_input);
  void read_saves(pid_t pid, Process& process, std::vector<OpenSave>& saves) const;

  pid_t rank_;
  pid_t main_ = 0;
  std::map<pid_t, Process> processes_;
  os::Clock::time_point tree_read_at_ = os::Clock::now();
};

}  // namespace ddprun
