// How the launcher, the capture library and the reader of a rank's collectives reach each other.
#pragma once

#include <cstdint>

namespace ddprun::capture {

/// The name of the launcher's abstract stream socket, a blank, and the last part of the reader's
/// path. It lies beside the capture library. A whole path could be carried to another machine,
/// where anyone might create it.
inline constexpr char kReaderVariable[] = "DDPRUN_READER";

/// What the names of both files start with, unless they are descriptors under /proc.
inline constexpr char kModulePrefix[] = "libddprun-";

/// "NAME=VALUE", for a torch that keeps no record unless told to. The reader sets that variable,
/// as only it can see whether the script has set a size of its own.
inline constexpr char kRecorderSizeVariable[] = "DDPRUN_RECORDER_SIZE";

/// What the reader gives the capture library.
struct ReaderHooks {
  /// torch is opening a connection, so it may be making a group.
  void (*on_connecting)();
  /// Sends a last record, waiting at most a second. Safe in a signal handler.
  void (*on_abort)();
};
/// `const ReaderHooks* start(const char* setting, const char* local_rank)`; null if it did not.
inline constexpr char kReaderEntry[] = "ddprun_start_reader";

/// One byte from the launcher.
enum class ReaderRequest : char {
  counters = 'c',
  /// Without the older NCCL backend's entries, as reading those queries CUDA events.
  host_entries = 'h',
  all_entries = 'a',
};

/// Each is followed by `size` bytes of text.
struct ReaderFrame {
  enum class Kind : uint32_t {
    hello,         // the local rank
    dump,          // one recorder's JSON
    gap,           // why this answer lacks some entries
    end_counters,  // ends the answer to `counters`, whose dumps are only their last part
    end_entries,   // ends the answer to the other requests
    end_last,      // ends the record that is sent unasked, after which nothing comes
  };
  Kind kind;
  uint32_t size;
};

}  // namespace ddprun::capture
