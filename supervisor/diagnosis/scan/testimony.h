// What a stream of output says about a failure, in bounded space.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "supervisor/diagnosis/catalogue/catalogue.h"
#include "supervisor/diagnosis/model/evidence.h"
#include "supervisor/diagnosis/scan/python_text.h"

namespace ddprun {

/// Whether the program could have gone on after printing something.
enum class Standing {
  handled,  // in a warning, or in a traceback that was logged as one
  logged,   // in a traceback that does not reach the top of the program
  plain,    // on a line of its own
  fatal,    // in an exception that nothing caught
};

/// A position in the output.
struct Moment {
  uint64_t line = 0;
  uint64_t chatter = 0;   // lines so far that had nothing to do with a failure
  uint64_t progress = 0;  // those among them that report a step of training
};

struct Clue {
  const Cause* cause = nullptr;
  Force force = Force::direct;
  Standing standing = Standing::plain;
  std::optional<ExceptionKind> exception;  // set for an exception that matched no pattern
  std::string quote;
  std::string place;      // the user's frame of its traceback
  int signal = 0;         // of the death that it reports
  int exit_code = 0;      // likewise
  std::string child;      // "DataLoader worker" or "child process", if that is who died
  bool reraised = false;  // another exception was raised while this one was being handled
  bool from_top = false;  // its traceback is known to reach the top of the program
  bool doubtful = false;  // of a kind that programs often print and survive, with no exit to show
  uint64_t episode = 0;   // counts the chains of tracebacks from 1
  uint64_t first_line = 0;
  uint64_t count = 1;
  Moment last_seen;
  uint64_t chatter_after = 0;
  uint64_t progress_after = 0;
};

inline bool is_failed_import(const Clue& clue) {
  return clue.cause->id == "missing-module" || clue.cause->id == "missing-library";
}

struct Testimony {
  std::vector<Clue> clues;
  std::vector<PythonFrame> stack;  // of the last traceback or dump, innermost first
  bool stack_is_dump = false;      // from faulthandler
  bool stack_is_fatal = false;     // from a traceback that nothing caught
  bool stack_is_last = false;      // next to nothing was printed after it
  std::string native_message;      // the last what() or failed assertion
  std::string last_line;           // of chatter
  bool spawns = false;             // torch.multiprocessing.spawn was seen
};

/// Reads a live rank's tails and error file, unless a log's reader has left a testimony.
Testimony testimony_of(const RankOutcome& rank);

/// The traceback that `@record` wrote to error.json, or nothing.
std::string traceback_in_error_file(std::string_view content);

/// For two streams of one process. `into` has the say on stack and last line.
void merge_testimony(Testimony& into, Testimony from);

}  // namespace ddprun
