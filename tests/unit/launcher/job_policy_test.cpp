#include <gtest/gtest.h>

#include "launcher/job/job_verdict.h"
#include "tests/unit/launcher/job_transcript.h"

namespace ddprun::transcript {
namespace {

using namespace std::chrono_literals;
using Next = rdzv::Decided::Next;

constexpr char kRaised[] =
    "Traceback (most recent call last):\n  File \"t.py\", line 1, in <module>\nKeyError: 'x'\n";

class JobTranscript : public testing::Test {
 protected:
  std::string feed(const P::Event& event) {
    if (!policy_) policy_.emplace(spec, built_in_catalogue());
    const auto effects = policy_->step(event, now_);
    for (const P::Effect& effect : effects) {
      if (const auto* finish = std::get_if<P::FinishRound>(&effect)) result = finish->payload;
      if (const auto* decide = std::get_if<P::Decide>(&effect)) verdict = decide->payload;
      if (const auto* refuse = std::get_if<P::Refuse>(&effect)) verdict = refuse->payload;
      const auto* heard = std::get_if<JobEvent>(&effect);
      if (const auto* ended = std::get_if<JobEnded>(heard)) report = ended->report;
    }
    return words_for(effects);
  }
  std::string signal(int number) { return feed(P::Interrupted{{.signal = number}}); }
  std::string answer(int number, const std::string& cause = "") {
    return feed(P::SchedulerAnswered{{.signal = number, .cause_id = cause}});
  }
  std::string start(int restart_count = 0) {
    return feed(
        rdzv::Started{{.restart_count = restart_count, .node_count = spec.rendezvous.max_nodes}});
  }
  std::string judge() { return feed(rdzv::Judge{{{"here", 0, result}}}); }
  std::string decided(Next next) { return feed(rdzv::Decided{next, verdict}); }
  std::string wait(std::chrono::seconds time) {
    now_ += time;
    return policy_->deadline() && *policy_->deadline() <= now_ ? feed(P::Tick{}) : "";
  }
  void run_ranks() {
    ASSERT_EQ(feed(P::Prepared{}), "check:0");
    ASSERT_EQ(feed(P::Checked{PreflightResult{}}), "join");
    ASSERT_EQ(start(), "start");
  }

  JobSpec spec = spec_for(1);
  std::string result;
  std::string verdict;
  Report report;

