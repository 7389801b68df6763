// Slips of the hand in a command line: a blank after a backslash, a dash from a web page, an unset
// variable, a launcher flag after the script. Each gets its cause and the corrected command.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "launcher/spec/command_line.h"
#include "supervisor/diagnosis/model/evidence.h"

namespace ddprun {

struct Slip {
  std::string cause;
  std::string fix;  // ends in the corrected command
};

/// The first slip up to the script's name. Ask only about a command that has been refused.
std::optional<Slip> find_slip(const std::vector<std::string>& words);

/// A slip among the script's arguments that is worth a warning, since some scripts ignore what they
/// do not know. `script_text` gives nothing if the source is not known.
std::optional<Slip> find_evident_slip(const CommandLine& line,
                                      const std::function<std::string()>& script_text);

/// The slip that a failed rank has complained of, as a finding that explains the failure.
std::optional<Finding> find_rejected_slip(const CommandLine& line,
                                          const std::vector<RankOutcome>& ranks);

}  // namespace ddprun
