#include "supervisor/diagnosis/blame/stacks.h"
#include "tests/unit/diagnosis/samples.h"

namespace ddprun {
namespace {

RankOutcome standing_at(int rank, std::vector<PythonFrame> stack, char state = 'S') {
  RankOutcome outcome = stopped(rank);
  outcome.snapshots = {{.pid = *outcome.pid, .state = state, .stack = std::move(stack)}};
  return outcome;
}

RankOutcome waiting_in(int rank, const std::string& collective) {
  return standing_at(rank, {{collective, kC10d, 2810}, {"step", "/w/train.py", 120}});
}

RankOutcome reading(int rank) {
  RankOutcome outcome = standing_at(rank, {{"load", "/w/data.py", 41}});
  outcome.snapshots[0].system_call = "read";
  outcome.snapshots[0].waits_on = "pipe:[" + std::to_string(rank) + "]";
  return outcome;
}

RankOutcome timed_out_in(int rank, const std::string& collective) {
  return exited(rank, 1, 5, uncaught_in(collective, kGlooTimeout));
}

Verdict verdict_of_hang(std::vector<RankOutcome> ranks) {
  Evidence evidence = job(std::move(ranks));
  evidence.silent_for = 30;
  return verdict_of(evidence);
}

TEST(Stacks, AreGroupedLargestFirst) {
  const auto groups =
      stacks_of({reading(0), waiting_in(1, "all_reduce"), waiting_in(2, "all_reduce")});
  ASSERT_EQ(groups.size(), 2u);
  EXPECT_EQ(groups[0].description, "ranks 1-2 wait in all_reduce at train.py:120");
  EXPECT_EQ(groups[1].description, "rank 0 on n1 is in read() on a pipe at data.py:41 in load");
}

TEST(Stacks, ADumpGivesTheMainThreadWhicheverTookTheSignal) {
  RankOutcome rank =
      stopped(0,
              "Fatal Python error: Aborted\n\nCurrent thread 0x01 (most recent call first):\n"
              "  File \"/w/log.py\", line 3 in flush\n\nThread 0x02 (most recent call first):\n  "
              "File \"/w/train.py\", line 7 in spin\n");
  EXPECT_THAT(stacks_of({rank})[0].stack, ElementsAre(PythonFrame{"spin", "/w/train.py", 7}));
}

TEST(Stacks, AnOldTracebackIsNotWhereARankStands) {
  EXPECT_THAT(stacks_of({stopped(0, caught("KeyError: 1"))})[0].stack, IsEmpty());
  EXPECT_THAT(stacks_of({{.rank = 0, .stderr_tail = uncaught("KeyError: 1")}})[0].stack, IsEmpty());
}

TEST(Hangs, TheRankOutsideTheCollectiveIsBlamed) {
  const Verdict verdict = verdict_of_hang({waiting_in(0, "all_reduce"), reading(1)});
  EXPECT_EQ(verdict.id, "hang");
  EXPECT_EQ(verdict.rank, 1);
  EXPECT_EQ(verdict.exit_code, 1);
  EXPECT_THAT(verdict.summary, HasSubstr("data.py:41"));
}

TEST(Hangs, ManyStuckRanksDoNotMakeTheWaitingOneGuilty) {
  EXPECT_THAT(verdict_of_hang({waiting_in(0, "all_reduce"), reading(1), reading(2)}).ranks,
              ElementsAre(1, 2));
}

TEST(Hangs, AllInOnePlaceBlamesNone) {
  const Verdict verdict =
      verdict_of_hang({waiting_in(0, "all_reduce"), waiting_in(1, "all_reduce")});
  EXPECT_EQ(verdict.id, "hang");
  EXPECT_FALSE(verdict.rank);
  EXPECT_THAT(verdict.summary, HasSubstr("same place"));
}

TEST(Hangs, DifferentCollectivesAreAMismatchButAPipelineIsNot) {
  const Verdict verdict = verdict_of_hang(
      {waiting_in(0, "all_reduce"), waiting_in(1, "barrier"), waiting_in(2, "all_reduce")});
  EXPECT_EQ(verdict.id, "collective-mismatch");
  EXPECT_EQ(verdict.rank, 1);
  EXPECT_EQ(verdict_of_hang({waiting_in(0, "send"), waiting_in(1, "recv")}).id, "hang");
}

TEST(Hangs, AStoppedRankIsBlamedEvenInsideTheCollective) {
  RankOutcome frozen = waiting_in(1, "all_reduce");
  frozen.snapshots[0].state = 'T';
  const Verdict verdict = verdict_of_hang({waiting_in(0, "all_reduce"), frozen});
  EXPECT_EQ(verdict.rank, 1);
  EXPECT_THAT(verdict.summary, HasSubstr("SIGSTOP"));
}

TEST(Hangs, TheStuckLoaderWorkerIsShown) {
  RankOutcome rank =
      standing_at(1, {{"_try_get_data", "/env/site-packages/torch/utils/data/dataloader.py", 9},
                      {"epoch", "/w/train.py", 30}});
  rank.snapshots.push_back(
      {.pid = 7, .name = "pt_data_worker", .state = 'S', .system_call = "poll"});
  rank.snapshots.push_back({.pid = 8,
                            .name = "pt_data_worker",
                            .state = 'D',
                            .system_call = "read",
                            .waits_on = "/nfs/a.jpg"});
  EXPECT_THAT(words_of(verdict_of_hang({waiting_in(0, "all_reduce"), rank})),
              testing::AllOf(HasSubstr("DataLoader worker"), HasSubstr("pid 8"),
                             HasSubstr("/nfs/a.jpg"), Not(HasSubstr("pid 7"))));
}

TEST(Hangs, UnderNcclTheOddOneOutIsOnlyLikely) {
  const std::vector<PythonFrame> at_item = {{"step", "/w/train.py", 125}};
  const Verdict verdict =
      verdict_of_hang({standing_at(0, at_item, 'R'), standing_at(1, at_item, 'R'), reading(2)});
  EXPECT_EQ(verdict.rank, 2);
  EXPECT_EQ(verdict.confidence, Confidence::likely);
}

TEST(Hangs, AVgpuLockThatIsStillAwaitedIsTheCause) {
  const std::string lock =
      "[HAMI-core Msg(7:9:utils.c:27)]: unified_lock locked, waiting 1 second...\n";
  EXPECT_EQ(verdict_of_hang({stopped(0, lock + lock)}).id, "vgpu-lock");
  EXPECT_EQ(verdict_of_hang({stopped(0, lock + training_steps(1))}).id, "hang");
}

TEST(Timeouts, TheStragglerIsTheRankThatDidNotComplain) {
  const Verdict verdict = verdict_of(
      job({timed_out_in(0, "all_reduce"), victim(1, 5), reading(2), waiting_in(3, "all_reduce")}));
  EXPECT_EQ(verdict.id, "collective-timeout");
  EXPECT_THAT(verdict.ranks, ElementsAre(2));
  EXPECT_THAT(words_of(verdict), HasSubstr("data.py:41"));
}

TEST(Timeouts, WhenAllComplainNoneIsBlamed) {
  const Verdict verdict =
      verdict_of(job({timed_out_in(0, "all_reduce"), timed_out_in(1, "all_reduce")}));
  EXPECT_EQ(verdict.id, "collective-timeout");
  EXPECT_FALSE(verdict.rank);
  EXPECT_EQ(verdict_of(job({timed_out_in(0, "all_reduce"), timed_out_in(1, "barrier")})).id,
            "collective-mismatch");
}

TEST(Timeouts, FlightRecorderDumpsComeWithAQuotedCommand) {
  Evidence evidence = job({timed_out_in(0, "all_reduce")});
  evidence.nodes[0].flight_recorder_dumps = {"/tmp/a $(b)/nccl_trace_rank_0"};
  EXPECT_THAT(verdict_of(evidence).fixes[0],
              HasSubstr("torchfrtrace --prefix=nccl_trace_rank_ '/tmp/a $(b)/'"));
}

TEST(Interruptions, ShowTheGroupedStacks) {
  Evidence evidence = job({stopped(0, uncaught_in("all_reduce", kPeerClosed)),
                           stopped(1, uncaught("KeyboardInterrupt")),
                           stopped(2, uncaught_in("all_reduce", "KeyboardInterrupt"))});
  evidence.nodes[0].interruption = {.signal = 2, .from_terminal = true};
  EXPECT_THAT(verdict_of(evidence).evidence,
              ElementsAre(HasSubstr("SIGINT"), "ranks 0,2 wait in all_reduce at train.py:120",
                          "rank 1 on n1 is at train.py:41 in step"));
}

std::string frame_line(const std::string& file, int line, const std::string& function) {
  return "  File \"" + file + "\", line " + std::to_string(line) + ", in " + function + "\n";
}

std::string interrupted_in_handler(const std::string& file, const std::string& inner_frames) {
  const std::string header = "Traceback (most recent call last):\n";
  return header + frame_line(file, 81, "wrapper") + frame_line(kC10d, 2810, "all_reduce") +
         kPeerClosed + "\n\nDuring handling of the above exception, another exception occurred:\n" +
         header + frame_line("/work/train.py", 120, "<module>") + frame_line(file, 83, "wrapper") +
         inner_frames + "KeyboardInterrupt\n";
}

TEST(Interruptions, OneThatLandsInALibrarysHandlerShowsTheCallThatFailed) {
  const std::string logger = "/env/site-packages/torch/distributed/c10d_logger.py";
  const auto groups = stacks_of(
      {stopped(0, interrupted_in_handler(logger, "")),
       stopped(1, interrupted_in_handler(logger, frame_line(logger, 58, "_get_msg_dict"))),
       stopped(2, uncaught_in("all_reduce", kPeerClosed) +
                      "Exception ignored in atexit callback\nTraceback (most recent call last):\n" +
                      frame_line("/env/lib/python3.12/weakref.py", 9, "_exitfunc") +
                      "KeyboardInterrupt:\n")});
  ASSERT_EQ(groups.size(), 1u);
  EXPECT_EQ(groups[0].description, "ranks 0-2 wait in all_reduce at train.py:120");
}

TEST(Interruptions, TheScriptsOwnHandlerMayBeWhereItHangs) {
  EXPECT_EQ(stacks_of({stopped(0, interrupted_in_handler("/work/retry.py", ""))})[0].description,
            "rank 0 on n1 is at retry.py:83 in wrapper");
}

}  // namespace
}  // namespace ddprun
