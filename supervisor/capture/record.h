// What the capture library sends to the launcher, as one datagram.
#pragma once

#include <csignal>
#include <cstdint>

namespace ddprun::capture {

/// The name of the launcher's abstract socket, and the local rank that a process belongs to.
inline constexpr char kSocketVariable[] = "DDPRUN_CRASH_SOCKET";
inline constexpr char kRankVariable[] = "DDPRUN_CRASH_RANK";
/// Any value turns Python's faulthandler on. This one says that the launcher did, not the user.
inline constexpr char kFaulthandlerVariable[] = "PYTHONFAULTHANDLER";
inline constexpr char kOurFaulthandler[] = "ddprun";

/// A fatal signal as the kernel first delivered it.
struct Fault {
  int32_t signal;
  int32_t code;
  int32_t sender_pid;
  uint32_t sender_uid;
  uint64_t address;
  uint64_t program_counter;
  uint64_t stack_pointer;
};

/// -1 where it could not be read.
struct Room {
  int64_t total_bytes;
  int64_t free_bytes;
};

/// Sent with the certain facts first, and again after each step that might not have returned.
struct Record {
  Fault fault;
  int32_t pid;
  int32_t session;
  int32_t local_rank;  // -1 if unknown
  int32_t address_is_mapped;
  uint64_t file_offset;
  int64_t file_size;  // -1 if unknown
  Room filesystem;
  Room shm;
  char process_name[16];
  char mapping[1024];
  char library[1024];
  char backtrace[8192];  // lines of "library\tsymbol", innermost first
};

/// fsync of a pipe. The launcher answers with an errno, or 0, as an int32_t.
struct SyncRequest {
  uint64_t device;
  uint64_t inode;
};

inline constexpr const char* kPlacingVariables[] = {
    "CUDA_VISIBLE_DEVICES", "MASTER_ADDR", "MASTER_PORT",     "RANK",
    "LOCAL_RANK",           "WORLD_SIZE",  "LOCAL_WORLD_SIZE"};

/// Their values as a process ended.
struct Variables {
  int32_t pid;
  int32_t parent;
  struct {
    char is_set;
    char text[511];
  } values[sizeof kPlacingVariables / sizeof *kPlacingVariables];
};

/// Queued with this value, the signal asks a Python process for its stacks. A process that knows
/// nothing of that ignores it.
inline constexpr int kStackSignal = SIGURG;
inline constexpr int kStackRequest = 0x64647072;

/// The answer, told from the other messages by its size.
struct Stacks {
  int32_t pid;
  char text[64 * 1024];  // the end of what faulthandler printed, where the main thread is
};

}  // namespace ddprun::capture
