// Linux's signal numbers, spelled out because a saved log may be read on another system.
#pragma once

#include <initializer_list>

namespace ddprun {

constexpr int kSigHup = 1;
constexpr int kSigInt = 2;
constexpr int kSigQuit = 3;
constexpr int kSigIll = 4;
constexpr int kSigTrap = 5;
constexpr int kSigAbrt = 6;
constexpr int kSigBus = 7;
constexpr int kSigFpe = 8;
constexpr int kSigKill = 9;
constexpr int kSigSegv = 11;
constexpr int kSigPipe = 13;
constexpr int kSigTerm = 15;
constexpr int kSigXfsz = 25;
constexpr int kSigSys = 31;

/// A shell reports death by signal N as this plus N.
constexpr int kSignalStatusBase = 128;

/// Whether a process usually brings this signal on itself.
constexpr bool is_crash_signal(int signal) {
  return (signal >= kSigIll && signal <= kSigFpe) || signal == kSigSegv || signal == kSigSys;
}

/// The signal that an exit status stands for, or 0. Shells give 128+N for signal N, and Python's
/// sys.exit(-N) gives 256-N.
constexpr int signal_in_status(int status) {
  if (status < 0) return status > -65 ? -status : 0;
  for (const int signal : {status - kSignalStatusBase, 256 - status}) {
    if (signal == kSigKill || signal == kSigTerm ||
        (is_crash_signal(signal) && signal != kSigSys)) {
      return signal;
    }
  }
  return 0;
}

}  // namespace ddprun
