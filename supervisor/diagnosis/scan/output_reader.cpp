#include "supervisor/diagnosis/scan/output_reader.h"

#include <algorithm>
#include <utility>

#include "supervisor/diagnosis/model/exit_status.h"
#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

constexpr size_t kMaxClues = 32;
constexpr size_t kMaxBriefClues = 6;
constexpr size_t kMaxAlikeClues = 4;
constexpr size_t kTracebackBytes = 32 << 10;
constexpr size_t kBriefTracebackBytes = 2 << 10;
constexpr size_t kLinesBeforeLast = 4;
constexpr size_t kMaxDumpFrames = 40;

/// The line, or in a long one the part that starts shortly before the hit.
std::string quote_around(const ScannedLine& line, const PhraseHit& hit,
                         std::optional<size_t> exception) {
  constexpr size_t kLead = 120;
  const size_t begin = exception.value_or(std::min(line.start, hit.begin));
  return quote_from(line.text, hit.begin < begin + kLead ? std::min(begin, hit.begin) : hit.begin);
}

bool is_ruled_out(const ScannedLine& line, const PhraseHit& hit, const Pattern& pattern) {
  constexpr size_t kContext = 200;
  const size_t from =
      std::max(std::min(line.start, hit.begin), hit.begin - std::min(hit.begin, kContext));
  const std::string_view around = line.text.substr(from, hit.end - from + kContext);
  // Where newlines were lost, a gap must not reach into the launcher's next message.
  return std::ranges::any_of(pattern.unless, [&](auto text) { return contains(around, text); }) ||
         contains_any(
             line.text.substr(hit.begin, hit.end - hit.begin),
             {"(exitcode", "sigkill_handler", "Command '[", "Container rank", "Traceback (most"});
}

/// PyTorch's native warnings start with "[W socket.cpp:426]" or "[W623 15:37:01".
bool is_glog_warning(std::string_view text) {
  return text.size() > 2 && text.size() <= kShortLineBytes &&
         (text.starts_with("[W") || text.starts_with("[I")) &&
         (text[2] == ' ' || scan::is_digit(text[2]));
}

/// A logger's or a launcher's: "[E101 ...", "W0101 ...", "ERROR:root:...", a rule, a progress bar.
bool looks_logged(std::string_view text) {
  const std::string_view after_level =
      text.substr(std::min<size_t>(text.size(), 1 + text.starts_with('[')));
  const bool is_glog = after_level.size() < text.size() &&
                       contains("EWIF", text.substr(text.starts_with('['), 1)) &&
                       (scan::leading_digits(after_level).size() >= 3 ||
                        (text[0] == '[' && after_level.starts_with(' ')));
  return is_glog ||
         contains_any(text.substr(0, 40), {"ERROR", "WARNING", "INFO", "=====", "-----", "%|",
                                           "terminate called", "srun: ", "slurmstepd"});
}

}  // namespace

Sighting sighting_on(const ScannedLine& line, const PhraseHit& hit, const Cause& cause,
                     std::string_view phrase) {
  const size_t start = std::min(line.start, hit.begin);
  return {cause, phrase, line.text.substr(start, hit.begin - start),
          line.text.substr(hit.begin, hit.end - hit.begin)};
}

std::string quote_from(std::string_view text, size_t begin) {
  return std::string(trim(scan::start_of(text.substr(begin), kQuoteBytes)));
}

ScannedLine scan_line(PhraseScanner& scanner, const LogLine& log_line) {
  const std::vector<PhraseHit>& hits = scanner.scan(log_line.text);
  return {scanner.text(), scanner.line_start(), hits, log_line.from_torch_hook, log_line.continued};
}

