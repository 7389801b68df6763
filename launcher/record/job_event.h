// What happens to a job, as data. The console, the report and `status` all hear this one stream.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "rendezvous/protocol/notice.h"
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

/// A wait or a loss that the user should know of, in the words of whoever saw it.
struct Remark {
  std::string text;
};

/// The last event but for remarks and signals. The report lacks the earlier attempts.
struct JobEnded {
  Report report;
  std::vector<RankOutcome> own_ranks;
};

using JobEvent = std::variant<StateChanged, FindingMade, AttemptStarted, AttemptFailed,
                              SignalReceived, Remark, JobEnded>;

class JobListener {
 public:
  virtual ~JobListener() = default;
  /// Must not block.
  virtual void hear(const JobEvent& event) = 0;
};

}  // namespace ddprun
