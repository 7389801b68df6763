#pragma once

#include "supervisor/capture/record.h"

namespace ddprun::capture {

/// Reads the launcher's address from the environment. False if there is none.
bool find_launcher();

/// A socket that the launcher can answer on, or -1.
long connect_to_launcher();

/// Tells the launcher about a signal that is about to kill this process. Safe in a signal handler
/// on a small stack, and returns within a few seconds whatever state the process is in.
void record(const Fault& fault);

/// One datagram to the launcher, which is lost if there is no room for it.
void send_without_waiting(const void* message, size_t size);

inline constexpr int kStackDescriptor = 0;

/// Sends the launcher what `print` writes to kStackDescriptor. It runs in a helper process that
/// shares this one's memory, so it may crash or hang at no cost. Safe in a signal handler.
void send_printed(void (*print)());

}  // namespace ddprun::capture
