// What the ranks run, with which Python, and whether it is there. A native launcher has no
// `sys.executable` to go by.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "launcher/preflight/probes/torch_install.h"
#include "launcher/spec/command_line.h"

namespace ddprun {

struct EntryPoint {
  JobShape::Entry kind = JobShape::Entry::none;
  std::string target;  // the script, module or program as given
  std::vector<std::string> arguments;
  bool passes_local_rank = false;
  std::string interpreter;  // a path; empty if there is none
  bool is_wrapped = false;  // PYTHON_EXEC names a script
  std::string program;      // the path to execute
  std::optional<preflight::TorchRelease> torch;
  std::vector<Finding> findings;  // an error if no rank could start

  /// The command of one rank, with its macros filled in.
  std::vector<std::string> argv(int local_rank) const;
};

/// The path that this binary was started by, each link on the way, and where it really is. A link
/// in an environment's `bin` belongs to that environment, wherever it leads.
std::vector<std::string> find_own_paths();

Result<EntryPoint, UsageError> find_entry_point(const CommandLine& line,
                                                const Environment& environment,
                                                const std::vector<std::string>& own_paths);

}  // namespace ddprun
