#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <set>
#include <vector>

#include "supervisor/evidence/crash_listener.h"
#include "supervisor/job_processes.h"
#include "supervisor/os/reaper.h"
#include "supervisor/rank_start.h"

namespace ddprun {

/// A rank as `ddprun status` shows it.
struct RankStatus {
  int rank = 0;
  int local_rank = 0;
  int pid = 0;
  bool alive = false;
  std::optional<LastLine> last_line;
};

/// A copy of what is known of a rank, which a worker can complete from the rank's files.
struct RankRecord {
  RankOutcome outcome;
  bool alive = false;
  Tails tails;
  std::string error_file;

  /// Blocks on the file system.
  void read_files();
  RankStatus status() const;
  /// With its tails. A rank still alive counts as unkillable.
  RankOutcome final_outcome() const;
};

/// The same ranks with their files read. Blocks on the file system.
std::vector<RankRecord> with_files(std::vector<RankRecord> ranks);

/// The processes of one attempt on this node, and what becomes of each. It decides nothing.
class RankSet {
 public:
  RankSet(os::Reaper& reaper, JobProcesses& processes);
  ~RankSet();

  void add(StartedRank started, const OutputRoutes& routes);
  int size() const { return static_cast<int>(ranks_.size()); }

  /// The ranks that have ended since the last call.
  std::vector<RankRecord> take_ended();
  void add_crash(ReceivedCrash crash);
  void add_variables(const capture::Variables& variables);

  /// Marks the live ranks as stopped by us.
  void claim();
  void signal_ranks(int signal);
  void each_live(const std::function<void(RankOutcome&)>& action);
  double seconds_running() const;

  /// Records what /proc shows of the live ranks.
  void snapshot();
  /// Takes the stacks from copies of the snapshots.
  void set_stacks(const std::vector<RankOutcome>& inspected);
  void set_stack(pid_t pid, const std::vector<PythonFrame>& stack);
  /// The processes in the live ranks' snapshots whose stack is unknown.
  std::set<pid_t> without_stacks() const;

  std::optional<int> rank_of(pid_t pid) const;

  void each_output(const std::function<void(RankOutput&)>& action);
  struct Live {
    std::vector<int> ranks;  // global
    std::vector<pid_t> pids;
  };
  Live live() const;
  std::vector<RankRecord> records() const;

 private:
  struct Rank {
    RankOutput output;
    std::string error_file;
    RankOutcome outcome;
    std::vector<std::optional<std::string>> placing_values;
    bool alive = true;

    pid_t pid() const { return *outcome.pid; }
    RankRecord record() const { return {outcome, alive, output.tails(), error_file}; }
  };

  os::Reaper& reaper_;
  JobProcesses& processes_;
  os::Clock::time_point started_ = os::Clock::now();
  std::string host_ = os::host_name();
  std::deque<Rank> ranks_;
  std::vector<Rank*> newly_ended_;
};

}  // namespace ddprun
