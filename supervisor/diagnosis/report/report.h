#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "supervisor/diagnosis/catalogue/catalogue.h"
#include "supervisor/diagnosis/model/evidence.h"
#include "supervisor/diagnosis/model/verdict.h"
#include "supervisor/diagnosis/model/versions.h"

namespace ddprun {

/// Stands for the root cause's host in JSON, where that must not be empty.
constexpr const char* kUnknownHost = "unknown";

/// Of a verdict's text. The JSON has every line, and each is cut alike.
constexpr size_t kMaxSummaryBytes = 500;
constexpr size_t kMaxLineBytes = 2100;
constexpr size_t kMaxEvidenceLines = 18;

// The names in BOOST_DESCRIBE are keys and values of saved reports, so none may change.
enum class Outcome { succeeded, failed, refused, interrupted, unfinished };
BOOST_DESCRIBE_ENUM(Outcome, succeeded, failed, refused, interrupted, unfinished)
BOOST_DESCRIBE_ENUM(Fault, unknown, program, hardware)

struct RankSummary {
  std::optional<int> rank;
  std::optional<int> local_rank;
  std::string host;
  std::optional<int> pid;
  std::optional<int> exit_code;
  std::optional<int> signal;
  bool stopped_by_launcher = false;
};

/// An attempt before the last.
struct AttemptSummary {
  int attempt = 0;
  std::string id;
  std::optional<int> rank;
  std::string summary;
  std::string host;
  std::optional<std::string> started_at;
  std::optional<std::string> ended_at;
  std::optional<Verdict> root_cause;
};

/// What only the launcher of a run knows. In JSON these are keys of the report itself.
struct RunInfo {
  std::string started_at;
  std::optional<std::string> ended_at;
  std::optional<std::string> last_attempt_started_at;
  std::string run_id;
  std::string record_id;
  std::vector<std::string> command;
  Versions versions;
  std::optional<std::string> slurm_job;
  std::optional<std::string> pod;
  int restarts = 0;
  double lost_seconds = 0;
};
BOOST_DESCRIBE_STRUCT(RunInfo, (),
                      (started_at, ended_at, last_attempt_started_at, run_id, record_id, command,
                       versions, slurm_job, pod, restarts, lost_seconds))

struct Report {
  Outcome outcome = Outcome::succeeded;
  int exit_code = 0;
  std::optional<Verdict> root_cause;
  std::vector<Finding> findings;
  std::vector<RankSummary> ranks;
  std::vector<AttemptSummary> attempts;
  std::optional<RunInfo> run;
};

/// Nothing if the evidence shows no failure.
std::optional<Verdict> diagnose(const Evidence& evidence, const Catalogue& catalogue);

/// The verdict for a job that a finding refused or ended.
Verdict verdict_from(const Finding& finding, const Catalogue& catalogue);

/// Diagnoses an attempt that ran, and sets the outcome and exit code to match.
Report make_report(const Evidence& evidence, const Catalogue& catalogue);

std::string report_to_json(const Report& report);

/// On one line. To fit `max_bytes` it leaves out the ranks, then earlier attempts, oldest first.
std::string report_to_json_line(Report report, size_t max_bytes);

std::string attempt_to_json(const AttemptSummary& attempt);

struct ParsedReport {
  std::optional<Report> report;
  std::string problem;  // why there is none
};
ParsedReport report_from_json(std::string_view json);

/// A report that `report_from_json` accepts, with the keys that this release does not know kept.
std::string reformat_report_json(std::string_view json);

/// One screen, ending in a newline. Empty for a report without a root cause.
std::string report_to_text(const Report& report, bool colour);

/// A line for each of the last few earlier attempts.
std::string attempts_to_text(const Report& report);

/// Two or three lines, ending in a newline.
std::string finding_to_text(const Finding& finding, bool colour);

std::string cause_to_json(const Cause& cause);

}  // namespace ddprun
