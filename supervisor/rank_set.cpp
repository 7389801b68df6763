#include "supervisor/rank_set.h"

#include <algorithm>
#include <csignal>
#include <cstring>

#include "supervisor/evidence/inspection.h"
#include "supervisor/os/files.h"

namespace ddprun {
namespace {

constexpr size_t kMaxCrashesPerRank = 8;
constexpr size_t kMaxErrorFileBytes = 1 << 20;

}  // namespace

void RankRecord::read_files() {
  tails.read_logs();
  outcome.error_file = os::read_file(error_file, kMaxErrorFileBytes).value_or("");
}

RankStatus RankRecord::status() const {
  return {*outcome.rank, *outcome.local_rank, *outcome.pid, alive, tails.last_line()};
}

RankOutcome RankRecord::final_outcome() const {
  RankOutcome whole = outcome;
  whole.stdout_tail = tails.out.text;
  whole.stderr_tail = tails.err.text;
  whole.unkillable = alive;
  return whole;
}

std::vector<RankRecord> with_files(std::vector<RankRecord> ranks) {
  for (RankRecord& rank : ranks) rank.read_files();
  return ranks;
}

RankSet::RankSet(os::Reaper& reaper, JobProcesses& processes)
    : reaper_(reaper), processes_(processes) {}

RankSet::~RankSet() {
  for (const Rank& rank : ranks_) {
    if (rank.alive) reaper_.forget(rank.pid());
  }
}

void RankSet::add(StartedRank started, const OutputRoutes& routes) {
  processes_.add_session(started.pid);
  Rank& rank = ranks_.emplace_back(Rank{RankOutput(routes, std::move(started.streams)),
                                        started.error_file,
                                        {started.rank, started.local_rank, host_, started.pid},
                                        std::move(started.placing_values)});
  reaper_.watch(started.pid, [this, &rank](const os::ExitStatus& status) {
    rank.alive = false;
    rank.outcome.exit_code = status.code;
    rank.outcome.signal = status.signal;
    rank.outcome.core_dumped = status.core_dumped;
    rank.outcome.ended_at = seconds_running();
    processes_.remove_session(rank.pid());
    newly_ended_.push_back(&rank);
  });
}

double RankSet::seconds_running() const {
  return std::chrono::duration<double>(os::Clock::now() - started_).count();
}

std::vector<RankRecord> RankSet::take_ended() {
  std::vector<RankRecord> ended;
  for (Rank* rank : std::exchange(newly_ended_, {})) {
    rank->output.drain();
    ended.push_back(rank->record());
  }
  return ended;
}

void RankSet::add_crash(ReceivedCrash crash) {
  auto rank = std::ranges::find(ranks_, crash.session, &Rank::pid);
  if (rank == ranks_.end()) {
    rank = std::ranges::find(ranks_, crash.local_rank,
                             [](const Rank& each) { return each.outcome.local_rank; });
  }
  if (rank == ranks_.end()) return;
  auto& crashes = rank->outcome.crashes;
  const auto earlier = std::ranges::find(crashes, crash.record.pid, &CrashRecord::pid);
  if (earlier != crashes.end()) {
    crash.record.at = earlier->at;
    crash.record.sender = earlier->sender;  // it may have gone since
    *earlier = std::move(crash.record);
    return;
  }
  if (crashes.size() == kMaxCrashesPerRank) crashes.erase(crashes.begin());
  crash.record.at = seconds_running();
  crashes.push_back(std::move(crash.record));
}

void RankSet::add_variables(const capture::Variables& variables) {
  // A wrapper's child speaks for its rank, and a Python's does not.
  const auto rank = std::ranges::find_if(ranks_, [&](const Rank& each) {
    return each.pid() == variables.pid ||
           (each.pid() == variables.parent && !os::is_python(each.pid()));
  });
  if (rank == ranks_.end()) return;
  auto& changed = rank->outcome.changed_variables;
  changed.clear();
  for (size_t i = 0; i < rank->placing_values.size(); ++i) {
    const auto& value = variables.values[i];
    const auto& launched = rank->placing_values[i];
    std::optional<std::string> seen;
    if (value.is_set != 0) seen.emplace(value.text, ::strnlen(value.text, sizeof value.text - 1));
    if (seen && launched ? *seen != launched->substr(0, sizeof value.text - 1) : seen != launched)
      changed.push_back({capture::kPlacingVariables[i], launched, seen});
  }
}

void RankSet::claim() {
  for (Rank& rank : ranks_) {
    if (rank.alive) rank.outcome.stopped_by_launcher = true;
  }
}

void RankSet::signal_ranks(int signal) {
  for (const Rank& rank : ranks_) {
    if (rank.alive) ::kill(rank.pid(), signal);
  }
}

void RankSet::each_live(const std::function<void(RankOutcome&)>& action) {
  for (Rank& rank : ranks_) {
    if (rank.alive) action(rank.outcome);
  }
}

void RankSet::snapshot() {
  const auto all = processes_.list();
  for (Rank& rank : ranks_) {
    if (rank.alive) rank.outcome.snapshots = snapshot_rank(rank.pid(), all);
  }
}

void RankSet::set_stacks(const std::vector<RankOutcome>& inspected) {
  for (const RankOutcome& copy : inspected) {
    ranks_.at(*copy.local_rank).outcome.snapshots = copy.snapshots;
  }
}

void RankSet::set_stack(pid_t pid, const std::vector<PythonFrame>& stack) {
  for (Rank& rank : ranks_) {
    const auto process = std::ranges::find(rank.outcome.snapshots, pid, &ProcessSnapshot::pid);
    if (process != rank.outcome.snapshots.end()) process->stack = stack;
  }
}

std::set<pid_t> RankSet::without_stacks() const {
  std::set<pid_t> pids;
  for (const Rank& rank : ranks_) {
    for (const ProcessSnapshot& process : rank.outcome.snapshots) {
      if (rank.alive && process.stack.empty()) pids.insert(process.pid);
    }
  }
  return pids;
}

std::optional<int> RankSet::rank_of(pid_t pid) const {
  for (auto process = os::read_process(pid); process && process->pid != ::getpid();
       process = os::read_process(process->parent)) {
    const auto rank = std::ranges::find(ranks_, process->session, &Rank::pid);
    if (rank != ranks_.end()) return rank->outcome.rank;
  }
  return std::nullopt;
}

void RankSet::each_output(const std::function<void(RankOutput&)>& action) {
  for (Rank& rank : ranks_) action(rank.output);
}

RankSet::Live RankSet::live() const {
  Live live;
  for (const Rank& rank : ranks_) {
    if (!rank.alive) continue;
    live.ranks.push_back(*rank.outcome.rank);
    live.pids.push_back(rank.pid());
  }
  return live;
}

std::vector<RankRecord> RankSet::records() const {
  std::vector<RankRecord> all;
  for (const Rank& rank : ranks_) all.push_back(rank.record());
  return all;
}

}  // namespace ddprun
