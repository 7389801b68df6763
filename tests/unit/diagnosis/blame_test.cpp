#include <random>

#include "supervisor/diagnosis/model/exchange.h"
#include "tests/unit/diagnosis/samples.h"

namespace ddprun {
namespace {

const std::string kOutOfMemory = "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB";

TEST(Blame, AHealthyJobHasNoVerdictWhateverItPrinted) {
  Evidence evidence = job({exited(0, 0, 1, uncaught(kOutOfMemory))});
  evidence.findings = {{.id = "shm-small"}};
  EXPECT_FALSE(diagnose(evidence, built_in_catalogue()));
}

TEST(Blame, TheCulpritMayDieAfterItsVictims) {
  const Verdict verdict =
      verdict_of(job({victim(0, 1), victim(1, 1), exited(2, 1, 3, uncaught("ValueError: tabby"))}));
  EXPECT_EQ(verdict.summary, "rank 2 on n1 raised ValueError: tabby");
  EXPECT_EQ(verdict.rank, 2);
  EXPECT_EQ(verdict.confidence, Confidence::confirmed);
  EXPECT_THAT(verdict.evidence, ElementsAre("at train.py:41 in step: work()"));
  EXPECT_THAT(verdict.notes, Contains(HasSubstr("ranks 0-1")));
}

TEST(Blame, AStoppedRankThatWasAlreadyFailingIsTheCulprit) {
  const Verdict verdict =
      verdict_of(job({victim(0, 1), stopped(1, uncaught("ValueError: tabby"))}));
  EXPECT_EQ(verdict.rank, 1);
  EXPECT_EQ(verdict.exit_code, 1);
}

TEST(Blame, AnExceptionThatAnswersOurSignalIsNoCause) {
  const Evidence evidence =
      job({victim(0, 1), exited(1, 0, 1), stopped(2, uncaught("RuntimeError: got SIGTERM"))});
  EXPECT_EQ(verdict_of(evidence).id, "early-exit");
}

TEST(Blame, RanksThatFailAlikeAreShownOnce) {
  const Verdict verdict = verdict_of(
      job({exited(0, 1, 2, uncaught("KeyError: 0")), exited(1, 1, 1, uncaught("KeyError: 1")),
           exited(2, 1, 3, uncaught("TypeError: x"))}));
  EXPECT_THAT(verdict.ranks, ElementsAre(0, 1));
  EXPECT_EQ(verdict.rank, 0);
  EXPECT_THAT(verdict.notes, Contains(HasSubstr("TypeError")));
}

TEST(Blame, ACaughtExceptionIsNotTheCause) {
  EXPECT_THAT(
      verdict_of(job({exited(0, 1, 1, caught(kOutOfMemory) + uncaught("KeyError: 'top5'"))}))
          .summary,
      HasSubstr("KeyError"));
  EXPECT_EQ(verdict_of(job({exited(0, 3, 1, caught(kOutOfMemory))})).id, "nonzero-exit");
  EXPECT_EQ(verdict_of(job({exited(0, 1, 1, caught(kOutOfMemory) + training_steps(1))})).id,
            "nonzero-exit");
  EXPECT_EQ(verdict_of(job({signalled(0, 11, 1, caught(kOutOfMemory))})).id, "segfault");
  EXPECT_EQ(verdict_of(job({exited(0, 1, 1, uncaught(kOutOfMemory) + uncaught("KeyError: 1"))})).id,
            "python-exception");
  EXPECT_EQ(verdict_of(job({victim(0, 1), stopped(1, caught(kOutOfMemory))})).id, "peer-lost");
}

TEST(Blame, AnExceptionLoggedJustBeforeExitIsOnlyLikely) {
  const Verdict verdict = verdict_of(job({exited(0, 1, 1, caught(kOutOfMemory))}));
  EXPECT_EQ(verdict.id, "cuda-oom");
  EXPECT_EQ(verdict.confidence, Confidence::likely);
}

TEST(Blame, TheFirstLinkOfAChainSaysWhetherARankIsAVictim) {
  const std::string then =
      "\nDuring handling of the above exception, another exception occurred:\n\n";
  const std::string own = "OSError: cannot flush the metrics";
  EXPECT_EQ(peer_error_in(exited(0, 1, 1, caught(kPeerClosed) + then + uncaught(own))),
            PeerError::lost_peer);
  EXPECT_EQ(peer_error_in(exited(0, 1, 1, caught(own) + then + uncaught(kPeerClosed))),
            PeerError::none);
}

TEST(Blame, ComplaintsInNcclsWords) {
  EXPECT_EQ(peer_error_in(signalled(
                0, 6, 1, "[rank0]:[E1 a.cpp:6] Watchdog caught collective operation timeout\n")),
            PeerError::timed_out);
  EXPECT_EQ(
      peer_error_in(signalled(
          0, 6, 1, "  what():  NCCL error: remote process exited or there was a network error\n")),
      PeerError::lost_peer);
  EXPECT_EQ(peer_error_in(exited(
                0, 1, 1, uncaught("ConnectionResetError: [Errno 104] Connection reset by peer"))),
            PeerError::none);
}

TEST(Blame, AVictimThatCrashesOnItsWayOutIsStillAVictim) {
  EXPECT_EQ(verdict_of(job({signalled(0, 11, 1, uncaught(kPeerClosed)), exited(1, 3, 2)})).rank, 1);
}

TEST(Blame, ASilentExitKeepsItsCode) {
  const Verdict verdict = verdict_of(job({victim(0, 2), exited(1, 3, 1, "bye\n")}));
  EXPECT_EQ(verdict.summary, "rank 1 on n1 exited with code 3");
  EXPECT_EQ(verdict.exit_code, 3);
  EXPECT_THAT(verdict.evidence, Contains("its last line: bye"));
}

TEST(Blame, ARankThatLeavesWithZeroIsBlamedOnlyByVictims) {
  const Verdict verdict = verdict_of(job({victim(0, 1), exited(1, 0, 2), victim(2, 1)}));
  EXPECT_EQ(verdict.id, "early-exit");
  EXPECT_EQ(verdict.rank, 1);
  EXPECT_EQ(verdict.exit_code, 1);
  EXPECT_EQ(verdict_of(job({exited(0, 0, 1), exited(1, 1, 2, uncaught("KeyError: 1"))})).id,
            "python-exception");
}

TEST(Blame, TheErrorFileStandsInForLostOutput) {
  RankOutcome rank = exited(0, 1, 1);
  rank.error_file = R"({"message": {"message": "KeyError: 'lr'", "extraInfo": {"py_callstack":
      "Traceback (most recent call last):\n  File \"t.py\", line 3, in main\nKeyError: 'lr'\n"}}})";
  EXPECT_THAT(verdict_of(job({rank})).summary, HasSubstr("KeyError: 'lr'"));
  for (const char* damaged :
       {"{", "[1]", R"({"message": 7})", R"({"message": {"extraInfo": []}})"}) {
    rank.error_file = damaged;
    EXPECT_EQ(verdict_of(job({rank})).id, "nonzero-exit");
  }
}

