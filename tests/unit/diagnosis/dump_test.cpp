#include "supervisor/diagnosis/collectives/dump.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "supervisor/diagnosis/collectives/pickle.h"
#include "supervisor/diagnosis/collectives/standoff.h"

namespace ddprun {
namespace {

using namespace std::string_literals;

std::string dump_entry(const std::string& name, int number, bool retired, int id = 0) {
  return fmt::format(R"({{"profiling_name":"{}","collective_seq_id":{},"retired":{},"pg_id":{},)"
                     R"("process_group":["7","tp"],"input_sizes":[[2,4]],"input_dtypes":["Float"],)"
                     R"("time_created_ns":{}000000,"timeout_ms":600000,"state":"scheduled"}})",
                     name, number, retired, id, number);
}

RecorderContents dump_of(const std::vector<std::string>& entries, int enqueued = 0) {
  auto read = read_dumps(
      {fmt::format(R"({{"entries":[{}],"pg_config":{{"7":{{"ranks":"[1, 3, 5, 7, 8]"}}}},)"
                   R"("pg_status":{{"0":{{"last_enqueued_collective":"{}"}}}}}})",
                   fmt::join(entries, ","), enqueued)});
  return read ? *read : RecorderContents{};
}

TEST(Dump, KeepsTheFirstCallThatWaitsAndTheLastFew) {
  std::vector<std::string> entries;
  for (int number = 1; number <= 20; ++number)
    entries.push_back(dump_entry("nccl:all_reduce", number, number < 9));
  const GroupRecord group = dump_of(entries).record.groups.at(0);
  ASSERT_EQ(group.collectives.size(), 4U);
  EXPECT_EQ(group.collectives.front().number, 9);
  EXPECT_EQ(group.collectives.back().number, 20);
  EXPECT_EQ(group.collectives.back().data, "8 x Float");
  EXPECT_THAT(members_of(group), testing::ElementsAre(1, 3, 5, 7, 8));
  EXPECT_EQ(group.members.size(), 2U);
}

TEST(Dump, ThePartsOfAFinishedNcclBatchDoNotWait) {
  const std::string part = dump_entry("nccl:send 0->2", 1, false);
  EXPECT_TRUE(
      dump_of({part, dump_entry("nccl:coalesced", 1, true)}).record.groups.at(0).transfers.empty());
  EXPECT_EQ(dump_of({part, dump_entry("nccl:coalesced", 1, false)})
                .record.groups.at(0)
                .transfers.at(0)
                .peer,
            2);
}

TEST(Dump, AGroupMadeAgainUnderItsNameStartsAfresh) {
  const auto group =
      dump_of({dump_entry("gloo:barrier", 50, false), dump_entry("gloo:barrier", 1, true, 1)})
          .record.groups.at(0);
  ASSERT_EQ(group.collectives.size(), 1U);
  EXPECT_FALSE(group.collectives[0].waits);
}

TEST(Dump, ComparesSizesOnlyWhereTheyMustAgree) {
  EXPECT_EQ(
      dump_of({dump_entry("gloo:all_to_all", 1, false)}).record.groups.at(0).collectives.at(0).data,
      "");
}

TEST(Dump, CountsTheSendsThatGlooDoesNotRecord) {
  EXPECT_EQ(dump_of({dump_entry("gloo:barrier", 3, true)}, 3).transfers, 0);
  EXPECT_EQ(dump_of({dump_entry("gloo:barrier", 3, true)}, 5).transfers, 2);
}

// pickle.dumps({"entries": [{"process_group": ("0", "a"), "retired": True, "pg_id": -1}]}, 2)
const std::string kPlainPickle =
    "\x80\x02}q\x00X\x07\x00\x00\x00"
    "entriesq\x01]q\x02}q\x03(X\r\x00\x00\x00process_groupq\x04X\x01\x00\x00\x00"
    "0q\x05X\x01\x00\x00\x00"
    "aq\x06\x86q\x07X\x07\x00\x00\x00retiredq\x08\x88X\x05\x00\x00\x00pg_idq\tJ\xff\xff\xff\xffuas."s;

TEST(Pickle, ReadsPlainData) {
  EXPECT_EQ(read_pickle(kPlainPickle)->dump(),
            R"({"entries":[{"process_group":["0","a"],"retired":true,"pg_id":-1}]})");
}

TEST(Pickle, RefusesCodeLoopsAndBombs) {
  EXPECT_THAT(read_pickle("\x80\x02"
                          "cos\nsystem\n."s)
                  .error()
                  .message,
              testing::HasSubstr("plain data"));
  EXPECT_FALSE(
      read_pickle("\x80\x02]q\x00h\x00"
                  "a."s));
  std::string bomb = "\x80\x02N"s;
  for (int i = 0; i < 40; ++i) bomb += "q\x00h\x00\x86"s;
  EXPECT_THAT(read_pickle(bomb + ".").error().message, testing::HasSubstr("too much"));
}

TEST(DumpProperty, DamagedBytesGiveARecordOrAReason) {
  const std::string json =
      R"({"pg_config":{},"entries":[)" + dump_entry("gloo:send 0->1", 1, false) + "]}";
  for (unsigned seed = 0; seed < 3000; ++seed) {
    std::mt19937 random(seed);
    std::string bytes = seed % 2 == 0 ? kPlainPickle : json;
    for (unsigned i = 0; i <= seed % 3; ++i)
      bytes[random() % bytes.size()] = bytes[random() % bytes.size()];
    const auto read = read_dumps({bytes});
    EXPECT_TRUE(read ? read->record.groups.size() <= 1 : !read.error().message.empty()) << seed;
  }
}

}  // namespace
}  // namespace ddprun