// Python draws an exception group with a margin of "|" and "+", and rules between its members.
void OutputReader::read(const ScannedLine& line, Position& now) {
  ++now.line;
  const std::string_view text = line.own_text();
  const std::string_view bare = chain_ && chain_->is_group() ? trim(text) : "";
  if (bare.starts_with('+') && contains(bare, "--------")) {
    if (bare.find_first_of("0123456789") != scan::kNowhere) chain_->expect_link();
    lines_since_exception_ = 0;
    return chain_->add_line(text);
  }
  ScannedLine inner = line;
  if (bare.starts_with("| ")) inner.start += text.find('|') + 2;
  if (bare != "|") read_line(inner, now);
}

bool OutputReader::continues_message(const ScannedLine& line) const {
  if (!chain_ || chain_->awaits_exception() || chain_->expects_link() || !message_is_open_)
    return false;
  const std::string_view text = line.own_text();
  if (line.continued) return true;
  if (has_hooks_prefix_ != line.from_torch_hook || looks_logged(text) || contains(text, "File \""))
    return false;
  for (const PhraseHit& hit : line.hits) {
    const Term& term = index_.terms[hit.phrase];
    if (term.marker == Marker::traceback || term.marker == Marker::chained) return false;
    const bool is_prose =
        term.pattern ? term.pattern->kind != ClueKind::signal
                     : term.marker == Marker::noise || term.marker == Marker::summary_host ||
                           term.marker == Marker::recovery || term.marker == Marker::native_message;
    // PyTorch's prefix shows that the line is the exception's, whatever words it has.
    if (!is_prose && !line.from_torch_hook) return false;
  }
  if (line.from_torch_hook) return true;
  if (find_exception(text, 0, false) == 0u) return false;
  return !options_.is_shared || text.starts_with('\t') ||
         (!text.starts_with("    ") &&
          (text.starts_with(' ') || chain_->message().ends_with(':'))) ||
         text.starts_with("nccl") || text.starts_with("Last error:");
}

void OutputReader::read_line(const ScannedLine& line, Position& now) {
  const std::string_view text = line.own_text();
  const bool after_frame = std::exchange(after_frame_, false);
  if (is_source_code(text, after_frame)) {
    if (!chain_ || !chain_->awaits_exception()) return;
    if (after_frame && text.starts_with(' ')) chain_->add_source(text);
    return chain_->add_line(text);
  }
  const bool in_message = message_is_open_ = continues_message(line);
  if (in_message) {
    const auto is_noise = [&](const PhraseHit& hit) {
      return index_.terms[hit.phrase].marker == Marker::noise;
    };
    const bool is_boilerplate =
        std::ranges::any_of(line.hits, is_noise) && !contains(text, "Last error:");
    if (!is_boilerplate && !line.continued) chain_->extend_message(trim(text));
  }
  if (chain_ && !chain_->awaits_exception() &&
      ++lines_since_exception_ > (in_message ? kLongMessageLines : kMessageLines))
    close_chain();

  if (trim(text).starts_with("warn(") || trim(text).starts_with("warnings.warn(")) {
    end_python_warning(now);
  }

  LineState state{.line = line,
                  .now = now,
                  .handled = is_glog_warning(text),
                  .in_message = in_message && chain_};
  const std::vector<Term>& terms = index_.terms;
  if (text.size() <= kShortLineBytes && !chain_) {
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
    if (state.lists_modules && term.pattern->kind == ClueKind::background) continue;
    const bool is_mention = state.handled && line.text.substr(0, hit.begin).ends_with('"') &&
                            line.text.substr(hit.end).starts_with('"');
    if (!is_mention && !is_ruled_out(line, hit, *term.pattern))
      read_pattern(state, hit, *term.cause, *term.pattern);
  }
  if (chain_ && !line.continued &&
      (state.in_message || state.exception_at || chain_->expects_link() ||
       (chain_->awaits_exception() && state.eventful)))
    chain_->add_line(text);

  // A warning from native code cannot be what introduces a Python traceback.
  after_warning_ = state.handled && !is_glog_warning(text);
  if (state.eventful || state.handled || (chain_ && chain_->awaits_exception() && !state.progress))
    return;
  if (chain_ && !chain_->expects_link() && state.progress) close_chain();
  dump_ = Dump::none;
  ++now.other_lines;
  now.progress += state.progress;
  output_.last_line_number = now.line;
  std::vector<std::string>& before = output_.lines_before_last;
  if (std::exchange(last_was_progress_, state.progress) || state.progress || options_.is_shared) {
    before.clear();
  } else if (!output_.last_line.empty()) {
    if (before.size() == kLinesBeforeLast) before.erase(before.begin());
    before.push_back(output_.last_line);
  }
  output_.last_line.assign(trim(scan::start_of(text, kQuoteBytes)));
}

