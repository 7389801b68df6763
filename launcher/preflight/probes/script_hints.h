#pragma once

#include "launcher/preflight/facts/host_facts.h"

namespace ddprun::preflight {

constexpr size_t kMaxScriptBytes = 256 << 10;

/// A script above kMaxScriptBytes gives no hints.
ScriptHints read_script_hints(std::string_view source);

}  // namespace ddprun::preflight
