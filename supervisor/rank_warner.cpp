#include "supervisor/rank_warner.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "supervisor/base/strings.h"
#include "supervisor/base/text.h"
#include "supervisor/os/files.h"

namespace ddprun {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::seconds kAnswerTime = 10min;
constexpr auto kSlurmSignalSpread = 200ms;
constexpr auto kHandlerLookInterval = 1s;

/// The Python that does a rank's work, behind any shell or other wrapper; without one, the rank.
os::ProcessInfo program_of(pid_t rank, const std::vector<os::ProcessInfo>& all) {
  const auto tree = os::with_descendants(all, [&](const auto& each) { return each.pid == rank; });
  const auto python =
      std::ranges::find_if(tree, [](const auto& each) { return os::is_python(each.pid); });
  return python != tree.end() ? *python : os::read_process(rank).value_or(os::ProcessInfo{rank});
}

/// As a handler often has it do while it saves.
bool ignores_sigterm(pid_t pid) {
  constexpr std::string_view kKey = "SigIgn:";
  const std::string status = os::read_file(fmt::format("/proc/{}/status", pid)).value_or("");
  return std::ranges::any_of(split(status, '\n'), [&](std::string_view line) {
    if (!line.starts_with(kKey)) return false;
    const uint64_t ignored = to_integer<uint64_t>(trim(line.substr(kKey.size())), 16).value_or(0);
    return (ignored >> (SIGTERM - 1) & 1) != 0;
  });
}

int signal_to_save(const os::ProcessInfo& program) {
  if (program.catches(SIGUSR1)) return SIGUSR1;
  return program.catches(SIGTERM) ? SIGTERM : 0;
}

bool was_sent_by_us(const std::optional<Warning>& warning) {
  return warning && warning->signal != 0 && !warning->cause_id.empty();
}

/// The same signal again would enter its handler in mid-save.
bool is_answering(const RankOutcome& rank, int signal, double now) {
  return rank.warning && rank.warning->handled && rank.warning->signal == signal &&
         rank.warning->until > now;
}

}  // namespace

RankWarner::RankWarner(os::EventLoop& loop, RankSet& ranks, const JobProcesses& processes,
                       bool requeues, std::function<void(const std::string&)> say)
    : ranks_(ranks),
      processes_(processes),
      requeues_(requeues),
      say_(std::move(say)),
      forward_timer_(loop),
      retry_timer_(loop) {}

os::Clock::duration RankWarner::pass_on(int signal, bool from_slurm) {
  const double now = ranks_.seconds_running();
  bool all_have_had_it = true;
  ranks_.each_live([&](RankOutcome& rank) {
    all_have_had_it =
        all_have_had_it && was_sent_by_us(rank.warning) && is_answering(rank, signal, now);
    if (was_sent_by_us(rank.warning)) return;
    const auto process = os::read_process(*rank.pid);
    rank.warning = {signal, process && process->catches(signal), now, now + kAnswerTime.count(),
                    requeues_};
  });
  if (all_have_had_it) return kAnswerTime;
  if (!from_slurm) {
    ranks_.signal_ranks(signal);
    return kAnswerTime;
  }
  // Where Slurm signals every process of a step, a second signal would enter a handler in mid-save.
  forward_timer_.start(kSlurmSignalSpread, [this, signal] {
    if (!processes_.guard_was_sent(signal)) ranks_.signal_ranks(signal);
  });
  return kAnswerTime;
}

os::Clock::duration RankWarner::warn(const std::string& cause_id, os::Clock::duration time_left) {
  const os::Clock::duration patience = time_left + kAnswerTime;
  const double until = ranks_.seconds_running() + std::chrono::duration<double>(patience).count();
  if (warn_those_with_handlers(cause_id, until)) return patience;
  std::vector<int> deaf;
  ranks_.each_live([&](const RankOutcome& rank) {
    if (!was_sent_by_us(rank.warning)) deaf.push_back(*rank.rank);
  });
  say_(
      fmt::format("--requeue: no handler for SIGUSR1 or SIGTERM in {}; without one, a rank runs "
                  "unwarned until Slurm ends it",
                  format_ranks(deaf)));
  return patience;
}

bool RankWarner::warn_those_with_handlers(const std::string& cause_id, double until) {
  const auto all = processes_.list();
  const double now = ranks_.seconds_running();
  bool are_all_warned = true;
  ranks_.each_live([&](RankOutcome& rank) {
    if (was_sent_by_us(rank.warning)) return;
    const os::ProcessInfo program = program_of(*rank.pid, all);
    const int signal = signal_to_save(program);
    const bool has_had_it = is_answering(rank, signal, now);
    rank.warning = {signal, signal != 0, now, until, requeues_, cause_id};
    if (signal != 0 && !has_had_it) ::kill(program.pid, signal);
    are_all_warned = are_all_warned && signal != 0;
  });
  if (are_all_warned) return true;
  retry_timer_.start(kHandlerLookInterval,
                     [=, this] { warn_those_with_handlers(cause_id, until); });
  return false;
}

std::vector<pid_t> RankWarner::before_sigterm() {
  retry_timer_.cancel();
  const auto all = processes_.list();
  const double now = ranks_.seconds_running();
  // A second one would end a rank that has saved, and whose Python has dropped its handlers.
  const bool all_have_had_it = requeues_ && processes_.guard_was_sent(SIGTERM);
  std::vector<pid_t> to_terminate;
  ranks_.each_live([&](RankOutcome& rank) {
    const os::ProcessInfo program = program_of(*rank.pid, all);
    rank.handles_sigterm = program.catches(SIGTERM) || ignores_sigterm(program.pid);
    const bool needs_usr1 = requeues_ && !rank.handles_sigterm && program.catches(SIGUSR1);
    if (!needs_usr1 && !all_have_had_it) to_terminate.push_back(*rank.pid);
    if (!requeues_ || (rank.warning && rank.warning->signal != 0 && rank.warning->until > now))
      return;
    const int signal = needs_usr1 ? SIGUSR1 : rank.handles_sigterm ? SIGTERM : 0;
    rank.warning = {.signal = signal,
                    .handled = signal != 0,
                    .at = now,
                    .until = now + std::chrono::seconds(24h).count(),
                    .requeues = true,
                    .is_the_stop = true};
    if (needs_usr1) ::kill(program.pid, SIGUSR1);
  });
  return to_terminate;
}

}  // namespace ddprun
