// The kinds of clue: what each one shows, and which beats which.
#pragma once

#include <algorithm>

namespace ddprun {

/// What a message says about why the job ended. The order means nothing.
enum class ClueKind {
  background,  // a warning, which matters only if its cause `explains` the failure
  waiting,     // printed over and over by a process that is stuck
  faint,       // says that something failed and little more
  wrapper,     // stands in for a cause that was not printed
  lost_peer,   // another rank went away
  stop,        // the job was told to stop
  timed_out,   // another rank was late; this one's data is garbage from then on
  transport,   // a network error, which a dead peer causes too
  signal,      // a process died of a signal
  scheduler,   // the scheduler's reason for stopping the job
  suggestive,  // usually this cause
  direct,      // this cause, unless the program caught the error
  fatal,       // this cause, and the program ends on printing it
  sticky,      // poisons the process, so later errors are consequences
  decisive,    // the kernel or the driver says so
};

/// The only scale: of two signs of failure, the one later in this list is nearer the root cause.
enum class Precedence {
  wrapper_exception,
  status_in_log,  // a log may lack the rank's output, so its bare status proves little
  faint,
  wrapper,
  lost_peer,
  vague_exception,
  stop,
  waiting,
  timed_out,
  transport,
  logged_exception,
  status,
  logged_suggestive,
  logged_direct,
  crash,
  plain_suggestive,
  plain_direct,
  scheduler,
  killed,
  exception,
  suggestive,
  direct,
  sticky,
  decisive,
};

constexpr bool only_shows_failure(Precedence sign) { return sign <= Precedence::wrapper; }
constexpr bool is_vague(Precedence sign) { return sign <= Precedence::vague_exception; }
constexpr bool may_be_secondary(Precedence sign) { return sign <= Precedence::transport; }
constexpr bool is_as_good_as_status(Precedence sign) { return sign >= Precedence::status; }
constexpr bool beats_status(Precedence sign) { return sign > Precedence::status; }
constexpr bool is_as_good_as_crash(Precedence sign) { return sign >= Precedence::crash; }
constexpr bool is_uncaught_error(Precedence sign) { return sign >= Precedence::exception; }

/// What the rules may ask of a kind.
enum ClueTrait : unsigned {
  kShowsFailure = 1 << 0,
  kSaysWhy = 1 << 1,
  kOwnError = 1 << 2,         // no other process brought it on
  kCanConfirm = 1 << 3,       // in an exception that nothing caught
  kConclusive = 1 << 4,       // needs no traceback to count
  kIrrecoverable = 1 << 5,    // counts even if the program printed more
  kSurvivesWarning = 1 << 6,  // counts even if a logger calls it a warning
  kConcernsPeer = 1 << 7,
  kBlamesPeer = 1 << 8,
  kStopsJob = 1 << 9,
};

struct ClueKindRow {
  ClueKind kind;
  unsigned traits;
  Precedence uncaught;
  Precedence plain = uncaught;   // on a line of its own
  Precedence logged = uncaught;  // in a traceback that the program caught
};

namespace clue_kinds {

using enum Precedence;
constexpr unsigned kReason = kShowsFailure | kSaysWhy;
constexpr unsigned kProof = kReason | kOwnError | kCanConfirm;

inline constexpr ClueKindRow kTable[] = {
    {ClueKind::background, 0, faint},
    {ClueKind::waiting, kSurvivesWarning, waiting},
    {ClueKind::faint, kShowsFailure, faint},
    {ClueKind::wrapper, kReason, wrapper},
    {ClueKind::lost_peer, kReason | kConcernsPeer | kBlamesPeer, lost_peer},
    {ClueKind::stop, kReason | kSurvivesWarning | kStopsJob, stop},
    {ClueKind::timed_out, kReason | kSurvivesWarning | kConcernsPeer | kBlamesPeer, timed_out},
    {ClueKind::transport, kReason | kConcernsPeer, transport},
    {ClueKind::signal, kReason, crash},
    {ClueKind::scheduler, kReason | kSurvivesWarning | kStopsJob, scheduler},
    {ClueKind::suggestive, kReason | kOwnError, suggestive, plain_suggestive, logged_suggestive},
    {ClueKind::direct, kProof, direct, plain_direct, logged_direct},
    {ClueKind::fatal, kProof | kConclusive, direct, plain_direct, logged_direct},
    {ClueKind::sticky, kProof | kConclusive | kIrrecoverable | kSurvivesWarning, sticky},
    {ClueKind::decisive, kProof | kConclusive | kIrrecoverable | kSurvivesWarning, decisive},
};

}  // namespace clue_kinds

constexpr const ClueKindRow& row_of(ClueKind kind) {
  return *std::ranges::find(clue_kinds::kTable, kind, &ClueKindRow::kind);
}

}  // namespace ddprun
