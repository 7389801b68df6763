// Where the ranks of a job stand, grouped.
#pragma once

#include <string>
#include <vector>

#include "supervisor/diagnosis/blame/rank_failure.h"

namespace ddprun {

struct StackGroup {
  std::vector<int> ranks;
  std::string description;         // "ranks 0-2 wait in all_reduce at train.py:120"
  std::vector<PythonFrame> stack;  // innermost first; empty if only /proc was readable

  std::string collective;  // the one that they wait in, if any
  bool stopped = false;    // by SIGSTOP or a debugger
  bool waits_for_loader = false;
};

/// Largest group first. A rank's stack is its snapshot's, else the one at the end of its tail.
std::vector<StackGroup> group_stacks(const std::vector<RankOutcome>& ranks,
                                     const Catalogue& catalogue);

/// The same for ranks whose tails have been read.
std::vector<StackGroup> group_ranks(const Ranks& ranks);

/// One line for each DataLoader worker of this rank that is not idle; at most two.
std::vector<std::string> describe_busy_workers(const RankOutcome& rank);

}  // namespace ddprun
