#include "supervisor/diagnosis/saved_log/log_reader.h"

#include <algorithm>
#include <climits>
#include <utility>

#include "supervisor/diagnosis/model/exit_status.h"
#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

constexpr uint64_t kStepsOfANewRun = 20;

void set_status(RankOutcome& rank, int status) {
  rank.exit_code = status >= 0 ? std::optional(status) : std::nullopt;
  rank.signal = status < 0 ? std::optional(-status) : std::nullopt;
}

/// "host      : gpu-07" in torchrun's summary.
std::string_view host_in_summary(std::string_view after_word) {
  constexpr size_t kMaxHostBytes = 255;
  if (!after_word.starts_with(' ')) return {};
  std::string_view rest = trim(after_word.substr(0, kMaxHostBytes));
  if (!scan::take(rest, ": ")) return {};
  return scan::leading(rest, [](char c) { return scan::is_word(c) || c == '-' || c == '.'; });
}

/// Whether the line reads the same whoever printed it, so that it needs no reader of its own.
bool is_ordinary_line(const ScannedLine& line, const PhraseIndex& index) {
  return !contains_any(line.own_text(), {"File ", "Error", "Exception"}) &&
         std::all_of(line.hits.begin(), line.hits.end(), [&](const PhraseHit& hit) {
           const Marker marker = index.terms[hit.phrase].marker;
           return marker == Marker::progress || marker == Marker::warning ||
                  marker == Marker::summary_host;
         });
}

bool reports_death(const Clue& clue) {
  return clue.handling != Handling::handled && clue.progress_after == 0 &&
         (clue.signal != 0 || clue.exit_code != 0 || clue.exception == ExceptionKind::wrapper ||
          (clue.kind == ClueKind::lost_peer && clue.from_top));
}

/// Ranks that outlive Ctrl-C go on to time out, waiting for those that did not.
void drop_timeouts_after_interrupt(Launch& launch) {
  uint64_t interrupted_at = UINT64_MAX;
  for (const auto& [source, output] : launch.outputs) {
    for (const Clue& clue : output.clues) {
      if (clue.cause->id == cause_id::kInterrupted && clue.progress_after == 0)
        interrupted_at = std::min(interrupted_at, clue.last_seen.line);
    }
  }
  for (auto& [source, output] : launch.outputs) {
    std::erase_if(output.clues, [&](const Clue& clue) {
      return clue.kind == ClueKind::timed_out && clue.first_line > interrupted_at;
    });
  }
}

}  // namespace

LogReader::LogReader(const Catalogue& catalogue) : index_(catalogue), scanner_(index_.phrases) {}

void LogReader::begin_file(std::optional<int> local_rank) {
  lines_.emplace([this](std::string_view text, bool continued) { read_line(text, continued); });
  unwrapper_.emplace([this](std::string_view text) { lines_->feed(text); });
  scanner_ = PhraseScanner(index_.phrases);
  file_source_ = local_rank ? Source{Source::Kind::local_rank, *local_rank} : Source();
  reported_at_.reset();
}

void LogReader::feed(std::string_view text) { unwrapper_->feed(text); }

void LogReader::end_file() {
  unwrapper_->finish();
  lines_->finish();
  end_launch();
  merge_launch(job_, std::exchange(earlier_launches_, {}));
}

void LogReader::read_line(std::string_view text, bool continued) {
  LogLine log_line = continued ? LogLine{.source = last_source_, .text = text, .continued = true}
                               : strip_prefixes(text);
  if (const auto part = printed_.read(log_line.text, index_.catalogue);
      part != PrintedReportReader::Part::none) {
    if (part == PrintedReportReader::Part::report) reported_at_ = now_;
    ++now_.line;
    return;
  }
  for (size_t cut; (cut = find_next_source(log_line)) != scan::kNowhere;) {
    const std::string_view rest = log_line.text.substr(cut);
    log_line.text = log_line.text.substr(0, cut);
    read_log_line(log_line);
    log_line = strip_prefixes(rest);
  }
  read_log_line(log_line);
}