TEST(Blame, ALostNodeOutranksVictimsButNotACulprit) {
  Evidence evidence = job({victim(0, 1)});
  evidence.findings = {
      {.id = "node-lost", .severity = Severity::error, .summary = "n2 is gone", .host = "n2"}};
  EXPECT_EQ(verdict_of(evidence).id, "node-lost");
  EXPECT_EQ(verdict_of(evidence).host, "n2");
  evidence.ranks.push_back(exited(1, 1, 0.5, uncaught(kOutOfMemory)));
  EXPECT_EQ(verdict_of(evidence).id, "cuda-oom");
}

TEST(Blame, AnUnkillableRankIsTheCauseOnlyIfNothingElseIs) {
  Evidence evidence =
      job({{.rank = 0, .host = "n1", .unkillable = true, .stopped_by_launcher = true}});
  EXPECT_EQ(verdict_of(evidence).id, "unkillable-rank");
  evidence.ranks.push_back(exited(1, 3, 1));
  EXPECT_EQ(verdict_of(evidence).id, "nonzero-exit");
  EXPECT_THAT(verdict_of(evidence).notes, Contains(HasSubstr("outlived SIGKILL")));
}

TEST(Interruptions, AreNamedByTheirSignalAndSource) {
  const auto id_for = [](Interruption stop) {
    Evidence evidence = job({stopped(0)});
    evidence.nodes[0].interruption = std::move(stop);
    const Report report = report_of(evidence);
    EXPECT_EQ(report.outcome, Outcome::interrupted);
    EXPECT_EQ(report.exit_code, 128 + evidence.nodes[0].interruption->signal);
    EXPECT_FALSE(report.root_cause->rank);
    return report.root_cause->id;
  };
  EXPECT_EQ(id_for({.signal = 1, .from_terminal = true}), "terminal-hangup");
  EXPECT_EQ(id_for({.signal = 2, .from_terminal = true}), "interrupted");
  EXPECT_EQ(id_for({.signal = 15, .sender = Sender{9, 0, "kill"}}), "killed-externally");
  EXPECT_EQ(id_for({.signal = 15, .cause_id = "scheduler-preempted"}), "scheduler-preempted");
}

TEST(Interruptions, CoverRanksThatTheSameSignalReachedFirst) {
  Evidence evidence = job(
      {signalled(0, 15, 1), victim(1, 1), exited(2, 143, 1),
       exited(
           3, 1, 1,
           uncaught("RuntimeError: DataLoader worker (pid 9) is killed by signal: Terminated."))});
  evidence.nodes[0].interruption = {.signal = 15, .cause_id = "scheduler-time-limit"};
  EXPECT_EQ(verdict_of(evidence).id, "scheduler-time-limit");
  evidence.ranks.push_back(exited(4, 1, 0.5, uncaught("KeyError: 1")));
  EXPECT_EQ(report_of(evidence).outcome, Outcome::failed);
  EXPECT_EQ(verdict_of(evidence).rank, 4);
}

