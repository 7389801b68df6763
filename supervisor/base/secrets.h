#pragma once

#include <string>
#include <string_view>

namespace ddprun {

/// Puts "***" in place of passwords in URLs, tokens of well-known shapes, and the values of flags,
/// variables and keys that are named like secrets. JSON stays JSON. Takes linear time.
std::string mask_secrets(std::string_view text);

}  // namespace ddprun
