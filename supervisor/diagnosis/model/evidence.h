// What is known about one attempt, from a live run or from a saved log. Unknown is never zero.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/diagnosis/model/collectives.h"
#include "supervisor/diagnosis/model/finding.h"
#include "supervisor/diagnosis/model/history.h"
#include "supervisor/diagnosis/model/verdict.h"

namespace ddprun {

struct Space {
  uint64_t total_bytes = 0;
  uint64_t free_bytes = 0;
};
BOOST_DESCRIBE_STRUCT(Space, (), (total_bytes, free_bytes))

struct Sender {
  int pid = 0;
  std::optional<unsigned> uid;
  std::string command;  // empty if the process was gone or hidden
};

struct NativeFrame {
  std::string library;   // a path
  std::string function;  // demangled; empty without a symbol
};

/// The mapping that held a faulting address.
struct FaultMapping {
  std::string path;  // as /proc/PID/maps has it, less " (deleted)"; empty if anonymous
  bool deleted = false;
  uint64_t file_offset = 0;  // of the faulting address
  std::optional<uint64_t> file_size;
  std::optional<Space> filesystem;
};

/// A signal that killed a rank or one of its descendants, as crash capture saw it.
struct CrashRecord {
  int pid = 0;               // differs from the rank's for a worker or grandchild
  std::string process_name;  // its comm, such as "pt_data_worker"
  double at = 0;             // seconds since the attempt started
  int signal = 0;
  int code = 0;  // si_code; positive for a real fault
  uint64_t address = 0;
  uint64_t stack_pointer = 0;
  std::optional<Sender> sender;  // set if it was sent; the process itself for abort()
  std::optional<FaultMapping> mapping;
  NativeFrame location;                // of the program counter
  std::vector<NativeFrame> backtrace;  // innermost first, from the faulting frame
  std::optional<Space> shm;            // /dev/shm at that instant
};

struct PythonFrame {
  std::string function;
  std::string file;
  int line = 0;

  bool operator==(const PythonFrame&) const = default;
};

/// A live process as /proc and py-spy showed it.
struct ProcessSnapshot {
  int pid = 0;
  std::string name;
  char state = '?';                // as in /proc/PID/stat
  std::string system_call;         // such as "read"; empty if running or unknown
  std::string waits_on;            // such as "pipe:[1234]", or a path
  std::vector<PythonFrame> stack;  // main thread, innermost first; empty without py-spy
};

/// A signal that asked a rank to save. Times are seconds since the attempt started.
struct Warning {
  int signal = 0;  // 0 if none was sent, for want of a handler
  bool handled = false;
  double at = 0;
  double until = 0;          // a later end is no answer to it
  bool requeues = false;     // --requeue expects the rank to leave
  std::string cause_id;      // of the end that the launcher foresaw; empty for another's signal
  bool is_the_stop = false;  // it came with the signal that stopped the launcher
};

struct OutputClues;  // opaque here

struct RankOutcome {
  std::optional<int> rank;  // global; a log may not give it
  std::optional<int> local_rank;
  std::string host;
  std::optional<int> pid;

  // Neither is set for a rank that could not be killed, or whose end a log does not show.
  std::optional<int> exit_code;
  std::optional<int> signal;
  bool core_dumped = false;
  std::optional<double> ended_at;  // seconds since the attempt started
  bool unkillable = false;         // outlived SIGKILL, in state D

  /// Seconds from the last OOM kill that its node counted to its end; 0 if it was dying just then.
  std::optional<double> oom_kill_age;

  /// It was alive when the launcher began to stop the ranks, so its status may be our doing.
  bool stopped_by_launcher = false;
  /// Taken just before the launcher stopped it: the rank first, then its descendants.
  std::vector<ProcessSnapshot> snapshots;

  // At most 64 KiB each. When both streams go to one place, all of it is in `stderr_tail`.
  std::string stdout_tail;
  std::string stderr_tail;
  std::string error_file;  // the content of error.json, which may be anything
  std::vector<CrashRecord> crashes;
  std::optional<CollectiveRecord> collectives;  // unset if it had no reader, or none was asked
  std::vector<ChangedVariable> changed_variables;
  std::optional<RankHistory> history;  // of a live run

  std::optional<Warning> warning;  // the latest
  bool handles_sigterm = false;    // as seen when the launcher got one

  /// In place of the tails, for a saved log, which may be too long to keep.
  std::shared_ptr<const OutputClues> output;
};

struct Volume {
  std::string path;  // a mount point, or the working, log or temporary folder
  Space space;
  std::optional<uint64_t> free_inodes;
};

/// A signal that told a launcher to stop.
struct Interruption {
  int signal = 0;
  bool from_terminal = false;
  std::optional<Sender> sender;
  /// "scheduler-time-limit" or "scheduler-preempted" where the scheduler showed it, else empty.
  std::string cause_id;
  std::vector<std::string> evidence;
  bool requeued = false;  // the scheduler has put the job back in its queue
};

struct NodeEvidence {
  std::string host;
  Platform platform = Platform::unknown;
  std::optional<uint64_t> cgroup_oom_kills;   // since the attempt started
  std::optional<uint64_t> machine_oom_kills;  // likewise, of every tenant
  std::optional<uint64_t> memory_limit_bytes;
  std::optional<uint64_t> memory_peak_bytes;  // if this attempt set it
  std::optional<Space> shm_at_peak;           // sampled, so the true peak may be higher
  std::optional<uint64_t> descriptor_limit;
  std::vector<Volume> volumes;          // those the job is known to use, and any that is full
  std::vector<std::string> kernel_log;  // OOM, NVRM and SXid lines since the attempt started
  std::optional<int> visible_gpus;
  std::vector<std::string> gpu_bus_ids;  // of those, as in sysfs; empty if unknown
  std::string interpreter;
  bool crash_capture = false;
  std::string log_folder;  // set if the ranks' output went to files there
  std::optional<Interruption> interruption;
  std::vector<std::string> flight_recorder_dumps;
  NodeHistory history;
  MemoryBounds memory_bounds;
};

struct Evidence {
  std::vector<RankOutcome> ranks;
  std::vector<NodeEvidence> nodes;
  /// From the checks, and from the run: an error such as `node-lost` or `watchdog-timeout` is
  /// something the launcher itself saw end the attempt.
  std::vector<Finding> findings;
  /// Set when --hang-timeout ended the attempt: for how many seconds no rank made progress.
  std::optional<double> silent_for;

  /// Set for a saved log. Ranks that are not listed may then exist, and an entry with no rank,
  /// local rank or pid holds what could not be traced to any one.
  struct SavedLog {
    bool shows_launcher = false;
    bool counts_per_node = false;     // mp.spawn or Paddle gave a process's number
    bool shows_death = false;         // some process is reported to have failed
    bool replaces_earlier = false;    // launches before the one that failed last were left out
    bool shows_nothing_else = false;  // so an error that was only logged counts
    bool is_outlived = false;         // a launch follows that may be another node's or a later run
    std::optional<Verdict> printed_verdict;  // by the ddprun that ran the job
  };
  std::optional<SavedLog> saved_log;
};

}  // namespace ddprun
