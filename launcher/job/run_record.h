// What a report says about the run as a whole. The judge of each round adds it to the verdict and
// every node takes it over from there, so all nodes end with the same record.
#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "launcher/spec/job_spec.h"
#include "supervisor/diagnosis/report/report.h"

namespace ddprun {

class RunRecord {
 public:
  using Instant = std::chrono::steady_clock::time_point;

  /// When this launcher started, by both clocks, and a name that no other run has.
  struct Origin {
    Instant steady;
    std::chrono::system_clock::time_point wall;
    std::string name;
  };
  RunRecord(const JobSpec& spec, Origin origin);

  void set_versions(Versions versions);
  /// What names the run's record. All nodes take the coordinator's at their first attempt, so that
  /// they write one record even if it is lost before any verdict.
  std::string label() const;
  void start_attempt(Instant now, std::string_view coordinators_label);

  /// Adds the run so far, ending at `now`.
  Report complete(Report report, Instant now) const;
  /// The report to leave in case the launcher is killed.
  Report unfinished() const;
  /// How many attempts in a row have ended in this failure, the present one included.
  int repeats_of(const Verdict& failure) const;

  /// Takes over the record of an attempt that failed and is not the last. Returns its entry.
  AttemptSummary adopt(const Report& judged, int attempt, Instant now);

 private:
  std::string time_of(Instant instant) const;

  Origin origin_;
  RunInfo run_;
  std::vector<AttemptSummary> attempts_;
  int repeats_ = 0;
  std::optional<Instant> attempt_began_;
  std::optional<Instant> failed_at_;  // until the next attempt starts
};

}  // namespace ddprun
