#include "supervisor/diagnosis/scan/testimony.h"

#include <algorithm>

#include "supervisor/diagnosis/scan/lines.h"
#include "supervisor/diagnosis/scan/output_reader.h"

namespace ddprun {
namespace {

Testimony read_output(std::string_view output) {
  if (output.empty()) return {};
  PhraseScanner scanner(vocabulary().phrases);
  OutputReader reader;
  Moment now;
  LineSplitter lines([&](std::string_view line, bool continued) {
    reader.read(scan_line(scanner, continued ? Utterance{.text = line} : strip_prefixes(line)),
                now);
  });
  lines.feed(output);
  lines.finish();
  return std::move(reader).finish(now);
}

bool has_uncaught_exception(const Testimony& testimony) {
  return std::any_of(testimony.clues.begin(), testimony.clues.end(),
                     [](const Clue& clue) { return clue.from_top; });
}

}  // namespace

Testimony testimony_of(const RankOutcome& rank) {
  if (rank.testimony) return *rank.testimony;
  Testimony testimony = read_output(rank.stderr_tail);
  Testimony printed = read_output(rank.stdout_tail);
  for (Clue& clue : printed.clues) {
    // Python reports an uncaught exception on stderr, so the script itself printed this one.
    if (clue.episode == 0) continue;
    clue.standing = std::min(clue.standing, Standing::logged);
    clue.from_top = false;
  }
  merge_testimony(testimony, std::move(printed));
  if (!rank.error_file.empty() && !has_uncaught_exception(testimony)) {
    // @record writes the file only for an exception that leaves the main function.
    Testimony recorded = read_output(traceback_in_error_file(rank.error_file));
    for (Clue& clue : recorded.clues) {
      clue.standing = Standing::fatal;
      clue.from_top = true;
      clue.episode = UINT64_MAX;
    }
    merge_testimony(testimony, std::move(recorded));
  }
  return testimony;
}

void merge_testimony(Testimony& into, Testimony from) {
  constexpr size_t kMaxMergedClues = 64;
  const auto staleness = [](const Clue& clue) {
    return std::pair(!clue.from_top, clue.chatter_after);
  };
  for (Clue& clue : from.clues) {
    if (into.clues.size() < kMaxMergedClues) {
      into.clues.push_back(std::move(clue));
    } else if (const auto stalest = std::ranges::max_element(into.clues, {}, staleness);
               staleness(*stalest) > staleness(clue)) {
      *stalest = std::move(clue);
    }
  }
  if (into.stack.empty()) {
    into.stack = std::move(from.stack);
    into.stack_is_dump = from.stack_is_dump;
    into.stack_is_fatal = from.stack_is_fatal;
    into.stack_is_last = from.stack_is_last;
  }
  if (into.native_message.empty()) into.native_message = std::move(from.native_message);
  if (into.last_line.empty()) into.last_line = std::move(from.last_line);
  into.spawns |= from.spawns;
}

}  // namespace ddprun
