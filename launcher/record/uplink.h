#pragma once

#include <functional>
#include <string_view>

#include "supervisor/diagnosis/report/report.h"

namespace ddprun {

/// Takes the launcher's own lines and its verdict in place of the console. Under --hostfile they go
/// to the ddprun that the user started, which shows them once for all hosts. Otherwise it is empty.
struct Uplink {
  std::function<void(std::string_view)> print;
  std::function<void(const Report&)> report;
};

}  // namespace ddprun
