#include <algorithm>

#include "supervisor/base/text.h"
#include "supervisor/diagnosis/blame/attribution.h"
#include "supervisor/diagnosis/blame/inquiry.h"
#include "supervisor/diagnosis/model/signals.h"
#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

bool fail_alike(const Failure& a, const Failure& b) {
  if (a.cause != b.cause) return false;
  if (a.cause->id == "nonzero-exit") return a.headline == b.headline;
  if (!a.clue || !b.clue || !a.clue->exception || !b.clue->exception) return true;
  const auto class_of = [](const Clue& clue) { return clue.quote.substr(0, clue.quote.find(':')); };
  return class_of(*a.clue) == class_of(*b.clue) && a.clue->place == b.clue->place;
}

void add_last_words(Verdict& verdict, const Inquiry& inquiry, const Witness& root) {
  const Failure& failure = *root.failure;
  const Testimony& said = root.testimony;
  const bool crashed = is_crash_signal(failure.signal) || failure.cause->id == "abort";
  if (crashed && failure.signal != kSigBus && !said.native_message.empty() &&
      (!failure.clue || failure.clue->quote != said.native_message)) {
    verdict.evidence.insert(verdict.evidence.begin(), said.native_message);
  }
  if (const PythonFrame* frame = user_frame(said.stack); crashed && said.stack_is_dump && frame) {
    verdict.evidence.push_back("at " + format_frame(*frame));
  } else if (failure.clue && !failure.clue->place.empty() &&
             // That traceback is the parent's, waiting in mp.spawn.
             !scan::contains(failure.clue->quote, "terminated with signal")) {
    verdict.evidence.push_back("at " + failure.clue->place);
  }
  if (failure.cause->id != "nonzero-exit" || inquiry.evidence.saved_log) return;
  verdict.evidence.push_back(said.last_line.empty()
                                 ? "it ended without an uncaught exception or a message"
                                 : "its last line: " + said.last_line);
  if (!said.clues.empty() && said.clues.back().standing != Standing::handled) {
    verdict.notes.push_back("earlier it printed: " + said.clues.back().quote);
  }
}

void add_other_ranks(Verdict& verdict, const Inquiry& inquiry, const Witness& root,
                     const Witnesses& blamed) {
  const auto is_other = [&](const Witness& witness) {
    return witness.failure && &witness != &root && !is_anonymous(witness) &&
           !std::binary_search(blamed.begin(), blamed.end(), &witness);
  };
  const Witnesses victims =
      inquiry.select([&](const Witness& each) { return is_other(each) && each.is_victim(); });
  if (!victims.empty() && root.is_culprit()) {
    verdict.notes.push_back(name_ranks(victims) +
                            " failed only as a result, having lost or waited for a peer");
  }
  const Witnesses others = inquiry.select([&](const Witness& each) {
    return is_other(each) && each.is_culprit() && each.failure->weight >= Weight::status;
  });
  if (others.empty()) return;
  const Failure& next = *others[0]->failure;
  verdict.notes.push_back(
      name_ranks(others) + " failed in another way" +
      (others.size() > 1 ? "; the first " : ": it ") +
      (next.headline.empty() ? std::string(next.cause->headline) : next.headline));
}

}  // namespace

std::vector<int> ranks_of(const Witnesses& witnesses) {
  std::vector<int> ranks;
  for (const Witness* witness : witnesses) {
    if (witness->outcome->rank) ranks.push_back(*witness->outcome->rank);
  }
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  return ranks;
}

