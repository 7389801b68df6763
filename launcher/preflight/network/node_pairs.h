// The NCCL self-test across nodes: two rounds of pairs, so that a bad node fails with two partners.
#pragma once

#include <boost/describe/class.hpp>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/diagnosis/model/finding.h"

namespace ddprun::preflight {

/// Two nodes have only one pair.
inline int count_pair_rounds(int nodes) { return nodes > 2 ? 2 : 1; }

/// The next or the previous node of a ring. Unset for a node that rests, as one does of an odd
/// number.
std::optional<int> partner_in_round(int node, int nodes, int round);

/// One node's side of one trial.
struct PairResult {
  int partner = 0;
  std::string failure;
  double bytes_per_second = 0;
};
BOOST_DESCRIBE_STRUCT(PairResult, (), (partner, failure, bytes_per_second))

/// Both by node rank. An error if a pair failed, a warning if one was slow, and otherwise a note.
Finding judge_pairs(const std::vector<std::string>& hosts,
                    const std::vector<std::vector<PairResult>>& results);

}  // namespace ddprun::preflight
