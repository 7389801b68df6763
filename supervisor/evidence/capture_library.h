#pragma once

#include <sys/types.h>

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

/// The copy is left in place, since a daemon may be starting a program just as we exit. It lies in
/// a folder that no other user can change. Where there is no such folder, it is served from memory
/// if `job_ends_with_us`, and otherwise there is none. Nor is there if the ranks' `program` cannot
/// load it, and so would not take it out of LD_PRELOAD.
std::optional<CaptureLibrary> extract_capture_library(const Environment& environment,
                                                      const std::string& program,
                                                      bool job_ends_with_us);

/// The same for the reader of collectives, which that library loads.
std::optional<CaptureLibrary> extract_reader(const Environment& environment, bool job_ends_with_us);

/// Makes programs started with `environment` load the library and report to `socket_name`.
void enable_capture(Environment& environment, const CaptureLibrary& library,
                    const std::string& socket_name);

/// Makes that library load the reader, which answers on `socket_name`.
void enable_reader(Environment& environment, const CaptureLibrary& reader,
                   const std::string& socket_name);

/// Asks a process for its Python stacks, and leaves it running. They reach the CrashListener,
/// unless it is not Python, is stopped, or blocks or ignores SIGURG. False if it has not loaded the
/// library. It reads the process's mappings, which a page fault on a hung file system can block.
bool request_stack(pid_t pid);

}  // namespace ddprun
