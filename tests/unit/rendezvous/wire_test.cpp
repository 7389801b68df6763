#include "rendezvous/protocol/wire.h"

#include <gtest/gtest.h>

#include "launcher/job/rendezvous_words.h"
#include "rendezvous/coordinator/placement.h"
#include "rendezvous/protocol/names.h"

namespace ddprun::rdzv {
namespace {

std::string body_of(const Message& message) {
  return encode_frame(message).substr(kFrameHeaderBytes);
}

TEST(Wire, CarriesEveryByteOfAPayload) {
  const std::string payload("a\0\xff", 3);
  const std::string frame = encode_frame(msg::Halt{7, {Stop::Why::hang, payload}});
  EXPECT_EQ(frame_body_size(frame), frame.size() - kFrameHeaderBytes);
  const auto halt = std::get<msg::Halt>(decode_frame_body(frame.substr(kFrameHeaderBytes)).value());
  EXPECT_EQ(halt.round, 7);
  EXPECT_EQ(halt.stop.why, Stop::Why::hang);
  EXPECT_EQ(halt.stop.payload, payload);
}

TEST(Wire, RefusesWhatIsCutShortOrTooLong) {
  const std::string body = body_of(msg::Hello{.id = 1, .host = "n1", .interfaces = {"a", "b"}});
  EXPECT_EQ(std::get<msg::Hello>(decode_frame_body(body).value()).node_rank, -1);
  for (size_t size = 0; size < body.size(); ++size)
    EXPECT_FALSE(decode_frame_body(body.substr(0, size))) << size;
  EXPECT_FALSE(decode_frame_body(body + "x"));
  EXPECT_FALSE(decode_frame_body("\xff"));
}

TEST(Wire, RefusesValuesBeyondTheirLimits) {
  EXPECT_FALSE(decode_frame_body(body_of(msg::Hello{.id = 1, .ranks = -1})));
  EXPECT_FALSE(decode_frame_body(body_of(msg::Hello{.id = 1, .backend = static_cast<Backend>(3)})));
  EXPECT_FALSE(
      decode_frame_body(body_of(msg::Hello{.id = 1, .host = std::string(kMaxNameBytes + 1, 'n')})));
  EXPECT_TRUE(decode_frame_body(body_of(msg::Refusal{std::string(kMaxPayloadBytes, 'x')})));
  EXPECT_FALSE(decode_frame_body(body_of(msg::Refusal{std::string(kMaxPayloadBytes + 1, 'x')})));
}

TEST(Wire, ARecordOfAnotherVersionIsNotRead) {
  std::string bytes = encode_record({.job = 5, .roster = {{9, "n1"}}});
  EXPECT_EQ(decode_record(bytes).value().roster.at(0).host, "n1");
  ++bytes[0];
  EXPECT_FALSE(decode_record(bytes));
}

TEST(Wire, RefusesNotesThatNestWithoutEnd) {
  Note note;
  for (int depth = 0; depth < 4; ++depth) note = {.parts = {note}};
  EXPECT_EQ(std::get<msg::Line>(decode_frame_body(body_of(msg::Line{note})).value()).note, note);
  for (int depth = 0; depth < 8; ++depth) note = {.parts = {note}};
  EXPECT_FALSE(decode_frame_body(body_of(msg::Line{note})));
}

TEST(Words, EveryTopicHasASentenceAndBracesFromAPeerStayText) {
  for (int topic = 0; topic <= static_cast<int>(kLastTopic); ++topic) {
    const Note note{.topic = static_cast<Topic>(topic), .detail = "{", .parts = {{.detail = "{}"}}};
    EXPECT_NE(finding_from({note}).summary, "") << topic;
  }
  EXPECT_EQ(describe({{.detail = "{host}"}}), "{host}");
}

TEST(Names, SortNaturallyAndListBriefly) {
  const auto listed = [](std::vector<std::string> hosts) {
    return describe({note_of_hosts(Topic::not_ready, std::move(hosts))});
  };
  EXPECT_EQ(listed({"n10", "n2", "m03", "n2a"}), "not ready yet: m03, n2, n2a, n10");
  EXPECT_EQ(listed({"n100", "n010", "n099", "n009"}), "not ready yet: n009, n010, n099, n100");
  EXPECT_TRUE(natural_less("127.0.0.2", "127.0.0.10"));
  EXPECT_TRUE(natural_less("n99999999999999999999998", "n99999999999999999999999"));
  EXPECT_TRUE(listed(std::vector<std::string>(20, "n")).ends_with("n and 8 more"));
  EXPECT_FALSE(is_loopback("127.example.com"));
}

TEST(Placement, CountsRanksWithinTheWorldAndWithinEachRole) {
  const msg::Hello first{.role = "trainer", .ranks = 2};
  const msg::Hello second{.role = "server", .ranks = 1};
  const msg::Hello third{.role = "trainer", .ranks = 3};
  const Assignment last = assign_ranks({&first, &second, &third}).at(2);
  EXPECT_EQ(last.first_rank, 3);
  EXPECT_EQ(last.world_size, 6);
  EXPECT_EQ(last.first_role_rank, 2);
  EXPECT_EQ(last.role_world_size, 5);
}

TEST(Placement, FindsTheStoreByAddressesThatHaveWorked) {
  msg::Hello coordinator{.backend = Backend::c10d, .host = "unresolvable"};
  const msg::Hello remote{
      .backend = Backend::c10d, .own_address = "10.0.0.2", .reached_at = "10.0.0.1"};
  for (const auto& place : assign_ranks({&coordinator, &remote}))
    EXPECT_EQ(place.master_addr, "10.0.0.1");
  for (const auto& place : assign_ranks({&remote, &coordinator}))
    EXPECT_EQ(place.master_addr, "10.0.0.2");
  coordinator.local_addr = "given";
  EXPECT_EQ(assign_ranks({&coordinator, &remote}).at(1).master_addr, "given");
}

}  // namespace
}  // namespace ddprun::rdzv
