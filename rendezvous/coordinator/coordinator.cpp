// Events in, effects out, and the ways a job ends without a verdict.
#include "rendezvous/coordinator/coordinator.h"

#include <algorithm>
#include <utility>

#include "rendezvous/protocol/names.h"
#include "rendezvous/protocol/overloaded.h"
#include "rendezvous/protocol/problems.h"

namespace ddprun::rdzv {
namespace {

constexpr Duration kTakeoverGrace = std::chrono::seconds(5);
constexpr Duration kTakeoverPatience = std::chrono::seconds(1);
constexpr Duration kRefusalLinger = std::chrono::seconds(10);
constexpr Duration kCoordinatorStall = std::chrono::seconds(1);

}  // namespace

Coordinator::Coordinator(Config config, NodeId self, Instant now, std::optional<Takeover> takeover)
    : config_(std::move(config)), self_(self), job_(self), now_(now) {
  if (takeover) resume(*takeover);
}

void Coordinator::resume(const Takeover& takeover) {
  const JobRecord& record = takeover.record;
  round_ = record.round;
  if (record.ended()) return;  // an earlier job with the same id
  job_ = record.job;
  restarts_ = record.restarts;
  patience_ends_ = now_ + kTakeoverPatience;
  next_liveness_check_ = now_;
  if (record.round_over) {
    decision_ = {record.round, record.decided};
    shortage_paid_ = record.decided.next == Decided::Next::restart;
  } else {
    phase_ = Phase::running;
    stop_ = Stop{.why = Stop::Why::node_lost};
    unfinished_ = record.roster.size();
    unconfirmed_ = true;
  }
  for (const auto& [id, host] : record.roster) {
    const bool dead = id == takeover.dead_predecessor;
    Node node{.hello = {.id = id, .host = host},
              .lost_at = dead ? now_ : now_ + kTakeoverGrace,
              .inherited = true,
              .survivor = true};
    if (!record.round_over) {
      node.seat = seats_.size();
      seats_.push_back({.node = id, .host = host});
      if (dead) unconfirmed_ = false;
    }
    count(nodes_[id] = std::move(node), +1);
  }
}

std::vector<Coordinator::Effect> Coordinator::step(Event event, Instant now) {
  if (const Instant due = deadline(); due != kNever && now - due > kCoordinatorStall) {
    forgive(now - std::max(due, now_));
  }
  now_ = now;
  std::visit(Overloaded{
                 [&](Received& e) { receive(e.link, std::move(e.message)); },
                 [&](Closed& e) { unlink(e.link); },
                 [&](Decide& e) { decide(std::move(e)); },
                 [&](Saved& e) {
                   if (e.serial != save_serial_) return;
                   if (phase_ == Phase::saving) return open_store();
                   if (phase_ == Phase::deciding) announce_decision();
                 },
                 [&](Stranger& e) {
                   note_stranger(e.problem, e.run_id == config_.run_id && e.run_id != "none");
                 },
                 [&](GiveUp& e) { end_with(msg::Abort{std::move(e.problem)}); },
                 [](Tick&) {},
             },
             event);
  tick();
  return std::exchange(effects_, {});
}

Instant Coordinator::deadline() const {
  return std::min({next_heartbeat_, next_liveness_check_, next_remark_, phase_deadline_, last_call_,
                   grow_at_, patience_ends_});
}

void Coordinator::receive(LinkId link, Message message) {
  if (auto* hello = std::get_if<msg::Hello>(&message)) return greet(link, std::move(*hello));
  const auto found = links_.find(link);
  if (found == links_.end()) return;
  Node& node = nodes_.at(found->second);
  node.heard = now_;
  if (std::exchange(node.warned, false)) answering_again_.push_back(node.hello.host);
  if (std::holds_alternative<msg::Bye>(message)) return say_farewell(node);
  if (phase_ == Phase::ended) return;
  std::visit(Overloaded{
                 [&](msg::Ready& m) { mark_ready(node, std::move(m)); },
                 [&](msg::Refusal& m) { refuse(node, std::move(m)); },
                 [&](msg::StoreOpened& m) {
                   if (phase_ != Phase::opening || m.round != round_ || node.seat != 0U) return;
                   m.port != 0 ? start_round(m) : end_with(msg::Abort{std::move(m.problem)});
                 },
                 [&](msg::Fail& m) {
                   if (open_seat(node, m.round)) halt({Stop::Why::failure, std::move(m.payload)});
                 },
                 [&](msg::Silent& m) {
                   Seat* seat = open_seat(node, m.round);
                   if (!seat || std::exchange(seat->silent, m.silent) == m.silent) return;
                   m.silent ? ++silent_ : --silent_;
                 },
                 [&](msg::Finish& m) { finish_seat(node, std::move(m)); },
                 [&](msg::Stalled& m) { relay_stall(m); },
                 [&](msg::Line& m) { say(std::move(m.text)); },
                 [&](msg::Pong&) { reject_rivals(node); },
                 [](auto&) {},
             },
             message);
}

void Coordinator::tick() {
  if (now_ >= patience_ends_) patience_ends_ = kNever;
  if (now_ >= std::min(next_heartbeat_, next_liveness_check_)) check_liveness();
  report_silences();
  if (phase_ == Phase::running) consider_round();
  if (phase_ == Phase::deciding && now_ >= phase_deadline_) announce_decision();
  if (phase_ == Phase::gathering) consider_starting();
  if (phase_ == Phase::ended) spread_refusal();
  if (phase_ <= Phase::opening && now_ >= phase_deadline_) give_up_gathering();
  if (now_ < next_remark_) return;
  if (phase_ == Phase::running) return say_who_is_running();
  const Duration waited = now_ - gathering_since_;
  next_remark_ = now_ + std::min<Duration>(2 * waited, std::chrono::seconds(60));
  const Instant until = std::min(last_call_, phase_deadline_);
  say("waiting up to " + to_text(until - now_) + " more: " + attendance() +
      (config_.waiting_hint.empty() ? "" : "; " + config_.waiting_hint));
}

void Coordinator::send(const Node& node, Message message) {
  if (node.link) effects_.emplace_back(Send{{*node.link}, std::move(message)});
}

void Coordinator::broadcast(Message message) {
  Send send{.message = std::move(message)};
  for (const auto& [id, node] : nodes_) {
    if (node.link) send.links.push_back(*node.link);
  }
  effects_.emplace_back(std::move(send));
}

void Coordinator::say(std::string text) {
  if (phase_ != Phase::ended) broadcast(msg::Line{std::move(text)});
}

void Coordinator::end_with(Message last_word) {
  if (phase_ == Phase::ended) return;
  phase_ = Phase::ended;
  next_remark_ = phase_deadline_ = last_call_ = grow_at_ = kNever;
  last_word_ = std::move(last_word);
  Send send{.message = *last_word_};
  const bool lingers = std::holds_alternative<msg::Refusal>(*last_word_) && !under_way_;
  for (const auto& [id, node] : nodes_) {
    if (node.link && !(lingers && id == self_)) send.links.push_back(*node.link);
  }
  for (const auto& [link, hello] : std::exchange(rivals_, {})) send.links.push_back(link);
  effects_.emplace_back(std::move(send));
  if (lingers) phase_deadline_ = now_ + kRefusalLinger;
}

/// Our own launcher exits when it hears of a refusal, so it hears last: otherwise nodes that are
/// a moment late would wait for a coordinator that is gone.
void Coordinator::spread_refusal() {
  if (phase_deadline_ == kNever) return;
  if (now_ < phase_deadline_ && arrivals_ < static_cast<uint64_t>(config_.min_nodes)) return;
  phase_deadline_ = kNever;
  effects_.emplace_back(Send{{kOwnLink}, *last_word_});
}

void Coordinator::refuse(Node& node, msg::Refusal refusal) {
  if (node.seat || node.leaving) return;
  const bool needed = tally_.staying <= config_.min_nodes || (node.hello.id == self_ && !durable());
  if (phase_ == Phase::gathering && (!under_way_ || (node.survivor && needed))) {
    return end_with(std::move(refusal));
  }
  // A job that is under way does not end for a node it can do without.
  edit(node, [&] { node.leaving = true; });
  send(node, std::move(refusal));
  say(node.hello.host + " failed its checks and is left out; its own output says why");
}

}  // namespace ddprun::rdzv
