// One traceback, or a chain of them, with the messages that came with it.
#pragma once

#include <vector>

#include "supervisor/diagnosis/scan/clues.h"

namespace ddprun {

class TracebackChain {
 public:
  /// `handled` is for a traceback that the line before it introduced as a warning.
  TracebackChain(bool has_header, bool handled) : has_header_(has_header), handled_(handled) {}

  /// The next traceback was raised from the last one.
  void expect_link() { expects_link_ = true; }
  bool expects_link() const { return expects_link_; }
  void start_link();

  void add_frame(PythonFrame frame);
  void mark_uncaught() {
    from_top_ = true;
    handled_ = false;
  }
  void add_exception(Clue exception);

  /// `in_headline` if it is on the exception's own line, and so says what that exception is.
  void add_clue(Clue clue, bool in_headline, const Catalogue& catalogue);

  bool awaits_exception() const { return !raised_; }
  Handling handling() const;
  bool has_frames() const { return !frames_.empty(); }

  /// Of the latest traceback, innermost first.
  std::vector<PythonFrame> stack() const { return {frames_.rbegin(), frames_.rend()}; }

  /// Where the program stood, if the latest exception only cut short a library's handler of the
  /// one before. Otherwise the same as `stack`.
  std::vector<PythonFrame> stack_before_handler() const;

  /// The clues that say what the chain as a whole was about.
  std::vector<Clue> conclude() &&;

 private:
  struct Link {
    Clue exception;
    bool recognised = false;  // a pattern matched its headline
    std::vector<Clue> clues;
  };

  bool has_header_;
  bool handled_;
  bool from_top_ = false;
  bool raised_ = false;
  bool expects_link_ = false;
  std::vector<PythonFrame> frames_;          // outermost first
  std::vector<PythonFrame> handled_frames_;  // of the traceback before
  std::vector<Link> links_;
};

}  // namespace ddprun
