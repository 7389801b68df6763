// Evidence on its way between launchers.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "supervisor/diagnosis/model/evidence.h"

namespace ddprun {

/// Masks secrets, and shortens the tails to fit `max_bytes`, keeping what a diagnosis reads.
std::string encode_evidence(const Evidence& evidence, size_t max_bytes);

/// Takes any bytes, since they come from a peer.
std::optional<Evidence> decode_evidence(std::string_view encoded);

/// Adds another node's evidence.
void merge_evidence(Evidence& into, Evidence from);

}  // namespace ddprun
