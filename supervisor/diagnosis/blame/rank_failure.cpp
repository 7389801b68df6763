#include "supervisor/diagnosis/blame/rank_failure.h"

#include <algorithm>

#include "supervisor/base/text.h"
#include "supervisor/diagnosis/model/signals.h"
#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

// How much may follow an error before it looks like one that the program survived. Other ranks
// go on printing for a moment, and loggers print a summary at exit.
constexpr uint64_t kLastWordsLines = 6;
constexpr uint64_t kFewSteps = 3;
constexpr uint64_t kManySteps = 20;
constexpr uint64_t kFewLines = 30;
constexpr uint64_t kManyLines = 300;
constexpr uint64_t kRepeatsWhenStuck = 3;

Weight by_standing(const Clue& clue, Weight fatal, Weight plain, Weight logged) {
  return clue.standing == Standing::fatal   ? fatal
         : clue.standing == Standing::plain ? plain
                                            : logged;
}

Weight weight_of(const Clue& clue) {
  using enum Weight;
  if (clue.exception == ExceptionKind::wrapper) return wrapper_exception;
  if (clue.exception == ExceptionKind::vague || clue.doubtful) return vague_exception;
  if (clue.exception) return by_standing(clue, exception, logged_exception, logged_exception);
  switch (clue.force) {
    case Force::background:
    case Force::faint:
      if (clue.cause->id == "unknown") return wrapper_exception;
      return clue.exit_code != 0 ? status_in_log : faint;
    case Force::waiting:
      return waiting;
    case Force::wrapper:
      return wrapper;
    case Force::lost_peer:
      return lost_peer;
    case Force::stop:
      return stop;
    case Force::timed_out:
      return timed_out;
    case Force::transport:
      return transport;
    case Force::signal:
      return clue.cause == &cause_of_signal(kSigKill) ? killed : crash;
    case Force::scheduler:
      return scheduler;
    case Force::suggestive:
      return by_standing(clue, suggestive, plain_suggestive, logged_suggestive);
    case Force::direct:
    case Force::fatal:
      return by_standing(clue, direct, plain_direct, logged_direct);
    case Force::sticky:
      return sticky;
    case Force::decisive:
      break;
  }
  return decisive;
}

bool is_last_words(const Clue& clue) {
  return clue.progress_after == 0 && clue.chatter_after <= kLastWordsLines;
}

bool counts_in_log(const Clue& clue, bool shows_death) {
  if (clue.force == Force::waiting) {
    return clue.count >= kRepeatsWhenStuck && clue.progress_after == 0 &&
           clue.chatter_after <= kFewLines;
  }
  if (clue.force == Force::stop || clue.force == Force::scheduler || clue.force == Force::decisive)
    return true;
  if (clue.from_top) return shows_death || clue.progress_after < kFewSteps;
  const bool serious = clue.standing == Standing::fatal || clue.force == Force::sticky ||
                       clue.force == Force::timed_out;
  if (serious) return clue.progress_after < (shows_death ? kManySteps : 2);
  if (shows_death) return clue.progress_after < kFewSteps && clue.chatter_after < kManyLines;
  return clue.progress_after == 0 && clue.chatter_after < kFewLines;
}

/// A script's handler may turn the launcher's own signal into an exception.
bool answers_our_signal(const Clue& clue) {
  return clue.force == Force::stop || clue.signal == kSigTerm ||
         scan::contains_any(clue.quote, {"SIGTERM", "SIGINT", "Signal", "signal"}) ||
         scan::contains_any(clue.place, {"sigterm", "signal", "handler", "on_term"});
}

bool counts_when_stopped(const Clue& clue) {
  if (!is_last_words(clue) || answers_our_signal(clue)) return false;
  if (clue.force == Force::timed_out || clue.force == Force::transport ||
      clue.force >= Force::fatal)
    return true;
  if (clue.force == Force::lost_peer) return true;
  return clue.from_top && weight_of(clue) >= Weight::crash;
}

/// The exception that ended a live rank, if one did.
struct Ending {
  uint64_t episode = 0;
  bool says_why = false;
};