/// With `@record`, torchrun's summary repeats each rank's traceback under that rank's entry.
void LogReader::follow_summary(LogLine& log_line) {
  const std::string_view bare = trim(log_line.text);
  if (bare.starts_with("traceback : Traceback")) {
    in_summary_traceback_ = summary_entry_.pid.has_value();
  } else if (in_summary_traceback_) {
    in_summary_traceback_ = scan::take(log_line.text, "  ");
  }
  if (!in_summary_traceback_) return;
  log_line.source = {Source::Kind::pid, summary_entry_.pid.value_or(0)};
  log_line.from_torch_hook = true;
}

void LogReader::read_log_line(LogLine log_line) {
  follow_summary(log_line);
  const ScannedLine line = scan_line(scanner_, log_line);
  Source source = log_line.source.kind == Source::Kind::unknown ? file_source_ : log_line.source;
  // Before 2.2, PyTorch's watchdog had no prefix but its own.
  if ((source.kind == Source::Kind::unknown || source.kind == Source::Kind::task) &&
      !line.hits.empty() && contains(line.own_text(), "] Watchdog caught")) {
    if (const auto rank = scan::number_after(line.own_text(), "[Rank "))
      source = {Source::Kind::rank, *rank};
  }
  if (log_line.task) {
    saw_later_task_ |= log_line.task > 0;
    labels_differ_from_ranks_ |=
        source.kind == Source::Kind::rank && source.number != log_line.task;
  }
  last_source_ = source;
  for (const PhraseHit& hit : line.hits) read_launcher_marker(line, hit);

  if (!readers_.contains(source) && (readers_.size() + job_.outputs.size() >= Launch::kMaxSources ||
                                     is_ordinary_line(line, index_))) {
    source = Source();
  }
  const bool is_brief =
      source != Source() && readers_.size() + job_.outputs.size() >= Launch::kFullSources;
  readers_
      .try_emplace(source, index_, OutputReader::Options{.is_shared = true, .is_brief = is_brief})
      .first->second.read(line, now_);
}

RankOutcome* LogReader::listed_rank(int pid) {
  // The line that reports the first failure has no host; the summary repeats it with one.
  const std::pair key(pid, summary_entry_.host);
  if (auto earlier = launch_.listed.extract({pid, ""})) {
    earlier.key() = key;
    launch_.listed.insert(std::move(earlier));
  }
  if (launch_.listed.size() >= Launch::kMaxListedRanks && !launch_.listed.contains(key))
    return nullptr;
  RankOutcome& rank = launch_.listed[key];
  rank.pid = pid;
  rank.host = summary_entry_.host;
  log_.shows_launcher = launch_.shows_death = true;
  return &rank;
}

