#include "supervisor/diagnosis/saved_log/log_reader.h"

#include <algorithm>
#include <utility>

#include "supervisor/diagnosis/model/signals.h"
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
  std::string_view rest = scan::trimmed(after_word.substr(0, kMaxHostBytes));
  if (!scan::take(rest, ": ")) return {};
  return scan::leading(rest, [](char c) { return scan::is_word(c) || c == '-' || c == '.'; });
}

/// Whether the line reads the same whoever printed it, so that it needs no reader of its own.
bool is_idle_talk(const ScannedLine& line) {
  return !scan::contains_any(line.own_text(), {"File ", "Error", "Exception"}) &&
         std::all_of(line.hits.begin(), line.hits.end(), [](const PhraseHit& hit) {
           const Marker marker = vocabulary().terms[hit.phrase].marker;
           return marker == Marker::progress || marker == Marker::warning ||
                  marker == Marker::summary_host;
         });
}

bool reports_death(const Clue& clue) {
  return clue.standing != Standing::handled && clue.progress_after == 0 &&
         (clue.signal != 0 || clue.exit_code != 0 || clue.exception == ExceptionKind::wrapper);
}

/// Ranks that outlive Ctrl-C go on to time out, waiting for those that did not.
void drop_timeouts_after_interrupt(Launch& launch) {
  uint64_t interrupted_at = UINT64_MAX;
  for (const auto& [speaker, testimony] : launch.testimonies) {
    for (const Clue& clue : testimony.clues) {
      if (clue.cause == &cause_of_signal(kSigInt) && clue.progress_after == 0)
        interrupted_at = std::min(interrupted_at, clue.last_seen.line);
    }
  }
  for (auto& [speaker, testimony] : launch.testimonies) {
    std::erase_if(testimony.clues, [&](const Clue& clue) {
      return clue.force == Force::timed_out && clue.first_line > interrupted_at;
    });
  }
}

}  // namespace

LogReader::LogReader() : scanner_(vocabulary().phrases) {}

void LogReader::begin_file(std::optional<int> local_rank) {
  lines_.emplace([this](std::string_view text, bool continued) { read_line(text, continued); });
  scanner_ = PhraseScanner(vocabulary().phrases);
  file_speaker_ = local_rank ? Speaker{Speaker::Kind::local_rank, *local_rank} : Speaker();
  reported_at_.reset();
}

void LogReader::feed(std::string_view bytes) { lines_->feed(bytes); }

void LogReader::end_file() {
  lines_->finish();
  saw_binary_ |= lines_->looks_binary();
  end_launch();
  merge_launch(job_, std::exchange(earlier_launches_, {}));
}

void LogReader::read_line(std::string_view text, bool continued) {
  Utterance utterance = continued ? Utterance{last_speaker_, text} : strip_prefixes(text);
  if (const auto part = printed_.read(utterance.text); part != PrintedReportReader::Part::none) {
    if (part == PrintedReportReader::Part::report) reported_at_ = now_;
    ++now_.line;
    return;
  }
  for (size_t cut; (cut = find_next_speaker(utterance)) != scan::kNowhere;) {
    const std::string_view rest = utterance.text.substr(cut);
    utterance.text = utterance.text.substr(0, cut);
    read_utterance(utterance);
    utterance = strip_prefixes(rest);
  }
  read_utterance(utterance);
}

/// With `@record`, torchrun's summary repeats each rank's traceback under that rank's entry.
void LogReader::follow_summary(Utterance& utterance) {
  const std::string_view bare = scan::trimmed(utterance.text);
  if (bare.starts_with("traceback : Traceback")) {
    in_summary_traceback_ = summary_entry_.pid.has_value();
  } else if (in_summary_traceback_) {
    in_summary_traceback_ = scan::take(utterance.text, "  ");
  }
  if (!in_summary_traceback_) return;
  utterance.speaker = {Speaker::Kind::pid, summary_entry_.pid.value_or(0)};
  utterance.from_torch_hook = true;
}

