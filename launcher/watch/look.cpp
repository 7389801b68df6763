#include "launcher/watch/look.h"

#include <algorithm>

#include "supervisor/base/json.h"

namespace ddprun {

BOOST_DESCRIBE_STRUCT(WatchQuestion, (), (number, topic, ranks))
BOOST_DESCRIBE_STRUCT(WatchCall, (), (turn, question, findings, stall_lasted))
BOOST_DESCRIBE_STRUCT(RankReply, (), (rank, record, has_left, is_working))
BOOST_DESCRIBE_STRUCT(WatchAnswer, (), (number, records, stacks, pace, rest_seconds))
BOOST_DESCRIBE_STRUCT(NodeLook, (),
                      (turn, has_heard, clock, first_rank, rank_count, still_for, answer))

namespace {

template <typename T>
std::optional<T> decode_watch_message(std::string_view text) {
  try {
    T value;
    codec::read(codec::parse(text), value, "");
    return value;
  } catch (const codec::BadField&) {
    return std::nullopt;
  }
}

}  // namespace

std::string encode_call(const WatchCall& call) { return codec::dump(codec::write(call), -1); }
std::string encode_look(const NodeLook& look) { return codec::dump(codec::write(look), -1); }

std::optional<WatchCall> decode_call(std::string_view text) {
  return decode_watch_message<WatchCall>(text);
}

std::optional<NodeLook> decode_look(std::string_view text) {
  return decode_watch_message<NodeLook>(text);
}

std::chrono::duration<double> turn_interval(const WatchSpec& watch) {
  return std::chrono::duration<double>(std::clamp(watch.patience / 8, 0.25, 5.0));
}

double wall_clock_seconds() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace ddprun
