#include "supervisor/os/processes.h"

#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <unordered_map>
#include <utility>

#include "supervisor/base/strings.h"
#include "supervisor/os/files.h"

namespace ddprun::os {
namespace {

std::string proc_path(pid_t pid, std::string_view name) {
  return "/proc/" + std::to_string(pid) + "/" + std::string(name);
}

constexpr uint64_t kForkedWithoutExec = 0x40;  // PF_FORKNOEXEC

struct BlockingCall {
  long number;
  const char* name;
  bool takes_descriptor;
};

constexpr BlockingCall kBlockingCalls[] = {
    {SYS_read, "read", true},          {SYS_pread64, "pread", true},
    {SYS_readv, "readv", true},        {SYS_write, "write", true},
    {SYS_writev, "writev", true},      {SYS_recvfrom, "recv", true},
    {SYS_recvmsg, "recv", true},       {SYS_sendto, "send", true},
    {SYS_connect, "connect", true},    {SYS_accept4, "accept", true},
    {SYS_flock, "flock", true},        {SYS_fcntl, "fcntl", true},
    {SYS_fsync, "fsync", true},        {SYS_ioctl, "ioctl", true},
    {SYS_openat, "open", false},       {SYS_futex, "futex", false},
    {SYS_nanosleep, "sleep", false},   {SYS_clock_nanosleep, "sleep", false},
    {SYS_ppoll, "poll", false},        {SYS_pselect6, "select", false},
    {SYS_wait4, "wait", false},        {SYS_waitid, "wait", false},
    {SYS_epoll_pwait, "epoll", false},
#ifdef SYS_poll
    {SYS_poll, "poll", false},         {SYS_select, "select", false},
    {SYS_epoll_wait, "epoll", false},  {SYS_pause, "pause", false},
#endif
};

}  // namespace

std::optional<ProcessInfo> parse_process_stat(std::string_view stat) {
  // The name may itself hold blanks and brackets.
  const size_t open = stat.find('(');
  const size_t close = stat.rfind(')');
  if (close == std::string_view::npos || open > close) return std::nullopt;
  const auto pid = to_integer(stat.substr(0, open));
  const auto fields = words(stat.substr(close + 1));
  if (!pid || fields.size() < 22) return std::nullopt;
  const auto id = [&](size_t index) { return to_integer(fields[index]).value_or(0); };
  const auto count = [&](size_t index) { return to_integer<uint64_t>(fields[index]).value_or(0); };
  return ProcessInfo{.pid = *pid,
                     .parent = id(1),
                     .group = id(2),
                     .session = id(3),
                     .has_terminal = id(4) != 0,
                     .name = std::string(stat.substr(open + 1, close - open - 1)),
                     .state = fields[0][0],
                     .threads = id(17),
                     .cpu_ticks = count(11) + count(12),
                     .start_ticks = count(19),
                     .resident_pages = count(21),
                     .forked_without_exec = (count(6) & kForkedWithoutExec) != 0,
                     .caught_signals = fields.size() > 31 ? count(31) : 0};
}

std::optional<ProcessInfo> read_process(pid_t pid) {
  return parse_process_stat(read_file(proc_path(pid, "stat"), 2048).value_or(""));
}

std::vector<ProcessInfo> list_processes() {
  std::vector<ProcessInfo> all;
  if (read_link("/proc/self") != std::to_string(::getpid())) return all;
  for (const std::string& name : list_folder("/proc")) {
    const auto pid = to_integer(name);
    auto process = pid ? read_process(*pid) : std::nullopt;
    if (process && !process->ended()) all.push_back(std::move(*process));
  }
  return all;
}

std::vector<ProcessInfo> with_descendants(const std::vector<ProcessInfo>& all,
                                          const std::function<bool(const ProcessInfo&)>& is_root) {
  std::vector<ProcessInfo> found;
  std::unordered_map<pid_t, std::vector<const ProcessInfo*>> children;
  for (const ProcessInfo& process : all) {
    if (is_root(process)) {
      found.push_back(process);
    } else {
      children[process.parent].push_back(&process);
    }
  }
  for (size_t next = 0; next < found.size(); ++next) {
    for (const ProcessInfo* child : std::exchange(children[found[next].pid], {})) {
      found.push_back(*child);
    }
  }
  return found;
}

bool has_environment_entry(pid_t pid, std::string_view entry) {
  const std::string environment = read_file(proc_path(pid, "environ"), 8 << 20).value_or("");
  const auto entries = split(environment, '\0');
  return std::find(entries.begin(), entries.end(), entry) != entries.end();
}

bool is_python(pid_t pid) {
  const std::string program = read_link(proc_path(pid, "exe")).value_or("");
  return program.find("python", program.rfind('/') + 1) != std::string::npos;
}

std::string read_command_line(pid_t pid) {
  return read_file(proc_path(pid, "cmdline"), 4096).value_or("");
}

void rename_self(const char* name) {
  ::prctl(PR_SET_NAME, name);
  const std::string arguments = read_file("/proc/self/cmdline", 8 << 20).value_or("");
  // The kernel shows the memory that held our arguments, which begins with argv[0].
  char* area = program_invocation_name;
  if (!arguments.starts_with(std::string(area) + '\0')) return;
  std::fill_n(area, arguments.size(), '\0');
  std::string_view(name).copy(area, arguments.size() - 1);
}

BlockedCall read_blocked_call(pid_t pid) {
  const std::string line = read_file(proc_path(pid, "syscall"), 256).value_or("");
  const auto fields = words(line);
  if (fields.size() < 2 || !fields[1].starts_with("0x")) return {};
  const auto number = to_integer<long>(fields[0]);
  for (const BlockingCall& call : kBlockingCalls) {
    if (number != call.number) continue;
    const auto argument = to_integer(fields[1].substr(2), 16);
    if (call.number == SYS_wait4) return {call.name, "", argument};
    if (!call.takes_descriptor || !argument) return {call.name};
    return {call.name, read_link(proc_path(pid, "fd/" + std::to_string(*argument))).value_or("")};
  }
  return {};
}

std::vector<OpenFile> list_open_files(pid_t pid) {
  std::vector<OpenFile> files;
  for (const std::string& name : list_folder(proc_path(pid, "fd"))) {
    // The link's own permissions tell how the file was opened.
    const std::string link = proc_path(pid, "fd/" + name);
    struct stat info{};
    if (::lstat(link.c_str(), &info) != 0) continue;
    files.push_back({to_integer(name).value_or(0), read_link(link).value_or(""),
                     (info.st_mode & S_IWUSR) != 0});
  }
  std::ranges::sort(files, {}, &OpenFile::fd);
  return files;
}

std::optional<uint64_t> read_bytes_written(pid_t pid) {
  return keyed_count(read_file(proc_path(pid, "io")).value_or(""), "wchar:");
}

}  // namespace ddprun::os
