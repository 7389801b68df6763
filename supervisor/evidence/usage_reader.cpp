#include "supervisor/evidence/usage_reader.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "supervisor/base/strings.h"
#include "supervisor/evidence/saved_files.h"
#include "supervisor/os/files.h"

namespace ddprun {
namespace {

constexpr size_t kMaxProcessesRead = 64;
constexpr size_t kMaxFilesFollowed = 32;
constexpr uint64_t kBulkFileBytes = 256 << 10;
constexpr uint64_t kBulkGrowthBytes = 64 << 10;
constexpr size_t kSniffedBytes = 4096;
constexpr double kBusyCpuShare = 0.02;

std::string read_proc_file(pid_t pid, std::string_view name) {
  return os::read_file(fmt::format("/proc/{}/{}", pid, name), 64 << 10).value_or("");
}

std::string open_file_of(pid_t pid, int fd) {
  return os::read_link(fmt::format("/proc/{}/fd/{}", pid, fd)).value_or("");
}

/// What follows `label` on its line.
std::string_view after_label(std::string_view text, std::string_view label) {
  const size_t at = text.find(label);
  if (at == std::string_view::npos) return {};
  text.remove_prefix(at + label.size());
  return trim(text.substr(0, text.find('\n')));
}

struct ProcessMemory {
  uint64_t own = 0;  // mapped files are left out, as the kernel can drop their pages
  uint64_t address_space = 0;
};

/// A dying process gives up its memory before it closes its files.
std::optional<ProcessMemory> read_process_memory(pid_t pid) {
  static const uint64_t page_bytes = ::sysconf(_SC_PAGESIZE);
  const std::string text = read_proc_file(pid, "statm");
  const auto fields = words(text);
  if (fields.size() < 3 || fields[0] == "0") return std::nullopt;
  const auto bytes = [&](size_t i) {
    return to_integer<uint64_t>(fields[i]).value_or(0) * page_bytes;
  };
  return ProcessMemory{bytes(1) - std::min(bytes(1), bytes(2)), bytes(0)};
}

void add_children(const os::ProcessInfo& process, std::vector<pid_t>& pids) {
  const auto threads = process.threads > 1
                           ? os::list_folder(fmt::format("/proc/{}/task", process.pid))
                           : std::vector{std::to_string(process.pid)};
  for (const std::string& thread : threads) {
    const std::string children = read_proc_file(process.pid, "task/" + thread + "/children");
    for (const auto child : words(children)) {
      if (pids.size() < kMaxProcessesRead) pids.push_back(to_integer(child).value_or(0));
    }
  }
}

bool is_compiler(const os::ProcessInfo& process) {
  constexpr std::string_view kNames[] = {"cc1", "cc1plus", "cicc", "ptxas", "lto1", "ld"};
  return std::ranges::count(kNames, process.name) > 0 || process.name.starts_with("clang") ||
         contains(os::read_command_line(process.pid), "_inductor/compile_worker");
}

RankSample::Input input_wait_of(const os::ProcessInfo& process) {
  using enum RankSample::Input;
  if (process.state != 'S') return none;
  const os::BlockedCall call = os::read_blocked_call(process.pid);
  if (call.name == "read") return call.file == open_file_of(process.pid, 0) ? awaits : none;
  if (call.name.empty()) return may_await;  // the kernel does not tell us
  if (call.name != "select" && call.name != "poll" && call.name != "epoll") return none;
  // Python before 3.11 sleeps in a select on no descriptor.
  const std::string arguments = read_proc_file(process.pid, "syscall");
  const auto fields = words(arguments);
  return fields.size() > 1 && fields[1] == "0x0" ? none : may_await;
}

}  // namespace

ProcessLimits parse_process_limits(std::string_view limits) {
  const auto soft = [&](std::string_view label) {
    const std::string_view both = after_label(limits, label);
    return to_integer<uint64_t>(both.substr(0, both.find(' ')));
  };
  return {soft("Max open files"), soft("Max address space"), soft("Max data size")};
}

std::optional<RankSample> UsageReader::read(bool with_tree, bool with_input) {
  RankSample usage;
  if (with_tree || main_ == 0) usage.tree = read_tree(with_input);
  for (auto& [pid, process] : processes_) {
    // There are many of these, and what they write is no checkpoint.
    if (!process.loads_data) read_saves(pid, process, usage.saves);
  }
  // Last, so that a file which its writer's death has closed does not pass for finished.
  const auto memory = read_process_memory(main_);
  if (!memory) {
    main_ = 0;
    return std::nullopt;
  }
  usage.main = main_;
  usage.memory = memory->own;
  usage.address_space = memory->address_space;
  return usage;
}

RankSample::Tree UsageReader::read_tree(bool with_input) {
  const auto now = os::Clock::now();
  const double seconds =
      std::chrono::duration<double>(now - std::exchange(tree_read_at_, now)).count();
  // A process that only wakes now and then may still be charged a tick.
  const auto idle_ticks = std::max<uint64_t>(
      1,
      static_cast<uint64_t>(kBusyCpuShare * seconds * static_cast<double>(::sysconf(_SC_CLK_TCK))));
  RankSample::Tree tree;
  auto before = std::exchange(processes_, {});
  uint64_t largest = 0;
  std::vector<pid_t> pids = {rank_};
  for (size_t next = 0; next < pids.size(); ++next) {
    const auto info = os::read_process(pids[next]);
    const auto memory = info ? read_process_memory(info->pid) : std::nullopt;
    if (!memory) continue;
    add_children(*info, pids);
    Process& process = processes_[info->pid] = std::move(before[info->pid]);
    if (info->cpu_ticks > std::exchange(process.cpu_ticks, info->cpu_ticks) + idle_ticks) {
      tree.has_worked = true;
      tree.has_compiled = tree.has_compiled || (next > 0 && is_compiler(*info));
    }
    process.loads_data = info->name == "pt_data_worker";
    tree.is_traced = tree.is_traced || info->state == 't';
    // A DataLoader's workers always poll.
    if (with_input) {
      const RankSample::Input input = input_wait_of(*info);
      if (input == RankSample::Input::awaits || info->pid == main_)
        tree.input = std::max(tree.input, input);
    }
    tree.others_memory += memory->own;
    // A fork is as large as its parent, so it must be clearly larger to take its place.
    if (next == 0 || memory->own > largest + largest / 2) {
      largest = memory->own;
      main_ = info->pid;
    }
  }
  tree.others_memory -= largest;
  tree.descriptors = os::list_folder(fmt::format("/proc/{}/fd", main_)).size();
  tree.limits = parse_process_limits(read_proc_file(main_, "limits"));
  return tree;
}

void UsageReader::read_saves(pid_t pid, Process& process, std::vector<OpenSave>& saves) const {
  // Listing descriptors is slow, so it waits until the process has written enough to matter.
  const uint64_t written =
      to_integer<uint64_t>(after_label(read_proc_file(pid, "io"), "wchar:")).value_or(0);
  std::erase_if(process.files, [&](const auto& each) {
    return open_file_of(pid, each.first) != each.second.path;
  });
  if (written >= process.bytes_written + kBulkGrowthBytes) {
    process.bytes_written = written;
    for (const os::OpenFile& file : os::list_open_files(pid)) {
      if (file.writable && !cannot_be_a_save(file.target) &&
          process.files.size() < kMaxFilesFollowed)
        process.files.emplace(file.fd, File{file.target});
    }
  }
  for (auto& [fd, file] : process.files) {
    if (file.is_log) continue;
    const std::string info = read_proc_file(pid, fmt::format("fdinfo/{}", fd));
    uint64_t position = to_integer<uint64_t>(after_label(info, "pos:")).value_or(0);
    // `pwrite` moves no position. Otherwise `stat` is avoided, as it makes NFS flush the file.
    if (position == 0) position = read_file_version(file.path).value_or(FileVersion{}).bytes;
    if (file.position == 0) {
      if (position < kBulkFileBytes) continue;
      const bool appends = (to_integer(after_label(info, "flags:"), 8).value_or(0) & O_APPEND) != 0;
      file.is_log = appends || !read_file_version(file.path) ||
                    is_lines_of_text(os::read_file(file.path, kSniffedBytes).value_or(""));
      if (file.is_log) continue;
    }
    const bool has_grown =
        position >= file.position + kBulkGrowthBytes || (position > 0 && position < file.position);
    if (has_grown) file.position = position;
    saves.push_back({file.path, has_grown, pid == main_});
  }
}

}  // namespace ddprun
