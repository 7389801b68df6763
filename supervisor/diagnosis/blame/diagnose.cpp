// The rules of blame, in order.
#include <algorithm>
#include <array>
#include <climits>
#include <cmath>
#include <map>
#include <tuple>

#include "supervisor/base/text.h"
#include "supervisor/diagnosis/blame/diagnosis.h"
#include "supervisor/diagnosis/blame/machine.h"
#include "supervisor/diagnosis/model/exit_status.h"
#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

/// Clocks of different nodes start a little apart.
constexpr double kClockSlackSeconds = 2;

/// The first to fail, or among those that failed too close together to tell, the most telling.
const RankAnalysis* first_to_fail(Ranks failed) {
  const auto tier = [](const RankAnalysis* rank) {
    const bool is_decisive = rank->failure->precedence == Precedence::decisive;
    return std::tuple(!is_decisive, may_be_secondary(rank->failure->precedence),
                      !is_decisive && rank->outcome->stopped_by_launcher);
  };
  const auto end_of = [](const RankAnalysis* rank) {
    return rank->outcome->ended_at.value_or(HUGE_VAL);
  };
  if (failed.empty()) return nullptr;
  const RankAnalysis* first = *std::ranges::min_element(
      failed, {}, [&](const RankAnalysis* each) { return std::pair(tier(each), end_of(each)); });
  std::erase_if(failed, [&](const RankAnalysis* each) {
    const double slack = each->outcome->host == first->outcome->host ? 0 : kClockSlackSeconds;
    return tier(each) != tier(first) || end_of(each) > end_of(first) + slack;
  });
  return *std::ranges::min_element(failed, {}, [&](const RankAnalysis* each) {
    return std::pair(-static_cast<int>(each->failure->precedence), end_of(each));
  });
}

/// A scheduler signals every process, so ranks can die of it before their launcher hears.
bool failed_before(const RankAnalysis& rank, const Interruption& stop) {
  const Failure& failure = *rank.failure;
  if (rank.outcome->stopped_by_launcher || failure.signal == stop.signal ||
      failure.signal == SIGTERM || rank.outcome->exit_code == kSignalStatusBase + stop.signal)
    return false;
  if (failure.clue && contains_any(failure.clue->quote,
                                   {signal_name(stop.signal), "KeyboardInterrupt", "got signal"}))
    return false;
  // A script's own handler may exit with any code, but only a scheduler or the terminal reaches it
  // first.
  if (failure.cause->id == cause_id::kNonzeroExit)
    return stop.cause_id.empty() && rank.node->platform != Platform::slurm;
  return rank.timed_out() || !may_be_secondary(failure.precedence);
}

const NodeEvidence* interrupted_node(const Analysis& analysis) {
  const NodeEvidence* chosen = nullptr;
  for (const NodeEvidence* node : analysis.nodes) {
    if (!node->interruption) continue;
    if (!chosen ||
        (chosen->interruption->cause_id.empty() && !node->interruption->cause_id.empty()))
      chosen = node;
  }
  return chosen;
}

const Finding* ending_finding(const Analysis& analysis) {
  const Finding* chosen = nullptr;
  for (const Finding* finding : analysis.findings) {
    if (finding->severity != Severity::error || finding->id == cause_id::kUnkillableRank) continue;
    if (!chosen || (chosen->id == cause_id::kNodeLost && finding->id != cause_id::kNodeLost))
      chosen = finding;
  }
  return chosen;
}

/// The ranks of this sort that failed before any launcher was told to stop.
Ranks failed_unprompted(const Analysis& analysis, bool (RankAnalysis::*sort)() const) {
  const NodeEvidence* stopped = interrupted_node(analysis);
  return analysis.select([&](const RankAnalysis& each) {
    return (each.*sort)() && (!stopped || failed_before(each, *stopped->interruption));
  });
}

Diagnosis from_finding(const Analysis& analysis, const Finding& finding) {
  return {.cause = analysis.catalogue.find(finding.id),
          .confidence = finding.in_doubt ? Confidence::likely : Confidence::confirmed,
          .rank = finding.rank,
          .ranks = finding.rank ? std::vector{*finding.rank} : std::vector<int>(),
          .host = finding.host,
          .grounds = &finding};
}

/// A log has no reliable times, so the most telling sign wins, and then the one printed first.
std::optional<Diagnosis> strongest_sign_in_log(const Analysis& analysis) {
  const Ranks failed = analysis.select(&RankAnalysis::has_failed);
  if (failed.empty()) return std::nullopt;
  const RankAnalysis* root = *std::ranges::min_element(failed, {}, [](const RankAnalysis* rank) {
    const Failure& failure = *rank->failure;
    const bool is_listed = rank->outcome->exit_code || rank->outcome->signal;
    const bool is_bare = failure.precedence == Precedence::status_in_log;
    return std::tuple(-static_cast<int>(failure.precedence), is_bare && !is_listed,
                      is_bare && !rank->outcome->signal,
                      failure.clue ? failure.clue->first_line : UINT64_MAX);
  });
  const RankAnalysis* silent = silent_culprit(analysis, *root);
  return blame(analysis, silent ? *silent : *root);
}

