#include "supervisor/diagnosis/scan/output_reader.h"

#include <algorithm>
#include <utility>

#include "supervisor/diagnosis/model/signals.h"
#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

constexpr size_t kMaxClues = 32;
constexpr size_t kMaxAlikeClues = 4;

/// The line, or in a long one the part that starts shortly before the hit.
std::string quote_around(const ScannedLine& line, const PhraseHit& hit,
                         std::optional<size_t> exception) {
  constexpr size_t kLead = 120;
  const size_t begin = exception.value_or(std::min(line.start, hit.begin));
  return quote_from(line.text, hit.begin < begin + kLead ? std::min(begin, hit.begin) : hit.begin);
}

bool holds_any(std::string_view text, std::string_view choices) {
  while (!choices.empty()) {
    const std::string_view choice = choices.substr(0, choices.find('|'));
    if (scan::contains(text, choice)) return true;
    choices.remove_prefix(std::min(choices.size(), choice.size() + 1));
  }
  return false;
}

bool is_ruled_out(const ScannedLine& line, const PhraseHit& hit, const Pattern& pattern) {
  constexpr size_t kContext = 200;
  const size_t from =
      std::max(std::min(line.start, hit.begin), hit.begin - std::min(hit.begin, kContext));
  // A gap in a phrase must not reach into the launcher's message that comes next.
  return holds_any(line.text.substr(from, hit.end - from + kContext), pattern.unless) ||
         holds_any(line.text.substr(hit.begin, hit.end - hit.begin),
                   "(exitcode|sigkill_handler|Command '[|Container rank|Traceback (most");
}

/// PyTorch's native warnings start with "[W socket.cpp:426]" or "[W623 15:37:01".
bool is_glog_warning(std::string_view text) {
  return text.size() > 2 && text.size() <= kShortLineBytes &&
         (text.starts_with("[W") || text.starts_with("[I")) &&
         (text[2] == ' ' || scan::is_digit(text[2]));
}

/// These cannot be shrugged off, even where a logger calls them warnings.
bool survives_warning(Force force) {
  return force == Force::stop || force == Force::scheduler || force == Force::waiting ||
         force == Force::timed_out || force >= Force::sticky;
}

}  // namespace

std::string quote_from(std::string_view text, size_t begin) {
  return std::string(scan::trimmed(text.substr(begin, kQuoteBytes)));
}

ScannedLine scan_line(PhraseScanner& scanner, const Utterance& utterance) {
  const std::vector<PhraseHit>& hits = scanner.scan(utterance.text);
  return {scanner.text(), scanner.line_start(), hits, utterance.from_torch_hook};
}

void OutputReader::read(const ScannedLine& line, Moment& now) {
  ++now.line;
  const std::string_view text = line.own_text();
  if (is_source_code(text, std::exchange(after_frame_, false))) return;
  if (episode_ && !episode_->awaits_exception() && ++lines_since_exception_ > kMessageLines)
    close_episode();

  if (scan::trimmed(text).starts_with("warn(") ||
      scan::trimmed(text).starts_with("warnings.warn(")) {
    end_python_warning(now);
  }

  LineState state{line, now, is_glog_warning(text)};
  const std::vector<Term>& terms = vocabulary().terms;
  if (text.size() <= kShortLineBytes && !episode_) {
    for (const PhraseHit& hit : line.hits)
      state.handled |= terms[hit.phrase].marker == Marker::recovery;
  }
  // A flattened line holds many messages, so it is read in order, a traceback at a time.
  size_t python_from = line.start;
  const auto read_python_before = [&](size_t hit_index) {
    size_t to = line.text.size();
    for (size_t i = hit_index; i < line.hits.size() && to == line.text.size(); ++i) {
      const Marker marker = terms[line.hits[i].phrase].marker;
      if (marker == Marker::traceback || marker == Marker::chained || marker == Marker::warning) {
        to = std::max(python_from, line.hits[i].begin);
      }
    }
    read_python(state, std::exchange(python_from, to), to);
  };
  read_python_before(0);
  for (size_t i = 0; i < line.hits.size(); ++i) {
    const PhraseHit& hit = line.hits[i];
    const Term& term = terms[hit.phrase];
    if (term.marker != Marker::none) {
      read_marker(state, term.marker, hit);
      if (hit.begin >= python_from || hit.begin < line.start) read_python_before(i + 1);
      continue;
    }
    if (state.lists_modules && term.pattern->force == Force::background) continue;
    const bool is_mention = state.handled && line.text.substr(0, hit.begin).ends_with('"') &&
                            line.text.substr(hit.end).starts_with('"');
    if (!is_mention && !is_ruled_out(line, hit, *term.pattern))
      add_clue(state, hit, {.cause = term.cause, .force = term.pattern->force});
  }

  // A warning from native code cannot be what introduces a Python traceback.
  after_warning_ = state.handled && !is_glog_warning(text);
  if (state.eventful || state.handled ||
      (episode_ && episode_->awaits_exception() && !state.progress))
    return;
  if (episode_ && !episode_->expects_link() && state.progress) close_episode();
  dump_ = Dump::none;
  ++now.chatter;
  now.progress += state.progress;
  testimony_.last_line.assign(scan::trimmed(text.substr(0, kQuoteBytes)));
}

