#pragma once

#include <fstream>
#include <string>

namespace ddprun {

/// Of this process. `getrusage` would count the memory of whoever started it.
inline long peak_kib() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmHWM:";) continue;
  long kib = 0;
  status >> kib;
  return kib;
}

}  // namespace ddprun