std::optional<Diagnosis> answered_a_warning(const Analysis& analysis) {
  if (analysis.evidence.silent_for) return std::nullopt;
  const NodeEvidence* node = interrupted_node(analysis);
  const Finding* finding = ending_finding(analysis);
  if (finding && (!node || finding->id != cause_id::kNodeLost)) return std::nullopt;
  return diagnose_warning(analysis, node);
}

std::optional<Diagnosis> stopped_before_any_failure(const Analysis& analysis) {
  using namespace cause_id;
  const NodeEvidence* node = interrupted_node(analysis);
  const Finding* finding = ending_finding(analysis);
  if (!node || analysis.evidence.silent_for || (finding && finding->id != kNodeLost) ||
      !failed_unprompted(analysis, &RankAnalysis::has_failed).empty())
    return std::nullopt;
  const Interruption& stop = *node->interruption;
  const bool by_keyboard = stop.signal == SIGINT || (stop.signal == SIGQUIT && stop.from_terminal);
  const Cause* cause = analysis.catalogue.find(stop.cause_id);
  // A shell passes a hang-up on to its jobs, but so may anything else.
  const bool in_doubt = !cause && stop.signal == SIGHUP && stop.sender && !stop.from_terminal;
  if (!cause) {
    cause = &analysis.catalogue.at(stop.signal == SIGHUP ? kTerminalHangup
                                   : by_keyboard         ? kInterrupted
                                                         : kKilledExternally);
  }
  Diagnosis diagnosis{.cause = cause,
                      .confidence = in_doubt ? Confidence::likely : Confidence::confirmed,
                      .host = node->host,
                      .exit_code = exit_status_of({.signal = stop.signal}),
                      .interrupted = true,
                      .grounds = Stopped{node}};
  add_farewell(analysis, diagnosis);
  return diagnosis;
}

/// A rank's own clear failure outranks only what it may have brought on: the loss of a node, or a
/// line that matches --fail-pattern.
std::optional<Diagnosis> ended_by_the_launcher(const Analysis& analysis) {
  const Finding* finding = ending_finding(analysis);
  if (!finding) return std::nullopt;
  const RankAnalysis* culprit =
      first_to_fail(failed_unprompted(analysis, &RankAnalysis::is_culprit));
  if (scan::is_one_of(finding->id, {cause_id::kNodeLost, cause_id::kFailPattern}) && culprit &&
      !culprit->outcome->stopped_by_launcher && !may_be_secondary(culprit->failure->precedence))
    return std::nullopt;
  return from_finding(analysis, *finding);
}

std::optional<Diagnosis> first_culprit(const Analysis& analysis) {
  const RankAnalysis* culprit =
      first_to_fail(failed_unprompted(analysis, &RankAnalysis::is_culprit));
  if (!culprit) return std::nullopt;
  // An error that says little, after another rank's timeout, is one more effect of it.
  const Precedence sign = culprit->failure->precedence;
  if (only_shows_failure(sign) && sign != Precedence::wrapper_exception &&
      !failed_unprompted(analysis, &RankAnalysis::timed_out).empty())
    return std::nullopt;
  Diagnosis diagnosis = blame(analysis, *culprit);
  std::get<RankFailed>(diagnosis.grounds).lost_node = ending_finding(analysis);
  return diagnosis;
}

std::optional<Diagnosis> no_progress(const Analysis& analysis) {
  return analysis.evidence.silent_for ? std::optional(diagnose_hang(analysis)) : std::nullopt;
}

std::optional<Diagnosis> only_victims(const Analysis& analysis) {
  const RankAnalysis* first = first_to_fail(failed_unprompted(analysis, &RankAnalysis::is_victim));
  return first ? std::optional(diagnose_victims(analysis, *first)) : std::nullopt;
}

/// A rank that would not die, or ranks stopped for no reason that we know.
std::optional<Diagnosis> unfinished_ranks(const Analysis& analysis) {
  for (const Finding* finding : analysis.findings) {
    if (finding->severity == Severity::error) return from_finding(analysis, *finding);
  }
  const Ranks unfinished =
      analysis.select([](const RankAnalysis& each) { return each.outcome->exit_code != 0; });
  if (unfinished.empty()) return std::nullopt;
  const Ranks unkillable = analysis.select(&RankAnalysis::is_unkillable);
  Diagnosis diagnosis{.cause = &analysis.catalogue.at(
                          unkillable.empty() ? cause_id::kUnknown : cause_id::kUnkillableRank),
                      .confidence = Confidence::confirmed,
                      .host = unfinished[0]->outcome->host,
                      .grounds = Unfinished{unkillable.empty() ? unfinished : unkillable}};
  diagnosis.point_at(unkillable);
  return diagnosis;
}

