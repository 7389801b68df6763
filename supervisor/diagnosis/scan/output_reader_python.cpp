// The part of OutputReader that follows tracebacks and stack dumps.
#include <utility>

#include "supervisor/diagnosis/scan/output_reader.h"
#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

constexpr size_t kMaxDumpFrames = 40;

}  // namespace

bool OutputReader::is_source_code(std::string_view text, bool after_frame) const {
  if (text.size() > kShortLineBytes) return false;
  const std::string_view bare = scan::trimmed(text);
  if (bare.starts_with("│") || bare.starts_with("raise ") || bare.starts_with("assert "))
    return true;
  if (bare.find_first_not_of("^~ ") == scan::kNowhere) return true;
  // Interleaving can put anything after an indent, so frames and exceptions still count.
  return (after_frame || (episode_ && episode_->awaits_exception())) && dump_ == Dump::none &&
         text.starts_with("    ") &&
         !scan::contains_any(bare, {"File \"", "Error: ", "Traceback ("});
}

/// Python prints the line that issued a warning after its text, which may be several lines long.
void OutputReader::end_python_warning(const Moment& now) {
  for (Clue& clue : testimony_.clues) {
    const bool in_warning =
        clue.last_seen.line + kMessageLines >= now.line && clue.standing == Standing::plain;
    if (in_warning && (clue.force == Force::suggestive || clue.force == Force::direct))
      clue.standing = Standing::handled;
  }
}

void OutputReader::read_python(LineState& state, size_t from, size_t to) {
  const std::string_view line = state.line.text.substr(0, to);
  std::string_view rest = line.substr(from);
  while (!rest.empty()) {
    const size_t at = line.size() - rest.size();
    const bool may_be_custom = at == state.line.start && episode_ && episode_->awaits_exception() &&
                               episode_->has_frames();
    const std::string_view before_frame = scan::trimmed(rest.substr(0, rest.find("File \"", 1)));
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
  chatter_at_stack_ = state.now.chatter;
  if (dump_ != Dump::none) {
    if (dump_ == Dump::collecting && testimony_.stack.size() < kMaxDumpFrames) {
      testimony_.stack.push_back(std::move(frame));
    }
    return;
  }
  if (episode_ && episode_->expects_link()) {
    episode_->start_link();
  } else if (!episode_ || !episode_->awaits_exception()) {
    close_episode();
    episode_.emplace(/*has_header=*/false, /*handled=*/false);
  }
  episode_->add_frame(std::move(frame));
}

void OutputReader::read_exception(LineState& state, size_t at) {
  const ScannedLine& line = state.line;
  const bool expected = episode_ && (episode_->awaits_exception() || episode_->expects_link());
  if (!expected) {
    // In the middle of a line it may be a mere mention, as in "caught ValueError: ...".
    const bool starts_line = scan::trimmed(line.text.substr(line.start, at - line.start)).empty();
    if (state.handled && !starts_line) return;
    close_episode();
    episode_.emplace(/*has_header=*/!starts_line && line.own_text().size() <= kShortLineBytes,
                     state.handled);
    if (starts_line && line.from_torch_hook) episode_->mark_uncaught();
  } else if (episode_->expects_link()) {
    episode_->start_link();
  }
  Clue clue{.cause = find_cause("python-exception"),
            .quote = quote_from(line.text, at),
            .first_line = state.now.line,
            .last_seen = state.now};
  clue.exception = kind_of_exception(clue.quote);
  message_follows_ = clue.quote.ends_with(':') || !scan::contains(clue.quote, ":");
  // Ctrl-C can also land in the clean-up that follows an uncaught exception.
  const bool interrupted = clue.quote.starts_with("KeyboardInterrupt");
  const bool in_clean_up =
      interrupted && testimony_.stack_is_fatal && episode_->standing() != Standing::fatal;
  if (episode_->has_frames() && clue.exception != ExceptionKind::wrapper && !in_clean_up) {
    testimony_.stack = interrupted ? episode_->stack_before_handler() : episode_->stack();
    testimony_.stack_is_dump = false;
    testimony_.stack_is_fatal = episode_->standing() == Standing::fatal;
  }
  episode_->add_exception(std::move(clue));
  lines_since_exception_ = 0;
  state.exception_at = at;
  state.eventful = true;
  state.handled = false;
}

void OutputReader::start_traceback(const LineState& state) {
  dump_ = Dump::none;
  if (episode_ && episode_->expects_link()) {
    episode_->start_link();
  } else {
    close_episode();
    episode_.emplace(/*has_header=*/true, after_warning_ || state.handled);
  }
  // Rich draws its box from sys.excepthook.
  const bool boxed = scan::contains(state.line.own_text(), "─");
  if (std::exchange(next_is_uncaught_, false) || state.line.from_torch_hook || boxed)
    episode_->mark_uncaught();
}

void OutputReader::close_episode() {
  if (!episode_) return;
  ++episodes_;
  for (Clue& clue : std::move(*episode_).conclude()) {
    clue.episode = episodes_;
    keep(std::move(clue));
  }
  episode_.reset();
}

}  // namespace ddprun