void LogReader::read_launcher_marker(const ScannedLine& line, const PhraseHit& hit) {
  const Term& term = index_.terms[hit.phrase];
  const auto& [first, second, third] = hit.numbers;
  const bool shows_new_attempt =
      term.marker == Marker::progress || term.marker == Marker::success ||
      term.marker == Marker::traceback || term.marker == Marker::failed_rank;
  if (restarted_at_line_ && shows_new_attempt) {
    launch_.listed.clear();
    node_closed_at_.clear();
    closed_at_.reset();
    printed_ = {};
    launch_.shows_death = false;
    for (auto& [source, reader] : readers_) reader.forget_before(*restarted_at_line_);
    restarted_at_line_.reset();
  }
  switch (term.marker) {
    case Marker::failed_rank:
      closed_before_ = closed_at_;
      summary_entry_ = {};
      if (RankOutcome* rank = listed_rank(third)) {
        first_failed_pid_ = third;
        rank->local_rank = std::abs(second);
        set_status(*rank, first);
      }
      break;
    case Marker::summary_host:
      if (const auto host = host_in_summary(line.text.substr(hit.end)); !host.empty())
        summary_entry_ = {.host = std::string(host)};
      break;
    case Marker::summary_rank:
      summary_entry_.rank = std::abs(first);
      summary_entry_.local_rank = std::abs(second);
      break;
    case Marker::summary_status:
      note_summary_entry(second);
      if (RankOutcome* rank = listed_rank(second)) {
        summary_entry_.pid = second;
        rank->rank = std::exchange(summary_entry_.rank, std::nullopt);
        if (summary_entry_.local_rank)
          rank->local_rank = std::exchange(summary_entry_.local_rank, std::nullopt);
        set_status(*rank, first);
      }
      break;
    case Marker::summary_signal:
      if (RankOutcome* rank = listed_rank(second); rank && !rank->exit_code && !rank->signal)
        rank->signal = std::abs(first);
      break;
    case Marker::named_process:
      log_.counts_per_node = true;
      [[fallthrough]];
    case Marker::named_rank:
      launch_.shows_death = true;
      if (mpirun_has_ended_) closed_at_ = now_;
      if (launch_.named_ranks.size() < Launch::kMaxListedRanks)
        launch_.named_ranks.insert(std::abs(hit.numbers[hit.count - 1]));
      break;
    case Marker::job_ended:
      if (std::exchange(mpirun_has_ended_, true) && closed_at_)
        forget_run_before(closed_at_->line + 1);
      closed_at_ = now_;
      break;
    case Marker::stopping_rank:
      log_.shows_launcher = true;
      if (stopped_pids_.size() < Launch::kMaxListedRanks) stopped_pids_.insert(first);
      break;
    case Marker::none:
      if (term.pattern->kind != ClueKind::scheduler ||
          speaker_on_line(sighting_on(line, hit, *term.cause, term.pattern->phrase)) <
              Speaker::unnamed)
        break;
      stopped_by_scheduler_ = true;
      [[fallthrough]];
    case Marker::launcher_signal:
      if (!stopped_at_) stopped_at_ = now_;
      break;
    case Marker::progress:
      launch_.is_outlived |= closed_at_ && now_.progress >= closed_at_->progress + kStepsOfANewRun;
      // A requeued job appends to its log.
      if (reported_at_ && now_.progress >= reported_at_->progress + kStepsOfANewRun) {
        reported_at_.reset();
        printed_ = {};
      }
      if (stopped_at_ && now_.progress >= stopped_at_->progress + kStepsOfANewRun) {
        stopped_at_.reset();
        stopped_by_scheduler_ = false;
      }
      break;
    case Marker::tearing_down:
      if (!torn_down_at_line_) torn_down_at_line_ = now_.line + 1;
      break;
    case Marker::exit_status:
      saw_exit_status_ |= hit.numbers[hit.count - 1] != 0;
      break;
    case Marker::banner:
      // The nodes of one job print theirs before any of them has ended.
      if (saw_exit_status_ || stopped_at_ || launch_.shows_death) end_launch();
      break;
    case Marker::restart:
      restarted_at_line_ = now_.line;
      break;
    case Marker::launcher:
      log_.shows_launcher = true;
      break;
    case Marker::slurm:
      platform_ = Platform::slurm;
      break;
    case Marker::kubernetes:
      platform_ = Platform::kubernetes;
      break;
    default:
      break;
  }
}

void LogReader::note_summary_entry(int pid) {
  const RankOutcome& entry = summary_entry_;
  if (entry.rank && entry.local_rank && !entry.host.empty() &&
      node_closed_at_.size() < Launch::kMaxListedRanks) {
    const std::pair node(entry.host, *entry.rank - *entry.local_rank);
    const auto earlier = node_closed_at_.find(node);
    // The same summary can be in a log twice. In a container, two runs can have the same pids.
    if (earlier != node_closed_at_.end() && closed_before_ &&
        earlier->second <= closed_before_->line &&
        (!launch_.listed.contains({pid, entry.host}) || now_.progress > closed_before_->progress)) {
      forget_run_before(closed_before_->line + 1);
      node_closed_at_.clear();
    }
    node_closed_at_[node] = now_.line;
  }
  closed_at_ = now_;
}

