#include "supervisor/diagnosis/scan/clues.h"

#include <algorithm>

#include "supervisor/base/json.h"
#include "supervisor/diagnosis/scan/lines.h"
#include "supervisor/diagnosis/scan/output_reader.h"

namespace ddprun {
namespace {

OutputClues read_output(std::string_view output, const PhraseIndex& index) {
  if (output.empty()) return {};
  PhraseScanner scanner(index.phrases);
  OutputReader reader(index, {});
  Position now;
  LineSplitter lines([&](std::string_view line, bool continued) {
    reader.read(scan_line(scanner, continued ? LogLine{.text = line, .continued = true}
                                             : strip_prefixes(line)),
                now);
  });
  lines.feed(output);
  lines.finish();
  return std::move(reader).finish(now);
}

/// The traceback that `@record` wrote to error.json, or nothing.
std::string traceback_in_error_file(std::string_view content) {
  const codec::Json json = codec::parse(content);
  if (!json.is_object() || !json.contains("message")) return "";
  const codec::Json* found = &json["message"];
  if (found->contains("extraInfo") && (*found)["extraInfo"].contains("py_callstack")) {
    found = &(*found)["extraInfo"]["py_callstack"];
  } else if (found->contains("message")) {
    found = &(*found)["message"];
  }
  return found->is_string() ? found->get<std::string>() : "";
}

}  // namespace

OutputClues clues_of(const RankOutcome& rank, const PhraseIndex& index) {
  if (rank.output) return *rank.output;
  OutputClues output = read_output(rank.stderr_tail, index);
  OutputClues printed = read_output(rank.stdout_tail, index);
  for (Clue& clue : printed.clues) {
    // Python reports an uncaught exception on stderr, so the script itself printed this one.
    if (clue.chain == 0) continue;
    clue.handling = std::min(clue.handling, Handling::logged);
    clue.from_top = false;
  }
  merge_clues(output, std::move(printed));
  if (!rank.error_file.empty() && std::ranges::none_of(output.clues, &Clue::from_top)) {
    // @record writes the file only for an exception that leaves the main function.
    OutputClues recorded = read_output(traceback_in_error_file(rank.error_file), index);
    for (Clue& clue : recorded.clues) {
      clue.handling = Handling::fatal;
      clue.from_top = true;
      clue.chain = UINT64_MAX;
    }
    merge_clues(output, std::move(recorded));
  }
  return output;
}

void merge_clues(OutputClues& into, OutputClues from) {
  constexpr size_t kMaxMergedClues = 64;
  const auto staleness = [](const Clue& clue) {
    return std::pair(!clue.from_top, clue.other_lines_after);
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
  if (into.nccl_warning.empty()) into.nccl_warning = std::move(from.nccl_warning);
  if (into.last_line.empty()) {
    into.last_line = std::move(from.last_line);
    into.lines_before_last = std::move(from.lines_before_last);
  }
  into.spawns |= from.spawns;
}

}  // namespace ddprun
