// The steps of `diagnose`, which share one reading of the evidence.
#pragma once

#include <optional>
#include <vector>

#include "supervisor/diagnosis/blame/rank_failure.h"

namespace ddprun {

using Witnesses = std::vector<const Witness*>;

/// Everything is in an order of its own, so that the order of the nodes cannot change a verdict.
struct Inquiry {
  const Evidence& evidence;
  std::vector<Witness> witnesses;          // by rank
  std::vector<const NodeEvidence*> nodes;  // by host
  std::vector<const Finding*> findings;    // by host and id

  template <typename Predicate>
  Witnesses select(Predicate wanted) const {
    Witnesses selected;
    for (const Witness& witness : witnesses) {
      if (wanted(witness)) selected.push_back(&witness);
    }
    return selected;
  }
};

/// For the failure of `root`, naming the ranks that failed alike and those that followed.
Verdict blame(const Inquiry& inquiry, const Witness& root);

/// For a live attempt in which ranks failed only for want of another. `first` is one of them.
Verdict explain_victims(const Inquiry& inquiry, const Witness& first);

Verdict explain_hang(const Inquiry& inquiry);
Verdict explain_interruption(const Inquiry& inquiry, const NodeEvidence& node);

/// Lets warnings that came true, from the checks, the output or the kernel log, take over or
/// support the verdict.
void weigh_warnings(const Inquiry& inquiry, Verdict& verdict);

/// Makes it a `collective-mismatch` if NCCL's timeouts show different calls under one number.
void compare_timed_out_calls(const Inquiry& inquiry, Verdict& verdict);

/// Adds what the failing ranks say about how many GPUs the script saw.
void count_gpus_seen(const Inquiry& inquiry, Verdict& verdict);

/// The last step: adds the fixes and where the logs are, and makes every line printable.
void finish_verdict(const Inquiry& inquiry, Verdict& verdict);

/// Adds a line for each group of stacks, as far as there is room.
void add_stack_groups(Verdict& verdict, const Witnesses& witnesses);

std::vector<int> ranks_of(const Witnesses& witnesses);

/// "rank 1 on gpu-07", "ranks 0-7", "local rank 2" or "a rank".
std::string name_ranks(const Witnesses& witnesses);

/// Sets the rank, the ranks and the host.
void point_at(Verdict& verdict, const Witnesses& witnesses);

/// As `Verdict::exit_code` defines it.
int exit_status_of(const RankOutcome& rank);

}  // namespace ddprun