void OutputReader::read_pattern(LineState& state, const PhraseHit& hit, const Cause& cause,
                                const Pattern& pattern) {
  Sighting seen = sighting_on(state.line, hit, cause, pattern.phrase);
  Clue clue{.cause = &cause, .kind = pattern.kind};
  Speaker speaker = speaker_on_line(seen);
  if (state.exception_at && *state.exception_at <= hit.begin && chain_) {
    seen.lead = state.line.text.substr(*state.exception_at, hit.begin - *state.exception_at);
    speaker = speaker_in_exception(seen, chain_->frames());
    // Other programs lose connections too, and such a rank is no victim.
    if (speaker == Speaker::anyone && clue.kind == ClueKind::lost_peer &&
        seen.lead.size() < kQuoteBytes)
      return;
  } else if (state.in_message && chain_ && !chain_->awaits_exception() &&
             clue.has(kOwnError | kConcernsPeer | kStopsJob)) {
    const std::string_view message = chain_->message();
    if (const size_t at = message.rfind(seen.matched);
        at != scan::kNowhere && message.find(':') < at) {
      seen.lead = message.substr(0, at);
      const Speaker raiser = speaker_in_exception(seen, chain_->frames());
      // Without PyTorch's prefix, the line may as well be a library's own that came next.
      speaker = speaker == Speaker::library && !state.line.from_torch_hook
                    ? std::max(raiser, Speaker::unnamed)
                    : raiser;
    }
  }
  if (speaker == Speaker::data) return;
  clue.unproven = speaker != Speaker::library;
  if (speaker == Speaker::anyone && (clue.has(kCanConfirm) || clue.kind == ClueKind::scheduler))
    clue.kind = ClueKind::suggestive;
  add_clue(state, hit, std::move(clue));
}

