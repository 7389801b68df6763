// The catalogue's patterns, and the phrases that give a log its structure, as one PhraseSet.
#pragma once

#include "supervisor/diagnosis/catalogue/catalogue.h"
#include "supervisor/diagnosis/scan/phrases.h"

namespace ddprun {

enum class Marker {
  none,  // a pattern of a cause
  // In any output.
  traceback,
  chained,   // the next traceback belongs to the last
  uncaught,  // the next traceback ends the program, wherever it starts
  worker,    // the next traceback ends a thread or a child process
  nccl_warning,
  warning,   // the rest of the line is no failure
  recovery,  // the whole line is no failure
  noise,     // printed around a failure, so no sign that the program went on
  progress,
  dump_thread,
  module_list,  // all that was loaded, whether or not it was running
  native_message,
  spawn,
  signal_name,  // a signal is named next
  worker_signal,
  child_signal,
  launcher_signal,  // its number is captured, or it is named
  exit_status,
  negative_status,  // too common a wording to trust, unless it gives a signal

  xid,
  vgpu_ready,
  // In a launcher's output.
  failed_rank,
  summary_host,
  summary_rank,
  summary_status,
  summary_signal,
  named_rank,     // its last number is a rank that failed
  named_process,  // likewise, but counted within its node
  stopping_rank,
  tearing_down,  // after a failure; the signals that follow are the launcher's
  job_ended,     // printed once, after a failure
  banner,        // printed once, as a launcher starts
  restart,
  success,
  launcher,
  slurm,
  kubernetes,
};

struct Term {
  Marker marker = Marker::none;
  const Cause* cause = nullptr;
  const Pattern* pattern = nullptr;
};

/// Takes well under a millisecond to build, and a job that succeeds never needs one.
struct PhraseIndex {
  explicit PhraseIndex(const Catalogue& catalogue);

  const Catalogue& catalogue;
  std::vector<Term> terms;  // by PhraseHit::phrase
  PhraseSet phrases;
};

/// The signal named, as "SIGBUS" or "Bus error", in the first `matched` bytes or just after; or 0.
int signal_named(std::string_view text, size_t matched = 0);

/// Whether a kernel log line has a fatal Xid or SXid that hardware or firmware raises, not a
/// program.
bool reports_hardware_xid(std::string_view line);

}  // namespace ddprun
