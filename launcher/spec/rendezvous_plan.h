// From torchrun's rendezvous flags and the scheduler's variables to one node's configuration.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "launcher/spec/slurm_step.h"
#include "rendezvous/protocol/config.h"
#include "supervisor/base/result.h"
#include "supervisor/diagnosis/model/finding.h"
#include "supervisor/os/environment.h"

namespace ddprun {

/// Set only where the user gave the flag or its PET_ variable. Blanks are already trimmed.
struct RendezvousFlags {
  std::optional<std::string> nnodes;
  std::optional<std::string> backend;
  std::optional<std::string> endpoint;
  std::optional<std::string> id;
  std::optional<std::string> conf;
  std::optional<int> node_rank;
  std::optional<std::string> master_addr;
  std::optional<int> master_port;
  std::optional<std::string> local_addr;
  bool standalone = false;
  bool nproc_given = false;
};

/// This launcher's share of a node on which Slurm started several. Set only with `default_ranks`.
struct NodeShare {
  int first_local_rank = 0;
  int local_world_size = 1;
  int node_rank = 0;
  int node_count = 1;
};

struct RendezvousPlan {
  /// The caller fills in `max_restarts`, `role`, `ranks` and `command`.
  rdzv::Config config;
  std::optional<int> default_ranks;  // what the scheduler implies when --nproc is not given
  std::optional<NodeShare> share;
  std::optional<SlurmStep> followed_step;  // set if it, and no flag, says who meets where
  std::optional<SlurmStep> gpu_step;  // set if its tasks must divide this node's GPUs among them
  std::vector<Finding> findings;      // an error refuses the job
  bool implied_standalone = false;    // one node and no port were given
};

Result<RendezvousPlan> plan_rendezvous(const RendezvousFlags& flags, const Environment& environment,
                                       const std::string& host_name,
                                       const SlurmAncestry& ancestry = {});

/// `line` is the script or program and its arguments. `origin` names the user and the working
/// folder.
rdzv::Command digest_command(const std::vector<std::string>& line, const std::string& origin,
                             const rdzv::Config& config);

/// Serves the store as the torchrun of the ranks' torch would, since scripts depend on that. Sets
/// `torch_1_store` and may turn `share_store` off. Skip it if the release is unknown.
void fit_to_torch(RendezvousPlan& plan, int major, int minor);

}  // namespace ddprun