Ending ending_of(const Testimony& testimony) {
  Ending ending;
  for (const Clue& clue : testimony.clues) {
    if (clue.standing != Standing::fatal || clue.episode == 0 || clue.episode < ending.episode)
      continue;
    if (clue.episode > ending.episode) ending = {clue.episode};
    ending.says_why |= weight_of(clue) > Weight::vague_exception || clue.force == Force::lost_peer;
  }
  return ending;
}

bool counts_when_ended(const Clue& clue, const RankOutcome& rank, const Ending& ending) {
  if (clue.force == Force::waiting) return false;
  if (clue.force >= Force::sticky || clue.force == Force::timed_out) {
    if (clue.standing != Standing::logged) return clue.progress_after < kFewSteps;
  }
  const bool python_status = rank.exit_code == 1;
  if (clue.standing == Standing::fatal) {
    if (clue.episode != 0 && clue.episode < ending.episode && ending.says_why) return false;
    return python_status ? clue.progress_after < kManySteps
                         : clue.progress_after == 0 && clue.chatter_after < kFewLines;
  }
  if (ending.episode != 0 && !ending.says_why) return clue.progress_after == 0;
  if (clue.standing == Standing::plain) return is_last_words(clue);
  // Scripts often log an exception and then exit; a victim's complaint must count whatever the
  // code.
  const bool complains = clue.force == Force::lost_peer || clue.force == Force::timed_out;
  return ending.episode == 0 && is_last_words(clue) && (python_status || complains);
}

const Clue* best_clue(const RankOutcome& rank, const Testimony& testimony,
                      const std::optional<Evidence::SavedLog>& log) {
  const Ending ending = ending_of(testimony);
  std::vector<const Clue*> counted;
  uint64_t timed_out_at = UINT64_MAX;
  for (const Clue& clue : testimony.clues) {
    if (clue.standing == Standing::handled || clue.force == Force::background) continue;
    // We saw a live rank's own status. One that its exception quotes is a child's.
    if (!log && clue.exit_code != 0 && clue.episode != 0) continue;
    const bool counts = log                        ? counts_in_log(clue, log->shows_death)
                        : rank.stopped_by_launcher ? counts_when_stopped(clue)
                                                   : counts_when_ended(clue, rank, ending);
    if (!counts) continue;
    counted.push_back(&clue);
    if (clue.force == Force::timed_out) timed_out_at = std::min(timed_out_at, clue.first_line);
  }
  // A collective that timed out leaves garbage behind, and errors follow from that.
  std::erase_if(counted, [&](const Clue* clue) {
    return clue->first_line > timed_out_at && clue->force < Force::fatal &&
           clue->force != Force::transport;
  });
  // The program went on from an error if it printed much more before the one that ended it.
  const auto ending_error = std::find_if(counted.begin(), counted.end(), [](const Clue* clue) {
    return clue->from_top && weight_of(*clue) >= Weight::exception;
  });
  if (ending_error != counted.end()) {
    std::erase_if(
        counted, [limit = (*ending_error)->chatter_after + kLastWordsLines](const Clue* clue) {
          return !clue->from_top && clue->force < Force::fatal && clue->chatter_after > limit;
        });
  }
  const auto best =
      std::min_element(counted.begin(), counted.end(), [](const Clue* a, const Clue* b) {
        return std::pair(weight_of(*b), a->first_line) < std::pair(weight_of(*a), b->first_line);
      });
  return best == counted.end() ? nullptr : *best;
}

PeerError complaint_in(const Clue& clue) {
  if (clue.force == Force::timed_out || clue.cause->id == "rendezvous-timeout")
    return PeerError::timed_out;
  const bool lost = clue.force == Force::lost_peer ||
                    (clue.force == Force::transport && clue.cause->id == "nccl-network");
  return lost ? PeerError::lost_peer : PeerError::none;
}

