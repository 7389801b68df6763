#include "launcher/job/stalled_start.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "supervisor/base/text.h"
#include "supervisor/diagnosis/blame/stacks.h"
#include "supervisor/evidence/inspection.h"
#include "supervisor/os/sockets.h"

namespace ddprun {

std::optional<std::string> describe_absent_ranks(const std::vector<RankRecord>& ranks,
                                                 const std::vector<uint16_t>& waiting_ports,
                                                 uint16_t store_port, const JobSpec& spec) {
  const auto all = os::list_processes();
  std::vector<int> absent;
  std::vector<int> ended;
  std::vector<RankOutcome> live;
  for (const RankRecord& record : ranks) {
    const RankStatus rank = record.status();
    const auto family =
        os::with_descendants(all, [&](const auto& process) { return process.pid == rank.pid; });
    if (rank.alive && !os::find_clients(family, waiting_ports, store_port).empty()) continue;
    absent.push_back(rank.rank);
    if (rank.alive) {
      live.push_back(
          {.rank = rank.rank, .pid = rank.pid, .snapshots = snapshot_rank(rank.pid, all)});
    } else {
      ended.push_back(rank.rank);
    }
  }
  if (absent.empty() || all.empty()) return std::nullopt;

  if (const auto py_spy = find_py_spy(spec.entry.interpreter, spec.environment)) {
    add_stacks(live, *py_spy, spec.environment);
  }
  std::vector<std::string> states;
  for (const StackGroup& group : group_stacks(live, built_in_catalogue()))
    states.push_back(group.description);
  if (!ended.empty()) states.push_back(format_ranks(ended) + " ended");
  return fmt::format("other ranks have waited {:g} s in the store, but {} on {} {} not there: {}",
                     std::chrono::duration<double>(spec.rendezvous.timeouts.store_stall).count(),
                     format_ranks(absent), spec.rendezvous.host_name,
                     absent.size() == 1 ? "is" : "are", fmt::join(states, "; "));
}

}  // namespace ddprun
