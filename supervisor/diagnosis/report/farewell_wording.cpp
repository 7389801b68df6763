#include "supervisor/diagnosis/report/farewell_wording.h"

#include <algorithm>
#include <csignal>

#include "supervisor/base/text.h"
#include "supervisor/diagnosis/report/wording.h"

namespace ddprun {
namespace {

std::string warned_by(const Warning& warning, const Cause& cause) {
  if (warning.cause_id.empty()) return "the job was warned with " + signal_name(warning.signal);
  return cause.id == cause_id::kSchedulerTimeLimit ? "the job came to its time limit"
                                                   : "the job is being preempted";
}

std::string time_after_warning(const Ranks& ranks) {
  double longest = -1;
  for (const RankAnalysis* each : ranks) {
    const RankOutcome& rank = *each->outcome;
    if (rank.warning && rank.ended_at)
      longest = std::max(longest, *rank.ended_at - rank.warning->at);
  }
  return longest < 0 ? "" : ", " + format_duration(longest) + " after the signal";
}

std::string how_to_allow_longer(const Warning* warning, const Cause& cause) {
  if (cause.id == cause_id::kSchedulerPreempted)
    return "the partition's GraceTime and Slurm's KillWait set the time to save: ask for longer "
           "ones, or save less; --requeue uses all of that time";
  if (warning && !warning->cause_id.empty())
    return "allow longer with a larger --requeue TIME, which must cover a step and a save";
  if (cause.id == cause_id::kSchedulerTimeLimit)
    return "after the limit Slurm allows only KillWait; allow longer with --requeue 10m, which "
           "warns the ranks that much earlier";
  return "allow longer with --shutdown-timeout, and with the grace period of whatever stops the "
         "job";
}

}  // namespace

void word_farewell(const Farewell& sorted, const Diagnosis& diagnosis, Verdict& verdict) {
  const Warning* warning = sorted.warning;
  const int number = warning ? warning->signal : SIGTERM;
  const std::string signal = number != 0 ? signal_name(number) : "SIGUSR1 or SIGTERM";
  const auto names = [](const Ranks& ranks) { return format_ranks(numbers_of(ranks)); };
  const Interruption* stop = nullptr;
  if (const NodeEvidence* node = std::get<Stopped>(diagnosis.grounds).node)
    stop = &*node->interruption;
  if (warning && (!stop || stop->cause_id != diagnosis.cause->id))
    verdict.summary = warned_by(*warning, *diagnosis.cause);
  if (warning && !warning->cause_id.empty() && number != 0)
    add_line(verdict.evidence, "--requeue warned the ranks with {}", signal);

  const std::string_view detail = diagnosis.detail->name;
  if (detail == farewell::kCutShort) {
    verdict.summary +=
        fmt::format("; a save of {} may have been cut short", names(sorted.cut_short));
    add_line(verdict.evidence, "{} had a handler for {}, and had still not left{}",
             names(sorted.cut_short), signal,
             warning ? time_after_warning(sorted.cut_short) : " when SIGKILL was due");
    verdict.fixes.push_back(how_to_allow_longer(warning, *diagnosis.cause));
  } else if (detail == farewell::kNoHandler) {
    verdict.summary +=
        fmt::format("; {} had no handler for {}", names(sorted.unhandled), stop ? signal : "it");
  } else if (detail == farewell::kFailed) {
    verdict.summary += fmt::format("; {} then failed with status 1", names(sorted.failed));
    if (const std::string& line = sorted.failed[0]->output.last_line; !line.empty())
      add_line(verdict.evidence, "the last line of {}: {}", names({sorted.failed[0]}), line);
  } else if (sorted.lightning_only_stopped) {
    verdict.summary += "; Lightning stopped its ranks";
    add_line(verdict.notes,
             "on SIGTERM Lightning saves only with an OnExceptionCheckpoint callback, so the last "
             "checkpoint may be an earlier one");
  } else {
    verdict.summary += warning ? "; its ranks saved and left" : "; its ranks handled that and left";
    if (warning)
      add_line(verdict.notes, "a rank that handles the signal and leaves is taken to have saved");
  }
  if (detail == farewell::kRequeued) verdict.summary += ", and it was requeued";
  // Lightning often waits in a broadcast of its own once it has saved and requeued.
  const auto was_killed = [](const RankAnalysis* each) { return each->outcome->signal == SIGKILL; };
  if (sorted.left.empty() || std::ranges::any_of(sorted.left, was_killed)) return;
  const RankOutcome& first = *sorted.left[0]->outcome;
  const bool alike = first.exit_code && std::ranges::all_of(sorted.left, [&](auto* each) {
                       return each->outcome->exit_code == first.exit_code;
                     });
  add_line(verdict.evidence, "{} left{}{}", names(sorted.left),
           alike ? fmt::format(" with status {}", *first.exit_code) : "",
           warning ? time_after_warning(sorted.left) : "");
}

}  // namespace ddprun