constexpr std::array kLiveRules = {answered_a_warning,    stopped_before_any_failure,
                                   ended_by_the_launcher, first_culprit,
                                   no_progress,           only_victims,
                                   unfinished_ranks};

}  // namespace

Analysis::Analysis(const Evidence& evidence, const Catalogue& catalogue)
    : evidence(evidence), catalogue(catalogue) {
  for (const NodeEvidence& node : evidence.nodes) nodes.push_back(&node);
  // Several launchers can share a host name, so more than the name decides.
  std::ranges::stable_sort(nodes, {}, [](const NodeEvidence* node) {
    return std::tuple(std::string_view(node->host), ~node->cgroup_oom_kills.value_or(0),
                      node->interruption ? node->interruption->signal : INT_MAX,
                      std::string_view(node->log_folder));
  });
  for (const Finding& finding : evidence.findings) findings.push_back(&finding);
  std::ranges::stable_sort(findings, {}, [](const Finding* finding) {
    return std::tie(finding->host, finding->id, finding->summary);
  });

  std::map<std::string_view, const NodeEvidence*> by_host;
  for (const NodeEvidence* node : nodes) by_host.emplace(node->host, node);
  std::vector<const RankOutcome*> outcomes;
  for (const RankOutcome& rank : evidence.ranks) outcomes.push_back(&rank);
  std::ranges::stable_sort(outcomes, {}, [](const RankOutcome* rank) {
    return std::tuple(rank->rank.value_or(INT_MAX), rank->local_rank.value_or(INT_MAX),
                      std::string_view(rank->host));
  });
  static const NodeEvidence unknown_node;
  const PhraseIndex index(catalogue);
  for (const RankOutcome* outcome : outcomes) {
    const auto node = by_host.find(outcome->host);
    RankAnalysis& rank = ranks.emplace_back(RankAnalysis{
        outcome, node == by_host.end() ? &unknown_node : node->second, clues_of(*outcome, index)});
    rank.failure = find_failure(*outcome, rank.output, evidence.saved_log, catalogue);
    if (!rank.failure || evidence.saved_log) continue;
    refine_from_crash_records(rank, catalogue);
    refine_from_machine(rank, catalogue);
  }
  if (!evidence.saved_log || std::ranges::any_of(ranks, &RankAnalysis::has_failed)) return;
  Evidence::SavedLog log = *evidence.saved_log;
  log.shows_nothing_else = true;
  for (RankAnalysis& rank : ranks)
    rank.failure = find_failure(*rank.outcome, rank.output, log, catalogue);
}

Ranks Analysis::select(const std::function<bool(const RankAnalysis&)>& wanted) const {
  Ranks selected;
  for (const RankAnalysis& rank : ranks) {
    if (wanted(rank)) selected.push_back(&rank);
  }
  return selected;
}

std::optional<Diagnosis> decide(const Analysis& analysis) {
  std::optional<Diagnosis> diagnosis;
  if (analysis.evidence.saved_log) {
    diagnosis = diagnose_dumps(analysis, strongest_sign_in_log(analysis));
  } else {
    for (const auto rule : kLiveRules) {
      diagnosis = rule(analysis);
      if (diagnosis) break;
    }
  }
  if (!diagnosis) return std::nullopt;
  refine(analysis, *diagnosis);
  std::vector<const Clue*> clues = {diagnosis->clue};
  for (const Sign& sign : diagnosis->signs) {
    if (const auto* clue = std::get_if<const Clue*>(&sign.seen)) clues.push_back(*clue);
  }
  for (const Clue* clue : clues) {
    if (clue && clue->cause == diagnosis->cause)
      diagnosis->detail = find_detail(*clue->cause, *clue);
  }
  // The signal outranks what the C++ runtime printed before it, which still tells the kind.
  const auto* failed = std::get_if<RankFailed>(&diagnosis->grounds);
  if (failed && diagnosis->cause->id == cause_id::kAbort) {
    for (const Clue& clue : failed->root->output.clues) {
      if (!diagnosis->detail && clue.cause == diagnosis->cause)
        diagnosis->detail = find_detail(*clue.cause, clue);
    }
  }
  if (diagnosis->cause && diagnosis->cause->names_only_a_symptom)
    diagnosis->confidence = Confidence::unknown;
  return diagnosis;
}

}  // namespace ddprun
