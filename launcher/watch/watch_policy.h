// When a running job is called stalled, and a rank slow. It has no clock or socket.
//
//   moving --no counter has moved for the patience--> asks for records
//       no rank waits        --> quiet: compiling, evaluating, or inside a CUDA graph
//       the culprit works    --> asks again later, until the collective's timeout is near
//       otherwise            --> asks for a few stacks, then announces
//
// Any movement leads back to `moving`, where it asks now and then for the ranks' pace.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "launcher/watch/look.h"
#include "rendezvous/protocol/notice.h"
#include "supervisor/diagnosis/catalogue/catalogue.h"
#include "supervisor/diagnosis/collectives/standoff.h"

namespace ddprun {

class WatchPolicy {
 public:
  struct Turn {
    std::vector<rdzv::NodePayload> looks;  // each node's latest
    double now = 0;                        // by a steady clock, in seconds
    // By the wall clock: when the last call went out, and when the last look was in.
    double called_at = 0;
    double gathered_at = 0;
  };

  WatchPolicy(WatchSpec spec, const Catalogue& catalogue) : spec_(spec), catalogue_(catalogue) {}

  /// Returns the next call.
  WatchCall step(const Turn& turn);

 private:
  enum class Phase { moving, reading, holding, locating, announced, quiet };

  struct Node {
    std::string host;
    std::string payload;
    NodeLook look;
    bool is_running = true;
    std::optional<WatchAnswer> answer;
    std::deque<std::pair<double, double>> offsets;  // of its clock, each after its error
  };

  void hear(const Turn& turn);
  void ask(WatchTopic topic, std::vector<int> ranks = {});
  bool is_answered() const;
  void judge_records();
  void announce_stall();
  void judge_pace();

  WatchSpec spec_;
  const Catalogue& catalogue_;
  double now_ = 0;
  int64_t turn_ = 0;
  int64_t questions_ = 0;
  WatchCall call_;

  /// What is known of the present attempt.
  struct Round {
    Phase phase = Phase::moving;
    std::map<int, Node> nodes;
    double still_for = 0;
    std::optional<WatchQuestion> question;
    double asked_at = 0;
    double hold_until = 0;  // in terms of `still_for`
    std::vector<RankReply> records;
    std::optional<Standoff> standoff;  // it points into `records`
    PaceJudge pace;
    std::optional<double> next_pace;
  } round_;
};

}  // namespace ddprun
