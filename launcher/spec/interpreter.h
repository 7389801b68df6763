// Which Python runs the ranks. A native launcher has no `sys.executable` to go by.
#pragma once

#include <string>
#include <vector>

#include "supervisor/base/result.h"
#include "supervisor/diagnosis/model/finding.h"
#include "supervisor/os/environment.h"

namespace ddprun {

/// The path that this binary was started by, each link on the way, and where it really is. A link
/// in an environment's `bin` belongs to that environment, wherever it leads.
std::vector<std::string> find_own_paths();

/// PYTHON_EXEC, else the Python that ddprun was installed for, else the one on PATH.
Result<std::string, Finding> find_interpreter(const Environment& environment,
                                              const std::vector<std::string>& own_paths);

}  // namespace ddprun
