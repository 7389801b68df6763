#include "supervisor/process_stopper.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <csignal>

#include "supervisor/base/strings.h"
#include "supervisor/os/files.h"

namespace ddprun {
namespace {

// A program may be about to open its file, or be between two files.
constexpr std::chrono::seconds kWatchIdleStrayFor{1};
constexpr std::chrono::seconds kWatchBusyStrayFor{10};
constexpr std::chrono::seconds kIdleBeforeHandlersAreSignalled{2};
// A fork that only sleeps is no writer, though it holds all the files that its rank had open.
constexpr std::chrono::seconds kLongestPause{5};
constexpr size_t kMaxNamed = 8;

std::vector<os::ProcessInfo> tree_of(pid_t root, const std::vector<os::ProcessInfo>& all) {
  return os::with_descendants(all, [&](const os::ProcessInfo& each) { return each.pid == root; });
}

/// A process of a DataLoader or of a pool, however it was started.
bool is_worker(const os::ProcessInfo& process) {
  return os::is_python(process.pid) &&
         process.pid != process.session &&  // a preloaded rank is a fork too
         (process.forked_without_exec ||
          contains_any(os::read_command_line(process.pid),
                       {"--multiprocessing-fork", "multiprocessing.forkserver", "popen_loky_posix",
                        "compile_worker"}));
}

bool is_python_program(const os::ProcessInfo& process) {
  return os::is_python(process.pid) && !is_worker(process) && !cleans_up_after_ranks(process);
}

/// Started by a Python program, or by one that has just ended. The child of a shell may instead be
/// the job itself.
bool is_side_task(const os::ProcessInfo& process) {
  if (process.pid == process.group) return false;
  const auto parents_program = os::read_link(fmt::format("/proc/{}/exe", process.parent));
  return process.parent == ::getpid() || !parents_program ||
         contains(base_name(*parents_program), "python");
}

bool waits_for_work(pid_t worker) {
  const os::BlockedCall call = os::read_blocked_call(worker);
  return call.name == "futex" || call.name == "poll" || call.name == "epoll" ||
         call.name == "recv" || call.name == "wait" ||
         (call.name == "read" && !call.file.starts_with('/'));
}

/// Not a device, shared memory, a file that is gone, or the job's own output.
bool holds_work(const os::OpenFile& file) {
  const std::string& path = file.target;
  const bool is_jobs_output = path.ends_with("/stdout.log") || path.ends_with("/stderr.log") ||
                              path == os::read_link("/proc/self/fd/1") ||
                              path == os::read_link("/proc/self/fd/2");
  return path.starts_with('/') && !path.starts_with("/dev/") && !path.starts_with("/proc/") &&
         !path.starts_with("/sys/") && !path.ends_with(" (deleted)") && !is_jobs_output;
}

std::string target_of(pid_t pid, int fd) {
  return os::read_link(fmt::format("/proc/{}/fd/{}", pid, fd)).value_or("");
}

/// As `grep` and `tee` are in `python train.py | grep loss | tee log`.
std::set<pid_t> readers_of(pid_t program, const std::vector<os::ProcessInfo>& group) {
  std::set<pid_t> readers;
  for (std::vector<pid_t> writers = {program}; !writers.empty();) {
    const std::set outputs = {target_of(writers.back(), 1), target_of(writers.back(), 2)};
    writers.pop_back();
    for (const os::ProcessInfo& other : group) {
      const std::string input = target_of(other.pid, 0);
      const bool reads =
          other.pid != program && input.starts_with("pipe:") && outputs.contains(input);
      if (reads && readers.insert(other.pid).second) writers.push_back(other.pid);
    }
  }
  return readers;
}

std::string name_of(const os::ProcessInfo& process) {
  return fmt::format("{} (pid {})", process.name, process.pid);
}

std::string list_of(std::vector<std::string> names) {
  const size_t more = names.size() - std::min(names.size(), kMaxNamed);
  names.resize(names.size() - more);
  return fmt::format("{}{}", fmt::join(names, ", "),
                     more > 0 ? fmt::format(" and {} more", more) : "");
}

std::vector<os::ProcessInfo> orphans_in(std::vector<os::ProcessInfo> all) {
  std::erase_if(all, [](const os::ProcessInfo& process) { return process.parent != ::getpid(); });
  return all;
}

}  // namespace

ProcessStopper::ProcessStopper(const JobProcesses& processes, os::Clock::duration grace,
                               std::function<void(const std::string&)> say)
    : processes_(processes), grace_(grace), say_(std::move(say)) {}

void ProcessStopper::send(const Processes& processes, int signal) {
  for (const os::ProcessInfo& process : processes) {
    if (cleans_up_after_ranks(process)) continue;
    ::kill(process.pid, signal);
    ::kill(process.pid, SIGCONT);  // a stopped process acts on nothing else
  }
}

void ProcessStopper::signal_ranks(const std::vector<pid_t>& ranks, int signal, bool spare_writers) {
  signal_ = signal;
  const Processes all = processes_.list();
  std::map<pid_t, Processes> groups;
  for (const os::ProcessInfo& process : all) groups[process.group].push_back(process);
  // All are looked at before any is signalled, since one rank's end changes what the others do.
  std::map<pid_t, std::set<pid_t>> held;
  for (const pid_t rank : ranks) held[rank] = hold_back(groups[rank], signal, spare_writers);
  for (const pid_t rank : ranks) {
    Processes& group = groups[rank];
    std::erase_if(group, [&](const auto& process) { return held[rank].contains(process.pid); });
    for (const os::ProcessInfo& process : group) signalled_.insert(process.pid);
    if (!held[rank].empty()) {
      send(group, signal);
      continue;
    }
    // A rank that was forked a moment ago may not lead its group yet.
    const pid_t target = ::kill(-rank, 0) == 0 ? -rank : rank;
    ::kill(target, signal);
    ::kill(target, SIGCONT);
  }
  if (spare_writers) return;
  for (const auto& [root, file] : std::exchange(writers_, {})) {
    if (signalled_.insert(root).second) send(tree_of(root, all), signal);
  }
}

std::set<pid_t> ProcessStopper::hold_back(const Processes& group, int signal, bool spare_writers) {
  std::set<pid_t> held;
  if (std::ranges::all_of(group, [](const auto& each) { return each.pid == each.group; }))
    return held;
  const auto hold = [&](const Processes& tree) {
    for (const os::ProcessInfo& process : tree) held.insert(process.pid);
  };
  const auto handles = [&](const os::ProcessInfo& process) { return process.catches(signal); };
  for (const os::ProcessInfo& program : group) {
    if (!handles(program) || !is_python_program(program)) continue;
    const std::set<pid_t> readers = readers_of(program.pid, group);
    for (const os::ProcessInfo& other : group) {
      if (!readers.contains(other.pid) && (other.parent != program.pid || !is_worker(other)))
        continue;
      held_back_[other.pid] = program.pid;
      hold(tree_of(other.pid, group));
    }
  }
  for (const os::ProcessInfo& root : group) {
    if (!spare_writers || held.contains(root.pid) || !is_side_task(root)) continue;
    // Whoever handles the signal has a use for it. To the others it only means death.
    const Processes tree = tree_of(root.pid, group);
    if (std::ranges::any_of(tree, handles) || std::ranges::any_of(tree, is_python_program))
      continue;
    const auto file = file_in_use(tree);
    if (!file) continue;
    if (!is_worker(root)) let_finish(root, *file);
    hold(tree);
  }
  return held;
}

void ProcessStopper::signal_unneeded() {
  if (!held_back_.empty()) signal_unneeded(processes_.list());
}

void ProcessStopper::signal_unneeded(const Processes& all) {
  std::map<pid_t, std::vector<pid_t>> by_program;
  for (const auto& [root, program] : held_back_) by_program[program].push_back(root);
  for (const auto& [program, roots] : by_program) {
    const auto alive = std::ranges::find(all, program, &os::ProcessInfo::pid);
    const bool is_gone = alive == all.end();
    // It is past saving if it waits for a worker's end, unless that worker is the one that saves.
    const auto joined = os::read_blocked_call(program).awaited_child;
    const bool is_done =
        is_gone || (joined && held_back_.contains(*joined) && !file_in_use(tree_of(*joined, all)));
    const auto idle = is_gone ? os::Clock::duration() : idle_for(*alive);
    for (const pid_t root : roots) {
      const Processes tree = tree_of(root, all);
      const bool reads_output = !tree.empty() && !is_worker(tree[0]);
      if (reads_output && !is_gone) continue;
      const bool is_due =
          (is_done && !file_in_use(tree)) || (!reads_output && is_awaited(tree, idle));
      if (!is_due) continue;
      held_back_.erase(root);
      if (reads_output) continue;  // it ends with its input, or else is swept
      for (const os::ProcessInfo& process : tree) signalled_.insert(process.pid);
      send(tree, signal_);
    }
  }
}

os::Clock::duration ProcessStopper::idle_for(const os::ProcessInfo& program) {
  Activity& activity = activity_[program.pid];
  // A wait that wakes now and then costs a tick at most.
  const bool has_run = program.cpu_ticks > std::exchange(activity.cpu_ticks, program.cpu_ticks) + 1;
  if (has_run || !waits_for_work(program.pid)) activity.last_busy = os::Clock::now();
  return os::Clock::now() - activity.last_busy;
}

// A program that only waits may be a wrapper, as around `torch.multiprocessing.spawn`, whose
// workers are the ones that save. Or it waits for a batch or for another rank, and is yet to save.
bool ProcessStopper::is_awaited(const Processes& worker, os::Clock::duration program_idle_for) {
  if (worker.empty()) return true;
  if (worker[0].name == "pt_data_worker") return false;
  if (worker[0].catches(signal_)) {
    return program_idle_for >=
           std::min<os::Clock::duration>(kIdleBeforeHandlersAreSignalled, grace_ / 2);
  }
  return program_idle_for >= grace_ / 2 && !file_in_use(worker);
}

std::optional<std::string> ProcessStopper::file_in_use(const Processes& tree) {
  for (const os::ProcessInfo& process : tree) {
    const auto files = os::list_open_files(process.pid);
    const bool worker = is_worker(process);
    const bool may_send = !worker && std::ranges::any_of(files, [](const os::OpenFile& file) {
      return file.fd > STDERR_FILENO && file.target.starts_with("socket:");
    });
    // The newest descriptor, as a worker also holds all that its rank had open.
    const auto file = std::find_if(files.rbegin(), files.rend(), [&](const os::OpenFile& each) {
      return (each.writable || may_send) && holds_work(each);
    });
    if (file == files.rend()) continue;
    if (!worker) return file->target;
    if (may_be_writing(process.pid)) return file->target;
  }
  return std::nullopt;
}

bool ProcessStopper::may_be_writing(pid_t worker) {
  const auto now = os::Clock::now();
  const uint64_t bytes = os::read_bytes_written(worker).value_or(0);
  const auto [known, is_first_look] = written_.try_emplace(worker);
  if (is_first_look || known->second.bytes != bytes) {
    known->second = {bytes, now};
    return true;
  }
  if (os::read_blocked_call(worker).name == "sleep") return now - known->second.at < kLongestPause;
  return !waits_for_work(worker);
}

void ProcessStopper::let_finish(const os::ProcessInfo& root, const std::string& file) {
  if (!writers_.emplace(root.pid, file).second) return;
  say_(fmt::format("leaving {} the shutdown timeout to finish with {}", name_of(root), file));
}

StopPolicy::Leftovers ProcessStopper::sweep() {
  const Processes all = processes_.list();
  signal_unneeded(all);
  StopPolicy::Leftovers leftovers{static_cast<int>(all.size())};
  std::vector<std::string> ended;
  for (const os::ProcessInfo& root : orphans_in(all)) {
    const bool in_grace = signalled_.contains(root.pid) || held_back_.contains(root.pid) ||
                          writers_.contains(root.pid) || cleans_up_after_ranks(root) ||
                          sweep_stray(tree_of(root.pid, all), ended);
    leftovers.any_in_grace = leftovers.any_in_grace || in_grace;
  }
  if (!ended.empty()) say_("ending what the ranks left running: " + list_of(ended));
  return leftovers;
}

bool ProcessStopper::sweep_stray(const Processes& tree, std::vector<std::string>& ended) {
  const os::ProcessInfo& root = tree[0];
  if (terminated_.contains(root.pid)) return false;
  const bool worker = is_worker(root);
  if (const auto file = file_in_use(tree)) {
    if (!worker)
      let_finish(root, *file);  // a worker is looked at again, as it never ends by itself
    return true;
  }
  const auto now = os::Clock::now();
  Activity& activity = activity_[root.pid];
  if (std::ranges::any_of(
          tree, [](const auto& each) { return each.state == 'R' || each.state == 'D'; })) {
    activity.last_busy = now;
  }
  if (!worker && now - activity.last_busy < kWatchIdleStrayFor &&
      now - activity.first_seen < kWatchBusyStrayFor)
    return true;
  // Workers are parts of their rank, and their end is no news.
  if (!worker) ended.push_back(name_of(root));
  for (const os::ProcessInfo& process : tree) {
    terminated_.insert(process.pid);
    named_.insert(process.pid);
  }
  send(tree, SIGTERM);
  return false;
}

StopPolicy::Leftovers ProcessStopper::kill_leftovers() {
  const Processes all = processes_.list();
  name_killed(orphans_in(all));
  for (const os::ProcessInfo& process : all) ::kill(process.pid, SIGKILL);
  return {static_cast<int>(all.size())};
}

void ProcessStopper::name_writers_in(const std::vector<pid_t>& ranks) {
  named_.insert(ranks.begin(), ranks.end());
  Processes writers;
  for (const os::ProcessInfo& process : processes_.list()) {
    if (std::ranges::count(ranks, process.group) == 0) continue;
    if (writers_.contains(process.pid)) {
      writers.push_back(process);
    } else {
      named_.insert(process.pid);  // as a part of its rank
    }
  }
  name_killed(writers);
}

void ProcessStopper::name_killed(const Processes& roots) {
  std::vector<std::string> names;
  for (const os::ProcessInfo& root : roots) {
    if (!named_.insert(root.pid).second) continue;
    const auto known = writers_.find(root.pid);
    const auto file = known != writers_.end() ? known->second : file_in_use({root});
    names.push_back(name_of(root) + (file ? ", which was not done with " + *file : ""));
  }
  if (!names.empty()) say_("killing " + list_of(names));
}

}  // namespace ddprun
