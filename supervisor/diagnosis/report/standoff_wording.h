// Words for what the ranks' records show, in a few lines whatever the number of ranks.
#pragma once

#include <string>
#include <vector>

#include "supervisor/diagnosis/blame/rank_failure.h"
#include "supervisor/diagnosis/collectives/standoff.h"

namespace ddprun {

struct StandoffWords {
  std::string summary;
  std::vector<std::string> evidence;
  std::string usual_reason;  // with its remedy; may be empty
};

/// `ranks`, in order, give the stacks and the output. Any may be missing.
StandoffWords word_standoff(const Standoff& standoff, const Ranks& ranks);

/// "ranks 0-2 wait in all_reduce #6 (8 x Float)", or "rank 3 last issued ...".
std::string describe_side(const Side& side);

/// Why blame had to do without some ranks' records. Empty if it had all, or no rank has a reader.
std::string describe_missing_records(const Ranks& ranks);

/// "rank 1 changed CUDA_VISIBLE_DEVICES after launch, from ... to ...", for up to three.
std::vector<std::string> describe_changed_variables(const RankOutcome& rank);

}  // namespace ddprun
