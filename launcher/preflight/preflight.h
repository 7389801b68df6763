// The checks before each attempt. Calls here may block, so a run makes them in a child process.
#pragma once

#include <functional>

#include "launcher/preflight/facts/host_facts.h"
#include "launcher/preflight/network/paths.h"
#include "supervisor/diagnosis/model/versions.h"

namespace ddprun {

struct PreflightResult {
  std::vector<Finding> findings;
  std::optional<int> visible_gpus;
  std::string traits;                    // to compare with other nodes
  std::vector<std::string> gpu_bus_ids;  // of the visible GPUs; empty unless all are known
  Versions software;
  preflight::LibraryUse libraries;
  std::vector<uint64_t> unclaimed_gpu_bytes;
};
BOOST_DESCRIBE_STRUCT(PreflightResult, (),
                      (findings, visible_gpus, traits, gpu_bus_ids, software, libraries,
                       unclaimed_gpu_bytes))

/// `say` takes a line about a wait in progress.
PreflightResult run_preflight(const JobShape& job,
                              const std::function<void(const std::string&)>& say);

/// When to give up on `run_preflight`, which a file system can hang. Its own waits all end sooner.
std::chrono::milliseconds checks_deadline(const JobShape& job);

/// The checks over facts that were gathered already, then the NCCL self-test if the job asks for
/// it.
std::vector<Finding> examine(const preflight::HostFacts& host, const JobShape& job,
                             const std::function<void(const std::string&)>& say);

preflight::LibraryUse libraries_of(const preflight::HostFacts& host, const JobShape& job);

std::string encode_preflight(const PreflightResult& result);
std::optional<PreflightResult> decode_preflight(std::string_view encoded);

}  // namespace ddprun
