// One traceback, or a chain of them, with the messages that came with it.
#pragma once

#include <vector>

#include "supervisor/diagnosis/scan/clues.h"

namespace ddprun {

class TracebackChain {
 public:
  /// `handled` is for a traceback that the line before it introduced as a warning. Of its text,
  /// about `max_bytes` are kept.
  TracebackChain(bool has_header, bool handled, size_t max_bytes)
      : has_header_(has_header), handled_(handled), max_bytes_(max_bytes) {}

  /// The next traceback was raised from the last one.
  void expect_link() { expects_link_ = true; }
  bool expects_link() const { return expects_link_; }
  void start_link();

  void add_frame(PythonFrame frame);
  void mark_uncaught() {
    from_top_ = true;
    handled_ = false;
  }
  void mark_worker() { text_.in_worker = true; }
  void mark_group() { text_.is_group = true; }
  bool is_group() const { return text_.is_group; }
  void add_source(std::string_view code);
  void add_exception(Clue exception, std::string_view message);
  void extend_message(std::string_view line);
  const std::string& message() const { return text_.exceptions.back().message; }

  /// Keeps a line for `Traceback::lines`. Of too many, those in the middle go.
  void add_line(std::string_view line);

  /// `in_headline` if it is on the exception's own line, and so says what that exception is.
  void add_clue(Clue clue, bool in_headline, const Catalogue& catalogue);

  bool awaits_exception() const { return !raised_; }
  Handling handling() const;
  bool has_frames() const { return !frames_.empty(); }

  const std::vector<PythonFrame>& frames() const { return frames_; }

  /// Of the latest traceback, innermost first.
  std::vector<PythonFrame> stack() const { return {frames_.rbegin(), frames_.rend()}; }

  /// Where the program stood, if the latest exception only cut short a library's handler of the
  /// one before. Otherwise the same as `stack`.
  std::vector<PythonFrame> stack_before_handler() const;

  /// The clues that say what the chain as a whole was about.
  std::vector<Clue> conclude(const Catalogue& catalogue) &&;

 private:
  struct Link {
    Clue exception;
    bool recognised = false;  // a pattern matched its headline
    std::vector<Clue> clues;
  };

  bool has_header_;
  bool handled_;
  size_t max_bytes_;
  bool from_top_ = false;
  bool raised_ = false;
  bool expects_link_ = false;
  std::vector<PythonFrame> frames_;          // outermost first
  std::vector<PythonFrame> handled_frames_;  // of the traceback before
  std::vector<Link> links_;
  Traceback text_;  // with one exception for each link
  std::string source_;
  bool wants_source_ = false;
  size_t line_bytes_ = 0;
  std::optional<size_t> gap_;  // where lines were left out
};

}  // namespace ddprun