std::string name_ranks(const Witnesses& witnesses) {
  if (witnesses.empty()) return "a rank";
  const std::string& host = witnesses[0]->outcome->host;
  const bool one_host =
      !host.empty() && std::all_of(witnesses.begin(), witnesses.end(), [&](const Witness* each) {
        return each->outcome->host == host;
      });
  const std::string where = one_host ? " on " + host : "";
  if (std::vector<int> ranks = ranks_of(witnesses); !ranks.empty())
    return format_ranks(std::move(ranks)) + where;
  std::vector<int> local_ranks;
  for (const Witness* witness : witnesses) {
    if (witness->outcome->local_rank) local_ranks.push_back(*witness->outcome->local_rank);
  }
  return (local_ranks.empty() ? "a rank" : "local " + format_ranks(std::move(local_ranks))) + where;
}

void point_at(Verdict& verdict, const Witnesses& witnesses) {
  verdict.ranks = ranks_of(witnesses);
  if (!verdict.ranks.empty()) verdict.rank = verdict.ranks[0];
  if (!witnesses.empty()) verdict.host = witnesses[0]->outcome->host;
}

int exit_status_of(const RankOutcome& rank) {
  constexpr int kHighestStatus = 255;
  if (rank.stopped_by_launcher) return 1;
  if (rank.signal)
    return kSignalStatusBase + std::clamp(*rank.signal, 1, kHighestStatus - kSignalStatusBase);
  return std::clamp(rank.exit_code.value_or(1), 1, kHighestStatus);
}

Verdict blame(const Inquiry& inquiry, const Witness& root) {
  const Failure& failure = *root.failure;
  Verdict verdict{.id = std::string(failure.cause->id),
                  .confidence = failure.confidence,
                  .host = root.outcome->host,
                  .evidence = failure.evidence,
                  .ruled_out = failure.ruled_out};
  Witnesses blamed = inquiry.select([&](const Witness& witness) {
    return witness.failure && !is_anonymous(witness) && fail_alike(*witness.failure, failure);
  });
  std::vector<int> named;
  if (blamed.empty()) {
    blamed = possible_speakers(inquiry, root);
    if (ranks_of(blamed).size() != 1) named = ranks_in_messages(inquiry, root);
    if (named.empty() && blamed.size() > 1 && failure.clue && failure.clue->count < blamed.size()) {
      verdict.notes.emplace_back(
          "these are the ranks that the launcher lists as failed; the log does not say which "
          "printed this");
    }
  }
  const bool told_to_stop = failure.clue && (failure.clue->force == Force::stop ||
                                             failure.clue->force == Force::scheduler);
  const bool only_rank_is_known = failure.cause->id == "unknown" && !blamed.empty();
  const bool whole_job =
      told_to_stop || (failure.cause->whole_job && failure.clue && !only_rank_is_known);
  std::string subject = whole_job       ? "the job"
                        : named.empty() ? name_ranks(blamed)
                                        : format_ranks(named);
  if (!failure.child.empty()) subject = "a " + failure.child + " of " + subject;
  verdict.summary =
      subject + " " +
      (failure.headline.empty() ? std::string(failure.cause->headline) : failure.headline);
  if (!whole_job) point_at(verdict, blamed);
  if (!whole_job && !named.empty()) {
    verdict.rank = named[0];
    verdict.ranks = std::move(named);
  }
  // Those who complain are not to blame.
  if (root.is_victim()) verdict.rank.reset();

  const Witness& ended = is_anonymous(root) && !blamed.empty() ? *blamed[0] : root;
  verdict.exit_code = exit_status_of(*ended.outcome);
  if (inquiry.evidence.saved_log && failure.clue && !ended.outcome->exit_code &&
      !ended.outcome->signal) {
    const int signal = failure.child.empty() ? failure.signal : 0;
    verdict.exit_code =
        exit_status_of({.exit_code = signal != 0 ? kSignalStatusBase + std::clamp(signal, 1, 64)
                                                 : failure.clue->exit_code});
  }
  verdict.interrupted =
      inquiry.evidence.saved_log && told_to_stop && failure.cause->id != "node-lost";
  add_last_words(verdict, inquiry, root);
  add_other_ranks(verdict, inquiry, root, blamed);
  return verdict;
}

}  // namespace ddprun