 private:
  std::optional<JobPolicy> policy_;
  P::Instant now_;
};

TEST_F(JobTranscript, AJobThatSucceeds) {
  run_ranks();
  EXPECT_EQ(feed(ranks_ended(0)), "finish:ok");
  EXPECT_EQ(judge(), "decide");
  EXPECT_EQ(decided(Next::end), "verdict:none exit:0");
}

TEST_F(JobTranscript, AFailureIsCheckedAgainAndRestarted) {
  run_ranks();
  EXPECT_EQ(feed(P::RanksFailed{StopReason::failure}), "fail-round");
  EXPECT_EQ(feed(ranks_ended(1, kRaised)), "finish:failed");
  EXPECT_EQ(judge(), "decide");
  EXPECT_EQ(decided(Next::restart), "attempt-0-failed:python-exception check:1");
  EXPECT_EQ(feed(P::Checked{PreflightResult{}}), "join");
  EXPECT_EQ(start(1), "start");
  EXPECT_EQ(feed(ranks_ended(3)), "finish:failed");
  EXPECT_EQ(judge(), "decide");
  EXPECT_EQ(decided(Next::end), "verdict:nonzero-exit exit:3");
}

TEST_F(JobTranscript, OnlyAttemptsThatKeepDyingYoungWait) {
  const auto fail = [&](int attempt) {
    feed(P::Checked{PreflightResult{}});
    start(attempt);
    if (attempt == 2) wait(1h);
    feed(ranks_ended(3));
    judge();
    return decided(Next::restart);
  };
  feed(P::Prepared{});
  EXPECT_EQ(fail(0), "attempt-0-failed:nonzero-exit check:1");
  EXPECT_EQ(fail(1), "attempt-1-failed:nonzero-exit");
  EXPECT_EQ(wait(1s), "check:2");
  EXPECT_EQ(fail(2), "attempt-2-failed:nonzero-exit check:3");
}

TEST_F(JobTranscript, TheJudgeRequeuesAndSlurmsSignalDoesNotCostTheVerdict) {
  spec.requeue = 60;
  run_ranks();
  EXPECT_EQ(feed(P::EndForeseen{"scheduler-time-limit", 60}), "remark warn");
  EXPECT_EQ(feed(P::EndForeseen{"scheduler-time-limit", 30}), "");
  P::RanksEnded left = ranks_ended(99);
  left.evidence.ranks[0].warning = {SIGUSR1, true, 0, 600, true, "scheduler-time-limit"};
  feed(left);
  EXPECT_EQ(judge(), "requeue");
  EXPECT_EQ(signal(SIGTERM), "ask-scheduler");
  EXPECT_EQ(answer(SIGTERM, "scheduler-preempted"), "");
  EXPECT_EQ(feed(P::Requeued{{true, "done"}}), "decide:final");
  EXPECT_EQ(decided(Next::end), "verdict:scheduler-time-limit exit:99 hurry");
  EXPECT_EQ(report.root_cause->detail, "requeued");
}

TEST_F(JobTranscript, AVerdictComesBeforeSlurmsSigkillThoughOtherNodesHang) {
  spec = spec_for(2);
  run_ranks();
  signal(SIGTERM);
  EXPECT_EQ(feed(P::EndForeseen{"scheduler-time-limit", 10, true}), "limit-grace");
  answer(SIGTERM, "scheduler-time-limit");
  feed(ranks_stopped(SIGTERM));
  EXPECT_EQ(wait(9s), "verdict:scheduler-time-limit exit:143 hurry");
}

TEST_F(JobTranscript, TheSameFailureEndsTheJobWhenAskedTo) {
  spec.stop_on_repeat = 2;
  run_ranks();
  feed(ranks_ended(1, kRaised));
  EXPECT_EQ(judge(), "decide");
  decided(Next::restart);
  feed(P::Checked{PreflightResult{}});
  start(1);
  feed(ranks_ended(1, kRaised));
  EXPECT_EQ(judge(), "decide:final");
}

TEST_F(JobTranscript, TimeLostIsThatOfFailedAttemptsAndTheGapsAfterThem) {
  run_ranks();
  wait(100s);
  feed(ranks_ended(3));
  judge();
  decided(Next::restart);
  wait(20s);
  feed(P::Checked{PreflightResult{}});
  start(1);
  wait(3600s);
  feed(ranks_ended(0));
  judge();
  decided(Next::end);
  EXPECT_EQ(report.run->lost_seconds, 120);
  EXPECT_EQ(report.attempts.at(0).ended_at, "1970-01-01T00:01:40.000+00:00");
  EXPECT_EQ(report.run->ended_at, "1970-01-01T01:02:00.000+00:00");
}

TEST_F(JobTranscript, TheJudgeBlamesAnotherNodesRank) {
  spec = spec_for(2);
  run_ranks();
  EXPECT_EQ(feed(rdzv::Stop{}), "stop");
  EXPECT_EQ(feed(ranks_stopped(SIGTERM)), "finish:failed");
  const std::string theirs = encode_result(ranks_ended(1, kRaised, 1).evidence, 2);
  EXPECT_EQ(feed(rdzv::Judge{{{"here", 0, result}, {"there", 1, theirs}}}), "decide");
  EXPECT_EQ(decided(Next::end), "verdict:python-exception exit:1");
  EXPECT_EQ(report.root_cause->rank, 1);
}

TEST_F(JobTranscript, AResultThatCannotBeReadIsNoSuccess) {
  spec = spec_for(2);
  run_ranks();
  EXPECT_EQ(feed(ranks_ended(0)), "finish:ok");
  EXPECT_EQ(feed(rdzv::Judge{{{"here", 0, result}, {"there", 1, "?"}}}), "decide:final");
  EXPECT_EQ(decided(Next::end), "end-leftovers");
  EXPECT_EQ(feed(P::LeftoversEnded{}), "verdict:rendezvous-mismatch exit:1");
}

TEST_F(JobTranscript, DaemonsOfRanksThatSucceededEndBeforeAnotherNodesRestart) {
  spec = spec_for(2);
  run_ranks();
  feed(ranks_ended(0));
  const std::string theirs = encode_result(ranks_ended(1, kRaised, 1).evidence, 2);
  feed(rdzv::Judge{{{"here", 0, result}, {"there", 1, theirs}}});
  EXPECT_EQ(decided(Next::restart), "attempt-0-failed:python-exception end-leftovers");
  EXPECT_EQ(feed(P::LeftoversEnded{}), "check:1");
}

TEST_F(JobTranscript, AnErrorOfTheChecksRefusesOneNodeAtOnce) {
  feed(P::Prepared{});
  EXPECT_EQ(feed(checks_found("shm-small", Severity::error)), "verdict:shm-small exit:1");
  EXPECT_EQ(report.outcome, Outcome::refused);
}

TEST_F(JobTranscript, ARefusalReachesTheOtherNodesFirst) {
  spec = spec_for(2);
  feed(P::Prepared{});
  EXPECT_EQ(feed(checks_found("shm-small", Severity::error)), "show:shm-small refuse");
  EXPECT_EQ(feed(rdzv::Refused{verdict}), "verdict:shm-small exit:1");
}

TEST_F(JobTranscript, AWarningIsShownAndRefusesNothing) {
  feed(P::Prepared{});
  EXPECT_EQ(feed(checks_found("shm-small", Severity::warning)), "show:shm-small join");
}

TEST_F(JobTranscript, AWarningRefusesUnderStrict) {
  spec.preflight = PreflightMode::strict;
  feed(P::Prepared{});
  EXPECT_EQ(feed(checks_found("shm-small", Severity::warning)), "verdict:shm-small exit:1");
}

TEST_F(JobTranscript, ChecksThatDoNotFinishFailNoJob) {
  feed(P::Prepared{});
  EXPECT_EQ(feed(P::Checked{}), "remark join");
}

TEST_F(JobTranscript, PreloadingComesBeforeJoining) {
  spec.preload = "torch";
  spec.preflight = PreflightMode::off;
  EXPECT_EQ(feed(P::Prepared{}), "preload");
  EXPECT_EQ(feed(P::Preloaded{}), "join");
}

TEST_F(JobTranscript, NoRankStartsAfterASignal) {
  feed(P::Prepared{});
  feed(P::Checked{PreflightResult{}});
  EXPECT_EQ(signal(SIGTERM), "ask-scheduler");
  EXPECT_EQ(start(), "");
  EXPECT_EQ(answer(SIGTERM), "verdict:killed-externally exit:143 hurry");
}

TEST_F(JobTranscript, TheSchedulersReasonIsAwaitedForTheVerdict) {
  run_ranks();
  EXPECT_EQ(signal(SIGTERM), "ask-scheduler signal:15");
  EXPECT_EQ(feed(ranks_stopped(SIGTERM)), "");
  EXPECT_EQ(answer(SIGTERM, "scheduler-time-limit"), "finish:failed,leaving");
  EXPECT_EQ(judge(), "decide");
  EXPECT_EQ(decided(Next::end), "verdict:scheduler-time-limit exit:143 hurry");
}

struct InterruptedAmongOthers : JobTranscript {
  void SetUp() override {
    spec = spec_for(2);
    run_ranks();
    signal(SIGTERM);
    answer(SIGTERM);
    ASSERT_EQ(feed(ranks_stopped(SIGTERM)), "finish:failed,leaving");
  }
};

TEST_F(InterruptedAmongOthers, WaitsALimitedTimeForTheirVerdict) {
  EXPECT_EQ(signal(SIGTERM), "");
  EXPECT_EQ(wait(34s), "");
  EXPECT_EQ(wait(1s), "verdict:killed-externally exit:143 hurry");
}

TEST_F(InterruptedAmongOthers, CtrlCEndsTheWaitAndThenTheOutput) {
  EXPECT_EQ(signal(SIGINT), "verdict:killed-externally exit:143 hurry");
  EXPECT_EQ(signal(SIGINT), "hurry:now");
}

TEST_F(InterruptedAmongOthers, DoesNotJoinTheirRestart) {
  EXPECT_EQ(decided(Next::restart), "verdict:killed-externally exit:143 hurry");
}

TEST_F(JobTranscript, ARendezvousThatFailsStopsTheRanksBeforeTheVerdict) {
  spec = spec_for(2);
  run_ranks();
  EXPECT_EQ(feed(rdzv::Failed{}), "stop");
  EXPECT_TRUE(feed(ranks_stopped(SIGTERM)).ends_with(" exit:1"));
  EXPECT_EQ(report.findings.size(), 1U);
}

TEST_F(JobTranscript, AStallIsShownStopsNothingAndIsKeptByOneNode) {
  run_ranks();
  EXPECT_EQ(feed(P::Watched{{.id = "stall", .rank = 0}, true}), "show:stall");
  EXPECT_EQ(feed(P::Watched{{.id = "slow-rank", .rank = 9}, false}), "show:slow-rank");
  feed(ranks_ended(0));
  EXPECT_EQ(feed(P::Watched{{.id = "stall"}, true}), "");
  judge();
  decided(Next::end);
  ASSERT_EQ(report.findings.size(), 1U);
  EXPECT_EQ(report.findings[0].rank, 0);
}

}  // namespace
}  // namespace ddprun::transcript
