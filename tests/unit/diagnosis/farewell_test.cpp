#include <csignal>

#include "tests/unit/diagnosis/samples.h"

namespace ddprun {
namespace {

const Warning kFromOutside{.signal = SIGUSR1, .handled = true, .at = 10, .until = 610};
const Warning kBeforeLimit{SIGUSR1, true, 10, 910, true, "scheduler-time-limit"};

Evidence warned_job(std::vector<RankOutcome> ranks, const Warning& warning) {
  for (RankOutcome& rank : ranks) rank.warning = warning;
  return job(std::move(ranks));
}

std::string farewell_of(const Evidence& evidence) {
  const Verdict verdict = verdict_of(evidence);
  return verdict.id + " " + verdict.detail + " " + std::to_string(verdict.exit_code);
}

TEST(Farewell, TheRanksStatusIsTheJobs) {
  EXPECT_EQ(farewell_of(warned_job({exited(0, 99, 11), victim(1, 12)}, kFromOutside)),
            "warning-signal saved 99");
  EXPECT_EQ(farewell_of(warned_job({exited(0, 0, 11), victim(1, 12)}, kBeforeLimit)),
            "scheduler-time-limit saved 0");
  EXPECT_EQ(farewell_of(warned_job({exited(0, 0, 11), exited(1, 0, 11)}, kBeforeLimit)),
            "scheduler-time-limit saved 0");
  EXPECT_EQ(verdict_of(warned_job({exited(0, 0, 11)}, kFromOutside)).id, "none");
}

TEST(Farewell, AFailureIsNoAnswer) {
  EXPECT_EQ(verdict_of(warned_job({exited(0, 3, 700)}, kFromOutside)).id, "nonzero-exit");
  EXPECT_EQ(verdict_of(warned_job({exited(0, 3, 300)}, kFromOutside)).confidence,
            Confidence::likely);
  EXPECT_EQ(verdict_of(warned_job({exited(0, 0, 11), signalled(1, SIGSEGV, 12)}, kBeforeLimit)).id,
            "segfault");
  EXPECT_EQ(verdict_of(warned_job({exited(0, 1, 11, uncaught("KeyError: 1"))}, kBeforeLimit)).id,
            "python-exception");
  EXPECT_EQ(farewell_of(warned_job({exited(0, 1, 11), exited(1, 0, 11)}, kBeforeLimit)),
            "scheduler-time-limit save-failed 1");
}

TEST(Farewell, DyingOfTheSignalIsAnAnswerOnlyWithAHandler) {
  Evidence evidence = warned_job({signalled(0, SIGUSR1, 11)}, kFromOutside);
  EXPECT_EQ(farewell_of(evidence), "warning-signal saved 138");
  evidence.ranks[0].warning->handled = false;
  EXPECT_EQ(farewell_of(evidence), "warning-signal no-handler 138");
}

TEST(Farewell, RanksThatWereNeverSignalledHaveJustFinished) {
  Warning unsent = kBeforeLimit;
  unsent.signal = 0;
  unsent.handled = false;
  EXPECT_EQ(verdict_of(warned_job({exited(0, 0, 50)}, unsent)).id, "none");
}

TEST(Farewell, AtTheLimitASaveIsCutShortOnlyIfRanksWereToLeave) {
  const auto at_limit = [](const Warning& warning) {
    Evidence evidence = warned_job({stopped(0)}, warning);
    evidence.nodes[0].interruption = {.signal = SIGTERM, .cause_id = "scheduler-time-limit"};
    return verdict_of(evidence);
  };
  EXPECT_EQ(at_limit(kBeforeLimit).detail, "save-cut-short");
  EXPECT_THAT(at_limit(kBeforeLimit).fixes, Contains(HasSubstr("larger --requeue")));
  EXPECT_EQ(at_limit(kFromOutside).detail, "") << "they may have saved and carried on";
}

}  // namespace
}  // namespace ddprun
