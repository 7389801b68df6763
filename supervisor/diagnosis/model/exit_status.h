// How signals show in exit statuses.
#pragma once

#include <csignal>
#include <initializer_list>

namespace ddprun {

/// A shell reports death by signal N as this plus N.
constexpr int kSignalStatusBase = 128;

/// Whether a process usually brings this signal on itself.
constexpr bool is_crash_signal(int signal) {
  return (signal >= SIGILL && signal <= SIGFPE) || signal == SIGSEGV || signal == SIGSYS;
}

/// The signal that an exit status stands for, or 0. Shells give 128+N for signal N, and Python's
/// sys.exit(-N) gives 256-N.
constexpr int signal_in_status(int status) {
  if (status < 0) return status > -65 ? -status : 0;
  for (const int signal : {status - kSignalStatusBase, 256 - status}) {
    if (signal == SIGKILL || signal == SIGTERM || (is_crash_signal(signal) && signal != SIGSYS))
      return signal;
  }
  return 0;
}

}  // namespace ddprun
