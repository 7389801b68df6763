#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "launcher/job/job_policy.h"
#include "rendezvous/net/session.h"
#include "supervisor/os/worker.h"

namespace ddprun {

/// Asks Slurm what `JobPolicy` needs to know of it. The coordinator alone follows the time limit,
/// and tells the other nodes, so a job of any size costs the controller the same.
class SlurmLink {
 public:
  SlurmLink(os::EventLoop& loop, std::shared_ptr<const JobSpec> spec,
            std::function<void(JobPolicy::Event)> dispatch);

  /// Call when an attempt starts. The session must outlive this.
  void start(rdzv::Session& session);
  /// False if the notice is not ours.
  bool hear(const rdzv::Notice& notice);

  void ask_why_stopped(const Interruption& interruption);
  void requeue();

 private:
  void look_at_limit();
  void on_looked(const std::optional<SlurmJob>& answer);
  void publish(const JobPolicy::EndForeseen& end);

  std::shared_ptr<const JobSpec> spec_;
  std::function<void(JobPolicy::Event)> dispatch_;
  rdzv::Session* session_ = nullptr;
  std::optional<SlurmJob> job_;  // the latest answer
  bool has_looked_ = false;
  os::Timer look_timer_;
  os::Worker looker_;
  os::Worker asker_;
  os::Worker requeuer_;
};

}  // namespace ddprun
