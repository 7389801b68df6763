#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "launcher/record/job_event.h"
#include "launcher/watch/collectives_link.h"
#include "launcher/watch/look.h"
#include "launcher/watch/raised_watch.h"
#include "launcher/watch/rank_activity.h"
#include "supervisor/os/child_task.h"

namespace ddprun {

struct NodeWatchListener {
  std::function<void(std::string)> share;  // with the judge
  /// `is_ours`: this node, and no other, is to put it in the report.
  std::function<void(Finding, bool is_ours)> on_finding;
  std::function<void(Finding)> on_local_finding;  // which no other node hears of
  std::function<void(StallEnded)> on_stall_ended;
};

/// Watches one attempt's ranks on this node: polls their counters, and answers the judge and
/// `ddprun status`. It stops no rank.
class NodeWatch {
 public:
  /// The spec and the attempt must outlive it.
  NodeWatch(const Services& services, const JobSpec& spec, Attempt& attempt, int first_rank,
            NodeWatchListener listener);

  /// A call of the judge's.
  void hear(const std::string& payload);
  void add_stack(pid_t pid, std::string_view dump);

 private:
  struct Rank {
    double still_for = 0;
    bool has_counters = false;
    bool has_advanced = false;  // since the last sample of its pace
    WaitMeter waits;
  };

  void tick();
  void on_moved(int local_rank);
  void share(int64_t turn);
  double still_for() const;
  /// Fetches the entries that query the GPU only from ranks seen to stand still for that long.
  void fetch_records(double still_seconds, std::function<void(ReaderAnswers)> done);
  void answer_records(int64_t number);
  void answer_stacks(const WatchQuestion& question);
  void answer_pace(int64_t number);
  void add_gpus(WatchAnswer answer);
  void describe_ranks(CollectivesServer::Reply reply);

  Services services_;
  const JobSpec& spec_;
  Attempt& attempt_;
  int first_rank_;
  NodeWatchListener listener_;
  std::chrono::duration<double> interval_;
  os::Clock::time_point ticked_at_ = os::Clock::now();
  os::Clock::time_point share_due_;
  std::vector<Rank> ranks_;
  bool has_moved_ = false;  // since the last tick
  bool has_heard_ = false;
  bool has_gpus_ = true;  // until a look finds none

  int64_t last_question_ = 0;
  std::optional<WatchAnswer> answer_;
  std::optional<WorkSample> earlier_work_;
  os::Timer timer_;
  os::Worker worker_;
  os::Worker status_worker_;
  StackLook stacks_;
  std::optional<os::ChildTask> gpu_query_;
  std::optional<RaisedWatch> raised_;
  CollectivesServer status_;
};

}  // namespace ddprun
