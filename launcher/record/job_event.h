// What happens to a job, as data. The console, the report and `status` all hear this one stream.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "rendezvous/protocol/notice.h"
#include "supervisor/diagnosis/model/cause_ids.h"
#include "supervisor/diagnosis/report/report.h"

namespace ddprun {

enum class JobState { checking, meeting, running, waiting, ending };

struct StateChanged {
  JobState state;
};

/// Something that a check or the rendezvous saw. It may come again before each attempt.
struct FindingMade {
  Finding finding;
};

struct AttemptStarted {
  rdzv::Assignment place;
  int local_ranks = 0;
};

/// An attempt that is not the last.
struct AttemptFailed {
  AttemptSummary attempt;
  bool restarts = false;  // or else the job goes on at another size, at no restart's cost
  int max_restarts = 0;
};

struct SignalReceived {
  int signal = 0;
  bool stops_job = false;  // or else it is passed on to the ranks
};

/// Some of the ranks' output could not be written. It may come many times, even after `JobEnded`.
struct OutputLost {
  std::string where_and_why;

  Finding finding() const {
    return {.id = cause_id::kOutputLost,
            .summary = "some of the job's output could not be written to " + where_and_why,
            .fixes = {"free space there, or send the output elsewhere"}};
  }
};

/// A wait or a loss that the user should know of, in the words of whoever saw it.
struct Remark {
  std::string text;
};

/// The last event but for remarks, losses and signals. The report lacks the earlier attempts.
struct JobEnded {
  Report report;
  std::vector<RankOutcome> own_ranks;
};

using JobEvent = std::variant<StateChanged, FindingMade, AttemptStarted, AttemptFailed,
                              SignalReceived, OutputLost, Remark, JobEnded>;

class JobListener {
 public:
  virtual ~JobListener() = default;
  /// Must not block.
  virtual void hear(const JobEvent& event) = 0;
};

}  // namespace ddprun
