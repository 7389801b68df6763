#include "supervisor/stop_policy.h"

#include <algorithm>
#include <csignal>
#include <utility>

namespace ddprun {
namespace {

using namespace std::chrono_literals;

constexpr auto kCulpritWait = 3s;
constexpr auto kLastRankWait = 12s;  // on top, when every other rank of the job has lost this one
constexpr auto kOwnSignalWait = 250ms;
constexpr auto kInspectLimit = 10s;  // a backstop; the inspection has shorter deadlines of its own
constexpr auto kStackAnswerWait = 2s;
constexpr auto kSayWaitingAfter = 3s;
constexpr auto kUnkillableAfter = 10s;
constexpr auto kLeastWaitBeforeRestart = 60s;  // freeing pinned memory can take half of that
constexpr auto kStrayGrace = 1s;

StopReason stop_reason_for(PeerError peer_error) {
  if (peer_error == PeerError::none) return StopReason::failure;
  return peer_error == PeerError::lost_peer ? StopReason::lost_peer : StopReason::timed_out;
}

}  // namespace

StopPolicy::StopPolicy(int ranks, bool only_node, std::chrono::seconds grace,
                       bool restart_may_follow)
    : alive_(ranks),
      only_node_(only_node),
      grace_(grace),
      restart_may_follow_(restart_may_follow) {}

std::vector<StopPolicy::Effect> StopPolicy::step(const Event& event, Instant now) {
  now_ = now;
  if (phase_ != Phase::done) std::visit([this](const auto& which) { on(which); }, event);
  return std::exchange(effects_, {});
}

std::optional<StopPolicy::Instant> StopPolicy::deadline() const {
  if (say_waiting_at_ && deadline_) return std::min(*say_waiting_at_, *deadline_);
  return deadline_;
}

void StopPolicy::on(const RankEnded& event) {
  --alive_;
  if (event.failed && !stopping_has_begun()) {
    const StopReason reason =
        event.answers_warning ? StopReason::warned : stop_reason_for(event.peer_error);
    if (event.by_stop_signal) linger_until_ = now_ + kOwnSignalWait;
    // Told again once a culprit is known, so that the other nodes stop waiting for one.
    if (!std::exchange(told_others_, true) || reason == StopReason::failure) {
      effects_.emplace_back(TellOthers{reason});
    }
    begin_stopping(reason);
  }
  if (alive_ > 0 || phase_ == Phase::sweeping) return;
  reason_ || interruption_ ? sweep() : finish();
}

void StopPolicy::on(const StopRequested& event) {
  restart_may_follow_ = restart_may_follow_ && !event.rules_out_restart;
  if (stopping_has_begun()) return;
  begin_stopping(event.reason);
  if (alive_ == 0) sweep();
}

void StopPolicy::begin_stopping(StopReason reason) {
  if (reason != StopReason::lost_peer || !reason_) reason_ = reason;
  if (alive_ == 0) return;
  if (reason == StopReason::failure) {
    effects_.emplace_back(ClaimRanks{});
    stop();
  } else if (reason == StopReason::hang) {
    inspect(Inspect::Depth::stacks);
  } else if (phase_ == Phase::running) {
    enter(Phase::awaiting_culprit, now_ + kCulpritWait);
    await_saves();
  }
}

void StopPolicy::on(const Warned& event) {
  warned_until_ = std::max(warned_until_, now_ + event.time_to_answer);
  await_saves();  // another node may have had the warning, and answered it, first
}

void StopPolicy::await_saves() {
  if (phase_ != Phase::awaiting_culprit || reason_ == StopReason::timed_out ||
      warned_until_ <= deadline_)
    return;
  deadline_ = warned_until_;
  say_waiting_at_ = now_ + kSayWaitingAfter;
}

void StopPolicy::on(const GraceLimited& event) {
  grace_limit_ = event;
  if (phase_ == Phase::stopping) deadline_ = grace_ends_ = limit_grace(*grace_ends_);
  if (phase_ != Phase::sweeping || swept_with_kill_) return;
  grace_ends_ = limit_grace(grace_ends_.value_or(sweep_began_ + grace_));
  if (leftovers_) on(*leftovers_);
}

StopPolicy::Instant StopPolicy::limit_grace(Instant end) const {
  if (!grace_limit_) return end;
  return grace_limit_->use_all ? grace_limit_->end : std::min(end, grace_limit_->end);
}

void StopPolicy::on(const Interrupted& event) {
  if (interruption_) {
    // Wrappers such as `timeout` and `uv run` pass on a Ctrl-C that we have already had.
    const auto gap = now_ - interrupted_at_;
    const bool echo =
        gap < 10ms || (event.from_terminal != interruption_->from_terminal && gap < 1s);
    if (event.signal != SIGINT || (echo && interruption_->signal == SIGINT)) return;
    hurried_ = true;
    if (phase_ == Phase::stopping) end_grace();
    if (phase_ == Phase::sweeping && leftovers_) on(*leftovers_);
    return;
  }
  interruption_ = event;
  interrupted_at_ = now_;
  linger_until_ = {};
  if (phase_ == Phase::stopping) {
    effects_.emplace_back(SignalRanks{event.signal});
  } else if (phase_ == Phase::killing || swept_with_kill_) {  // no restart follows now
    deadline_ = std::min(*deadline_, killed_at_ + kUnkillableAfter);
  } else if (phase_ == Phase::sweeping) {
    if (leftovers_ && leftovers_->count > 0) effects_.emplace_back(SignalRanks{event.signal});
    if (leftovers_) on(*leftovers_);
  } else if (alive_ == 0) {  // before any rank was started
    sweep();
  } else if (!stopping_has_begun()) {
    inspect(event.signal == SIGINT ? Inspect::Depth::stacks_if_quiet : Inspect::Depth::proc);
  }
}

void StopPolicy::on(const Inspected&) {
  if (phase_ != Phase::inspecting) return;
  const bool stuck = reason_ == StopReason::hang || reason_ == StopReason::timed_out;
  stuck && !interruption_ ? ask_for_stacks() : stop();
}

void StopPolicy::on(const StacksReceived&) {
  if (phase_ != Phase::asking) return;
  grace_ends_ ? kill() : stop();
}

void StopPolicy::on(const Leftovers& event) {
  if (phase_ != Phase::sweeping) return;
  leftovers_ = event;
  if (event.count == 0) return now_ < linger_until_ ? enter(phase_, linger_until_) : finish();
  if (swept_with_kill_) return;
  if (event.any_in_grace) last_in_grace_ = now_;
  const Instant grace_limit =
      std::max(grace_ends_.value_or(sweep_began_ + grace_), sweep_began_ + kStrayGrace);
  const Instant stray_limit = std::min(last_in_grace_ + kStrayGrace, grace_limit);
  deadline_ = hurried_ ? now_ : event.any_in_grace ? grace_limit : stray_limit;
}

void StopPolicy::on(const Tick&) {
  if (say_waiting_at_ && now_ >= *say_waiting_at_) {
    say_waiting_at_.reset();
    effects_.emplace_back(SayWaiting{phase_ == Phase::killing || swept_with_kill_,
                                     phase_ == Phase::awaiting_culprit});
  }
  if (!deadline_ || now_ < *deadline_) return;
  switch (phase_) {
    case Phase::awaiting_culprit:
      if (reason_ == StopReason::lost_peer && only_node_ && alive_ == 1 &&
          !std::exchange(waited_longer_, true)) {
        effects_.emplace_back(SayWaiting{});
        return enter(phase_, now_ + kLastRankWait);
      }
      return inspect(reason_ == StopReason::timed_out ? Inspect::Depth::stacks
                                                      : Inspect::Depth::proc);
    case Phase::inspecting:
      return on(Inspected{});
    case Phase::asking:
      return on(StacksReceived{});
    case Phase::stopping:
      return end_grace();
    case Phase::killing:  // what is left is stuck in the kernel
      effects_.emplace_back(Sweep{SIGKILL});
      return finish();
    case Phase::sweeping:
      if (swept_with_kill_ || (leftovers_ && leftovers_->count == 0)) return finish();
      swept_with_kill_ = true;
      effects_.emplace_back(Sweep{SIGKILL});
      return await_death(phase_);
    case Phase::running:
    case Phase::done:
      return;
  }
}

void StopPolicy::inspect(Inspect::Depth depth) {
  effects_.emplace_back(ClaimRanks{});
  effects_.emplace_back(Inspect{depth});
  enter(Phase::inspecting, now_ + kInspectLimit);
}

void StopPolicy::ask_for_stacks() {
  effects_.emplace_back(AskForStacks{});
  enter(Phase::asking, now_ + kStackAnswerWait);
}

void StopPolicy::stop() {
  effects_.emplace_back(SignalRanks{interruption_ ? interruption_->signal : SIGTERM});
  grace_ends_ = hurried_ ? now_ : limit_grace(now_ + grace_);
  enter(Phase::stopping, grace_ends_);
  say_waiting_at_ = now_ + kSayWaitingAfter;
}

void StopPolicy::end_grace() {
  grace_ends_ = now_;
  interruption_ && interruption_->signal == SIGINT ? ask_for_stacks() : kill();
}

void StopPolicy::kill() {
  effects_.emplace_back(SignalRanks{SIGKILL});
  await_death(Phase::killing);
}

void StopPolicy::await_death(Phase phase) {
  killed_at_ = now_;
  if (!restart_may_follow_ || interruption_) return enter(phase, now_ + kUnkillableAfter);
  enter(phase, now_ + std::max<std::chrono::seconds>(kLeastWaitBeforeRestart, 2 * grace_));
  say_waiting_at_ = now_ + kSayWaitingAfter;
}

void StopPolicy::sweep() {
  sweep_began_ = last_in_grace_ = now_;
  effects_.emplace_back(Sweep{SIGTERM});
  const auto say_at = say_waiting_at_;
  enter(Phase::sweeping, now_ + kStrayGrace);
  say_waiting_at_ = say_at;
}

void StopPolicy::finish() {
  effects_.emplace_back(Finish{});
  enter(Phase::done, std::nullopt);
}

void StopPolicy::enter(Phase phase, std::optional<Instant> deadline) {
  phase_ = phase;
  deadline_ = deadline;
  say_waiting_at_.reset();
}

}  // namespace ddprun
