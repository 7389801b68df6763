// What crash records and a node's counters add to a live rank's failure.
#pragma once

#include "supervisor/diagnosis/blame/rank_failure.h"

namespace ddprun {

void refine_from_crash_records(RankAnalysis& rank, const Catalogue& catalogue);
void refine_from_machine(RankAnalysis& rank, const Catalogue& catalogue);

bool was_sent_by_another(const CrashRecord& crash);
bool is_past_the_end(const FaultMapping& mapping);

/// In the library that captures crashes, which is on the stack of every one.
bool is_our_own(const NativeFrame& frame);

/// abort() and memcpy() die in the C library, so this is the first frame outside it; or null.
const NativeFrame* blamed_frame(const CrashRecord& crash);

/// The line of the kernel log that names the rank as killed for lack of memory; or null.
const std::string* oom_kill_of(const RankAnalysis& rank);

bool is_nearly_full(const Space& space);

/// Leaves out /dev/shm.
std::vector<Volume> full_volumes(const NodeEvidence& node);

}  // namespace ddprun
