// HAMi's vGPU layer, libvgpu.so. Its locks are shared with other tenants, so they are only looked
// at: nothing here creates, takes or deletes one.
#pragma once

#include "launcher/preflight/facts/gpu_facts.h"
#include "launcher/preflight/probes/probe_child.h"

namespace ddprun::preflight {

HamiGeneration hami_generation(std::string_view library_bytes);

/// "4096m" in bytes. Unset for 0, which is no limit, and for anything malformed.
std::optional<uint64_t> parse_hami_quota(std::string_view text);

/// Unset unless the library is preloaded. `root` goes in front of its fixed paths.
std::optional<HamiFacts> find_hami(const Environment& environment, const std::string& root = "");

/// Waits up to `patience` for held locks, and updates `hami`.
void await_hami_locks(HamiFacts& hami, Clock::duration patience, const Say& say,
                      const std::string& root = "");

}  // namespace ddprun::preflight