void OutputReader::read_marker(LineState& state, Marker marker, const PhraseHit& hit) {
  const std::string_view text = state.line.text;
  switch (marker) {
    case Marker::traceback:
      start_traceback(state);
      state.handled = false;
      break;
    case Marker::chained:
      if (chain_) chain_->expect_link();
      break;
    case Marker::uncaught:
      next_is_uncaught_ = true;
      break;
    case Marker::worker:
      next_is_workers_ = true;
      break;
    case Marker::nccl_warning:
      output_.nccl_warning = quote_from(text, hit.begin);
      break;
    case Marker::warning:
      state.handled |= !state.exception_at || hit.begin > *state.exception_at + kQuoteBytes;
      return;
    case Marker::progress:
      // Slurm has steps too.
      state.progress |= !contains_any(state.line.own_text(), {"srun: ", "slurmstepd", "*** STEP"});
      return;
    case Marker::dump_thread: {
      // The main thread comes last. A crash is the current thread's, but SIGABRT from outside
      // lands on any thread.
      close_chain();
      const bool current = contains(state.line.own_text(), "Current thread");
      dump_ = has_crashed_thread_ ? Dump::skipping : Dump::collecting;
      has_crashed_thread_ |= current && !dumped_by_abort_;
      if (dump_ == Dump::collecting) output_.stack.clear();
      output_.stack_is_dump = true;
      break;
    }
    case Marker::native_message:
      output_.native_message = quote_around(state.line, hit, std::nullopt);
      break;
    case Marker::spawn:
      output_.spawns = true;
      break;
    case Marker::signal_name: {
      const int signal = signal_named(text.substr(hit.begin), hit.end - hit.begin);
      has_crashed_thread_ = false;
      dumped_by_abort_ = signal == SIGABRT;
      return read_death(state, hit, signal, Child::none);
    }
    case Marker::worker_signal:
      return read_death(state, hit, signal_named(text.substr(hit.end)), Child::loader_worker);
    case Marker::child_signal:
      return read_death(state, hit, signal_named(text.substr(hit.end)), Child::process);
    case Marker::launcher_signal: {
      const int signal =
          hit.count > 0 ? hit.numbers[hit.count - 1] : signal_named(text.substr(hit.begin));
      return add_clue(
          state, hit,
          {.cause = &index_.catalogue.of_signal(signal), .kind = ClueKind::stop, .signal = signal});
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
      if (const int signal = signal_in_status(status))
        return read_death(state, hit, signal, Child::none);
      if (status <= 0) return;
      return add_clue(state, hit,
                      {.cause = &index_.catalogue.at(cause_id::kNonzeroExit),
                       .kind = ClueKind::faint,
                       .exit_code = status});
    }
    case Marker::xid:
      if (!reports_hardware_xid(text.substr(hit.begin, kQuoteBytes))) return;
      return read_pattern(state, hit, index_.catalogue.at(cause_id::kGpuHardwareFault),
                          {"NVRM: Xid", ClueKind::decisive});
    case Marker::vgpu_ready:
      std::erase_if(output_.clues,
                    [](const Clue& clue) { return clue.cause->id == cause_id::kVgpuLock; });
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

void OutputReader::read_death(LineState& state, const PhraseHit& hit, int signal, Child child) {
  if (signal == 0) return;
  // Launchers stop ranks with SIGTERM, and SIGABRT ends most failures that have a better name.
  const bool telling =
      signal == SIGKILL || (is_crash_signal(signal) && (signal != SIGABRT || child != Child::none));
  ClueKind kind = telling                ? ClueKind::signal
                  : child == Child::none ? ClueKind::faint
                                         : ClueKind::wrapper;
  // A closing terminal signals the whole group, and under nohup only the workers may die of it.
  if (signal == SIGHUP && child != Child::none) kind = ClueKind::stop;
  add_clue(state, hit,
           {.cause = &index_.catalogue.of_signal(signal),
            .kind = kind,
            .signal = signal,
            .child = child});
}

void OutputReader::add_clue(LineState& state, const PhraseHit& hit, Clue clue) {
  state.eventful = true;
  clue.quote = quote_around(state.line, hit, state.exception_at);
  clue.first_line = state.now.line;
  clue.last_seen = state.now;
  if (state.handled && !clue.has(kSurvivesWarning) && clue.kind != ClueKind::lost_peer) {
    clue.handling = Handling::handled;
  } else if (chain_ && !chain_->awaits_exception() && clue.has(kShowsFailure) &&
             (state.exception_at || !(state.handled || clue.has(kSurvivesWarning)))) {
    const bool wrapped =
        lines_since_exception_ == 1 && (hit.begin < state.line.start || message_follows_);
    clue.in_message = state.exception_at || state.in_message;
    return chain_->add_clue(std::move(clue), state.exception_at || wrapped, index_.catalogue);
  } else if (clue.kind == ClueKind::fatal || contains(clue.quote, "what():")) {
    clue.handling = Handling::fatal;
  }
  keep(std::move(clue));
}

/// Of clues that are alike, the first few and the latest are kept.
void OutputReader::keep(Clue clue) {
  std::vector<Clue>& clues = output_.clues;
  size_t alike = 0;
  auto latest_alike = clues.end();
  for (auto kept = clues.begin(); kept != clues.end(); ++kept) {
    if (kept->cause != clue.cause || kept->kind != clue.kind || kept->handling != clue.handling ||
        kept->exception != clue.exception) {
      continue;
    }
    if (kept->quote == clue.quote || clue.kind == ClueKind::waiting) {
      kept->count += kept->last_seen.line != clue.last_seen.line;
      kept->last_seen = clue.last_seen;
      kept->chain = clue.chain;
      kept->from_top |= clue.from_top;
      kept->unproven &= clue.unproven;
      return;
    }
    ++alike;
    latest_alike = kept;
  }
  if (alike == kMaxAlikeClues) {
    clues.erase(latest_alike);
  } else if (clues.size() == (options_.is_brief ? kMaxBriefClues : kMaxClues)) {
    clues.erase(std::min_element(clues.begin(), clues.end(), [](const Clue& a, const Clue& b) {
      return std::pair(a.last_seen.progress, a.handling) <
             std::pair(b.last_seen.progress, b.handling);
    }));
  }
  clues.push_back(std::move(clue));
}

void OutputReader::forget_before(uint64_t line) {
  close_chain();
  std::erase_if(output_.clues, [&](const Clue& clue) { return clue.last_seen.line <= line; });
}

OutputClues OutputReader::finish(const Position& now) && {
  const bool cut_short = chain_ && chain_->awaits_exception() && chain_->has_frames();
  if (cut_short && chain_->handling() != Handling::handled) {
    keep({.cause = &index_.catalogue.at(cause_id::kUnknown),
          .kind = ClueKind::faint,
          .quote = "the output ends in the middle of a traceback",
          .first_line = now.line,
          .last_seen = now});
  }
  close_chain();
  for (Clue& clue : output_.clues) {
    clue.other_lines_after = now.other_lines - clue.last_seen.other_lines;
    clue.progress_after = now.progress - clue.last_seen.progress;
  }
  output_.stack_is_last = now.other_lines - other_lines_at_stack_ <= kMessageLines;
  return std::move(output_);
}

bool OutputReader::is_source_code(std::string_view text, bool after_frame) const {
  if (text.size() > kShortLineBytes) return false;
  const std::string_view bare = trim(text);
  if (bare.starts_with("│") || bare.starts_with("raise ") || bare.starts_with("assert "))
    return true;
  if (bare.find_first_not_of("^~ ") == scan::kNowhere) return true;
  // Interleaving can put anything after an indent, so frames and exceptions still count.
  return (after_frame || (chain_ && chain_->awaits_exception())) && dump_ == Dump::none &&
         text.starts_with("    ") && !contains_any(bare, {"File \"", "Error: ", "Traceback ("});
}

/// Python prints the line that issued a warning after its text, which may be several lines long.
void OutputReader::end_python_warning(const Position& now) {
  for (Clue& clue : output_.clues) {
    const bool in_warning =
        clue.last_seen.line + kMessageLines >= now.line && clue.handling == Handling::plain;
    if (in_warning && (clue.kind == ClueKind::suggestive || clue.kind == ClueKind::direct))
      clue.handling = Handling::handled;
  }
}

void OutputReader::read_python(LineState& state, size_t from, size_t to) {
  const std::string_view line = state.line.text.substr(0, to);
  std::string_view rest = line.substr(from);
  while (!rest.empty()) {
    const size_t at = line.size() - rest.size();
    const bool may_be_custom =
        at == state.line.start && chain_ && chain_->awaits_exception() && chain_->has_frames();
    const std::string_view before_frame = trim(rest.substr(0, rest.find("File \"", 1)));
    const size_t indent = before_frame.empty() ? 0 : before_frame.data() - rest.data();
    if (const auto found = find_exception(before_frame, 0, may_be_custom && indent == 0)) {
      read_exception(state, at + indent + *found);
    }
    std::optional<PythonFrame> frame = take_frame(rest);
    if (!frame) return;
    read_frame(std::move(*frame), state);
    state.eventful = true;
    after_frame_ = true;
  }
}

void OutputReader::read_frame(PythonFrame frame, const LineState& state) {
  other_lines_at_stack_ = state.now.other_lines;
  if (dump_ != Dump::none) {
    if (dump_ == Dump::collecting && output_.stack.size() < kMaxDumpFrames) {
      output_.stack.push_back(std::move(frame));
    }
    return;
  }
  if (chain_ && chain_->expects_link()) {
    chain_->start_link();
  } else if (!chain_ || !chain_->awaits_exception()) {
    open_chain(/*has_header=*/false, /*handled=*/false);
  }
  chain_->add_frame(std::move(frame));
}

void OutputReader::read_exception(LineState& state, size_t at) {
  const ScannedLine& line = state.line;
  const bool expected = chain_ && (chain_->awaits_exception() || chain_->expects_link());
  if (!expected) {
    // In the middle of a line it may be a mere mention, as in "caught ValueError: ...".
    const bool starts_line = trim(line.text.substr(line.start, at - line.start)).empty();
    if (state.handled && !starts_line) return;
    open_chain(/*has_header=*/!starts_line && line.own_text().size() <= kShortLineBytes,
               state.handled);
    if (starts_line && line.from_torch_hook) chain_->mark_uncaught();
  } else if (chain_->expects_link()) {
    chain_->start_link();
  }
  Clue clue{.cause = &index_.catalogue.at(cause_id::kPythonException),
            .quote = quote_from(line.text, at),
            .first_line = state.now.line,
            .last_seen = state.now};
  clue.exception = kind_of_exception(clue.quote);
  message_follows_ = clue.quote.ends_with(':') || !contains(clue.quote, ":");
  // Ctrl-C can also land in the clean-up that follows an uncaught exception.
  const bool interrupted = clue.quote.starts_with("KeyboardInterrupt");
  const bool in_clean_up =
      interrupted && output_.stack_is_fatal && chain_->handling() != Handling::fatal;
  if (chain_->has_frames() && clue.exception != ExceptionKind::wrapper && !in_clean_up) {
    output_.stack = interrupted ? chain_->stack_before_handler() : chain_->stack();
    output_.stack_is_dump = false;
    output_.stack_is_fatal = chain_->handling() == Handling::fatal;
  }
  chain_->add_exception(std::move(clue), trim(line.text.substr(at)));
  message_is_open_ = true;
  has_hooks_prefix_ = line.from_torch_hook;
  lines_since_exception_ = 0;
  state.exception_at = at;
  state.eventful = true;
  state.handled = false;
}

void OutputReader::start_traceback(const LineState& state) {
  dump_ = Dump::none;
  if (chain_ && chain_->expects_link()) {
    chain_->start_link();
  } else {
    open_chain(/*has_header=*/true, after_warning_ || state.handled);
  }
  if (contains(state.line.own_text(), "Exception Group Traceback")) chain_->mark_group();
  if (std::exchange(next_is_workers_, false)) chain_->mark_worker();
  // Rich draws its box from sys.excepthook.
  const bool boxed = contains(state.line.own_text(), "─");
  if (std::exchange(next_is_uncaught_, false) || state.line.from_torch_hook || boxed)
    chain_->mark_uncaught();
}

void OutputReader::open_chain(bool has_header, bool handled) {
  close_chain();
  chain_.emplace(has_header, handled, options_.is_brief ? kBriefTracebackBytes : kTracebackBytes);
}

void OutputReader::close_chain() {
  if (!chain_) return;
  ++chains_;
  for (Clue& clue : std::move(*chain_).conclude(index_.catalogue)) {
    clue.chain = chains_;
    keep(std::move(clue));
  }
  chain_.reset();
}

}  // namespace ddprun
