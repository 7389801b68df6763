#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "launcher/spec/job_spec.h"
#include "launcher/watch/file_history.h"
#include "launcher/watch/history.h"
#include "launcher/watch/stack_look.h"
#include "supervisor/attempt.h"
#include "supervisor/os/child_task.h"

namespace ddprun {

struct HistoryListener {
  std::function<void(Finding)> warn;
  std::function<void(const std::string&)> say;
};

/// Feeds one attempt's `History` from the ranks' output, /proc, the file systems and the GPUs, and
/// acts on it. Each kind of look has a worker, and comes the less often the more it costs.
class HistoryWatch {
 public:
  struct Settings {
    int attempt = 0;
    int first_rank = 0;
    std::vector<std::string> folders;  // that the job writes to, besides the working one
  };
  /// The spec, the attempt and the files must outlive it. Make it before the loop runs on.
  HistoryWatch(const Services& services, const JobSpec& spec, Attempt& attempt, FileHistory& files,
               Settings settings, HistoryListener listener);

  void add_stack(pid_t pid, std::string_view dump) { stacks_.add_stack(pid, dump); }

  /// Adds the history to the attempt's evidence. It may call back at once.
  void finish(Evidence evidence, bool succeeded, std::function<void(Evidence)> done);

 private:
  struct RanksLook;
  struct MachineLook;
  struct LogFile {
    int local_rank;
    History::Source source;
    std::string path;
    uint64_t offset;
  };

  double now() const;
  void after(os::Timer& timer, double seconds, void (HistoryWatch::*look)());
  double rest_after(double cost, double cpu_share) const;
  void hear(int local_rank, History::Source source, std::string_view text);
  void judge_output(int local_rank, const OutputMeter::Seen& seen);
  void look_at_ranks();
  void take(const RanksLook& look);
  void look_at_node();
  void take(const MachineLook& look);
  void look_at_gpus();
  void look_at_standstill();
  std::vector<LastSave> saves_at_end(const Evidence& evidence) const;

  Services services_;
  const JobSpec& spec_;
  Attempt& attempt_;
  FileHistory& files_;
  Settings settings_;
  HistoryListener listener_;
  os::Clock::time_point started_ = os::Clock::now();
  History history_;

  // By local rank. Only the worker uses the readers.
  std::shared_ptr<std::map<int, UsageReader>> readers_;
  std::map<int, pid_t> main_pids_;
  std::map<int, double> seen_alive_at_;
  std::optional<std::vector<LogFile>> logs_;  // that nothing relays
  double tree_due_ = 0;
  double saving_at_ = -1e9;
  uint64_t finite_losses_ = 0;                                  // of all streams
  std::map<const OutputMeter*, uint64_t> finite_losses_known_;  // that count, when each last spoke
  bool has_diverged_ = false;
  bool stands_still_ = false;
  std::map<int, std::vector<ProcessSnapshot>> standstill_;  // by local rank

  os::Timer ranks_timer_;
  os::Timer node_timer_;
  os::Timer gpu_timer_;
  os::Worker ranks_worker_;
  os::Worker node_worker_;
  std::optional<os::ChildTask> gpu_query_;
  StackLook stacks_;
};

}  // namespace ddprun
