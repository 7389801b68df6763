// Every cause that a report can name: how it is recognised, what it means and what to do.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "supervisor/diagnosis/model/finding.h"

namespace ddprun {

/// How much a message says about why the job ended. `Weight` in failure.h orders them.
enum class Force {
  background,  // a warning, which matters only if the cause `explains` the failure
  waiting,     // printed over and over by a process that is stuck
  faint,       // says that something failed and little more
  wrapper,     // stands in for a cause that was not printed
  lost_peer,   // a victim's complaint
  stop,        // the job was told to stop
  timed_out,   // a victim's complaint, after which that process's data is garbage
  transport,   // a network error, which a dead peer causes too
  signal,      // a process died of a signal
  scheduler,   // the scheduler's reason for stopping the job
  suggestive,  // usually this cause
  direct,      // this cause, unless the program caught the error
  fatal,       // this cause, and the program ends on printing it
  sticky,      // poisons the process, so later errors are consequences
  decisive,    // the kernel or the driver says so
};

struct Pattern {
  std::string_view phrase;  // see PhraseSet
  Force force = Force::direct;
  std::string_view unless;  // texts between '|'; the line must hold none of them
};

struct Fix {
  std::string_view text;
  Platform platform = Platform::unknown;  // unknown: for every platform
};

struct Cause {
  std::string_view id;
  std::string_view headline;  // follows "rank 3", "ranks 0-7" or "the job"
  std::string_view explanation;
  std::string_view doubt;  // what else it could be, for a verdict short of confirmed
  std::vector<Pattern> patterns;
  std::vector<Fix> fixes;
  /// Ids between spaces. A sign of this cause replaces an unconfirmed verdict of those.
  std::string_view explains;
  /// Likewise, but replaces a confirmed verdict too.
  std::string_view leads_to;
  /// For an id that only a check reports: the cause that it warns of.
  std::string_view foretells;
  bool whole_job = false;  // no rank is to blame
};

struct CauseGroup {
  std::string_view title;
  std::vector<Cause> causes;
};

class Catalogue {
 public:
  explicit Catalogue(std::vector<CauseGroup> groups) : groups_(std::move(groups)) {}
  const std::vector<CauseGroup>& groups() const { return groups_; }

 private:
  std::vector<CauseGroup> groups_;
};

/// Our own causes. Built on first use.
const Catalogue& built_in_catalogue();

/// Null for an id that is not in the catalogue.
const Cause* find_cause(std::string_view id);

/// The cause to name when a fatal signal is all that is known.
const Cause& cause_of_signal(int signal);

/// Whether `id` is in a list such as `Cause::explains`.
bool lists_id(std::string_view ids, std::string_view id);

/// An unknown platform gets the fixes of all platforms.
std::vector<std::string> fixes_for(const Cause& cause, Platform platform);

/// For `ddprun explain CAUSE-ID`.
std::string describe_cause(const Cause& cause);
std::string cause_to_json(const Cause& cause);

/// The source of ddprun-causes(7).
std::string causes_manual();

// One file each.
CauseGroup host_causes();
CauseGroup gpu_causes();
CauseGroup signal_causes();
CauseGroup peer_causes();
CauseGroup startup_causes();
CauseGroup general_causes();
CauseGroup check_causes();

}  // namespace ddprun
