#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>

#include "supervisor/diagnosis/model/exchange.h"
#include "supervisor/diagnosis/report/report.h"
#include "tests/unit/diagnosis/records.h"

namespace ddprun::records {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using Records = std::vector<CollectiveRecord>;

/// By way of the exchange between nodes, as a hang's evidence goes.
Verdict hung(const Records& records) {
  Evidence evidence{.silent_for = 60};
  for (const CollectiveRecord& record : records) {
    evidence.ranks.push_back({.rank = static_cast<int>(evidence.ranks.size()),
                              .host = "n1",
                              .signal = 15,
                              .stopped_by_launcher = true,
                              .collectives = record});
  }
  return *diagnose(*decode_evidence(encode_evidence(evidence, 16 << 20)), built_in_catalogue());
}

TEST(Standoff, BlamesTheRankThatHasNotIssuedWhatOthersWaitIn) {
  const Verdict verdict =
      hung({in({world({open(6)})}), in({world({done(5)})}), in({world({open(6)})})});
  EXPECT_EQ(verdict.id, "hang");
  EXPECT_EQ(verdict.confidence, Confidence::confirmed);
  EXPECT_THAT(verdict.ranks, ElementsAre(1));
  EXPECT_THAT(verdict.evidence,
              Contains("ranks 0,2 wait in all_reduce #6, which rank 1 on n1 has not issued"));
  EXPECT_THAT(verdict.evidence, Contains("rank 1 last issued all_reduce #5"));
}

TEST(Standoff, BlamesTheSmallerSideOfAMismatch) {
  const auto usual = in({world({open(6, "all_reduce", "8 x Float")})});
  for (const Call& odd : {open(6, "barrier"), open(6, "all_reduce", "4 x Float"),
                          open(6, "all_reduce", "8 x Half")}) {
    const Verdict verdict = hung({usual, usual, in({world({odd})})});
    EXPECT_EQ(verdict.id, "collective-mismatch");
    EXPECT_EQ(verdict.rank, 2);
    EXPECT_THAT(verdict.fixes[0], HasSubstr(odd.data.empty() ? "uneven" : "same size and type"));
  }
}

TEST(Standoff, OfTwoRanksOnlySuspectsTheOneThatLeftTheLoop) {
  const Verdict verdict =
      hung({in({world({done(5), open(6, "barrier")})}), in({world({done(5), open(6)})})});
  EXPECT_EQ(verdict.rank, 0);
  EXPECT_EQ(verdict.confidence, Confidence::likely);
  EXPECT_EQ(hung({in({world({open(1, "barrier")})}), in({world({open(1)})})}).rank, std::nullopt);
}

TEST(Standoff, NamesADdpForwardOnRank0Alone) {
  const auto rest = in({world({open(9, "barrier")})});
  EXPECT_THAT(hung({in({world({open(9, "broadcast")})}), rest, rest}).fixes[0],
              HasSubstr("model.module"));
}

TEST(Standoff, BlamesNobodyWhenAllHaveIssuedIt) {
  const Verdict verdict = hung({in({world({open(6)})}), in({world({done(6)})})});
  EXPECT_EQ(verdict.rank, std::nullopt);
  EXPECT_THAT(verdict.summary, HasSubstr("none is to blame"));
}

TEST(Standoff, FollowsSubgroupsWhetherOrNotTorchListsTheirMembers) {
  const Verdict listed = hung({in({subgroup("1", {0, 1}, {open(1)})}),
                               in({subgroup("2", {1, 2}, {open(1)})}), in({}), in({})});
  EXPECT_THAT(listed.ranks, ElementsAre(2));
  const Verdict guessed =
      hung({in({subgroup("1", {}, {open(1)})}), in({subgroup("2", {}, {open(1)})}), in({})});
  EXPECT_THAT(guessed.ranks, ElementsAre(2));
  EXPECT_EQ(guessed.confidence, Confidence::likely);
}

TEST(Standoff, ShowsADeadlocksLoop) {
  const Verdict verdict =
      hung({in({subgroup("1", {0, 1}, {open(1)})}), in({subgroup("2", {1, 2}, {open(1)})}),
            in({subgroup("3", {2, 0}, {open(1)})})});
  EXPECT_EQ(verdict.summary,
            "deadlock: rank 0 waits for rank 1, which waits for rank 2, which waits for rank 0");
  EXPECT_THAT(verdict.ranks, ElementsAre(0, 1, 2));
  EXPECT_EQ(verdict.rank, std::nullopt);
}

TEST(Standoff, NamesASendThatNobodyReceives) {
  const auto sends_to = [](int peer) {
    return in({world({done(1)}, {{1, "send", "", true, peer}})});
  };
  EXPECT_THAT(
      hung({sends_to(1), in({world({done(1)})})}).evidence,
      Contains("rank 0 waits in a send to rank 1, for which rank 1 on n1 has posted no recv"));
  EXPECT_THAT(hung({sends_to(1), sends_to(0)}).summary, HasSubstr("deadlock"));
}

TEST(Standoff, TakesSilenceAsEvidenceButNotALackOfRecords) {
  const auto waits = in({world({open(6)})});
  const Verdict silent = hung({waits, waits, {.is_silent = true}});
  EXPECT_EQ(silent.rank, 2);
  EXPECT_EQ(silent.confidence, Confidence::likely);
  const Verdict unread = hung({waits, waits, {.gap = "no recorder"}});
  EXPECT_EQ(unread.rank, std::nullopt);
  EXPECT_THAT(unread.notes, Contains(HasSubstr("without the collectives of rank 2: no recorder")));
}

TEST(Standoff, ARankThatGaveUpWaitedInItsLastCall) {
  const Records records = {in({world({done(6)})}), in({world({done(5)})})};
  auto parties = parties_of(records);
  EXPECT_FALSE(find_standoff(parties));
  parties[0].gave_up = true;
  EXPECT_THAT(find_standoff(parties)->culprits, ElementsAre(1));
}

TEST(Standoff, SaysNothingWhereTheScriptNumbersItsRanksOtherwise) {
  const Records records = {in({subgroup("0", {0, 1}, {open(6)})}),
                           in({subgroup("0", {0, 1}, {done(5)})}),
                           in({subgroup("0", {0, 1}, {done(2)})})};
  EXPECT_FALSE(find_standoff(parties_of(records)));
}

TEST(Standoff, TakesFewLinesForManyRanks) {
  Records records(1024, in({world({open(6)})}));
  for (size_t i = 1; i < records.size(); i += 3)
    records[i] = in({world({open(6, "all_reduce", fmt::format("{} x Float", i))})});
  EXPECT_LT(report_to_text({.root_cause = hung(records)}, false).size(), 2000U);
}

/// Runs a sound program of blocking collectives until it can go no further.
struct Simulation {
  std::vector<std::vector<int>> groups;
  std::vector<size_t> program;  // of groups

