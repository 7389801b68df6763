#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "supervisor/evidence/crash_listener.h"
#include "supervisor/job_processes.h"
#include "supervisor/os/reaper.h"
#include "supervisor/output/rank_output.h"

namespace ddprun {

/// Starts one rank's process as our child.
using RankStarter = std::function<Result<pid_t>(const os::Command&, const os::Stdio&)>;

/// A rank as `ddprun status` shows it.
struct RankStatus {
  int rank = 0;
  int local_rank = 0;
  int pid = 0;
  bool alive = false;
  std::optional<RankOutput::LastLine> last_line;
};

/// The processes of one attempt on this node, and what becomes of each. It decides nothing.
class RankSet {
 public:
  RankSet(os::Reaper& reaper, JobProcesses& processes);
  ~RankSet();

  std::optional<Error> start(const RankSpec& spec, const OutputRoutes& routes,
                             const RankStarter& starter);
  int size() const { return static_cast<int>(ranks_.size()); }

  /// The ranks that have ended since the last call, with their tails.
  std::vector<const RankOutcome*> take_ended();
  void add_crash(ReceivedCrash crash);

  /// Marks the live ranks as stopped by us.
  void claim();
  void signal_groups(int signal);
  void signal_ranks(int signal);

  /// Records what /proc shows of the live ranks, and returns the processes seen.
  std::vector<pid_t> snapshot();
  void set_stack(pid_t pid, const std::vector<PythonFrame>& stack);
  /// Makes faulthandler dump each Python rank whose stack is unknown, which kills it.
  void abort_for_stacks();
  int still_aborting() const;

  /// Whether a process was signalled together with a rank that we stopped.
  bool is_in_stopped_group(const os::ProcessInfo& process) const;
  std::optional<int> rank_of(pid_t pid) const;

  void each_output(const std::function<void(RankOutput&)>& action);
  std::vector<int> live_ranks() const;
  std::vector<RankStatus> status() const;
  /// With the tails and error files, if `in_detail`. A rank still alive counts as unkillable.
  std::vector<RankOutcome> outcomes(bool in_detail);

 private:
  struct Rank {
    RankOutput output;
    std::string error_file;
    RankOutcome outcome;
    bool alive = true;

    pid_t pid() const { return *outcome.pid; }
    void read_evidence();
  };
  double seconds_running() const;

  os::Reaper& reaper_;
  JobProcesses& processes_;
  os::Clock::time_point started_ = os::Clock::now();
  std::string host_ = os::host_name();
  std::deque<Rank> ranks_;
  std::vector<Rank*> newly_ended_;
};

}  // namespace ddprun
