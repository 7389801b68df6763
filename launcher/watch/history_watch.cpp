#include "launcher/watch/history_watch.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>

#include "launcher/watch/gpu_loads.h"
#include "supervisor/base/text.h"
#include "supervisor/diagnosis/blame/rank_failure.h"
#include "supervisor/diagnosis/model/cause_ids.h"
#include "supervisor/diagnosis/model/exit_status.h"
#include "supervisor/diagnosis/report/history_wording.h"
#include "supervisor/os/files.h"

namespace ddprun {

struct LogPiece {
  std::string text;
  uint64_t end = 0;
};

namespace {

// Shares of a core. Waking the loop and the worker for a look costs about as much again.
constexpr double kRanksLookShare = 0.0002;
constexpr double kTreeLookShare = 0.0001;
constexpr double kMachineLookShare = 0.00005;
constexpr double kSavingLookShare = 0.01;

constexpr double kLookSeconds = 1;
constexpr double kSavingLookSeconds = 0.1;
constexpr double kLongestRestSeconds = 30;
constexpr double kLooksPerTimeout = 4;
constexpr double kSavePauseSeconds = 5;    // between the files of one checkpoint
constexpr double kStuckSaveSeconds = 600;  // a file open and still for longer is merely open
constexpr double kFirstGpuLookSeconds = 30;
constexpr double kLongestGpuRestSeconds = 300;
constexpr std::chrono::seconds kGpuMemoryDeadline{10};
constexpr uint64_t kLogPieceBytes = 64 << 10;
constexpr size_t kStandstillStacks = 8;

double thread_cpu_seconds() {
  timespec used{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return static_cast<double>(used.tv_sec) + static_cast<double>(used.tv_nsec) / 1e9;
}

/// What was written after `offset`, or the end of that.
LogPiece read_log_piece(const std::string& path, uint64_t offset) {
  const uint64_t size = read_file_version(path).value_or(FileVersion{offset}).bytes;
  if (size <= offset) return {"", size};
  LogPiece piece{std::string(std::min(size - offset, kLogPieceBytes), '\0'), size};
  const os::Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  const ssize_t count = ::pread(file.get(), piece.text.data(), piece.text.size(),
                                static_cast<off_t>(size - piece.text.size()));
  piece.text.resize(std::max<ssize_t>(count, 0));
  return piece;
}

Finding diverged_finding(const OutputMeter::Divergence& seen, int rank, const std::string& host) {
  Finding finding{
      .id = cause_id::kDiverged,
      .summary = fmt::format("the loss that rank {} on {} prints has been NaN or infinite {} times "
                             "in a row",
                             rank, host, seen.reports),
      .evidence = {"the first: " + printable(seen.first_line)},
      .fixes = {"resume from before that, with a lower learning rate, gradient clipping or bf16"},
      .host = host};
  if (!seen.last_finite_line.empty())
    finding.evidence.push_back("before it: " + printable(seen.last_finite_line));
  return finding;
}

}  // namespace

struct HistoryWatch::RanksLook {
  std::map<int, RankSample> ranks;
  bool with_tree = false;
  double cost = 0;
};

struct HistoryWatch::MachineLook {
  NodeUsage usage;
  std::vector<std::pair<size_t, LogPiece>> pieces;  // by place in `logs_`
  double cost = 0;
};

HistoryWatch::HistoryWatch(const Services& services, const JobSpec& spec, Attempt& attempt,
                           FileHistory& files, Settings settings, HistoryListener listener)
    : services_(services),
      spec_(spec),
      attempt_(attempt),
      files_(files),
      settings_(std::move(settings)),
      listener_(std::move(listener)),
      history_({spec.rendezvous.host_name, settings_.first_rank, spec.local_ranks,
                spec.watch ? std::optional(spec.watch->patience) : std::nullopt,
                spec.fail_pattern}),
      readers_(std::make_shared<std::map<int, UsageReader>>()),
      ranks_timer_(services.loop),
      node_timer_(services.loop),
      gpu_timer_(services.loop),
      ranks_worker_(services.loop),
      node_worker_(services.loop),
      stacks_(services.loop) {
  attempt.on_output = [this](int local_rank, bool is_err, std::string_view text) {
    hear(local_rank, is_err ? History::Source::err : History::Source::out, text);
  };
  attempt.on_collectives = [this] { history_.note_progress(now()); };
  settings_.folders.push_back(os::read_link("/proc/self/cwd").value_or("."));
  settings_.folders.emplace_back("/dev/shm");
  files_.check_script(settings_.attempt);
  after(ranks_timer_, std::min(kLookSeconds / 2, rest_after(1, 1)), &HistoryWatch::look_at_ranks);
  after(node_timer_, kLookSeconds, &HistoryWatch::look_at_node);
  after(gpu_timer_, std::min(kFirstGpuLookSeconds, spec.watch.value_or(WatchSpec{}).patience),
        &HistoryWatch::look_at_gpus);
}

double HistoryWatch::now() const {
  return std::chrono::duration<double>(os::Clock::now() - started_).count();
}

void HistoryWatch::after(os::Timer& timer, double seconds, void (HistoryWatch::*look)()) {
  timer.start(std::chrono::ceil<os::Clock::duration>(std::chrono::duration<double>(seconds)),
              [this, look] { (this->*look)(); });
}

// Whatever it costs, a save or a prompt must be seen before --hang-timeout ends the job.
double HistoryWatch::rest_after(double cost, double cpu_share) const {
  double longest = kLongestRestSeconds;
  if (spec_.watch) longest = std::min(longest, std::max(spec_.watch->patience / 2, kLookSeconds));
  if (spec_.hang_timeout) {
    const double timeout = std::chrono::duration<double>(*spec_.hang_timeout).count();
    longest = std::min(longest, std::max(timeout / kLooksPerTimeout, kSavingLookSeconds));
  }
  return std::min(cost / cpu_share, longest);
}

void HistoryWatch::hear(int local_rank, History::Source source, std::string_view text) {
  // What ranks print as they stop is no progress.
  if (attempt_.stopping_since()) return;
  OutputMeter& meter = history_.meter(local_rank, source);
  uint64_t& known = finite_losses_known_[&meter];
  if (known != finite_losses_) meter.doubt_streak();
  const uint64_t before = meter.seen().finite_losses;
  meter.feed(text, now());
  known = finite_losses_ += meter.seen().finite_losses - before;
  judge_output(local_rank, meter.seen());
}

void HistoryWatch::judge_output(int local_rank, const OutputMeter::Seen& seen) {
  const int rank = settings_.first_rank + local_rank;
  const std::string& host = spec_.rendezvous.host_name;
  if (seen.training_since) attempt_.note_training();
  if (seen.failing_line) {
    attempt_.fail({.id = cause_id::kFailPattern,
                   .severity = Severity::error,
                   .summary = fmt::format("rank {} on {} printed a line that matches "
                                          "--fail-pattern: {}",
                                          rank, host, printable(*seen.failing_line)),
                   .rank = rank},
                  /*rules_out_restart=*/false);
  } else if (seen.divergence && !std::exchange(has_diverged_, true)) {
    Finding finding = diverged_finding(*seen.divergence, rank, host);
    if (spec_.fail_on_nan) {
      finding.severity = Severity::error;
      finding.evidence.emplace_back("--fail-on-nan ended the attempt");
      attempt_.fail(std::move(finding), /*rules_out_restart=*/false);
    } else if (spec_.watch) {
      finding.fixes[0] += "; --fail-on-nan ends such an attempt";
      listener_.warn(std::move(finding));
    }
  }
}

void HistoryWatch::look_at_ranks() {
  struct Wanted {
    int local_rank;
    pid_t pid;
    bool with_input;
  };
  std::vector<Wanted> wanted;
  const RankSet::Live live = attempt_.ranks().live();
  for (size_t i = 0; i < live.pids.size(); ++i) {
    const int local_rank = live.ranks[i] - settings_.first_rank;
    wanted.push_back({local_rank, live.pids[i], history_.has_prompted(local_rank)});
  }
  const auto read = [readers = readers_, wanted, with_tree = now() >= tree_due_] {
    RanksLook look{{}, with_tree && !wanted.empty(), -thread_cpu_seconds()};
    for (const auto& [local_rank, pid, with_input] : wanted) {
      UsageReader& reader = readers->try_emplace(local_rank, pid).first->second;
      if (auto usage = reader.read(with_tree, with_input)) look.ranks[local_rank] = *usage;
    }
    look.cost += thread_cpu_seconds();
    return look;
  };
  ranks_worker_.run(std::nullopt, read, [this](const auto& look) {
    if (look) take(*look);
  });
}

void HistoryWatch::take(const RanksLook& look) {
  const double at = now();
  for (const auto& [local_rank, usage] : look.ranks) {
    main_pids_[local_rank] = usage.main;
    seen_alive_at_[local_rank] = at;
    if (history_.add(local_rank, usage, at)) attempt_.note_work();
    if (std::ranges::any_of(usage.saves, &OpenSave::has_grown)) saving_at_ = at;
    if (!usage.tree || !history_.is_in_debugger(local_rank, *usage.tree)) continue;
    attempt_.note_work();
    history_.note_progress(at);
  }
  double rest = rest_after(kLookSeconds, 1);
  if (look.with_tree) {
    tree_due_ = at + std::max({rest, rest_after(look.cost, kTreeLookShare), rest_after(at, 20)});
    look_at_standstill();
  } else {
    rest = std::max(rest, rest_after(look.cost, kRanksLookShare));
  }
  // Whether a file was closed before its writer died shows only in looks that are close together.
  if (at - saving_at_ < kSavePauseSeconds)
    rest = std::min(rest, std::max(kSavingLookSeconds, look.cost / kSavingLookShare));
  after(ranks_timer_, rest, &HistoryWatch::look_at_ranks);
}

void HistoryWatch::look_at_node() {
  if (!logs_ && attempt_.ranks().size() > 0) {
    logs_.emplace();
    for (const RankRecord& rank : attempt_.ranks().records()) {
      for (const auto& [tail, source] : {std::pair(&rank.tails.out, History::Source::out_file),
                                         std::pair(&rank.tails.err, History::Source::err_file)}) {
        if (tail->log_path.empty() || tail->is_followed) continue;
        logs_->push_back({*rank.outcome.local_rank, source, tail->log_path,
                          static_cast<uint64_t>(tail->log_start)});
      }
    }
  }
  std::vector<std::string> folders = settings_.folders;
  folders.insert(folders.end(), history_.save_folders().begin(), history_.save_folders().end());
  const auto read = [folders = std::move(folders), logs = logs_.value_or(std::vector<LogFile>())] {
    const double before = thread_cpu_seconds();
    MachineLook look{read_node_usage(folders)};
    for (size_t i = 0; i < logs.size(); ++i) {
      LogPiece piece = read_log_piece(logs[i].path, logs[i].offset);
      if (piece.end != logs[i].offset) look.pieces.emplace_back(i, std::move(piece));
    }
    look.cost = thread_cpu_seconds() - before;
    return look;
  };
  node_worker_.run(std::nullopt, read, [this](const auto& look) {
    if (look) take(*look);
  });
}

void HistoryWatch::take(const MachineLook& look) {
  if (attempt_.stopping_since()) return;  // from here on the ranks give back what they held
  history_.add(look.usage, now());
  for (const auto& [index, piece] : look.pieces) {
    LogFile& log = logs_->at(index);
    if (std::exchange(log.offset, piece.end) + piece.text.size() != piece.end)
      history_.meter(log.local_rank, log.source).skip();
    hear(log.local_rank, log.source, piece.text);
  }
  if (spec_.watch) std::ranges::for_each(history_.take_warnings(), listener_.warn);
  after(node_timer_,
        std::max({kLookSeconds, rest_after(look.cost, kMachineLookShare), rest_after(now(), 20)}),
        &HistoryWatch::look_at_node);
}

void HistoryWatch::look_at_gpus() {
  if (!spec_.watch || attempt_.stopping()) return;
  std::vector<pid_t> pids(spec_.local_ranks);
  for (const auto& [local_rank, pid] : main_pids_) pids.at(local_rank) = pid;
  gpu_query_.emplace(
      services_.loop, services_.reaper, kGpuMemoryDeadline,
      [&](const os::ChildTask::Say&) {
        return encode_gpu_memory(read_gpu_memory(pids, spec_.environment));
      },
      [](const std::string&) {},
      [this](const std::optional<std::string>& result) {
        const GpuMemory memory = result ? decode_gpu_memory(*result) : GpuMemory();
        if (memory.empty() || attempt_.stopping()) return;
        for (size_t i = 0; i < memory.size(); ++i) {
          if (memory[i]) history_.add_gpu(static_cast<int>(i), *memory[i], now());
        }
        const double shortest = std::min(kFirstGpuLookSeconds, spec_.watch->patience);
        after(gpu_timer_, std::clamp(now() / 8, shortest, kLongestGpuRestSeconds),
              &HistoryWatch::look_at_gpus);
      });
}

// A scheduler signals the ranks together with us, so where they stood must be known beforehand. It
// asks only once training has stopped and every rank is idle, as the asking can cut a sleep short.
void HistoryWatch::look_at_standstill() {
  if (!spec_.watch || attempt_.stopping() || stacks_.busy()) return;
  bool has_progressed = false;
  bool is_still = true;
  for (int i = 0; i < spec_.local_ranks && is_still; ++i) {
    const RankHistory rank = history_.progress_of(i, now());
    has_progressed = has_progressed || rank.step_age.has_value();
    is_still = std::min(rank.idle_for, rank.progress_age.value_or(rank.seconds)) >= *rank.patience;
  }
  is_still = is_still && has_progressed;
  if (std::exchange(stands_still_, is_still) == is_still) return;
  standstill_.clear();
  if (!is_still) return;
  auto ranks = attempt_.ranks().records();
  ranks.resize(std::min(ranks.size(), kStandstillStacks));
  stacks_.start(std::move(ranks), [this](std::vector<StackLook::Seen> seen) {
    for (StackLook::Seen& each : seen)
      standstill_[*each.rank.local_rank] = std::move(each.rank.snapshots);
  });
}

std::vector<LastSave> HistoryWatch::saves_at_end(const Evidence& evidence) const {
  std::vector<LastSave> saves;
  for (const History::Save& save : history_.saves()) {
    const auto rank = std::ranges::find(evidence.ranks, save.local_rank, &RankOutcome::local_rank);
    const double still_for = seen_alive_at_.at(save.local_rank) - save.grew_at;
    if (rank == evidence.ranks.end() ||
        still_for > (save.is_open ? kStuckSaveSeconds : kSavePauseSeconds))
      continue;
    // A rank that closed its file and then raised shows no sign of having been cut short.
    if (!save.is_open && rank->exit_code == 1 && !rank->stopped_by_launcher) continue;
    // A handler that has saved often ends by raising its signal again.
    const int signal = rank->signal.value_or(signal_in_status(rank->exit_code.value_or(0)));
    const bool was_handled =
        (signal == SIGTERM && rank->handles_sigterm) ||
        (rank->warning && rank->warning->handled && signal == rank->warning->signal);
    const bool was_killed = rank->unkillable || (signal != 0 && !was_handled);
    const SaveState state = !save.is_open                ? SaveState::closed
                            : was_killed && save.by_main ? SaveState::probably_cut
                                                         : SaveState::maybe_cut;
    saves.push_back({save.path, *rank->rank, settings_.attempt, false, state});
    if (rank->exit_code == 1)
      saves.back().writer_error = error_message_of(*rank, built_in_catalogue());
  }
  return saves;
}

void HistoryWatch::finish(Evidence evidence, bool succeeded, std::function<void(Evidence)> done) {
  for (os::Timer* timer : {&ranks_timer_, &node_timer_, &gpu_timer_}) timer->cancel();
  ranks_worker_.cancel();
  node_worker_.cancel();
  gpu_query_.reset();
  const auto stopped = attempt_.stopping_since().value_or(os::Clock::now());
  const double end = std::chrono::duration<double>(stopped - started_).count();
  for (RankOutcome& rank : evidence.ranks) {
    const int local_rank = *rank.local_rank;
    rank.history = history_.progress_of(local_rank, end);
    if (!succeeded) rank.history->use = history_.use_of(local_rank);
    const auto stood = standstill_.find(local_rank);
    const bool is_located = !rank.snapshots.empty() && !rank.snapshots[0].stack.empty();
    if ((attempt_.interrupted() || rank.warning) && stood != standstill_.end() && !is_located)
      rank.snapshots = stood->second;
  }
  NodeHistory& node = evidence.nodes.at(0).history = history_.of_node();
  if (spec_.progress_pattern && !attempt_.pattern_has_matched())
    node.unmatched_pattern = spec_.line.text(Flag::progress_pattern).value_or("");
  if (succeeded) return done(std::move(evidence));
  evidence.nodes[0].memory_bounds = read_memory_bounds(spec_.environment);
  auto saves = saves_at_end(evidence);
  files_.check_saves(
      std::move(saves), [this, evidence = std::move(evidence),
                         done = std::move(done)](std::vector<LastSave> checked) mutable {
        // Only the last attempt's evidence is printed.
        const auto cut = std::ranges::find_if(checked, [](const LastSave& save) {
          return !save.is_earlier && save.state >= SaveState::probably_cut;
        });
        if (cut != checked.end() && settings_.attempt < spec_.rendezvous.max_restarts &&
            !attempt_.interrupted())
          listener_.say(describe_cut_save(*cut));
        evidence.nodes[0].history.saves = std::move(checked);
        done(std::move(evidence));
      });
}

}  // namespace ddprun
