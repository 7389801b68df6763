// Turns the lines of one source into clues.
#pragma once

#include <optional>

#include "supervisor/diagnosis/scan/clues.h"
#include "supervisor/diagnosis/scan/prefixes.h"
#include "supervisor/diagnosis/scan/speaker.h"
#include "supervisor/diagnosis/scan/traceback_chain.h"

namespace ddprun {

inline constexpr size_t kQuoteBytes = 320;
inline constexpr size_t kShortLineBytes = 600;  // a longer one may be many lines run together

/// As much of `text` from `begin` as a report quotes.
std::string quote_from(std::string_view text, size_t begin);

/// A line without its prefixes, and the phrases found in it.
struct ScannedLine {
  std::string_view text;  // see PhraseScanner::text
  size_t start = 0;
  const std::vector<PhraseHit>& hits;
  bool from_torch_hook = false;
  bool continued = false;

  std::string_view own_text() const { return text.substr(start); }
};

/// A hit on a line that is no exception's.
Sighting sighting_on(const ScannedLine& line, const PhraseHit& hit, const Cause& cause,
                     std::string_view phrase);

ScannedLine scan_line(PhraseScanner& scanner, const LogLine& log_line);

class OutputReader {
 public:
  struct Options {
    bool is_shared = false;  // by several processes, whose lines may interleave
    bool is_brief = false;   // one of thousands, so it keeps little
  };

  OutputReader(const PhraseIndex& index, Options options) : index_(index), options_(options) {}

  /// `now` is shared by the sources of one stream; each line moves it on.
  void read(const ScannedLine& line, Position& now);
  void forget_before(uint64_t line);
  OutputClues finish(const Position& now) &&;

 private:
  static constexpr int kMessageLines = 6;  // how far lines after an exception are taken with it
  static constexpr int kLongMessageLines = 60;  // while they are known to be its message

  /// What is known so far about the line being read.
  struct LineState {
    const ScannedLine& line;
    const Position& now;
    bool handled = false;  // inside a warning
    bool eventful = false;
    bool progress = false;
    bool lists_modules = false;
    bool in_message = false;  // it goes on with the last exception's
    std::optional<size_t> exception_at;
  };

  void read_line(const ScannedLine& line, Position& now);
  bool continues_message(const ScannedLine& line) const;
  void open_chain(bool has_header, bool handled);
  void read_pattern(LineState& state, const PhraseHit& hit, const Cause& cause,
                    const Pattern& pattern);
  bool is_source_code(std::string_view text, bool after_frame) const;
  void end_python_warning(const Position& now);
  void read_python(LineState& state, size_t from, size_t to);
  void read_frame(PythonFrame frame, const LineState& state);
  void read_exception(LineState& state, size_t at);
  void start_traceback(const LineState& state);
  void close_chain();

  void read_marker(LineState& state, Marker marker, const PhraseHit& hit);
  void read_death(LineState& state, const PhraseHit& hit, int signal, Child child);
  void add_clue(LineState& state, const PhraseHit& hit, Clue clue);
  void keep(Clue clue);

  const PhraseIndex& index_;
  Options options_;
  OutputClues output_;
  std::optional<TracebackChain> chain_;
  uint64_t chains_ = 0;
  int lines_since_exception_ = 0;
  bool message_follows_ = false;  // the exception's line stopped at a colon
  bool after_frame_ = false;
  bool after_warning_ = false;
  bool next_is_uncaught_ = false;
  bool next_is_workers_ = false;
  bool message_is_open_ = false;   // no line has come since the exception that was not its message
  bool has_hooks_prefix_ = false;  // the exception's line had
  bool last_was_progress_ = false;
  enum class Dump { none, collecting, skipping } dump_ = Dump::none;
  bool has_crashed_thread_ = false;
  bool dumped_by_abort_ = false;
  uint64_t other_lines_at_stack_ = 0;
};

}  // namespace ddprun
