// What a stream of output says about a failure, in bounded space.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/diagnosis/model/evidence.h"
#include "supervisor/diagnosis/scan/phrase_index.h"
#include "supervisor/diagnosis/scan/python_text.h"

namespace ddprun {

/// Whether the program could have gone on after printing something.
enum class Handling {
  handled,  // in a warning, or in a traceback that was logged as one
  logged,   // in a traceback that does not reach the top of the program
  plain,    // on a line of its own
  fatal,    // in an exception that nothing caught
};

/// Which process died, if not the rank itself.
enum class Child { none, loader_worker, process };

struct Position {
  uint64_t line = 0;
  uint64_t other_lines = 0;  // lines so far that had nothing to do with a failure
  uint64_t progress = 0;     // those among them that report a step of training
};

struct Raised {
  std::string message;               // from the exception's name on, with its further lines
  std::optional<PythonFrame> frame;  // the user's
  std::string source;                // that frame's line of code
};

/// A chain or group of exceptions, in the order printed.
struct Traceback {
  std::vector<Raised> exceptions;
  std::vector<std::string> lines;
  bool is_group = false;
  bool in_worker = false;  // it ended a thread or a child process
};

struct Clue {
  const Cause* cause = nullptr;
  ClueKind kind = ClueKind::direct;
  Handling handling = Handling::plain;
  std::optional<ExceptionKind> exception;  // set for an exception that matched no pattern
  std::string quote;
  std::optional<PythonFrame> frame;  // the user's, in its traceback
  int signal = 0;                    // of the death that it reports
  int exit_code = 0;                 // likewise
  Child child = Child::none;
  std::shared_ptr<const Traceback> traceback;
  size_t link = 0;               // its place in `traceback->exceptions`
  bool in_message = false;       // of that exception, and not merely printed after it
  bool unproven = false;         // nothing shows that its library printed it
  bool reraised = false;         // another exception was raised while this one was being handled
  bool from_top = false;         // its traceback is known to reach the top of the program
  bool may_be_optional = false;  // a failed import in a log, with no exit to show
  uint64_t chain = 0;            // counts the chains of tracebacks from 1
  uint64_t first_line = 0;
  uint64_t count = 1;
  Position last_seen;
  uint64_t other_lines_after = 0;
  uint64_t progress_after = 0;

  /// All of its exception's message, or else its line.
  const std::string& message() const {
    return in_message ? traceback->exceptions[link].message : quote;
  }

  /// Whether its kind has any of these `ClueTrait`s.
  bool has(unsigned traits) const { return (row_of(kind).traits & traits) != 0; }

  /// An error that ended the program and that no other process brought on.
  bool is_own_uncaught_error() const {
    return from_top && has(kOwnError) &&
           exception.value_or(ExceptionKind::clear) == ExceptionKind::clear;
  }
};

struct OutputClues {
  std::vector<Clue> clues;
  std::vector<PythonFrame> stack;              // of the last traceback or dump, innermost first
  bool stack_is_dump = false;                  // from faulthandler
  bool stack_is_fatal = false;                 // from a traceback that nothing caught
  bool stack_is_last = false;                  // next to nothing was printed after it
  std::string native_message;                  // the last what() or failed assertion
  std::string last_line;                       // that had nothing to do with a failure
  std::vector<std::string> lines_before_last;  // a few, since the last step of training
  std::string nccl_warning;                    // the last
  uint64_t last_line_number = 0;
  bool spawns = false;  // torch.multiprocessing.spawn was seen
};

/// Reads a live rank's tails and error file, unless a log's reader has left its clues.
OutputClues clues_of(const RankOutcome& rank, const PhraseIndex& index);

/// For two streams of one process. The stack and last line of `into` win.
void merge_clues(OutputClues& into, OutputClues from);

}  // namespace ddprun
