// One real all-reduce across GPUs, with a process for each.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "launcher/preflight/probes/probe_child.h"

namespace ddprun::preflight {

constexpr size_t kTrialBytes = 32 << 20;

struct Trial {
  std::vector<int> ordinals;  // CUDA's numbers for the GPUs
  bool without_p2p = false;

  /// For one GPU here and one on another node.
  struct Remote {
    int own_rank = 0;
    std::string unique_id;                                 // for rank 1
    std::function<void(const std::string&)> on_unique_id;  // for rank 0, which makes it
  };
  std::optional<Remote> remote;
};

struct TrialResult {
  std::string failure;          // empty if every sum was right
  int ordinal = -1;             // the GPU whose process failed first, unless it was a hang
  double bytes_per_second = 0;  // of the slowest rank
  bool passed() const { return failure.empty(); }
};

/// Runs the trials side by side, so they must not share a GPU. Leaves no process running.
std::vector<TrialResult> run_trials(const std::vector<Trial>& trials,
                                    const std::string& nccl_library, Clock::duration patience);

}  // namespace ddprun::preflight
