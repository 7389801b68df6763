// From saved logs of any launcher to Evidence.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "supervisor/diagnosis/saved_log/launch.h"
#include "supervisor/diagnosis/saved_log/printed_report.h"
#include "supervisor/diagnosis/saved_log/unwrapper.h"
#include "supervisor/diagnosis/scan/lines.h"
#include "supervisor/diagnosis/scan/output_reader.h"

namespace ddprun {

/// Reads the files of one job, one after another, in linear time and bounded space.
class LogReader {
 public:
  explicit LogReader(const Catalogue& catalogue);
  LogReader(const LogReader&) = delete;
  LogReader& operator=(const LogReader&) = delete;

  /// `local_rank` is for a file known to hold one rank's output.
  void begin_file(std::optional<int> local_rank = std::nullopt);
  void feed(std::string_view text);  // UTF-8, in pieces of any size
  void end_file();

  Evidence finish() &&;

  uint64_t lines_read() const { return now_.line; }

 private:
  void read_line(std::string_view text, bool continued);
  void read_log_line(LogLine log_line);
  void follow_summary(LogLine& log_line);
  bool follows_from_stop(const Clue& clue, bool some_rank_exited) const;
  void read_launcher_marker(const ScannedLine& line, const PhraseHit& hit);
  RankOutcome* listed_rank(int pid);
  void end_launch();
  void note_summary_entry(int pid);
  void forget_run_before(uint64_t line);
  void forget_runs_that_nothing_closed();
  bool are_tasks_ranks() const;

  const PhraseIndex index_;

  // Of the file being read.
  std::optional<Unwrapper> unwrapper_;
  std::optional<LineSplitter> lines_;
  PhraseScanner scanner_;
  Source file_source_;
  Source last_source_;
  std::optional<Position> reported_at_;  // by ddprun
  Launch earlier_launches_;

  // Of the launch being read.
  Launch launch_;
  Position launched_at_;
  bool saw_exit_status_ = false;
  std::map<Source, OutputReader> readers_;
  std::optional<Position> stopped_at_;
  bool stopped_by_scheduler_ = false;
  std::optional<uint64_t> torn_down_at_line_;
  RankOutcome summary_entry_;  // the one being read
  bool in_summary_traceback_ = false;
  // With no banner, a new run shows only when a launcher that had ended ends again.
  std::optional<Position> closed_at_;      // the last line of a launcher's closing report
  std::optional<Position> closed_before_;  // likewise, of the report before the one being read
  std::map<std::pair<std::string, int>, uint64_t> node_closed_at_;  // by host and first rank
  bool mpirun_has_ended_ = false;
  /// Where the launcher announced a restart, until the new attempt shows and the old is dropped.
  std::optional<uint64_t> restarted_at_line_;

  // Of the job.
  Position now_;
  PrintedReportReader printed_;
  Launch job_;
  std::set<int> stopped_pids_;
  std::optional<int> first_failed_pid_;
  Evidence::SavedLog log_;
  bool saw_later_task_ = false;  // than task 0, in the labels of srun
  bool labels_differ_from_ranks_ = false;
  Platform platform_ = Platform::unknown;
};

}  // namespace ddprun
