// Loads the reader of collectives when torch first uses the network. A thread at load would make
// `unshare` fail, and Python warn at each fork, in programs that never join a group.
#pragma once

namespace ddprun::capture {

/// Lets the reader, if there is one, send its last record. Safe in a signal handler.
void tell_reader_of_abort();

}  // namespace ddprun::capture
