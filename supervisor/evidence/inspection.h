// Looking into live ranks without harming them.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/diagnosis/model/evidence.h"
#include "supervisor/os/environment.h"
#include "supervisor/os/processes.h"

namespace ddprun {

/// The rank and its descendants as /proc shows them, the rank first and at most 16 in all.
/// Where the rank is a wrapper such as a shell, the Python process under it comes first.
std::vector<ProcessSnapshot> snapshot_rank(pid_t rank, const std::vector<os::ProcessInfo>& all);

/// py-spy, from beside the interpreter or on PATH.
std::optional<std::string> find_py_spy(const std::string& interpreter,
                                       const Environment& environment);

/// Fills in the stacks of these ranks' snapshots. Blocks for up to `deadline`.
void add_stacks(std::vector<RankOutcome>& ranks, const std::string& py_spy,
                const Environment& environment,
                std::chrono::seconds deadline = std::chrono::seconds(10));

/// The main thread's frames in a dump of py-spy's, innermost first.
std::vector<PythonFrame> parse_stack_dump(std::string_view dump);

/// The same from the answer to `request_stack`.
std::vector<PythonFrame> parse_faulthandler_dump(std::string_view dump);

}  // namespace ddprun