void LogReader::read_utterance(Utterance utterance) {
  follow_summary(utterance);
  const ScannedLine line = scan_line(scanner_, utterance);
  Speaker speaker =
      utterance.speaker.kind == Speaker::Kind::unknown ? file_speaker_ : utterance.speaker;
  last_speaker_ = speaker;
  for (const PhraseHit& hit : line.hits) read_launcher_marker(line, hit);

  if (!readers_.contains(speaker) &&
      (readers_.size() + job_.testimonies.size() >= Launch::kMaxSpeakers || is_idle_talk(line))) {
    speaker = Speaker();
  }
  readers_[speaker].read(line, now_);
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
  const Term& term = vocabulary().terms[hit.phrase];
  const auto& [first, second, third] = hit.numbers;
  const bool shows_new_attempt =
      term.marker == Marker::progress || term.marker == Marker::success ||
      term.marker == Marker::traceback || term.marker == Marker::failed_rank;
  if (restarted_at_line_ && shows_new_attempt) {
    launch_.listed.clear();
    printed_ = {};
    launch_.shows_death = false;
    for (auto& [speaker, reader] : readers_) reader.forget_before(*restarted_at_line_);
    restarted_at_line_.reset();
  }
  switch (term.marker) {
    case Marker::failed_rank:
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
      if (launch_.named_ranks.size() < Launch::kMaxListedRanks)
        launch_.named_ranks.insert(std::abs(hit.numbers[hit.count - 1]));
      break;
    case Marker::stopping_rank:
      log_.shows_launcher = true;
      if (stopped_pids_.size() < Launch::kMaxListedRanks) stopped_pids_.insert(first);
      break;
    case Marker::none:
      if (term.pattern->force != Force::scheduler) break;
      stopped_by_scheduler_ = true;
      [[fallthrough]];
    case Marker::launcher_signal:
      if (!stopped_at_) stopped_at_ = now_;
      break;
    case Marker::progress:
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

bool LogReader::follows_from_stop(const Clue& clue, bool some_rank_exited) const {
  if (torn_down_at_line_ && clue.first_line > *torn_down_at_line_ &&
      (clue.force == Force::stop || clue.cause == &cause_of_signal(kSigKill) ||
       clue.cause == &cause_of_signal(kSigTerm))) {
    return true;
  }
  if (!stopped_at_ || clue.first_line <= stopped_at_->line + 1) return false;
  // One node's failure gets the others stopped, and their output may reach the log first.
  const bool is_own_error = clue.from_top && clue.force >= Force::suggestive &&
                            clue.exception.value_or(ExceptionKind::clear) == ExceptionKind::clear;
  if (is_own_error && some_rank_exited && !stopped_by_scheduler_) return false;
  return clue.force != Force::stop && clue.force != Force::scheduler &&
         clue.force != Force::decisive;
}

void LogReader::end_launch() {
  const auto exited = [](const auto& entry) { return entry.second.exit_code > 0; };
  const bool some_rank_exited =
      std::ranges::any_of(launch_.listed, exited) || std::ranges::any_of(job_.listed, exited);
  for (auto& [speaker, reader] : readers_) {
    Testimony testimony = std::move(reader).finish(now_);
    std::erase_if(testimony.clues,
                  [&](const Clue& clue) { return follows_from_stop(clue, some_rank_exited); });
    for (Clue& clue : testimony.clues) {
      clue.doubtful = is_failed_import(clue) && !clue.from_top && clue.force != Force::fatal &&
                      (clue.standing != Standing::fatal || clue.place.empty());
    }
    launch_.shows_death |=
        std::any_of(testimony.clues.begin(), testimony.clues.end(), reports_death);
    launch_.testimonies[speaker] = std::move(testimony);
  }
  drop_timeouts_after_interrupt(launch_);
  append_launch(earlier_launches_, std::exchange(launch_, {}),
                {.chatter = now_.chatter - launched_at_.chatter,
                 .progress = now_.progress - launched_at_.progress});
  launched_at_ = now_;
  readers_.clear();
  stopped_at_.reset();
  saw_exit_status_ = stopped_by_scheduler_ = in_summary_traceback_ = false;
  torn_down_at_line_.reset();
  restarted_at_line_.reset();
}

}  // namespace ddprun
