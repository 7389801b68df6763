#include "tests/unit/diagnosis/samples.h"

namespace ddprun {
namespace {

Evidence out_of_time(const RankHistory& history) {
  Evidence evidence = job({stopped(0)});
  evidence.ranks[0].history = history;
  evidence.nodes[0].interruption = {.signal = 15, .cause_id = "scheduler-time-limit"};
  return evidence;
}

const RankHistory kStalled{7200, "step 4", 3060, 3060, 3060, 3050, 300, true};

TEST(History, AJobThatHungUntilItsLimitIsNotToldToAskForMoreTime) {
  const Verdict verdict = verdict_of(out_of_time(kStalled));
  EXPECT_THAT(words_of(verdict), HasSubstr("since \"step 4\", 51 min before the time limit"));
  EXPECT_THAT(verdict.fixes, ElementsAre(HasSubstr("it had stalled")));
}

TEST(History, AJobThatMayHaveBeenAtWorkIsNotCalledStalled) {
  RankHistory printing = kStalled;
  printing.output_age = printing.idle_for = 0;
  RankHistory used_to_pauses = kStalled;
  used_to_pauses.patience = 4000;
  Evidence other_rank_moved = out_of_time(kStalled);
  other_rank_moved.ranks.push_back(stopped(1));
  other_rank_moved.ranks[1].history = {.seconds = 7200, .progress_age = 2, .patience = 300};
  for (const Evidence& each :
       {out_of_time(printing), out_of_time(used_to_pauses), other_rank_moved}) {
    EXPECT_THAT(words_of(verdict_of(each)), Not(HasSubstr("progress")));
    EXPECT_THAT(verdict_of(each).fixes, Contains(HasSubstr("--time")));
  }
}

Verdict after_save(SaveState state, const std::string& exception, bool trained = false) {
  Evidence evidence = job({exited(0, 1, 1, uncaught(exception))});
  evidence.ranks[0].history = {.is_under_way = trained};
  evidence.nodes[0].history.saves = {
      {"/out/checkpoint-20/optimizer.pt", 0, 0, true, state, kMiB, "/out/checkpoint-10"}};
  return verdict_of(evidence);
}

TEST(History, OnlyAnErrorThatFitsIsPutDownToAnEarlierSave) {
  using enum SaveState;
  const std::string damaged = "RuntimeError: PytorchStreamReader failed reading zip archive";
  const std::string missing = "FileNotFoundError: No such file: 'out/checkpoint-20/state.json'";
  EXPECT_EQ(after_save(cut, damaged).id, "incomplete-checkpoint");
  EXPECT_EQ(after_save(cut, damaged).confidence, Confidence::likely);
  EXPECT_EQ(after_save(cut, missing).confidence, Confidence::confirmed);
  EXPECT_THAT(after_save(closed, missing).fixes, Contains(HasSubstr("from /out/checkpoint-10")));
  EXPECT_EQ(after_save(closed, damaged).id, "python-exception");
  EXPECT_EQ(after_save(cut, damaged, /*trained=*/true).id, "python-exception");
  EXPECT_EQ(after_save(cut, "FileNotFoundError: 'out/checkpoint-200/x'").id, "python-exception");
  const Verdict unrelated = after_save(cut, "KeyError: 'lr'");
  EXPECT_EQ(unrelated.id, "python-exception");
  EXPECT_THAT(unrelated.notes, Contains(HasSubstr("optimizer.pt, which is incomplete")));
}

TEST(History, AnOomKillNamesTheRankThatGrewAndWhoseLimitItWas) {
  Evidence evidence = job({signalled(0, 9, 7200), stopped(1)});
  evidence.ranks[0].oom_kill_age = 0;
  evidence.ranks[0].history = {.use = RankUse{Growth{20480 * kMiB, 20480 * kMiB, 7000}}};
  evidence.ranks[1].history = {.use = RankUse{Growth{300 * kMiB, 14336 * kMiB, 7200}}};
  NodeEvidence& node = evidence.nodes[0];
  node.cgroup_oom_kills = 1;
  node.memory_limit_bytes = 35840 * kMiB;
  node.memory_bounds = {.cgroup_is_slurms = true, .machine_bytes = 524288 * kMiB};
  const std::string words = words_of(verdict_of(evidence));
  EXPECT_THAT(words, HasSubstr("rank 0 had stayed near 20 GiB"));
  EXPECT_THAT(words, HasSubstr("rank 1 grew from 300 MiB to 14 GiB in 2.0 h"));
  EXPECT_THAT(words, HasSubstr("that limit is Slurm's"));
}

}  // namespace
}  // namespace ddprun
