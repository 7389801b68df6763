#include <algorithm>
#include <climits>
#include <cmath>
#include <map>
#include <tuple>

#include "supervisor/base/text.h"
#include "supervisor/diagnosis/blame/attribution.h"
#include "supervisor/diagnosis/blame/inquiry.h"
#include "supervisor/diagnosis/model/signals.h"
#include "supervisor/diagnosis/report/report.h"
#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

/// Clocks of different nodes start a little apart.
constexpr double kClockSlackSeconds = 2;

bool shows_no_trouble(const Evidence& evidence) {
  return !evidence.silent_for && std::ranges::all_of(evidence.ranks, [](const RankOutcome& rank) {
    return rank.exit_code == 0 && !rank.stopped_by_launcher;
  }) && std::ranges::none_of(evidence.nodes, [](const NodeEvidence& node) {
    return node.interruption.has_value();
  }) && std::ranges::none_of(evidence.findings, [](const Finding& finding) {
    return finding.severity == Severity::error;
  });
}

Inquiry open_inquiry(const Evidence& evidence, const NodeEvidence& unknown_node) {
  Inquiry inquiry{evidence};
  for (const NodeEvidence& node : evidence.nodes) inquiry.nodes.push_back(&node);
  // Several launchers can share a host name, so more than the name decides.
  std::ranges::stable_sort(inquiry.nodes, {}, [](const NodeEvidence* node) {
    return std::tuple(std::string_view(node->host), ~node->cgroup_oom_kills.value_or(0),
                      node->interruption ? node->interruption->signal : INT_MAX,
                      std::string_view(node->log_folder));
  });
  for (const Finding& finding : evidence.findings) inquiry.findings.push_back(&finding);
  std::ranges::stable_sort(inquiry.findings, {}, [](const Finding* finding) {
    return std::tie(finding->host, finding->id, finding->summary);
  });

  std::map<std::string_view, const NodeEvidence*> by_host;
  for (const NodeEvidence* node : inquiry.nodes) by_host.emplace(node->host, node);
  std::vector<const RankOutcome*> ranks;
  for (const RankOutcome& rank : evidence.ranks) ranks.push_back(&rank);
  std::ranges::stable_sort(ranks, {}, [](const RankOutcome* rank) {
    return std::tuple(rank->rank.value_or(INT_MAX), rank->local_rank.value_or(INT_MAX),
                      std::string_view(rank->host));
  });
  inquiry.witnesses.reserve(ranks.size());
  for (const RankOutcome* rank : ranks) {
    const auto node = by_host.find(rank->host);
    Witness& witness = inquiry.witnesses.emplace_back(
        Witness{rank, node == by_host.end() ? &unknown_node : node->second, testimony_of(*rank)});
    witness.failure = find_failure(*rank, witness.testimony, evidence.saved_log);
    if (!witness.failure || evidence.saved_log) continue;
    consult_crash_records(witness);
    consult_machine(witness);
  }
  return inquiry;
}

/// A log has no reliable times, so the weightiest sign wins, and then the one printed first.
const Witness* root_in_log(const Inquiry& inquiry) {
  const Witnesses failed =
      inquiry.select([](const Witness& witness) { return witness.failure.has_value(); });
  if (failed.empty()) return nullptr;
  return *std::ranges::min_element(failed, {}, [](const Witness* witness) {
    const Failure& failure = *witness->failure;
    const bool is_listed = witness->outcome->exit_code || witness->outcome->signal;
    const bool is_bare = failure.weight == Weight::status_in_log;
    return std::tuple(-static_cast<int>(failure.weight), is_bare && !is_listed,
                      is_bare && !witness->outcome->signal,
                      failure.clue ? failure.clue->first_line : UINT64_MAX);
  });
}

/// The first to fail, or among those that failed too close together to tell, the weightiest.
const Witness* first_to_fail(Witnesses failed) {
  const auto standing = [](const Witness* witness) {
    if (witness->failure->weight == Weight::decisive) return 0;
    if (witness->failure->weight < Weight::logged_exception)
      return witness->outcome->stopped_by_launcher ? 4 : 3;
    return witness->outcome->stopped_by_launcher ? 2 : 1;
  };
  const auto end_of = [](const Witness* witness) {
    return witness->outcome->ended_at.value_or(HUGE_VAL);
  };
  if (failed.empty()) return nullptr;
  const Witness* first = *std::ranges::min_element(
      failed, {}, [&](const Witness* each) { return std::pair(standing(each), end_of(each)); });
  std::erase_if(failed, [&](const Witness* each) {
    const double slack = each->outcome->host == first->outcome->host ? 0 : kClockSlackSeconds;
    return standing(each) != standing(first) || end_of(each) > end_of(first) + slack;
  });
  return *std::ranges::min_element(failed, {}, [&](const Witness* each) {
    return std::pair(-static_cast<int>(each->failure->weight), end_of(each));
  });
}