void LogReader::forget_run_before(uint64_t line) {
  for (auto& [source, reader] : readers_) reader.forget_before(line);
  std::erase_if(launch_.listed, [](const auto& entry) { return !entry.second.host.empty(); });
  launch_.named_ranks.clear();
  launch_.replaces_earlier = true;
  launch_.is_outlived = false;
  if (torn_down_at_line_ <= line) torn_down_at_line_.reset();
  if (stopped_at_ && stopped_at_->line <= line) {
    stopped_at_.reset();
    stopped_by_scheduler_ = false;
  }
}

/// Two more signs of a later run: an error of a program's own after ddprun's report, and training
/// up to a stop after an error that ended a program before its first step.
void LogReader::forget_runs_that_nothing_closed() {
  uint64_t ended_at = 0;
  for (const auto& [source, output] : launch_.outputs) {
    for (const Clue& clue : output.clues) {
      if (!clue.is_own_uncaught_error()) continue;
      if (reported_at_ && clue.last_seen.line > reported_at_->line) {
        ended_at = std::max(ended_at, reported_at_->line);
        printed_ = {};
      } else if (stopped_at_ && source.kind != Source::Kind::rank && launch_.listed.empty() &&
                 !saw_exit_status_ && clue.last_seen.progress == launched_at_.progress &&
                 stopped_at_->progress > launched_at_.progress) {
        ended_at = std::max(ended_at, clue.last_seen.line);
      }
    }
  }
  if (ended_at == 0) return;
  launch_.replaces_earlier = true;
  for (auto& [source, output] : launch_.outputs)
    std::erase_if(output.clues, [&](const Clue& clue) { return clue.last_seen.line <= ended_at; });
}

/// A task of srun is a rank only if nothing inside it starts ranks. One task alone may well do so.
bool LogReader::are_tasks_ranks() const {
  return !log_.shows_launcher && !log_.counts_per_node && !labels_differ_from_ranks_ &&
         saw_later_task_;
}

bool LogReader::follows_from_stop(const Clue& clue, bool some_rank_exited) const {
  if (torn_down_at_line_ && clue.first_line > *torn_down_at_line_ &&
      (clue.kind == ClueKind::stop || clue.cause->id == cause_id::kUnexplainedSigkill ||
       clue.cause->id == cause_id::kKilledExternally)) {
    return true;
  }
  if (!stopped_at_ || clue.first_line <= stopped_at_->line + 1) return false;
  // One node's failure gets the others stopped, and their output may reach the log first.
  if (clue.is_own_uncaught_error() && some_rank_exited && !stopped_by_scheduler_) return false;
  return !clue.has(kStopsJob) && clue.kind != ClueKind::decisive;
}

void LogReader::end_launch() {
  const auto exited = [](const auto& entry) { return entry.second.exit_code > 0; };
  const bool some_rank_exited =
      std::ranges::any_of(launch_.listed, exited) || std::ranges::any_of(job_.listed, exited);
  for (auto& [source, reader] : readers_) {
    OutputClues output = std::move(reader).finish(now_);
    std::erase_if(output.clues,
                  [&](const Clue& clue) { return follows_from_stop(clue, some_rank_exited); });
    for (Clue& clue : output.clues) {
      // Ray and vLLM name a worker by its pid, and log the error that ends it.
      if (source.kind == Source::Kind::pid && clue.handling == Handling::logged && clue.frame &&
          clue.progress_after == 0 && clue.last_seen.line >= output.last_line_number) {
        clue.handling = Handling::fatal;
        clue.unproven = true;
      }
      const bool ended_a_worker = clue.traceback && clue.traceback->in_worker;
      clue.may_be_optional = clue.cause->is_failed_import && !ended_a_worker && !clue.from_top &&
                             clue.kind != ClueKind::fatal &&
                             (clue.handling != Handling::fatal || !clue.frame);
    }
    launch_.shows_death |= std::any_of(output.clues.begin(), output.clues.end(), reports_death);
    launch_.outputs[source] = std::move(output);
  }
  forget_runs_that_nothing_closed();
  drop_timeouts_after_interrupt(launch_);
  append_launch(earlier_launches_, std::exchange(launch_, {}), index_.catalogue,
                {.other_lines = now_.other_lines - launched_at_.other_lines,
                 .progress = now_.progress - launched_at_.progress});
  launched_at_ = now_;
  readers_.clear();
  stopped_at_.reset();
  saw_exit_status_ = stopped_by_scheduler_ = in_summary_traceback_ = false;
  torn_down_at_line_.reset();
  restarted_at_line_.reset();
  closed_at_ = closed_before_ = std::nullopt;
  node_closed_at_.clear();
  mpirun_has_ended_ = false;
}