void OutputReader::read_marker(LineState& state, Marker marker, const PhraseHit& hit) {
  const std::string_view text = state.line.text;
  switch (marker) {
    case Marker::traceback:
      start_traceback(state);
      state.handled = false;
      break;
    case Marker::chained:
      if (episode_) episode_->expect_link();
      break;
    case Marker::uncaught:
      next_is_uncaught_ = true;
      break;
    case Marker::warning:
      state.handled |= !state.exception_at || hit.begin > *state.exception_at + kQuoteBytes;
      return;
    case Marker::progress:
      state.progress = true;
      return;
    case Marker::dump_thread: {
      // The main thread comes last. A crash is the current thread's, but SIGABRT from outside
      // lands on any thread.
      close_episode();
      const bool current = scan::contains(state.line.own_text(), "Current thread");
      dump_ = has_crashed_thread_ ? Dump::skipping : Dump::collecting;
      has_crashed_thread_ |= current && !dumped_by_abort_;
      if (dump_ == Dump::collecting) testimony_.stack.clear();
      testimony_.stack_is_dump = true;
      break;
    }
    case Marker::native_message:
      testimony_.native_message = quote_around(state.line, hit, std::nullopt);
      break;
    case Marker::spawn:
      testimony_.spawns = true;
      break;
    case Marker::signal_name: {
      const int signal = signal_named(text.substr(hit.begin), hit.end - hit.begin);
      has_crashed_thread_ = false;
      dumped_by_abort_ = signal == kSigAbrt;
      return read_death(state, hit, signal, "");
    }
    case Marker::worker_signal:
      return read_death(state, hit, signal_named(text.substr(hit.end)), "DataLoader worker");
    case Marker::child_signal:
      return read_death(state, hit, signal_named(text.substr(hit.end)), "child process");
    case Marker::launcher_signal: {
      const int signal = hit.count > 0 ? hit.numbers[0] : signal_named(text.substr(hit.begin));
      return add_clue(state, hit,
                      {.cause = &cause_of_signal(signal), .force = Force::stop, .signal = signal});
    }
    case Marker::module_list:
      state.lists_modules = true;
      break;
    case Marker::negative_status:
      // torchrun's summary also lists the ranks that it stopped itself.
      if (hit.numbers[0] >= 0 || text.substr(hit.end).starts_with(" (pid")) return;
      [[fallthrough]];
    case Marker::exit_status: {
      const int status = hit.numbers[hit.count - 1];
      if (const int signal = signal_in_status(status)) return read_death(state, hit, signal, "");
      if (status <= 0) return;
      return add_clue(
          state, hit,
          {.cause = find_cause("nonzero-exit"), .force = Force::faint, .exit_code = status});
    }
    case Marker::xid:
      if (!reports_hardware_xid(text.substr(hit.begin, kQuoteBytes))) return;
      return add_clue(state, hit,
                      {.cause = find_cause("gpu-hardware-fault"), .force = Force::decisive});
    case Marker::vgpu_ready:
      std::erase_if(testimony_.clues,
                    [](const Clue& clue) { return clue.cause->id == "vgpu-lock"; });
      break;
    case Marker::noise:
    case Marker::tearing_down:
    case Marker::failed_rank:
    case Marker::summary_rank:
    case Marker::summary_status:
      break;
    default:
      return;
  }
  state.eventful = true;
}

