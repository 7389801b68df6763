#include <nlohmann/json.hpp>

#include "supervisor/base/text.h"
#include "supervisor/diagnosis/model/exchange.h"
#include "tests/unit/diagnosis/samples.h"

namespace ddprun {
namespace {

TEST(Text, PrintableSpellsOutWhatCouldDriveATerminal) {
  EXPECT_EQ(printable("a\r\x1b[2J\xff\xc2\x9b\xe2\x80\xae 训练"),
            R"(a\r\x1b[2J\xff\u009b\u202e 训练)");
  EXPECT_EQ(printable("训练训练", 10), "训练...");
  EXPECT_EQ(printable("abcde", 5), "abcde");
}

TEST(Text, NumbersReadWell) {
  EXPECT_EQ(format_bytes(16 * kMiB), "16 MiB");
  EXPECT_EQ(format_bytes(3277 * kMiB), "3.2 GiB");
  EXPECT_EQ(format_bytes(kMiB - 1), "1 MiB");
  EXPECT_EQ(format_ranks({3, 3}), "rank 3");
  EXPECT_EQ(format_ranks({7, 0, 1, 2, 4, 5, 6}), "ranks 0-2,4-7");
  EXPECT_EQ(signal_name(11), "SIGSEGV");
  EXPECT_EQ(signal_name(40), "signal 40");
  EXPECT_EQ(shell_word("it's"), R"('it'\''s')");
}

// Every later release must open this file. Do not regenerate it.
TEST(Reports, ASavedSchemaOneReportOpensWhole) {
  const std::string saved = read_source_file("tests/unit/diagnosis/report-schema-1.json");
  const ParsedReport parsed = report_from_json(saved);
  ASSERT_TRUE(parsed.report) << parsed.problem;
  const Report& report = *parsed.report;
  EXPECT_EQ(report.outcome, Outcome::failed);
  EXPECT_EQ(report.exit_code, 135);
  EXPECT_EQ(report.root_cause->confidence, Confidence::confirmed);
  EXPECT_EQ(report.root_cause->rank, 1);
  EXPECT_EQ(report.findings.at(0).id, "shm-small");
  EXPECT_EQ(report.ranks.at(1).signal, 7);
  EXPECT_TRUE(report.ranks.at(0).stopped_by_launcher);
  EXPECT_EQ(
      report_to_text(report, false),
      "attempt 0 [host-oom]: rank 0 on gpu-07 ran out of host memory\n"
      "error[mmap-file-fault]: rank 1 on gpu-07 read past the end of data/train.lmdb/data.mdb\n"
      "  evidence: at main.py:88 in __getitem__\n"
      "  ruled out: shared memory\n"
      "  note: rank 0 failed only as a result\n"
      "  help: copy or rebuild the file\n");
  EXPECT_EQ(reformat_report_json(saved), saved);
  EXPECT_EQ(report_to_text(*report_from_json(report_to_json(report)).report, false),
            report_to_text(report, false));
}

TEST(Reports, EveryKeyOfSchemaOneIsStillWritten) {
  const std::string saved = read_source_file("tests/unit/diagnosis/report-schema-1.json");
  const auto written = nlohmann::json::parse(report_to_json(*report_from_json(saved).report));
  auto ours = nlohmann::json::parse(saved);
  ours.erase("added_by_a_site");
  for (const auto& change : nlohmann::json::diff(ours, written))
    EXPECT_EQ(change["op"], "add") << change;
}

TEST(Reports, WhatCannotBeReadSaysWhy) {
  EXPECT_THAT(report_from_json(R"({"schema": 2})").problem, HasSubstr("newer ddprun"));
  EXPECT_THAT(report_from_json(R"({"schema": 1, "outc)").problem, HasSubstr("cut short"));
  EXPECT_THAT(
      report_from_json(
          R"({"schema": 1, "outcome": "failed", "exit_code": 1, "root_cause": {"rank": "x"}})")
          .problem,
      HasSubstr("root_cause.rank"));
  EXPECT_THAT(report_from_json(std::string(100'000, '[')).problem, HasSubstr("nests deeper"));
}

TEST(Reports, OnlyOurOwnColourReachesTheTerminal) {
  const Report report{
      .root_cause =
          Verdict{.id = "x\x1b", .summary = "\x1b]0;title\a", .fixes = {"a\nerror[fake]: b"}}};
  EXPECT_THAT(report_to_text(report, false),
              testing::AllOf(Not(HasSubstr("\x1b")), Not(HasSubstr("\nerror"))));
  EXPECT_THAT(report_to_text(report, true), testing::StartsWith("\x1b[1;31merror["));
  EXPECT_EQ(report_to_text({}, true), "");
}

TEST(Reports, AFindingTakesAtMostThreeLines) {
  EXPECT_EQ(
      finding_to_text(
          {.id = "shm-small", .summary = "s", .evidence = {"e", "f"}, .fixes = {"g", "h"}}, false),
      "warning[shm-small]: s\n  evidence: e\n  help: g\n");
}

TEST(Exchange, ShortenedEvidenceKeepsItsVerdict) {
  Evidence evidence = job({exited(0, 1, 1, training_steps(3000) + uncaught("KeyError: 'lr'")),
                           stopped(1, std::string(60'000, '\x01'))});
  const std::string encoded = encode_evidence(evidence, 8192);
  EXPECT_LE(encoded.size(), 8192u);
  EXPECT_EQ(words_of(verdict_of(*decode_evidence(encoded))), words_of(verdict_of(evidence)));
  for (const size_t limit : {2, 100, 1000})
    EXPECT_LE(encode_evidence(evidence, limit).size(), limit);
}

TEST(Exchange, CrashRecordsAndSnapshotsTravel) {
  Evidence evidence = job({signalled(0, 7, 1)});
  evidence.ranks[0].crashes = {{.pid = 100,
                                .signal = 7,
                                .code = 2,
                                .address = UINT64_MAX,
                                .mapping = FaultMapping{.path = "/d/a", .file_size = 0}}};
  evidence.ranks[0].snapshots = {{.state = 'T', .stack = {{"f", "a.py", 1}}}};
  const Evidence decoded = *decode_evidence(encode_evidence(evidence, kMiB));
  EXPECT_EQ(decoded.ranks[0].crashes[0].address, UINT64_MAX);
  EXPECT_EQ(decoded.ranks[0].snapshots[0].state, 'T');
  EXPECT_EQ(decoded.ranks[0].snapshots[0].stack, evidence.ranks[0].snapshots[0].stack);
  EXPECT_EQ(verdict_of(decoded).id, "mmap-file-fault");
}

TEST(Exchange, DeepNestingDoesNotExhaustTheStack) {
  const std::string deep = std::string(200'000, '[') + std::string(200'000, ']');
  EXPECT_FALSE(decode_evidence(R"({"ranks": )" + deep + "}"));
  EXPECT_EQ(decode_evidence(R"({"silent_for": 5, "unknown": )" + deep + "}")->silent_for, 5);
}

TEST(Exchange, GarbageIsRefusedAndOddValuesDoNoHarm) {
  for (const char* garbage :
       {"", "\xff", "[]", R"({"ranks": 1})", R"({"ranks": [{"rank": 1e99}]})"})
    EXPECT_FALSE(decode_evidence(garbage)) << garbage;
  for (const char* odd :
       {R"({"ranks": [{}], "silent_for": 1e300})", R"({"silent_for": -1})",
        R"({"ranks": [{"signal": 2147483647}]})", R"({"ranks": [{"exit_code": -2147483648}]})",
        R"({"nodes": [{"interruption": {}}]})"}) {
    EXPECT_THAT(report_of(*decode_evidence(odd)).exit_code,
                testing::AllOf(testing::Gt(0), testing::Lt(256)))
        << odd;
  }
}

}  // namespace
}  // namespace ddprun
