// What a rank's own record says of its collectives, cut down to what blame needs.
#pragma once

#include <boost/describe/class.hpp>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace ddprun {

/// Ranks at even distances, as most groups are, so that a large one takes little room.
struct RankSpan {
  int first = 0;
  int count = 1;
  int step = 1;
};
BOOST_DESCRIBE_STRUCT(RankSpan, (), (first, count, step))

struct Call {
  int64_t number = 0;     // among its group's collectives, or among its sends and receives
  std::string operation;  // "all_reduce"
  std::string data;       // "8 x Float", where every rank must give the same
  bool waits = false;
  std::optional<int> peer;  // of a send or a receive, by its rank in the group
  std::string place;        // "train.py:88"; only a saved dump has it
};
BOOST_DESCRIBE_STRUCT(Call, (), (number, operation, data, waits, peer, place))

struct GroupRecord {
  std::string backend;
  std::string name;  // the same on all its members
  std::string description;
  std::vector<RankSpan> members;  // in the group's order; empty where torch does not say
  double timeout_seconds = 0;
  std::vector<Call> collectives;  // by number: the first that waits, and the last few
  std::vector<Call> transfers;    // sends and receives that wait

  bool is_default() const { return description == "default_pg"; }
};
BOOST_DESCRIBE_STRUCT(GroupRecord, (),
                      (backend, name, description, members, timeout_seconds, collectives,
                       transfers))

struct CollectiveRecord {
  std::vector<GroupRecord> groups;  // the one that was used last comes last
  bool is_cut = false;              // older groups may be missing
  bool is_silent = false;           // the rank was asked and did not answer, or left no dump
  std::string gap;                  // if set, why the record cannot be relied on

  bool is_whole() const { return !is_silent && gap.empty(); }
};
BOOST_DESCRIBE_STRUCT(CollectiveRecord, (), (groups, is_cut, is_silent, gap))

/// When a rank issued its latest collectives in one group.
struct IssueTimes {
  std::string group;  // tells it from every other
  bool on_gpu = false;
  int64_t last_number = 0;
  int64_t last_microseconds = 0;  // by its machine's wall clock
  std::vector<int64_t> gaps;      // from each to the one before it, the latest first
};
BOOST_DESCRIBE_STRUCT(IssueTimes, (), (group, on_gpu, last_number, last_microseconds, gaps))

/// A variable that a rank's code changed after its launch.
struct ChangedVariable {
  std::string name;
  std::optional<std::string> launched;
  std::optional<std::string> seen;
};
BOOST_DESCRIBE_STRUCT(ChangedVariable, (), (name, launched, seen))

}  // namespace ddprun
