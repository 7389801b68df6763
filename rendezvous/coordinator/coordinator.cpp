// The coordinator's first job: keeping track of the nodes, and routing what they say.
#include "rendezvous/coordinator/coordinator.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "rendezvous/protocol/names.h"

namespace ddprun::rdzv {
namespace {

constexpr Duration kTakeoverGrace = std::chrono::seconds(5);
constexpr Duration kSparesWait = std::chrono::seconds(1);
constexpr Duration kRefusalLinger = std::chrono::seconds(10);
constexpr Duration kCoordinatorStall = std::chrono::seconds(1);
constexpr size_t kMostStrangersNamed = 8;
constexpr size_t kMostLossesNamed = 8;
constexpr Duration kLivenessGranularity{50};  // each check passes over all nodes

/// Unset if `theirs` may join the job that `ours` describes.
std::optional<Note> find_mismatch(const Config& ours, const msg::Hello& theirs) {
  constexpr const char* kBackends[] = {"static", "c10d", "etcd"};
  const auto flags_of = [&](const auto& side) {
    const bool range = side.min_nodes != side.max_nodes;
    return std::map<std::string, std::string>{
        {"--rdzv-id", fmt::format("'{}'", side.run_id)},
        {"--rdzv-backend", kBackends[static_cast<int>(side.backend)]},
        {"--nnodes",
         fmt::format(fmt::runtime(range ? "{}:{}" : "{}"), side.min_nodes, side.max_nodes)}};
  };
  auto our_flags = flags_of(ours);
  auto their_flags = flags_of(theirs);
  for (const char* flag : {"--rdzv-id", "--rdzv-backend", "--nnodes"}) {
    if (their_flags[flag] == our_flags[flag]) continue;
    return Note{Topic::flag_differs, theirs.host,       flag,
                ours.host_name,      their_flags[flag], our_flags[flag]};
  }
  const bool outside = theirs.node_rank < 0 || theirs.node_rank >= ours.max_nodes;
  if (ours.backend != Backend::fixed || !outside) return std::nullopt;
  return Note{.topic = Topic::node_rank_outside,
              .host = theirs.host,
              .count = theirs.node_rank,
              .nodes = ours.max_nodes};
}

Note node_rank_taken(const std::string& holder, const msg::Hello& newcomer) {
  return {.topic = Topic::node_rank_taken,
          .host = newcomer.host,
          .peer = holder,
          .node_ranks = {newcomer.node_rank}};
}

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
  commands_ = record.commands;
  spares_due_ = now_ + kSparesWait;
  next_liveness_check_ = now_;
  if (record.round_over) {
    decision_ = {record.round, record.decided};
    restart_charged_ = record.decided.next == Decided::Next::restart;
  } else {
    phase_ = Phase::running;
    stop_ = Stop{.why = Stop::Why::node_lost};
    unfinished_ = record.roster.size();
  }
  for (const auto& [id, host] : record.roster) {
    const bool dead = id == takeover.dead_predecessor;
    Node node{.hello = {.id = id, .host = host},
              .lost_at = dead ? now_ : now_ + kTakeoverGrace,
              .inherited = true,
              .survivor = true};
    if (!record.round_over) {
      node.slot = slots_.size();
      slots_.push_back({.node = id, .host = host});
    }
    count(nodes_[id] = std::move(node), +1);
  }
}

std::vector<Coordinator::Effect> Coordinator::step(Event event, Instant now) {
  if (const Instant due = deadline(); due != kNever && now - due > kCoordinatorStall) {
    extend_deadlines(now - std::max(due, now_));
    if (now - now_ + config_.timeouts.heartbeat >= config_.timeouts.silence_limit) {
      frozen_for_ = now - now_;
      thawed_at_ = now;
    }
  }
  now_ = now;
  std::visit(Overloaded{
                 [&](Received& e) { receive(e.link, std::move(e.message)); },
                 [&](Closed& e) { unlink(e); },
                 [&](Decide& e) { decide(std::move(e)); },
                 [&](Publish& e) { publish(e); },
                 [&](Saved& e) {
                   if (e.serial != save_serial_) return;
                   if (phase_ == Phase::saving) return open_store();
                   if (phase_ == Phase::deciding) announce_decision();
                 },
                 [&](Stranger& e) {
                   note_stranger(e.why, e.run_id == config_.run_id && has_own_id(config_));
                 },
                 [&](msg::Abort& e) { end_with(std::move(e)); },
                 [](Tick&) {},
             },
             event);
  tick();
  // In the order of their arrival, the connections also lie in memory, which counts in a large job.
  for (Effect& effect : effects_) {
    if (auto* send = std::get_if<Send>(&effect)) std::ranges::sort(send->links);
  }
  return std::exchange(effects_, {});
}

Instant Coordinator::deadline() const {
  return std::min({next_heartbeat_, next_liveness_check_, next_remark_, phase_deadline_, last_call_,
                   grow_at_, spares_due_});
}

void Coordinator::receive(LinkId link, Message message) {
  if (auto* hello = std::get_if<msg::Hello>(&message)) return greet(link, std::move(*hello));
  const auto found = links_.find(link);
  if (found == links_.end()) return;
  Node& node = *found->second;
  node.heard = now_;
  if (std::exchange(node.warned, false)) answering_again_.push_back(node.hello.host);
  if (std::holds_alternative<msg::Bye>(message)) return on_node_leaving(node);
  if (phase_ == Phase::ended) return;
  std::visit(Overloaded{
                 [&](msg::Ready& m) { mark_ready(node, std::move(m)); },
                 [&](msg::Refusal& m) { refuse(node, std::move(m)); },
                 [&](msg::StoreOpened& m) {
                   if (phase_ != Phase::opening || m.round != round_ || node.slot != 0U) return;
                   m.port != 0 ? start_round(m) : end_with(msg::Abort{std::move(m.problem)});
                 },
                 [&](msg::Fail& m) {
                   if (open_slot(node, m.round)) halt({Stop::Why::failure, std::move(m.payload)});
                 },
                 [&](msg::Silent& m) {
                   Slot* slot = open_slot(node, m.round);
                   if (!slot || std::exchange(slot->silent, m.silent) == m.silent) return;
                   m.silent ? ++silent_ : --silent_;
                 },
                 [&](msg::Finish& m) { finish_slot(node, std::move(m)); },
                 [&](msg::Share& m) { share(node, std::move(m)); },
                 [&](msg::Stalled& m) { relay_stall(m); },
                 [&](msg::Line& m) { say(std::move(m.note)); },
                 [&](msg::Stuck& m) { ranks_stuck_ = ranks_stuck_ || open_slot(node, m.round); },
                 [&](msg::Pong& m) {
                   if (m.round == round_ && !m.holding && !holding_) node.may_be_holding = false;
                   reject_contenders(node);
                 },
                 [](auto&) {},
             },
             message);
}

void Coordinator::tick() {
  if (now_ >= spares_due_) spares_due_ = kNever;
  if (phase_ == Phase::running) consider_holding();
  if (now_ >= std::min(next_heartbeat_, next_liveness_check_)) check_liveness();
  report_silences();
  if (phase_ == Phase::running) consider_exchanges();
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
  Note waiting{.topic = Topic::waiting_for_nodes, .limit = until - now_, .parts = attendance()};
  add_waiting_hint(config_, waiting.parts);
  say(std::move(waiting));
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

void Coordinator::say(Note note) {
  if (phase_ != Phase::ended) broadcast(msg::Line{std::move(note)});
}

void Coordinator::fail_job(Note what, std::vector<Note> evidence) {
  end_with(msg::Abort{{std::move(what), std::move(evidence)}});
}

void Coordinator::end_with(Message final_message) {
  if (phase_ == Phase::ended) return;
  phase_ = Phase::ended;
  next_remark_ = phase_deadline_ = last_call_ = grow_at_ = kNever;
  final_message_ = std::move(final_message);
  Send send{.message = *final_message_};
  Send unserved{.message = msg::Abort{{{Topic::command_never_ran}}}};
  const bool lingers = std::holds_alternative<msg::Refusal>(*final_message_) && !under_way_;
  for (const auto& [id, node] : nodes_) {
    if (!node.link || (lingers && id == self_)) continue;
    (has_run_its_command(node) ? send : unserved).links.push_back(*node.link);
  }
  for (const auto& [link, hello] : std::exchange(contenders_, {})) {
    (has_run_its_command({hello}) ? send : unserved).links.push_back(link);
  }
  effects_.emplace_back(std::move(send));
  effects_.emplace_back(std::move(unserved));
  if (lingers) phase_deadline_ = now_ + kRefusalLinger;
}

/// A spare shares the job's verdict, which may be success, only if that is about its command too.
bool Coordinator::has_run_its_command(const Node& node) const {
  return !std::holds_alternative<msg::RoundOver>(*final_message_) || node.survivor ||
         commands_.has_run(node.hello.command);
}

/// Our own launcher exits when it hears of a refusal, so it hears last: otherwise nodes that are
/// a moment late would wait for a coordinator that is gone.
void Coordinator::spread_refusal() {
  if (phase_deadline_ == kNever) return;
  if (now_ < phase_deadline_ && arrivals_ < static_cast<uint64_t>(config_.min_nodes)) return;
  phase_deadline_ = kNever;
  effects_.emplace_back(Send{{kOwnLink}, *final_message_});
}

void Coordinator::refuse(Node& node, msg::Refusal refusal) {
  if (node.slot || node.leaving) return;
  const bool needed = tally_.staying <= config_.min_nodes || (node.hello.id == self_ && !durable());
  if (phase_ == Phase::gathering && (!under_way_ || (node.survivor && needed))) {
    return end_with(std::move(refusal));
  }
  // A job that is under way does not end for a node it can do without.
  edit(node, [&] { node.leaving = true; });
  send(node, std::move(refusal));
  say({Topic::left_out, node.hello.host});
}

void Coordinator::greet(LinkId link, msg::Hello hello) {
  if (links_.contains(link)) return;
  if (hello.probe) return answer_probe(link, hello);
  const auto hang_up = [&] { effects_.emplace_back(HangUp{link}); };
  if (hello.id == self_ && link != kOwnLink) return hang_up();
  const bool known = nodes_.contains(hello.id);
  auto problem = find_other_job(hello);
  if (!problem) problem = find_mismatch(config_, hello);
  if (phase_ == Phase::ended) {
    // Anyone else is early for the next job on this port, and tries again.
    const bool late = phase_deadline_ != kNever && hello.job == 0;
    if (problem || !final_message_ || !(known || late || hello.job == job_)) return hang_up();
    return admit(link, std::move(hello));
  }
  if (problem) return turn_away(link, hello, *problem);
  if (hello.job != 0 && hello.job != job_) {
    effects_.emplace_back(
        Send{{link}, msg::Abort{{coordinator_lost(config_.host_name, {Topic::replaced})}}});
    return hang_up();
  }
  if (!known && nodes_.size() >= 2 * kMaxNodes) return hang_up();
  const auto holder = rank_holders_.find(hello.node_rank);
  if (!known && holder != rank_holders_.end()) {
    // The holder's connection may be the remains of a machine that has restarted.
    if (const Node& node = nodes_.at(holder->second); !node.leaving) {
      msg::Line line{{.topic = Topic::waiting_for_holder,
                      .host = node.hello.host,
                      .node_ranks = {hello.node_rank}}};
      effects_.emplace_back(Send{{link}, std::move(line)});
      contenders_[link] = std::move(hello);
      return send(node, msg::Ping{holding_});
    }
  }
  admit(link, std::move(hello));
}

/// Nodes may run what they like in the first round. From then on, their commands identify the job.
std::optional<Note> Coordinator::find_other_job(const msg::Hello& hello) const {
  const bool same_step = hello.scheduler_step == config_.scheduler_step;
  if (config_.step_only && !same_step)
    return Note{.topic = Topic::another_step, .host = hello.host, .peer = config_.host_name};
  const bool vouched_for = hello.id == self_ || hello.job != 0 ||
                           (same_step && !hello.scheduler_step.empty()) ||
                           (has_own_id(config_) && !config_.token.empty());
  const auto known = nodes_.find(hello.id);
  const bool has_run = known != nodes_.end() && (known->second.slot || known->second.survivor);
  if (!under_way_ || vouched_for || has_run || hello.run_id != config_.run_id ||
      commands_.recognises(hello.command))
    return std::nullopt;
  const bool same_command = commands_.has_run(hello.command);
  return Note{Topic::another_job, hello.host, same_command ? "user or working folder" : "command",
              config_.host_name};
}

/// Sends away those that came in time for the first round, got no slot, and are of another job.
void Coordinator::set_under_way() {
  under_way_ = true;
  std::vector<NodeId> strangers;
  for (auto& [id, node] : nodes_) {
    const auto why = node.inherited ? std::nullopt : find_other_job(node.hello);
    if (!why) continue;
    send(node, msg::Abort{{*why}});
    note_stranger(*why, false);
    edit(node, [&node = node] { node.leaving = true; });
    strangers.push_back(id);
  }
  for (const NodeId id : strangers) drop(id, {});
  broadcast(welcome());
}

void Coordinator::answer_probe(LinkId link, const msg::Hello& hello) {
  const bool same_job = hello.run_id == config_.run_id && !find_other_job(hello) && !under_way_ &&
                        phase_ != Phase::ended;
  if (hello.id != self_ && same_job && config_.backend == Backend::fixed) {
    return turn_away(link, hello, node_rank_taken(config_.host_name, hello));
  }
  effects_.emplace_back(HangUp{link});
}

void Coordinator::admit(LinkId link, msg::Hello hello) {
  const auto [place, is_new] = nodes_.try_emplace(hello.id);
  Node& node = place->second;
  if (!is_new) count(node, -1);
  if (is_new) node.arrival = ++arrivals_;
  if (node.link) {
    links_.erase(*node.link);
    effects_.emplace_back(HangUp{*node.link});
  }
  node.hello = std::move(hello);
  node.link = link;
  node.heard = now_;
  node.lost_at = kNever;
  node.timed_out = false;
  links_[link] = &node;
  if (std::exchange(node.inherited, false)) {
    stranded_ = stranded_ || (node.slot && node.hello.holding);
    if (!node.hello.in_round || node.hello.round != round_) {
      // Our predecessor's last message reached it, or its order to start did not.
      if (node.slot) vacate(slots_[*node.slot]);
      node.slot.reset();
    }
  }
  count(node, +1);
  if (config_.backend == Backend::fixed && !node.leaving) {
    rank_holders_[node.hello.node_rank] = node.hello.id;
  }
  if (link != kOwnLink && next_heartbeat_ == kNever) {
    next_heartbeat_ = now_ + config_.timeouts.heartbeat;
  }
  if (node.hello.round > 0) commands_.add_run(node.hello.command);
  if (node.hello.job == job_ && !under_way_) {
    set_under_way();
  } else {
    send(node, welcome());
  }
  reject_contenders(node);
  catch_up(node);
}

msg::Welcome Coordinator::welcome() const {
  return {job_, under_way_, config_.host_name, config_.timeouts.silence_warning,
          config_.timeouts.silence_limit};
}

/// Repeats what the node may have missed while it had no connection.
void Coordinator::catch_up(Node& node) {
  if (phase_ == Phase::ended) {
    return send(node, has_run_its_command(node) ? *final_message_
                                                : msg::Abort{{{Topic::command_never_ran}}});
  }
  if (node.slot && phase_ == Phase::opening && *node.slot == 0) send(node, store_order());
  if (node.slot && in_round()) {
    if (node.hello.round < round_) {
      send(node, msg::Start{round_, {slots_[*node.slot].assignment, facts_}, holding_});
    }
    if (stop_) send(node, msg::Halt{round_, *stop_});
  } else if (node.hello.in_round && node.survivor && node.hello.round == decision_.round) {
    send(node, decision_);
  } else if (node.hello.in_round) {
    send(node, msg::Dropped{{Topic::out_of_touch}});
  }
}

void Coordinator::turn_away(LinkId link, const msg::Hello& hello, const Note& why) {
  effects_.emplace_back(Send{{link}, msg::Abort{{why}}});
  effects_.emplace_back(HangUp{link});
  const bool same_id = hello.run_id == config_.run_id && has_own_id(config_) && !config_.step_only;
  const bool same_step =
      !hello.scheduler_step.empty() && hello.scheduler_step == config_.scheduler_step;
  note_stranger(why, same_id || same_step);
}

void Coordinator::note_stranger(const Note& why, bool certainly_ours) {
  const bool needs_every_node = config_.min_nodes == config_.max_nodes && config_.max_nodes > 1;
  if (certainly_ours && needs_every_node && phase_ == Phase::gathering && !under_way_) {
    return fail_job(why);
  }
  if (std::ranges::count(strangers_, why) > 0 || strangers_.size() == kMostStrangersNamed) return;
  strangers_.push_back(why);
  say({.topic = Topic::turned_away, .parts = {why}});
}

std::map<LinkId, msg::Hello> Coordinator::take_contenders(const Node& node) {
  std::map<LinkId, msg::Hello> taken;
  const auto holder = rank_holders_.find(node.hello.node_rank);
  if (holder == rank_holders_.end() || holder->second != node.hello.id) return taken;
  for (auto next = contenders_.begin(); next != contenders_.end();) {
    const auto contender = next++;
    if (contender->second.node_rank == node.hello.node_rank)
      taken.insert(contenders_.extract(contender));
  }
  return taken;
}

void Coordinator::reject_contenders(const Node& node) {
  for (const auto& [link, hello] : take_contenders(node)) {
    turn_away(link, hello, node_rank_taken(node.hello.host, hello));
  }
}

void Coordinator::unlink(const Closed& closed) {
  contenders_.erase(closed.link);
  const auto found = links_.find(closed.link);
  if (found == links_.end()) return;
  Node& node = *found->second;
  links_.erase(found);
  edit(node, [&] { node.link.reset(); });
  node.timed_out = closed.timed_out;
  node.lost_at = now_ + config_.timeouts.reconnect;
  next_liveness_check_ = std::min(next_liveness_check_, node.lost_at);
}

void Coordinator::on_node_leaving(Node& node) {
  if (node.hello.id == self_ && durable() && phase_ != Phase::ended) {
    // The others elect a successor.
    phase_ = Phase::ended;
    next_remark_ = phase_deadline_ = last_call_ = grow_at_ = kNever;
    for (const auto& [link, linked] : std::exchange(links_, {}))
      effects_.emplace_back(HangUp{link});
    return nodes_.clear();
  }
  if (node.hello.id == self_) {
    fail_job(coordinator_lost(config_.host_name, {Topic::told_to_stop}));
  }
  edit(node, [&] { node.leaving = node.leaving || !node.survivor; });
  drop(node.hello.id, {Topic::exited});
}

void Coordinator::drop(NodeId id, const Note& how) {
  Node node = std::move(nodes_.extract(id).mapped());
  count(node, -1);
  if (node.link) {
    links_.erase(*node.link);
    effects_.emplace_back(HangUp{*node.link});
  }
  auto contenders = take_contenders(node);
  const auto holder = rank_holders_.find(node.hello.node_rank);
  if (holder != rank_holders_.end() && holder->second == id) rank_holders_.erase(holder);
  if (phase_ == Phase::ended) return;

  const bool ran = node.slot && in_round();
  if (ran && !slots_[*node.slot].done) {
    vacate(slots_[*node.slot]);
    // Nodes whose ranks have lost a peer are waiting for a culprit, and this is it.
    const bool first_loss =
        std::ranges::none_of(slots_, [](const Slot& slot) { return slot.loss.has_value(); });
    if (stop_ && first_loss) tell_running_nodes({.why = Stop::Why::node_lost});
    halt({.why = Stop::Why::node_lost});
  }
  if (node.slot && !ran) clear_slots();
  Note loss{.topic = Topic::node_lost, .host = node.hello.host, .parts = {how}};
  if (ran) loss.node_ranks = {static_cast<int>(*node.slot)};
  if (frozen_for_ > Duration() && now_ < thawed_at_ + 2 * config_.timeouts.reconnect) {
    loss = coordinator_lost(config_.host_name, {.topic = Topic::was_frozen, .span = frozen_for_});
  }
  if (ran && (!node.leaving || node.inherited)) {
    Problem& problem = slots_[*node.slot].loss.emplace(Problem{loss});
    const auto in_sight = [this](const auto& entry) {
      return entry.first != self_ && entry.second.link && !entry.second.warned;
    };
    if (how.topic == Topic::silent && std::ranges::none_of(nodes_, in_sight)) {
      problem.evidence = {{Topic::hears_nobody, config_.host_name}};
    }
  }
  // An inherited node that no one here knows belongs to an earlier job with the same id.
  const bool missed = !node.leaving && (under_way_ || !node.inherited);
  if (missed && recent_losses_.size() < kMostLossesNamed) say(recent_losses_.emplace_back(loss));
  for (auto& [link, hello] : contenders) greet(link, std::move(hello));
}

/// Whether the round is still worth keeping for the sake of nodes that are out of sight.
bool Coordinator::ranks_in_sight_go_on() {
  if (!holding_ || phase_ != Phase::running || stop_) return false;
  size_t running = 0;
  size_t hung = 0;
  for (const Slot& slot : slots_) {
    if (slot.done || nodes_.at(slot.node).warned) continue;
    ++running;
    hung += slot.silent ? 1 : 0;
  }
  idle_since_ = running > 0 ? kNever : std::min(idle_since_, now_);
  return running > 0 ? hung < running : now_ < idle_since_ + config_.timeouts.idle_limit();
}

void Coordinator::check_liveness() {
  const Timeouts& timeouts = config_.timeouts;
  const bool go_on = ranks_in_sight_go_on();
  std::set<int> contended;  // node ranks for which a replacement is waiting
  std::vector<std::string> unheard;
  Send ping;
  for (const auto& [link, hello] : contenders_) contended.insert(hello.node_rank);
  std::vector<NodeId> lost;
  Instant next = kNever;
  for (auto& [id, node] : nodes_) {
    if (node.link == kOwnLink) continue;
    const Instant lost_at = node.link ? node.heard + timeouts.silence_limit : node.lost_at;
    const bool held = go_on && (node.link || node.timed_out) && node.slot &&
                      !contended.contains(node.hello.node_rank);
    if (now_ >= lost_at && !held) {
      lost.push_back(id);
      continue;
    }
    const bool for_long = held && now_ >= node.heard + timeouts.idle_limit();
    if (for_long && unheard.size() < kMostLossesNamed) unheard.push_back(node.hello.seen_from);
    next = std::min(next, now_ < lost_at ? lost_at : now_ + timeouts.heartbeat);
    if (!node.link) continue;
    ping.links.push_back(*node.link);
    if (node.warned) continue;
    node.warned = now_ >= node.heard + timeouts.silence_warning;
    if (node.warned) gone_quiet_.push_back(node.hello.host);
    if (!node.warned) next = std::min(next, node.heard + timeouts.silence_warning);
  }
  next_liveness_check_ = std::max(next, now_ + kLivenessGranularity);
  if (now_ >= next_heartbeat_) {
    next_heartbeat_ = next == kNever ? kNever : now_ + timeouts.heartbeat;
    if (!unheard.empty()) ping.links.push_back(kOwnLink);
    ping.message = msg::Ping{holding_, std::move(unheard)};
    effects_.emplace_back(std::move(ping));
  }
  for (const NodeId id : lost) {
    const Node& node = nodes_.at(id);
    Note how{.topic = Topic::disconnected, .limit = timeouts.reconnect};
    if (node.inherited) how = {Topic::unreported};
    if (node.link || node.timed_out) {
      how = {.topic = Topic::silent, .limit = now_ - node.heard};
      stranded_ = stranded_ || (node.may_be_holding && open_slot(node, round_) != nullptr);
    }
    send(node, msg::Dropped{how});
    drop(id, how);
  }
}

/// Each line goes to every node, so one for each node of a large job would swamp it. What is held
/// back goes out with a later heartbeat.
void Coordinator::report_silences() {
  const Timeouts& timeouts = config_.timeouts;
  if (gone_quiet_.empty() && answering_again_.empty()) return;
  if (now_ < silences_reported_ + timeouts.heartbeat) return;
  silences_reported_ = now_;
  if (!gone_quiet_.empty()) {
    Note quiet =
        note_of_hosts(holding_ && in_round() && !stop_ ? Topic::nodes_held : Topic::nodes_quiet,
                      std::exchange(gone_quiet_, {}));
    quiet.span = timeouts.silence_warning;
    quiet.limit = timeouts.silence_limit;
    say(std::move(quiet));
  }
  if (answering_again_.empty()) return;
  say(note_of_hosts(Topic::nodes_answering, std::exchange(answering_again_, {})));
}

/// This process was stopped or starved, which is not the others' silence.
void Coordinator::extend_deadlines(Duration lateness) {
  for (auto& [id, node] : nodes_) {
    node.heard += lateness;
    if (node.lost_at != kNever) node.lost_at += lateness;
  }
  if (phase_deadline_ != kNever) phase_deadline_ += lateness;
}

void Coordinator::count(const Node& node, int sign) {
  if (node.leaving) return;
  const bool ready = node.ready && node.link;
  tally_.staying += sign;
  if (ready) tally_.ready += sign;
  if (!ready && (node.survivor || node.hello.id == self_)) tally_.awaited += sign;
}

}  // namespace ddprun::rdzv