bool is_direct_evidence(const Clue& clue, const RankOutcome& rank, bool live) {
  if (clue.force == Force::scheduler || clue.force >= Force::sticky) return true;
  if (clue.force == Force::stop) return clue.signal != 0 && clue.child.empty();
  if (clue.standing != Standing::fatal || clue.reraised || clue.force < Force::direct) return false;
  if (clue.force == Force::fatal) return true;
  if (live && (rank.stopped_by_launcher || rank.exit_code != 1 || clue.progress_after >= kFewSteps))
    return false;
  // In a log, an exception that no pattern knows may be a known cause in other words.
  if (clue.exception) return live && clue.from_top && clue.exception == ExceptionKind::clear;
  // Without a frame, it may be an error that the script caught and printed.
  return clue.from_top || (!live && (clue.episode == 0 || !clue.place.empty()));
}

Failure failure_from_clue(const Clue& clue, const RankOutcome& rank, bool live) {
  Failure failure{.cause = clue.cause,
                  .weight = weight_of(clue),
                  .clue = clue,
                  .peer_error = complaint_in(clue),
                  .signal = clue.signal,
                  .child = clue.child};
  if (is_direct_evidence(clue, rank, live)) failure.confidence = Confidence::confirmed;
  if (clue.exception == ExceptionKind::wrapper && !live) failure.cause = find_cause("unknown");
  if (clue.exit_code != 0) failure.headline = "exited with code " + std::to_string(clue.exit_code);
  if (failure.cause->id == "python-exception") {
    constexpr size_t kHeadlineBytes = 200;
    failure.headline = "raised " + printable(clue.quote, kHeadlineBytes);
    if (clue.quote.size() <= kHeadlineBytes) return failure;
  }
  failure.evidence.push_back(clue.quote);
  return failure;
}

std::optional<Failure> failure_from_status(const RankOutcome& rank, bool live) {
  if (rank.stopped_by_launcher || (!rank.signal && rank.exit_code.value_or(0) == 0))
    return std::nullopt;
  const int signal = rank.signal ? *rank.signal : signal_in_status(*rank.exit_code);
  Failure failure{.weight = live ? Weight::status : Weight::status_in_log, .signal = signal};
  if (signal == 0) {
    failure.cause = find_cause("nonzero-exit");
    failure.headline = "exited with code " + std::to_string(*rank.exit_code);
    if (live) failure.confidence = Confidence::confirmed;
    return failure;
  }
  failure.cause = &cause_of_signal(signal);
  if (!is_crash_signal(signal)) {
    failure.weight = live || signal == kSigKill ? Weight::killed : Weight::stop;
    if (signal != kSigKill) failure.headline = "died of " + signal_name(signal);
  } else if (signal != kSigAbrt) {
    failure.weight = Weight::crash;
  }
  failure.evidence.push_back(rank.signal ? "killed by " + signal_name(signal) +
                                               (rank.core_dumped ? " (core dumped)" : "")
                                         : "exit code " + std::to_string(*rank.exit_code) +
                                               " is how a wrapper reports " + signal_name(signal));
  return failure;
}

}  // namespace

std::optional<Failure> find_failure(const RankOutcome& rank, const Testimony& testimony,
                                    const std::optional<Evidence::SavedLog>& log) {
  if (rank.exit_code == 0 && !rank.stopped_by_launcher) return std::nullopt;
  std::optional<Failure> by_status = failure_from_status(rank, !log);
  const Clue* clue = best_clue(rank, testimony, log);
  if (!clue) return by_status;

  Failure by_words = failure_from_clue(*clue, rank, !log);
  if (!by_status) return by_words;
  // An exit code or SIGABRT is how any error ends. A victim may crash on its way out.
  const bool status_is_bare =
      by_status->weight <= Weight::status && by_status->weight != Weight::stop;
  const bool words_are_bare = clue->force == Force::faint;
  const bool complained =
      clue->force == Force::timed_out ||
      (by_words.peer_error != PeerError::none && clue->standing == Standing::fatal);
  if (words_are_bare || (!status_is_bare && !complained && by_status->weight > by_words.weight))
    return by_status;
  if (by_words.cause == by_status->cause && by_words.signal == 0)
    by_words.signal = by_status->signal;
  return by_words;
}

PeerError peer_error_of(const RankOutcome& rank, const Catalogue&) {
  const std::optional<Failure> failure = find_failure(rank, testimony_of(rank), std::nullopt);
  return failure ? failure->peer_error : PeerError::none;
}

}  // namespace ddprun
