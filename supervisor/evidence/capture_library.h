#pragma once

#include <optional>
#include <string>

#include "supervisor/os/environment.h"
#include "supervisor/os/fd.h"

namespace ddprun {

/// The capture library, copied out of our binary to where ranks can load it.
struct CaptureLibrary {
  std::string path;
  os::Fd hold;  // keeps `path` valid
};

/// The copy is left in place, since a daemon may outlive us and would get a loader error for each
/// program it starts. It lies in a folder that no other user can change. Where there is no such
/// folder, it is served from memory if `job_ends_with_us`, and otherwise there is none.
std::optional<CaptureLibrary> extract_capture_library(const Environment& environment,
                                                      bool job_ends_with_us);

/// Makes programs started with `environment` load the library and report to `socket_name`.
void enable_capture(Environment& environment, const CaptureLibrary& library,
                    const std::string& socket_name);

}  // namespace ddprun
