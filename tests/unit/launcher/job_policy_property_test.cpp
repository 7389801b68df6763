// JobPolicy in a world that keeps its contracts, but answers in any order and sends signals and
// rendezvous failures at any time.
#include <gtest/gtest.h>

#include <random>
#include <set>

#include "tests/unit/launcher/job_transcript.h"

namespace ddprun::transcript {
namespace {

class JobWorld {
 public:
  explicit JobWorld(unsigned seed) : random_(seed), spec_(spec_for(1 + pick(2))) {
    if (pick(2) == 0) spec_.preload = "torch";
    if (pick(4) == 0) spec_.preflight = PreflightMode::off;
    if (pick(2) == 0) spec_.requeue = 60;
    work_ = P::Prepared{};
  }

  /// Runs until nothing more can happen.
  void run() {
    for (int turn = 0; turn < 10'000; ++turn) {
      if (pick(12) == 0 && signals_ < 3) send_signal();
      if (pick(40) == 0 && joined_ && !std::exchange(cut_off_, true)) notice_ = rdzv::Failed{};
      if (pick(6) == 0 && ranks_) feed(P::RanksFailed{StopReason::failure});
      if (pick(8) == 0) feed(P::EndForeseen{"scheduler-time-limit", 30, pick(3) == 0});
      std::vector<std::optional<P::Event>*> due;
      for (auto* source : {&work_, &scheduler_, &requeue_, &notice_, &ranks_}) {
        if (*source) due.push_back(source);
      }
      if (policy_.deadline() && (due.empty() || pick(8) == 0)) {
        now_ = *policy_.deadline();
        feed(P::Tick{});
      } else if (due.empty()) {
        return;
      } else {
        feed(*std::exchange(*due[pick(static_cast<int>(due.size()))], std::nullopt));
      }
    }
    FAIL() << "it never ends";
  }

  std::string log;
  int verdicts = 0;
  int exits = 0;
  std::set<JobState> signalled_in;

 private:
  int pick(int count) { return static_cast<int>(random_() % count); }

  void send_signal() {
    ++signals_;
    signalled_in.insert(state_);
    must_fail_ = must_fail_ || (signals_ == 1 && exits == 0);
    feed(P::Interrupted{{.signal = pick(2) == 0 ? SIGINT : SIGTERM}});
  }

  void feed(const P::Event& event) {
    const auto effects = policy_.step(event, now_);
    log += fmt::format("event {}: {}\n", event.index(), words_for(effects));
    for (const P::Effect& effect : effects) {
      const bool allowed_after_exit =
          std::holds_alternative<P::HurryExit>(effect) || std::holds_alternative<JobEvent>(effect);
      EXPECT_TRUE(exits == 0 || allowed_after_exit) << log;
      std::visit([this](const auto& which) { apply(which); }, effect);
    }
  }

  void notify(rdzv::Notice notice) {
    if (!cut_off_) notice_ = std::move(notice);
  }

