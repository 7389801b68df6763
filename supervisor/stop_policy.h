// When and how the ranks of one attempt are stopped.
//
//   running --a victim fails--> awaiting_culprit --a while, or a culprit fails--+
//      |                                                                         v
//      +--a culprit fails, another node says stop, a signal----------------> inspecting
//                                                                                |
//   done <-- sweeping <-- killing <-- [ asking ] <-- stopping <-- [ asking ] <---+
//
// `inspecting` and `asking` learn where the ranks stand, and are skipped when that is of no use.
// `asking` comes first for a job that is hung, and last after Ctrl-C, where ranks get their
// chance to save. Whenever the last rank ends, the policy goes to `sweeping`, which ends what the
// ranks left behind, or straight to `done` if nothing went wrong. A signal in any phase is passed
// on at once; only a second Ctrl-C shortens a wait.
//
// After a warning, a rank that leaves or loses a peer keeps the policy in `awaiting_culprit` for as
// long as the others may take to save.
#pragma once

#include <chrono>
#include <optional>
#include <variant>
#include <vector>

#include "supervisor/diagnosis/model/verdict.h"

namespace ddprun {

/// What is known of a failure when the stopping begins.
enum class StopReason {
  failure,    // a culprit is known, or none is needed
  lost_peer,  // only victims so far; the culprit may still be on its way out
  timed_out,  // only victims so far; the culprit is probably stuck
  hang,
  warned,  // a rank has left in answer to a warning; the others may still be saving
};

class StopPolicy {
 public:
  using Instant = std::chrono::steady_clock::time_point;

  struct RankEnded {
    bool failed = false;
    PeerError peer_error = PeerError::none;
    /// Of a signal such as SIGTERM, which a scheduler may be sending to the launcher too.
    bool by_stop_signal = false;
    bool answers_warning = false;
  };
  struct Warned {
    Instant::duration time_to_answer;
  };
  /// Whoever sent the stop signal leaves the ranks until then.
  struct GraceLimited {
    Instant end;
    bool use_all = false;  // even if that is longer than the grace period
  };
  struct StopRequested {
    StopReason reason = StopReason::failure;
    bool rules_out_restart = false;
  };
  struct Interrupted {
    int signal = 0;
    bool from_terminal = false;
  };
  struct Inspected {};
  struct StacksReceived {};
  /// The answer to `Sweep`, and again every so often while sweeping.
  struct Leftovers {
    int count = 0;
    bool any_in_grace = false;  // signalled with its rank, writing, or cleaning up after a rank
  };
  struct Tick {};
  using Event = std::variant<RankEnded, StopRequested, Interrupted, Inspected, StacksReceived,
                             Leftovers, Warned, GraceLimited, Tick>;

  struct TellOthers {
    StopReason reason;
  };
  /// Ranks alive now are ours to stop; how they end is no longer their own doing.
  struct ClaimRanks {};
  struct Inspect {
    enum class Depth { proc, stacks_if_quiet, stacks } depth;
  };
  /// Of the ranks themselves, where py-spy gave none. Answered by `StacksReceived`.
  struct AskForStacks {};
  struct SignalRanks {
    int signal;
  };
  struct SayWaiting {
    bool after_kill = false;
    bool for_saves = false;
  };
  struct Sweep {
    int signal;
  };
  struct Finish {};
  using Effect = std::variant<TellOthers, ClaimRanks, Inspect, AskForStacks, SignalRanks,
                              SayWaiting, Sweep, Finish>;

  /// Where a `restart_may_follow`, ranks that are slow to die are waited for longer.
  StopPolicy(int ranks, bool only_node, std::chrono::seconds grace,
             bool restart_may_follow = false);

  std::vector<Effect> step(const Event& event, Instant now);

  /// When the next `Tick` is due.
  std::optional<Instant> deadline() const;
  bool sweeping() const { return phase_ == Phase::sweeping; }
  bool inspecting() const { return phase_ == Phase::inspecting; }
  bool ranks_waited() const {
    return reason_ == StopReason::hang || reason_ == StopReason::timed_out;
  }
  bool done() const { return phase_ == Phase::done; }
  bool running() const { return phase_ == Phase::running; }

 private:
  enum class Phase {
    running,
    awaiting_culprit,
    inspecting,
    asking,
    stopping,
    killing,
    sweeping,
    done
  };

  void on(const RankEnded& event);
  void on(const StopRequested& event);
  void on(const Interrupted& event);
  void on(const Inspected& event);
  void on(const StacksReceived& event);
  void on(const Leftovers& event);
  void on(const Warned& event);
  void on(const GraceLimited& event);
  void on(const Tick& event);

  void begin_stopping(StopReason reason);
  void inspect(Inspect::Depth depth);
  void ask_for_stacks();
  void await_saves();
  Instant limit_grace(Instant end) const;
  void stop();
  void end_grace();
  void kill();
  void await_death(Phase phase);
  void sweep();
  void finish();
  void enter(Phase phase, std::optional<Instant> deadline);
  bool stopping_has_begun() const { return phase_ > Phase::awaiting_culprit; }

  int alive_;
  bool only_node_;
  std::chrono::seconds grace_;
  bool restart_may_follow_;
  Phase phase_ = Phase::running;
  std::optional<StopReason> reason_;
  std::optional<Interrupted> interruption_;
  std::optional<GraceLimited> grace_limit_;
  Instant warned_until_;
  bool told_others_ = false;
  bool waited_longer_ = false;
  bool hurried_ = false;
  bool swept_with_kill_ = false;
  std::optional<Leftovers> leftovers_;
  Instant now_;
  Instant interrupted_at_;
  Instant sweep_began_;
  Instant last_in_grace_;
  Instant killed_at_;
  Instant linger_until_;
  std::optional<Instant> grace_ends_;
  std::optional<Instant> say_waiting_at_;
  std::optional<Instant> deadline_;
  std::vector<Effect> effects_;
};

}  // namespace ddprun
