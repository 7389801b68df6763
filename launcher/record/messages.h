#pragma once

#include <memory>
#include <set>
#include <string>

#include "launcher/record/job_event.h"
#include "supervisor/os/environment.h"
#include "supervisor/output/console.h"

namespace spdlog {
class logger;
}

namespace ddprun {

/// The launcher's own lines on stderr, as many as LOGLEVEL asks for. Text is made safe for a
/// terminal here.
class Messages final : public JobListener {
 public:
  Messages(Console& console, const Environment& environment, bool verbose);

  void hear(const JobEvent& event) override;

  /// A step of a healthy job; shown from LOGLEVEL=INFO.
  void trace(std::string_view text);
  /// Something the user should know; shown by default.
  void say(std::string_view text);

  /// For the tasks of a Slurm step, whose output is one stream: what all know, only one says.
  void share_console() { shares_console_ = true; }
  bool shares_console() const { return shares_console_; }

  bool colour() const { return colour_; }

 private:
  void show(const StateChanged&) {}
  void show(const FindingMade& event);
  void show(const StallEnded& event);
  void show(const AttemptStarted& event);
  void show(const AttemptFailed& event);
  void show(const SignalReceived& event);
  void show(const OutputLost& event) { show(FindingMade{event.finding()}); }
  void show(const Remark& event) { say(event.text); }
  void show(const JobEnded& event);

  Console& console_;
  bool colour_;
  bool shares_console_ = false;
  int node_rank_ = 0;
  std::shared_ptr<spdlog::logger> logger_;
  std::set<std::string> shown_;
};

}  // namespace ddprun