  void apply(const auto&) {}
  void apply(const JobEvent& event) {
    if (const auto* changed = std::get_if<StateChanged>(&event)) state_ = changed->state;
    if (const auto* ended = std::get_if<JobEnded>(&event)) {
      ++verdicts;
      status_ = ended->report.exit_code;
      EXPECT_EQ(status_ != 0, ended->report.root_cause.has_value()) << log;
    }
  }
  void apply(const P::RunChecks&) {
    work_ =
        pick(8) == 0 ? checks_found("shm-small", Severity::error) : P::Checked{PreflightResult{}};
  }
  void apply(const P::Preload&) { work_ = P::Preloaded{}; }
  void apply(const P::CancelWork&) {
    if (pick(2) == 0) work_.reset();  // or else its answer was already on its way
  }
  void apply(const P::AskScheduler& effect) {
    scheduler_ = P::SchedulerAnswered{effect.interruption};
  }
  void apply(const P::WarnRanks& effect) {
    P::RanksEnded left = ranks_ended(99);
    left.evidence.ranks[0].warning = {SIGUSR1, true, 0, 600, true, effect.cause_id};
    EXPECT_TRUE(ranks_) << log;
    ranks_ = left;
    was_warned_ = true;
  }
  void apply(const P::Requeue&) {
    EXPECT_EQ(++requeues_, 1) << log;
    requeue_ = P::Requeued{{pick(2) == 0}};
  }
  void apply(const P::Join&) {
    joined_ = true;
    notify(rdzv::Started{{.restart_count = restarts_, .node_count = spec_.rendezvous.max_nodes}});
  }
  void apply(const P::Refuse& effect) { notify(rdzv::Refused{effect.payload}); }
  void apply(const P::StartRanks&) {
    EXPECT_FALSE(ranks_) << log;
    EXPECT_EQ(signals_, 0) << log;
    EXPECT_FALSE(was_warned_) << log;
    ranks_ = ranks_ended(pick(2));
  }
  void apply(const P::InterruptRanks& effect) {
    EXPECT_TRUE(ranks_) << log;
    if (pick(4) > 0 && !was_warned_ && std::holds_alternative<P::RanksEnded>(*ranks_))
      ranks_ = ranks_stopped(effect.signal);
  }
  void apply(const P::EndLeftovers&) {
    EXPECT_FALSE(ranks_) << log;
    ranks_ = P::LeftoversEnded{};
  }
  void apply(const P::FinishRound& effect) {
    EXPECT_FALSE(ranks_) << log;
    succeeded_ = effect.succeeded;
    const bool others_hang = effect.leaving && spec_.rendezvous.max_nodes > 1 && pick(2) == 0;
    if (!others_hang) notify(rdzv::Judge{{{"here", 0, effect.payload}}});
  }
  void apply(const P::Decide& effect) {
    using Next = rdzv::Decided::Next;
    const bool others_failed = spec_.rendezvous.max_nodes > 1 && pick(3) == 0;
    const bool restarts = (!succeeded_ || others_failed) && effect.may_restart && restarts_++ < 3;
    notify(rdzv::Decided{restarts ? Next::restart : Next::end, effect.payload});
  }
  void apply(const P::Exit& effect) {
    ++exits;
    EXPECT_FALSE(ranks_) << "ranks outlive the launcher\n" << log;
    EXPECT_EQ(verdicts, 1) << log;
    EXPECT_EQ(effect.status, status_) << log;
    EXPECT_TRUE(effect.status != 0 || (succeeded_ && !must_fail_)) << log;
  }

  std::mt19937 random_;
  JobSpec spec_;
  JobPolicy policy_{spec_, built_in_catalogue()};
  P::Instant now_;
  std::optional<P::Event> work_;
  std::optional<P::Event> scheduler_;
  std::optional<P::Event> requeue_;
  std::optional<P::Event> notice_;
  std::optional<P::Event> ranks_;  // how the running ranks, or their daemons, will end
  JobState state_ = JobState::checking;
  int signals_ = 0;
  int restarts_ = 0;
  int status_ = 0;
  int requeues_ = 0;
  bool was_warned_ = false;
  bool joined_ = false;
  bool cut_off_ = false;
  bool succeeded_ = false;
  bool must_fail_ = false;
};

TEST(JobPolicyProperties, EveryRunHasOneVerdictAndOneExit) {
  std::set<JobState> signalled_in;
  for (unsigned seed = 0; seed < 1000 && !HasFailure(); ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    JobWorld world(seed);
    world.run();
    EXPECT_EQ(world.verdicts, 1) << world.log;
    EXPECT_EQ(world.exits, 1) << world.log;
    signalled_in.merge(world.signalled_in);
  }
  EXPECT_EQ(signalled_in.size(), 5U) << "no signal came in some state";
}

}  // namespace
}  // namespace ddprun::transcript
