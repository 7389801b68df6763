#include "supervisor/diagnosis/blame/farewell.h"

#include <algorithm>
#include <csignal>

#include "supervisor/base/strings.h"
#include "supervisor/diagnosis/blame/diagnosis.h"
#include "supervisor/diagnosis/model/exit_status.h"

namespace ddprun {
namespace {

/// A rank that leaves later than this after another's signal may have carried on, and then failed.
constexpr double kPromptAnswerSeconds = 60;

const Warning* warning_in_force(const RankOutcome& rank) {
  const bool holds = rank.warning && rank.ended_at.value_or(0) <= rank.warning->until;
  return holds ? &*rank.warning : nullptr;
}

bool died_of(const RankOutcome& rank, int signal) {
  return signal != 0 && (rank.signal == signal || rank.exit_code == kSignalStatusBase + signal);
}

bool is_answer(const RankOutcome& rank, const Failure& failure) {
  const Warning* warning = warning_in_force(rank);
  if (!warning || warning->signal == 0) return false;
  return failure.cause->id == cause_id::kNonzeroExit || failure.signal == warning->signal;
}

bool has_printed(const RankAnalysis& rank, std::string_view text) {
  return contains(rank.outcome->stderr_tail, text) || contains(rank.outcome->stdout_tail, text);
}

Farewell sort_ranks(const Analysis& analysis, const Warning* warning, bool was_stopped) {
  Farewell sorted{warning};
  for (const RankAnalysis& each : analysis.ranks) {
    const RankOutcome& rank = *each.outcome;
    const Warning* own = warning ? warning_in_force(rank) : nullptr;
    const bool handled = own && own->handled;
    sorted.lightning_only_stopped |= has_printed(each, "] Received SIGTERM: ");
    if (each.is_victim()) continue;
    if (own && died_of(rank, own->signal)) {
      // A handler may end by raising the signal again.
      (handled ? sorted.left : sorted.unhandled).push_back(&each);
    } else if (rank.exit_code == 1) {
      sorted.failed.push_back(&each);
    } else if (rank.exit_code && (rank.handles_sigterm || !died_of(rank, SIGTERM))) {
      if (own || was_stopped) sorted.left.push_back(&each);
    } else if (handled || (rank.handles_sigterm && rank.signal == SIGKILL)) {
      sorted.cut_short.push_back(&each);
    } else if (own || was_stopped) {
      sorted.unhandled.push_back(&each);
    }
  }
  return sorted;
}

void attach(Farewell sorted, Diagnosis& diagnosis) {
  const auto& details = diagnosis.cause->details;
  const NodeEvidence* stopped = std::get<Stopped>(diagnosis.grounds).node;
  std::string_view name = sorted.detail() ? sorted.detail() : "";
  if (name == farewell::kSaved && stopped && stopped->interruption->requeued)
    name = farewell::kRequeued;
  const auto detail = std::ranges::find(details, name, &Detail::name);
  if (detail == details.end()) return;
  diagnosis.detail = &*detail;
  std::get<Stopped>(diagnosis.grounds).farewell = std::move(sorted);
}

int status_after(const Farewell& sorted) {
  for (const Ranks* ranks : {&sorted.unhandled, &sorted.failed, &sorted.left}) {
    for (const RankAnalysis* each : *ranks) {
      if (each->outcome->exit_code != 0) return exit_status_of(*each->outcome);
    }
  }
  return sorted.cut_short.empty() && sorted.warning->requeues ? 0 : 1;
}

}  // namespace

const char* Farewell::detail() const {
  if (!cut_short.empty()) return farewell::kCutShort;
  if (!unhandled.empty()) return warning ? farewell::kNoHandler : nullptr;
  if (!failed.empty()) return warning ? farewell::kFailed : nullptr;
  return left.empty() ? nullptr : farewell::kSaved;
}

std::optional<Diagnosis> diagnose_warning(const Analysis& analysis, const NodeEvidence* stopped) {
  const Interruption* stop = stopped ? &*stopped->interruption : nullptr;
  const Ranks warned = analysis.select(
      [](const RankAnalysis& each) { return warning_in_force(*each.outcome) != nullptr; });
  if (warned.empty() || (stop && stop->cause_id.empty())) return std::nullopt;
  const auto sent =
      std::ranges::find_if(warned, [](auto* each) { return each->outcome->warning->signal != 0; });
  if (sent == warned.end() && !stop) return std::nullopt;  // they ended without hearing of it
  const RankAnalysis& first = sent == warned.end() ? *warned[0] : **sent;
  const Warning& warning = *first.outcome->warning;

  // Lightning prints this once it has saved. Slurm's SIGTERM follows, and ends it one way or
  // another.
  const bool lightning_saved = stop && std::ranges::any_of(analysis.ranks, [](const auto& each) {
                                 return has_printed(each, "requeing job ");
                               });
  const auto failed_otherwise = [&](const RankAnalysis& each) {
    if (!each.has_failed() || is_answer(*each.outcome, *each.failure)) return false;
    const bool is_of_stop =
        stop && (each.failure->signal == stop->signal || each.failure->exit_code != 0);
    return each.timed_out() || (each.is_culprit() && !is_of_stop);
  };
  if (!lightning_saved && std::ranges::any_of(analysis.ranks, failed_otherwise))
    return std::nullopt;
  // Ranks may save and carry on, so only one that left, or that others missed, has answered.
  const bool anyone_left = std::ranges::any_of(warned, [&](const RankAnalysis* each) {
    return !each->outcome->stopped_by_launcher &&
           (!stop || !died_of(*each->outcome, stop->signal)) && !each->is_victim();
  });
  if (!anyone_left && !(stop && (warning.requeues || lightning_saved))) return std::nullopt;

  Farewell sorted = lightning_saved ? Farewell{&warning, analysis.all()}
                                    : sort_ranks(analysis, &warning, stop != nullptr);
  if (!sorted.detail()) return std::nullopt;
  // A requeue that follows a warning is the script's own doing, and no preemption.
  const bool follows_stop = stop && (!stop->requeued || warning.is_the_stop);
  const std::string& id = follows_stop ? stop->cause_id : warning.cause_id;
  const Cause* cause = analysis.catalogue.find(id);
  const bool is_late = std::ranges::all_of(warned, [&](const RankAnalysis* each) {
    return each->outcome->ended_at.value_or(0) > each->outcome->warning->at + kPromptAnswerSeconds;
  });
  Diagnosis diagnosis{
      .cause = cause ? cause : &analysis.catalogue.at(cause_id::kWarningSignal),
      // A job that exits 0 must be requeued, or it would pass for complete.
      .confidence = !cause && !stop && is_late && status_after(sorted) != 0 ? Confidence::likely
                                                                            : Confidence::confirmed,
      .host = stopped ? stopped->host : first.outcome->host,
      .exit_code = stop ? exit_status_of({.signal = stop->signal}) : status_after(sorted),
      .interrupted = true,
      .grounds = Stopped{stopped}};
  attach(std::move(sorted), diagnosis);
  return diagnosis;
}

void add_farewell(const Analysis& analysis, Diagnosis& diagnosis) {
  if (std::get<Stopped>(diagnosis.grounds).node->interruption->signal == SIGTERM)
    attach(sort_ranks(analysis, nullptr, /*was_stopped=*/true), diagnosis);
}

bool left_when_warned(const RankOutcome& rank, const Catalogue& catalogue) {
  if (!warning_in_force(rank)) return false;
  const auto failure =
      find_failure(rank, clues_of(rank, PhraseIndex(catalogue)), std::nullopt, catalogue);
  return failure && is_answer(rank, *failure);
}

}  // namespace ddprun