void OutputReader::read_death(LineState& state, const PhraseHit& hit, int signal,
                              std::string_view child) {
  if (signal == 0) return;
  // Launchers stop ranks with SIGTERM, and SIGABRT ends most failures that have a better name.
  const bool telling =
      signal == kSigKill || (is_crash_signal(signal) && (signal != kSigAbrt || !child.empty()));
  Force force = telling ? Force::signal : child.empty() ? Force::faint : Force::wrapper;
  // A closing terminal signals the whole group, and under nohup only the workers may die of it.
  if (signal == kSigHup && !child.empty()) force = Force::stop;
  add_clue(state, hit,
           {.cause = &cause_of_signal(signal),
            .force = force,
            .signal = signal,
            .child = std::string(child)});
}

void OutputReader::add_clue(LineState& state, const PhraseHit& hit, Clue clue) {
  state.eventful = true;
  clue.quote = quote_around(state.line, hit, state.exception_at);
  clue.first_line = state.now.line;
  clue.last_seen = state.now;
  if (state.handled && !survives_warning(clue.force) && clue.force != Force::lost_peer) {
    clue.standing = Standing::handled;
  } else if (episode_ && !episode_->awaits_exception() && clue.force > Force::waiting &&
             (state.exception_at || !(state.handled || survives_warning(clue.force)))) {
    const bool wrapped =
        lines_since_exception_ == 1 && (hit.begin < state.line.start || message_follows_);
    return episode_->add_clue(std::move(clue), state.exception_at || wrapped);
  } else if (clue.force == Force::fatal || scan::contains(clue.quote, "what():")) {
    clue.standing = Standing::fatal;
  }
  keep(std::move(clue));
}

/// Of clues that are alike, the first few and the latest are kept.
void OutputReader::keep(Clue clue) {
  std::vector<Clue>& clues = testimony_.clues;
  size_t alike = 0;
  auto latest_alike = clues.end();
  for (auto kept = clues.begin(); kept != clues.end(); ++kept) {
    if (kept->cause != clue.cause || kept->force != clue.force || kept->standing != clue.standing ||
        kept->exception != clue.exception) {
      continue;
    }
    if (kept->quote == clue.quote || clue.force == Force::waiting) {
      kept->count += kept->last_seen.line != clue.last_seen.line;
      kept->last_seen = clue.last_seen;
      kept->episode = clue.episode;
      kept->from_top |= clue.from_top;
      return;
    }
    ++alike;
    latest_alike = kept;
  }
  if (alike == kMaxAlikeClues) {
    clues.erase(latest_alike);
  } else if (clues.size() == kMaxClues) {
    clues.erase(std::min_element(clues.begin(), clues.end(), [](const Clue& a, const Clue& b) {
      return std::pair(a.last_seen.progress, a.standing) <
             std::pair(b.last_seen.progress, b.standing);
    }));
  }
  clues.push_back(std::move(clue));
}

void OutputReader::forget_before(uint64_t line) {
  close_episode();
  std::erase_if(testimony_.clues, [&](const Clue& clue) { return clue.last_seen.line <= line; });
}

Testimony OutputReader::finish(const Moment& now) && {
  const bool cut_short = episode_ && episode_->awaits_exception() && episode_->has_frames();
  if (cut_short && episode_->standing() != Standing::handled) {
    keep({.cause = find_cause("unknown"),
          .force = Force::faint,
          .quote = "the output ends in the middle of a traceback",
          .first_line = now.line,
          .last_seen = now});
  }
  close_episode();
  for (Clue& clue : testimony_.clues) {
    clue.chatter_after = now.chatter - clue.last_seen.chatter;
    clue.progress_after = now.progress - clue.last_seen.progress;
  }
  testimony_.stack_is_last = now.chatter - chatter_at_stack_ <= kMessageLines;
  return std::move(testimony_);
}

}  // namespace ddprun
