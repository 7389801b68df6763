// A driver can take many seconds to free the memory of ranks that are gone.
#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

#include "launcher/preflight/facts/host_facts.h"

namespace ddprun::preflight {

constexpr std::chrono::seconds kGpuReleaseWait{60};

/// For each GPU of the job, the memory in use that no live process in sight accounts for. Empty
/// where that says nothing of this job.
std::vector<uint64_t> unclaimed_gpu_bytes(const HostFacts& host, const JobShape& job);

/// How much more of that there is than before the last attempt, on the GPUs where it matters.
uint64_t unreleased_gpu_bytes(const HostFacts& host, const JobShape& job);

}  // namespace ddprun::preflight
