#include "launcher/watch/raised_watch.h"

#include <fmt/format.h>

#include <algorithm>

#include "supervisor/base/strings.h"
#include "supervisor/diagnosis/blame/stacks.h"
#include "supervisor/diagnosis/model/cause_ids.h"

namespace ddprun {
namespace {

constexpr double kLongestExitSeconds = 60;
constexpr std::chrono::seconds kTailDeadline{10};

struct QuietRank {
  RankRecord rank;
  size_t tail_hash = 0;
  std::string exception;  // empty if its output does not end with an uncaught one
};

std::vector<QuietRank> find_raised(const std::vector<RankRecord>& ranks, double patience,
                                   const std::map<int, size_t>& examined) {
  std::vector<QuietRank> found;
  for (const RankRecord& rank : with_files(ranks)) {
    const Tail& tail = rank.tails.err;
    if (!rank.alive || tail.age_seconds < patience || !contains(tail.text, "Traceback")) continue;
    const size_t hash = std::hash<std::string>{}(tail.text);
    const auto known = examined.find(*rank.outcome.rank);
    if (known != examined.end() && known->second == hash) continue;
    QuietRank& raised = found.emplace_back(QuietRank{rank, hash});
    const OutputClues output = clues_of(rank.final_outcome(), PhraseIndex(built_in_catalogue()));
    for (const Clue& clue : output.clues) {
      if (clue.from_top && output.stack_is_fatal && output.stack_is_last)
        raised.exception = clue.quote;
    }
  }
  return found;
}

/// A script may print a traceback and go on. Late in its exit, Python gives no stack at all.
bool is_past_its_script(const StackLook::Seen& seen) {
  if (!seen.was_asked) return false;
  const auto& stack = seen.rank.snapshots[0].stack;
  const auto is_exiting = [](const PythonFrame& frame) {
    return frame.function == "_shutdown" || frame.function == "_exit_function";
  };
  return std::ranges::any_of(stack, is_exiting) ||
         std::ranges::count(stack, "<module>", &PythonFrame::function) == 0;
}

Finding raised_finding(const RankOutcome& rank, const std::string& exception) {
  return {.id = cause_id::kStall,
          .summary = fmt::format("rank {} on {} raised an exception, but has not exited: {}",
                                 *rank.rank, rank.host, exception),
          .evidence = {group_stacks({rank}, built_in_catalogue())[0].description},
          .fixes = {"Python waits at exit for threads and child processes that are no daemons; end "
                    "them in a `finally`, or make them daemons"},
          .host = rank.host,
          .rank = rank.rank};
}

}  // namespace

RaisedWatch::RaisedWatch(os::EventLoop& loop, Attempt& attempt, double patience,
                         std::function<void(Finding)> announce)
    : attempt_(attempt),
      patience_(std::min(patience, kLongestExitSeconds)),
      announce_(std::move(announce)),
      timer_(loop),
      worker_(loop),
      stacks_(loop) {
  look_later();
}

void RaisedWatch::look_later() {
  const std::chrono::duration<double> delay(std::max(patience_ / 2, 0.5));
  timer_.start(std::chrono::ceil<os::Clock::duration>(delay), [this] { look(); });
}

void RaisedWatch::look() {
  if (attempt_.stopping()) return;
  look_later();
  if (worker_.busy() || worker_.stuck() || stacks_.busy()) return;
  const auto find = [ranks = attempt_.ranks().records(), patience = patience_,
                     examined = examined_] { return find_raised(ranks, patience, examined); };
  worker_.run(kTailDeadline, find, [this](const auto& found) {
    std::vector<RankRecord> ranks;
    std::map<int, std::string> exceptions;
    for (const QuietRank& raised : found.value_or(std::vector<QuietRank>())) {
      examined_[*raised.rank.outcome.rank] = raised.tail_hash;
      if (raised.exception.empty()) continue;
      ranks.push_back(raised.rank);
      exceptions[*raised.rank.outcome.rank] = raised.exception;
    }
    if (ranks.empty() || attempt_.stopping()) return;
    stacks_.start(std::move(ranks), [this, exceptions](const std::vector<StackLook::Seen>& seen) {
      const auto first = std::ranges::find_if(seen, is_past_its_script);
      if (first == seen.end() || attempt_.stopping()) return;
      announce_(raised_finding(first->rank, exceptions.at(*first->rank.rank)));
    });
  });
}

}  // namespace ddprun
