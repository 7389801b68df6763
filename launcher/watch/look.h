// What the nodes and the judge of a running job tell each other. They take turns: the judge sends
// every node a `WatchCall`, and each replies at once with a `NodeLook`. Work that a call asks for
// is answered in a later look.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/spec/job_spec.h"
#include "supervisor/diagnosis/collectives/pace.h"
#include "supervisor/diagnosis/model/finding.h"

namespace ddprun {

BOOST_DEFINE_ENUM_CLASS(WatchTopic, records, stacks, pace)

struct WatchQuestion {
  int64_t number = 0;
  WatchTopic topic = WatchTopic::records;
  std::vector<int> ranks;  // whose stacks
};

struct WatchCall {
  int64_t turn = 0;
  std::optional<WatchQuestion> question;
  std::vector<Finding> findings;
  std::optional<double> stall_lasted;  // set once the job moves again
};

struct RankReply {
  int rank = 0;
  std::optional<CollectiveRecord> record;
  bool has_left = false;
  bool is_working = false;
};

struct WatchAnswer {
  int64_t number = 0;
  std::vector<RankReply> records;
  std::string stacks;  // as `encode_evidence` makes them
  std::vector<PaceSample> pace;
  double rest_seconds = 0;  // before the next sample, to keep its cost down
};

struct NodeLook {
  int64_t turn = 0;  // of the call that it replies to at once; 0 if unprompted
  bool has_heard = false;
  double clock = 0;  // the wall clock, in seconds
  int first_rank = 0;
  int rank_count = 0;
  double still_for = 0;  // since any of its ranks issued or finished a collective
  std::optional<WatchAnswer> answer;
};

std::string encode_call(const WatchCall& call);
std::string encode_look(const NodeLook& look);
/// These two take any bytes, since they come from a peer.
std::optional<WatchCall> decode_call(std::string_view text);
std::optional<NodeLook> decode_look(std::string_view text);

/// Between turns, and between polls of the ranks' counters.
std::chrono::duration<double> turn_interval(const WatchSpec& watch);
double wall_clock_seconds();

}  // namespace ddprun
