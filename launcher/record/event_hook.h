#pragma once

#include <deque>
#include <functional>
#include <set>
#include <string>

#include "launcher/record/job_event.h"
#include "launcher/spec/job_spec.h"
#include "supervisor/base/json.h"
#include "supervisor/os/worker.h"

namespace ddprun {

/// --on-event: runs the user's command for each event, one at a time, with the event as JSON on its
/// standard input. Each event of the job is one node's to tell.
class EventHook final : public JobListener {
 public:
  EventHook(os::EventLoop& loop, const JobSpec& spec, std::function<void(const std::string&)> say);

  void hear(const JobEvent& event) override;
  void when_done(const os::Callback& callback) override;
  void give_up() override;

 private:
  void tell(const auto&) {}
  void tell(const AttemptStarted& event);
  void tell(const AttemptFailed& event);
  void tell(const FindingMade& event);
  void tell(const OutputLost& event);
  void tell(const JobEnded& event);
  void enqueue(const std::string& name, const codec::Json& details);
  void run_next();

  struct Queued {
    std::string name;
    std::string json;
  };
  const JobSpec& spec_;
  std::function<void(const std::string&)> say_;
  os::Worker worker_;
  os::Timer backlog_timer_;
  std::deque<Queued> queue_;
  std::set<std::string> told_findings_;
  std::optional<int> node_rank_;
  os::Callback done_;
};

}  // namespace ddprun
