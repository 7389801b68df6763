#include "launcher/job/rendezvous_words.h"

#include <fmt/format.h>

#include "supervisor/os/sockets.h"

namespace ddprun {

Finding finding_from(const rdzv::Problem& problem) {
  Finding finding{problem.id,       Severity::error, problem.summary,
                  problem.evidence, problem.fixes,   problem.host};
  if (problem.port == 0) return finding;
  if (const auto holder = os::find_listener(problem.port)) {
    finding.evidence.push_back(
        fmt::format("port {} is held by pid {} ({})", problem.port, holder->pid, holder->name));
  }
  return finding;
}

std::string describe(const rdzv::Say& say) { return say.text; }

}  // namespace ddprun
