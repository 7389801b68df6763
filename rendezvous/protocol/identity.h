// Which launchers are one job's. This keeps jobs apart that meet by accident; only the token stops
// someone who lies.
#pragma once

#include <cstdint>
#include <set>
#include <vector>

#include "rendezvous/protocol/config.h"

namespace ddprun::rdzv {

/// "none" is the default id, which unrelated jobs share.
inline bool has_own_id(const Config& config) { return config.run_id != "none"; }

inline bool commands_differ(const Command& a, const Command& b) {
  return a.line.exact != b.line.exact && a.line.on_any_host != b.line.on_any_host;
}

/// The commands of a job's nodes.
struct JobCommands {
  std::set<uint64_t> marks;  // of the first round's nodes
  std::set<uint64_t> ran;    // in any round

  /// Returns the indices of those that differ from the first.
  std::vector<size_t> set_first_round(const std::vector<const Command*>& commands, bool own_id);
  /// Whether a node with this command could be one of the first round's.
  bool recognises(const Command& command) const;

  void add_run(const Command& command);
  bool has_run(const Command& command) const;
};

}  // namespace ddprun::rdzv