/// A scheduler signals every process, so ranks can die of it before their launcher hears.
bool failed_before(const Witness& witness, const Interruption& stop) {
  const RankOutcome& rank = *witness.outcome;
  if (!witness.failure || rank.stopped_by_launcher) return false;
  const Failure& failure = *witness.failure;
  if (failure.signal == stop.signal || failure.signal == kSigTerm ||
      rank.exit_code == kSignalStatusBase + stop.signal)
    return false;
  if (failure.clue && scan::contains_any(failure.clue->quote, {signal_name(stop.signal),
                                                               "KeyboardInterrupt", "got signal"}))
    return false;
  // A script's own handler may exit with any code, but only a scheduler or the terminal reaches it
  // first.
  if (failure.cause->id == "nonzero-exit")
    return stop.cause_id.empty() && witness.node->platform != Platform::slurm;
  return failure.peer_error == PeerError::timed_out || failure.weight > Weight::transport;
}

const NodeEvidence* interrupted_node(const Inquiry& inquiry) {
  const NodeEvidence* chosen = nullptr;
  for (const NodeEvidence* node : inquiry.nodes) {
    if (!node->interruption) continue;
    if (!chosen ||
        (chosen->interruption->cause_id.empty() && !node->interruption->cause_id.empty()))
      chosen = node;
  }
  return chosen;
}

const Finding* ending_finding(const Inquiry& inquiry) {
  const Finding* chosen = nullptr;
  for (const Finding* finding : inquiry.findings) {
    if (finding->severity != Severity::error || finding->id == "unkillable-rank") continue;
    if (!chosen || (chosen->id == "node-lost" && finding->id != "node-lost")) chosen = finding;
  }
  return chosen;
}

/// When nothing else failed: a rank that would not die, or ranks stopped for no reason we know.
std::optional<Verdict> explain_leftovers(const Inquiry& inquiry) {
  for (const Finding* finding : inquiry.findings) {
    if (finding->severity == Severity::error) return verdict_from(*finding, built_in_catalogue());
  }
  const Witnesses unfinished =
      inquiry.select([](const Witness& each) { return each.outcome->exit_code != 0; });
  if (unfinished.empty()) return std::nullopt;
  const Witnesses unkillable =
      inquiry.select([](const Witness& each) { return each.outcome->unkillable; });
  Verdict verdict{.id = "unknown",
                  .host = unfinished[0]->outcome->host,
                  .summary = name_ranks(unfinished) + " did not finish, and no failure was seen"};
  if (unkillable.empty()) return verdict;
  verdict = {.id = "unkillable-rank",
             .confidence = Confidence::confirmed,
             .summary = name_ranks(unkillable) + " outlived SIGKILL"};
  point_at(verdict, unkillable);
  return verdict;
}

std::optional<Verdict> judge_live(const Inquiry& inquiry) {
  Witnesses failed =
      inquiry.select([](const Witness& witness) { return witness.failure.has_value(); });
  const Finding* finding = ending_finding(inquiry);
  const NodeEvidence* interrupted = interrupted_node(inquiry);
  if (interrupted) {
    std::erase_if(failed, [&](const Witness* each) {
      return !failed_before(*each, *interrupted->interruption);
    });
    const bool had_ended = inquiry.evidence.silent_for || (finding && finding->id != "node-lost");
    if (failed.empty() && !had_ended) return explain_interruption(inquiry, *interrupted);
  }
  Witnesses culprits = failed;
  std::erase_if(culprits, [](const Witness* witness) { return !witness->is_culprit(); });
  const Witness* culprit = first_to_fail(culprits);
  const bool is_sure = culprit && !culprit->outcome->stopped_by_launcher &&
                       culprit->failure->weight > Weight::transport;
  if (finding && (finding->id != "node-lost" || !is_sure))
    return verdict_from(*finding, built_in_catalogue());

  // An error that says little, after another rank's timeout, is one more effect of it.
  const bool some_timed_out = std::ranges::any_of(failed, [](const Witness* each) {
    return each->failure->peer_error == PeerError::timed_out;
  });
  std::optional<Verdict> verdict;
  if (culprit && !(some_timed_out && culprit->failure->weight <= Weight::wrapper &&
                   culprit->failure->weight != Weight::wrapper_exception)) {
    verdict = blame(inquiry, *culprit);
    if (finding) verdict->notes.push_back(finding->summary);
  } else if (inquiry.evidence.silent_for) {
    verdict = explain_hang(inquiry);
  } else if (std::erase_if(failed, [](const Witness* witness) { return !witness->is_victim(); });
             !failed.empty()) {
    verdict = explain_victims(inquiry, *first_to_fail(failed));
  } else {
    return explain_leftovers(inquiry);
  }
  weigh_warnings(inquiry, *verdict);
  return verdict;
}

