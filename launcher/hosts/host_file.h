// The host files of DeepSpeed and mpirun.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "supervisor/base/result.h"

namespace ddprun::hosts {

inline constexpr size_t kMaxHosts = 1024;
inline constexpr size_t kMaxHostFileBytes = 1 << 20;

struct Host {
  std::string name;  // as ssh takes it, perhaps with "USER@"
  std::optional<int> slots;
  std::optional<int> port;

  bool operator==(const Host&) const = default;
};

/// In the file's order, without those that have no slots. An error names the line.
Result<std::vector<Host>> parse_host_file(std::string text);

}  // namespace ddprun::hosts
