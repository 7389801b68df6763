#include "supervisor/base/text.h"
#include "supervisor/diagnosis/blame/inquiry.h"
#include "supervisor/diagnosis/model/signals.h"

namespace ddprun {

Verdict explain_interruption(const Inquiry& inquiry, const NodeEvidence& node) {
  const Interruption& stop = *node.interruption;
  const std::string signal = signal_name(stop.signal);
  Verdict verdict{.confidence = Confidence::confirmed,
                  .host = node.host,
                  .evidence = stop.evidence,
                  .exit_code = exit_status_of({.signal = stop.signal}),
                  .interrupted = true};
  if (const Cause* cause = find_cause(stop.cause_id)) {
    verdict.id = cause->id;
    verdict.summary = "the job " + std::string(cause->headline);
  } else if (stop.signal == kSigHup) {
    verdict.id = "terminal-hangup";
    verdict.summary = "the job was ended by SIGHUP, the signal that a closing terminal sends";
    // A shell passes a hang-up on to its jobs, but so may anything else.
    if (stop.sender && !stop.from_terminal) verdict.confidence = Confidence::likely;
  } else if (stop.signal == kSigInt || (stop.signal == kSigQuit && stop.from_terminal)) {
    verdict.id = "interrupted";
    verdict.summary = "the job was interrupted by " +
                      (stop.from_terminal && stop.signal == kSigInt ? "Ctrl-C" : signal);
  } else {
    verdict.id = "killed-externally";
    verdict.summary = "the job was told to stop with " + signal;
  }
  const std::string source = stop.from_terminal ? " from its terminal"
                             : stop.sender      ? " from " + describe_sender(*stop.sender)
                                                : "";
  verdict.evidence.insert(verdict.evidence.begin(),
                          "the launcher on " + node.host + " got " + signal + source);
  add_stack_groups(verdict, inquiry.select([](const Witness&) { return true; }));
  return verdict;
}

}  // namespace ddprun