TEST(Warnings, BecomeTheCauseOnlyWhenTheyComeTrue) {
  const auto id_with = [](const std::string& finding, RankOutcome rank,
                          const std::string& host = "n1") {
    Evidence evidence = job({std::move(rank)});
    evidence.findings = {{.id = finding, .summary = "measured", .host = host}};
    return verdict_of(evidence).id;
  };
  const RankOutcome duplicate = exited(0, 1, 1, uncaught("RuntimeError: Duplicate GPU detected"));
  EXPECT_EQ(id_with("gpu-count-mismatch", duplicate), "gpu-count-mismatch");
  EXPECT_EQ(id_with("gpu-count-mismatch", duplicate, "n2"), "duplicate-gpu");
  EXPECT_EQ(id_with("shm-small", signalled(0, 7, 1)), "shm-exhausted");
  EXPECT_EQ(id_with("vgpu-fault", signalled(0, 11, 1)), "vgpu-fault");
  EXPECT_EQ(id_with("nested-launch", exited(0, 1, 1, uncaught("OSError: Address already in use"))),
            "nested-launch");
  for (const CauseGroup& group : built_in_catalogue().groups()) {
    for (const Cause& cause : group.causes) {
      // That finding is made only from the error that has ended the rank.
      if (cause.id == cause_id::kArgumentSlip) continue;
      EXPECT_EQ(id_with(std::string(cause.id), exited(0, 1, 1, uncaught("KeyError: 1"))),
                "python-exception");
    }
  }
}

TEST(Warnings, TheFailingRanksShowThatTheScriptNarrowedTheGpuList) {
  const std::string error = uncaught("RuntimeError: CUDA error: invalid device ordinal");
  Evidence evidence = job({stopped(0), exited(1, 1, 1, error), exited(2, 1, 1, error)});
  evidence.nodes[0].visible_gpus = 3;
  EXPECT_THAT(words_of(verdict_of(evidence)),
              testing::AllOf(HasSubstr("only 1 GPU"), HasSubstr("changed CUDA_VISIBLE_DEVICES")));
  evidence.nodes[0].visible_gpus = 1;
  EXPECT_THAT(words_of(verdict_of(evidence)), Not(HasSubstr("changed")));
}

Evidence random_node(std::mt19937& random, int node) {
  const std::string host = "n" + std::to_string(node);
  Evidence evidence{.nodes = {{.host = host, .cgroup_oom_kills = random() % 2}}};
  if (random() % 8 == 0) evidence.nodes[0].interruption = {.signal = random() % 2 ? 2 : 15};
  if (random() % 8 == 0)
    evidence.findings = {
        {.id = "node-lost", .severity = Severity::error, .summary = host, .host = host}};
  if (random() % 8 == 0) evidence.silent_for = node + 1;
  for (int rank = 2 * node; rank < 2 * node + 2; ++rank) {
    const double at = random() % 4;
    const std::vector<RankOutcome> fates = {victim(rank, at),
                                            stopped(rank),
                                            stopped(rank),
                                            stopped(rank),
                                            exited(rank, 0, at),
                                            signalled(rank, 9, at),
                                            exited(rank, 1, at, uncaught(kGlooTimeout)),
                                            exited(rank, 1, at, uncaught("KeyError: \x1b[2J\xff"))};
    evidence.ranks.push_back(fates[random() % fates.size()]);
    evidence.ranks.back().host = host;
  }
  return evidence;
}

TEST(Blame, TheOrderOfNodesNeverMatters) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    std::vector<Evidence> nodes;
    for (int node = 0; node < 3; ++node)
      nodes.push_back(*decode_evidence(encode_evidence(random_node(random, node), kMiB)));
    const auto report = [&] {
      Evidence all;
      for (const Evidence& node : nodes) merge_evidence(all, node);
      return report_to_json(report_of(all));
    };
    const std::string first = report();
    std::shuffle(nodes.begin(), nodes.end(), random);
    ASSERT_EQ(report(), first) << "seed " << seed;
  }
}

TEST(Blame, EightThousandRanksFitOneScreen) {
  Evidence evidence = job({});
  for (int rank = 0; rank < 8000; ++rank)
    evidence.ranks.push_back(rank % 2 ? stopped(rank) : exited(rank, 1, 1, kPeerClosed));
  evidence.ranks[4321] = signalled(4321, 11, 2);
  const Report report = report_of(evidence);
  EXPECT_EQ(report.root_cause->rank, 4321);
  EXPECT_LT(report_to_text(report, false).size(), 1500u);
}

}  // namespace
}  // namespace ddprun