  Records run(int ranks, int stuck_rank, size_t stuck_at) const {
    std::vector<std::map<size_t, Call>> last(ranks);
    std::vector<bool> blocked(ranks);
    for (size_t step = 0; step < program.size(); ++step) {
      const auto& members = groups[program[step]];
      if (step == stuck_at) blocked[stuck_rank] = true;
      const bool hangs =
          std::ranges::any_of(members, [&](int rank) -> bool { return blocked[rank]; });
      for (const int rank : members) {
        if (blocked[rank]) continue;
        Call& call = last[rank][program[step]];
        call = {call.number + 1, "all_reduce", "", hangs};
        blocked[rank] = hangs;
      }
    }
    Records records(ranks);
    for (int rank = 0; rank < ranks; ++rank) {
      for (const auto& [group, call] : last[rank])
        records[rank].groups.push_back(subgroup(std::to_string(group), groups[group], {call}));
    }
    return records;
  }
};

TEST(StandoffProperty, TheRankThatStopsIsTheOnlyOneBlamed) {
  int hangs = 0;
  for (unsigned seed = 0; seed < 400; ++seed) {
    std::mt19937 random(seed);
    const int ranks = 2 + static_cast<int>(random() % 11);
    Simulation job;
    for (size_t count = 1 + random() % 6; job.groups.size() < count;) {
      std::vector<int> members;
      for (int rank = 0; rank < ranks; ++rank) {
        if (random() % 2 == 0) members.push_back(rank);
      }
      if (members.size() > 1) job.groups.push_back(members);
    }
    for (int step = 0; step < 30; ++step) job.program.push_back(random() % job.groups.size());
    const int stuck = static_cast<int>(random() % ranks);

    const Records healthy = job.run(ranks, stuck, job.program.size());
    EXPECT_FALSE(find_standoff(parties_of(healthy))) << seed;
    const Records records = job.run(ranks, stuck, random() % job.program.size());
    auto parties = parties_of(records);
    std::ranges::shuffle(parties, random);
    const auto standoff = find_standoff(parties);
    const bool some_wait = std::ranges::any_of(
        group_by_call(parties), [](const Side& side) { return side.call && side.call->waits; });
    ASSERT_EQ(standoff.has_value(), some_wait) << seed;
    if (!standoff) continue;
    ++hangs;
    EXPECT_EQ(standoff->shape, Standoff::Shape::behind) << seed;
    EXPECT_THAT(standoff->culprits, ElementsAre(stuck)) << seed;
  }
  EXPECT_GT(hangs, 200);
}

TEST(StandoffProperty, AnyRecordsGiveAVerdict) {
  for (unsigned seed = 0; seed < 150; ++seed) {
    std::mt19937 random(seed);
    const auto small = [&] { return static_cast<int>(random() % 5) - 1; };
    Records records(1 + random() % 4);
    for (CollectiveRecord& record : records) {
      record = {.is_cut = small() == 0, .is_silent = small() == 0};
      for (int count = small(); count > 0; --count) {
        GroupRecord& group = record.groups.emplace_back(
            small() > 0 ? world({}) : subgroup(std::to_string(small()), {}, {}));
        if (small() == 0) group.members = {{small(), small(), small()}};
        for (int i = small(); i > 0; --i)
          group.collectives.push_back(
              {small(), small() == 0 ? "barrier" : "all_reduce", "", small() > 0});
        if (small() == 0)
          group.transfers.push_back({1, small() > 0 ? "send" : "recv", "", true, small()});
      }
    }
    EXPECT_THAT(hung(records).id, testing::AnyOf("hang", "collective-mismatch")) << seed;
  }
}

}  // namespace
}  // namespace ddprun::records
