#pragma once

#include <optional>
#include <string>

#include "launcher/spec/job_spec.h"
#include "supervisor/attempt.h"

namespace ddprun {

/// While other ranks wait in the store: which of this node's do not, and what they are doing.
/// Nothing if they all wait. It may block on py-spy, so it is for a `Worker`.
std::optional<std::string> describe_absent_ranks(const std::vector<RankRecord>& ranks,
                                                 const std::vector<uint16_t>& waiting_ports,
                                                 uint16_t store_port, const JobSpec& spec);

}  // namespace ddprun