/// An uncaught error of another kind, printed well after the last sign of the root's.
const Clue* much_later_error(const Inquiry& inquiry, const Clue& root) {
  constexpr uint64_t kLinesOfANewRun = 100;
  const Clue* latest = nullptr;
  for (const Witness& witness : inquiry.witnesses) {
    for (const Clue& clue : witness.testimony.clues) {
      const bool is_own_error =
          clue.force >= Force::suggestive &&
          clue.exception.value_or(ExceptionKind::clear) == ExceptionKind::clear;
      if (clue.from_top && is_own_error && clue.cause != root.cause &&
          clue.chatter_after + kLinesOfANewRun <= root.chatter_after &&
          (!latest || clue.last_seen.line > latest->last_seen.line)) {
        latest = &clue;
      }
    }
  }
  return latest;
}

/// A file that runs are appended to can hold a failure that was mended long ago.
void allow_for_other_runs(const Inquiry& inquiry, const Failure& root, Verdict& verdict) {
  const Evidence::SavedLog& log = *inquiry.evidence.saved_log;
  const Clue* later = root.clue ? much_later_error(inquiry, *root.clue) : nullptr;
  if (later) {
    verdict.notes.push_back("this may be from an earlier run; much later the log has: " +
                            later->quote);
  } else if (log.is_outlived) {
    verdict.notes.emplace_back(
        "the log holds more than one launch; unless they are nodes of one job, explain the last "
        "one alone");
  } else if (log.replaces_earlier) {
    verdict.notes.emplace_back(
        "the log holds more than one launch, and earlier ones were left out; if they are other "
        "nodes of this job, give each as a file of its own");
  }
  const bool may_be_another_launch = later || log.is_outlived || log.replaces_earlier;
  if (may_be_another_launch && verdict.confidence == Confidence::confirmed)
    verdict.confidence = Confidence::likely;
}

std::optional<Verdict> judge_log(const Inquiry& inquiry) {
  const Witness* root = root_in_log(inquiry);
  if (!root) return std::nullopt;
  if (const Witness* silent = silent_culprit(inquiry, *root)) root = silent;
  Verdict verdict = blame(inquiry, *root);
  const std::optional<Clue>& clue = root->failure->clue;
  if (std::vector<int> late = ranks_missing_at_barrier(clue ? clue->quote : ""); !late.empty()) {
    verdict.summary = format_ranks(late) + " did not reach a monitored barrier in time";
    verdict.host.clear();
    verdict.rank = late[0];
    verdict.ranks = std::move(late);
  }
  if (verdict.rank && inquiry.evidence.saved_log->counts_per_node && is_anonymous(*root))
    verdict.notes.emplace_back("on several nodes, that number may be the local rank");
  if (verdict.id == "interrupted")
    add_stack_groups(verdict, inquiry.select([](const Witness&) { return true; }));
  if (verdict.id == "collective-timeout")
    verdict.notes.emplace_back(
        "the ranks that report a timeout were waiting; look at one that does not");
  weigh_warnings(inquiry, verdict);
  allow_for_other_runs(inquiry, *root->failure, verdict);
  return verdict;
}

}  // namespace

std::optional<Verdict> diagnose(const Evidence& evidence, const Catalogue&) {
  if (evidence.saved_log && evidence.saved_log->printed_verdict)
    return *evidence.saved_log->printed_verdict;
  if (shows_no_trouble(evidence)) return std::nullopt;
  const NodeEvidence unknown_node;
  const Inquiry inquiry = open_inquiry(evidence, unknown_node);
  std::optional<Verdict> verdict = evidence.saved_log ? judge_log(inquiry) : judge_live(inquiry);
  if (!verdict) return std::nullopt;

  if (verdict->id == "collective-timeout" && !verdict->rank)
    compare_timed_out_calls(inquiry, *verdict);
  if (verdict->id == "gpu-count-mismatch") count_gpus_seen(inquiry, *verdict);
  finish_verdict(inquiry, *verdict);
  return verdict;
}

}  // namespace ddprun
