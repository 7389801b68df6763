// Other processes, as /proc shows them. Any of them may be gone by the time it is asked about.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ddprun::os {

struct ProcessInfo {
  pid_t pid = 0;
  pid_t parent = 0;
  pid_t group = 0;
  pid_t session = 0;
  bool has_terminal = false;
  std::string name;
  char state = '?';
  int threads = 1;
  uint64_t cpu_ticks = 0;
  uint64_t start_ticks = 0;  // since boot
  uint64_t resident_pages = 0;
  bool forked_without_exec = false;
  uint64_t caught_signals = 0;  // a bit for each, but for the real-time ones

  bool catches(int signal) const {
    return signal < 32 && (caught_signals >> (signal - 1) & 1) != 0;
  }
  /// A process whose main thread has ended looks like a zombie while its other threads run.
  bool ended() const { return (state == 'Z' || state == 'X') && threads <= 1; }
};

std::optional<ProcessInfo> parse_process_stat(std::string_view stat);
std::optional<ProcessInfo> read_process(pid_t pid);

/// The live processes. Empty if /proc is missing or belongs to another pid namespace.
std::vector<ProcessInfo> list_processes();

/// Those of `all` that `is_root` picks, then their descendants, parents before children.
std::vector<ProcessInfo> with_descendants(const std::vector<ProcessInfo>& all,
                                          const std::function<bool(const ProcessInfo&)>& is_root);

/// Whether the process was started with exactly this "NAME=value".
bool has_environment_entry(pid_t pid, std::string_view entry);

bool is_python(pid_t pid);

/// Its arguments, each ending in a NUL, up to 4 KiB.
std::string read_command_line(pid_t pid);

/// Changes what `ps` and `pkill -f` see of this process.
void rename_self(const char* name);

/// What the main thread is blocked in; empty strings where that is unknown.
struct BlockedCall {
  std::string name;
  std::string file;
  std::optional<pid_t> awaited_child;
};
BlockedCall read_blocked_call(pid_t pid);

struct OpenFile {
  int fd = 0;
  std::string target;  // a path, or such as "pipe:[1234]"
  bool writable = false;
};
/// In the order of their descriptors. It touches none of the files themselves.
std::vector<OpenFile> list_open_files(pid_t pid);

/// To anything, since it started.
std::optional<uint64_t> read_bytes_written(pid_t pid);

}  // namespace ddprun::os
