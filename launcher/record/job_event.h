// What happens to a job, as data. All who show or record it hear this one stream.
#pragma once

#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "rendezvous/protocol/notice.h"
#include "supervisor/diagnosis/model/cause_ids.h"
#include "supervisor/diagnosis/report/report.h"

namespace ddprun {

enum class JobState { checking, meeting, running, waiting, ending };
BOOST_DESCRIBE_ENUM(JobState, checking, meeting, running, waiting, ending)

struct StateChanged {
  JobState state;
};

/// Something that a check, the rendezvous or the watch saw. It may come again before each attempt.
struct FindingMade {
  Finding finding;
  bool is_job_wide = false;  // every node has it
};

/// Collectives move again, after a `stall` finding.
struct StallEnded {
  double seconds = 0;
};

struct AttemptStarted {
  rdzv::Assignment place;
  int local_ranks = 0;
  Report so_far;  // with the outcome `unfinished`
};

/// An attempt that is not the last.
struct AttemptFailed {
  AttemptSummary attempt;
  bool restarts = false;  // or else the job goes on at another size, at no restart's cost
  int max_restarts = 0;
  bool speaks_for_job = false;  // true on one node
  int pause_seconds = 0;        // before the restart
  int longest_pause_seconds = 0;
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

/// The last event but for remarks, losses and signals.
struct JobEnded {
  Report report;
  std::vector<RankOutcome> own_ranks;
  bool speaks_for_job = false;  // true on one node, as far as nodes that are cut off can tell
  bool is_shared = false;       // the node that speaks has this same report
};

using JobEvent = std::variant<StateChanged, FindingMade, StallEnded, AttemptStarted, AttemptFailed,
                              SignalReceived, OutputLost, Remark, JobEnded>;

class JobListener {
 public:
  virtual ~JobListener() = default;
  /// Must not block.
  virtual void hear(const JobEvent& event) = 0;
  /// After `JobEnded`: calls back once the launcher may exit.
  virtual void when_done(const std::function<void()>& callback) { callback(); }
  /// The user has asked twice for the end.
  virtual void give_up() {}
};

}  // namespace ddprun
