#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "launcher/record/file_keeper.h"
#include "launcher/record/job_event.h"
#include "launcher/spec/job_spec.h"
#include "supervisor/attempt.h"

namespace ddprun {

/// --metrics-file: the job's state in Prometheus's text format, for node_exporter to collect.
class MetricsFile final : public JobListener {
 public:
  /// `latest_attempt` gives null before the first.
  MetricsFile(os::EventLoop& loop, const JobSpec& spec, std::function<Attempt*()> latest_attempt,
              std::function<void(const std::string&)> say);

  void hear(const JobEvent& event) override;
  void when_done(const os::Callback& callback) override;

 private:
  struct Values {
    std::string run_id;
    std::string state = "checking";
    std::map<std::string, int> restarts;  // by cause
    double lost_seconds = 0;
    std::optional<double> seconds_since_progress;
    std::optional<int> exit_code;

    std::string text() const;
  };
  void update();

  std::string path_;
  std::function<Attempt*()> latest_attempt_;
  FileKeeper keeper_;
  os::Timer timer_;
  Values values_;
  os::Clock::time_point attempt_began_;
};

}  // namespace ddprun