/// Matches the sources of output with the ranks that the launchers listed.
Evidence LogReader::finish() && {
  using Kind = Source::Kind;
  log_.printed_verdict = printed_.verdict;
  log_.shows_death = job_.shows_death;
  log_.replaces_earlier = job_.replaces_earlier;
  log_.is_outlived = job_.is_outlived;
  const std::optional<int> first_rank = first_rank_of_only_node(job_);
  Evidence evidence{.nodes = {{.platform = platform_}}, .saved_log = log_};
  std::vector<RankOutcome>& ranks = evidence.ranks;
  const bool some_failed =
      std::any_of(job_.listed.begin(), job_.listed.end(),
                  [](const auto& entry) { return entry.second.signal != SIGTERM; });
  constexpr size_t kAmbiguous = SIZE_MAX;  // as a local rank is, among several nodes
  std::map<Source, size_t> places;
  for (auto& [key, rank] : job_.listed) {
    const bool by_our_signal = rank.signal == SIGTERM || rank.signal == SIGKILL;
    rank.stopped_by_launcher =
        (by_our_signal && stopped_pids_.contains(*rank.pid)) ||
        (rank.signal == SIGTERM && some_failed && rank.pid != first_failed_pid_);
    for (const auto& [kind, number] : {std::pair(Kind::rank, rank.rank),
                                       {Kind::local_rank, rank.local_rank},
                                       {Kind::pid, rank.pid}}) {
      if (number && !places.try_emplace({kind, *number}, ranks.size()).second)
        places[{kind, *number}] = kAmbiguous;
    }
    ranks.push_back(std::move(rank));
  }

  // With torchrun inside it, mpirun's ranks are nodes.
  for (const int rank : log_.shows_launcher ? std::set<int>() : job_.named_ranks) {
    places[{Kind::rank, rank}] = ranks.size();
    ranks.push_back({.rank = rank});
  }

  std::map<size_t, OutputClues> by_place;
  for (auto& [source, output] : job_.outputs) {
    std::optional<int> number;
    if (source.kind == Kind::rank || (source.kind == Kind::task && are_tasks_ranks()))
      number = source.number;
    if (source.kind == Kind::local_rank && first_rank && source.number <= INT_MAX - *first_rank)
      number = *first_rank + source.number;
    const Source known_as = number ? Source{Kind::rank, *number} : source;
    const auto listed = places.find(known_as);
    size_t place = listed == places.end() ? kAmbiguous : listed->second;
    if (place == kAmbiguous) {
      place = ranks.size();
      RankOutcome& rank = ranks.emplace_back();
      rank.rank = number;
      if (number) places.try_emplace(known_as, place);
      if (source.kind == Kind::local_rank) rank.local_rank = source.number;
    }
    // Without a launcher, what mp.spawn starts are the ranks themselves.
    for (Clue& clue : output.clues) {
      if (!log_.shows_launcher && clue.child == Child::process) clue.child = Child::none;
    }
    merge_clues(by_place[place], std::move(output));
  }
  for (auto& [place, output] : by_place)
    ranks[place].output = std::make_shared<OutputClues>(std::move(output));
  return evidence;
}

}  // namespace ddprun
