// Why one rank ended, judged from that rank alone.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "supervisor/diagnosis/model/verdict.h"
#include "supervisor/diagnosis/scan/testimony.h"

namespace ddprun {

/// Of two signs of failure, the one later in this list is nearer the root cause.
enum class Weight {
  wrapper_exception,
  status_in_log,  // a log may lack the rank's words, so its bare status proves little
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

struct Failure {
  const Cause* cause = nullptr;
  Confidence confidence = Confidence::likely;
  Weight weight = Weight::faint;
  std::optional<Clue> clue;  // unset if only the status or a crash record speaks
  PeerError peer_error = PeerError::none;
  int signal = 0;        // that killed the rank or `child`
  std::string child;     // as in Clue
  std::string headline;  // replaces the cause's if set
  std::vector<std::string> evidence;
  std::vector<std::string> ruled_out;
};

/// A rank with what was made of it. The pointers are into the Evidence and are never null.
struct Witness {
  const RankOutcome* outcome = nullptr;
  const NodeEvidence* node = nullptr;
  Testimony testimony;
  std::optional<Failure> failure;

  bool is_victim() const { return failure && failure->peer_error != PeerError::none; }
  bool is_culprit() const { return failure && failure->peer_error == PeerError::none; }
};

/// From the rank's words and status. `log` is unset for a live run.
std::optional<Failure> find_failure(const RankOutcome& rank, const Testimony& testimony,
                                    const std::optional<Evidence::SavedLog>& log);

/// For a live rank that has just ended.
PeerError peer_error_of(const RankOutcome& rank, const Catalogue& catalogue);

/// Corrects and fills in a live rank's failure from its crash records.
void consult_crash_records(Witness& witness);

/// Likewise from its node's counters and limits.
void consult_machine(Witness& witness);

/// "/dev/shm had 15.8 GiB of 16 GiB free".
std::string describe_space(std::string_view path, const Space& space);
bool is_nearly_full(const Space& space);

/// "pid 12 (bash), uid 1000".
std::string describe_sender(const Sender& sender);

}  // namespace ddprun
