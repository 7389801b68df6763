// The coordinator's second job: starting a round, ending it, and deciding what comes next.
#include <algorithm>
#include <tuple>
#include <unordered_set>
#include <utility>

#include "rendezvous/coordinator/coordinator.h"
#include "rendezvous/coordinator/placement.h"
#include "rendezvous/protocol/names.h"

namespace ddprun::rdzv {
namespace {

constexpr Duration kFirstRemark = std::chrono::seconds(5);
// Nodes tend to arrive together, and each growth costs a restart of all ranks.
constexpr Duration kGrowthDelay = std::chrono::seconds(2);
// A job must be able to end while etcd is down.
constexpr Duration kSavePatience = std::chrono::seconds(5);
constexpr size_t kMostDigestsSaved = 16384;  // etcd takes 1.5 MiB in a request
constexpr Duration kRemarkWhileStopping = std::chrono::seconds(45);
constexpr Duration kRemarkAfterSuccess = std::chrono::minutes(1);

bool is_success(const std::optional<msg::Finish>& result) {
  return result && result->succeeded && !result->stopped && !result->leaving;
}

}  // namespace

void Coordinator::begin_gathering() {
  phase_ = Phase::gathering;
  gathering_since_ = next_remark_ = phase_deadline_ = last_call_ = grow_at_ = kNever;
  slots_.clear();
  stop_.reset();
}

void Coordinator::mark_ready(Node& node, msg::Ready ready) {
  const bool stale = node.survivor && ready.after_round < decision_.round && node.hello.in_round;
  if (node.slot || node.ready || stale) return;
  edit(node, [&] { node.ready = true; });
  node.facts = std::move(ready.facts);
  if (in_round()) tell_spare(node);
}

/// Says nothing to a node that is about to be added.
void Coordinator::tell_spare(const Node& node) {
  if (std::ssize(slots_) == config_.max_nodes) {
    send(node, msg::Line{{.topic = Topic::spare_job_full, .nodes = config_.max_nodes}});
  } else if (!stop_ && unfinished_ < slots_.size()) {
    send(node, msg::Line{{Topic::spare_job_finishing}});
  }
}

void Coordinator::consider_starting() {
  if (spares_due_ != kNever || !charge_restart()) return;
  if (gathering_since_ == kNever) {
    if (tally_.ready == 0) return;
    gathering_since_ = now_;
    phase_deadline_ = now_ + config_.timeouts.join;
    next_remark_ = now_ + kFirstRemark;
  }
  if (tally_.ready < config_.min_nodes) {
    last_call_ = kNever;
    return;
  }
  const bool overdue = now_ >= phase_deadline_;
  if (tally_.awaited > 0 && !overdue) {
    last_call_ = kNever;
    return;
  }
  if (last_call_ == kNever) last_call_ = now_ + config_.timeouts.last_call;
  const bool nobody_to_wait_for = under_way_ && tally_.ready == tally_.staying;
  if (tally_.ready >= config_.max_nodes || nobody_to_wait_for || overdue || now_ >= last_call_) {
    fill_slots();
  }
}

/// Waiting for a replacement uses a restart, also when the loss came between two rounds. False if
/// none was left.
bool Coordinator::charge_restart() {
  if (!under_way_ || restart_charged_ || tally_.staying >= config_.min_nodes) return true;
  if (restarts_ < config_.max_restarts) {
    ++restarts_;
    return restart_charged_ = true;
  }
  fail_job({.topic = Topic::too_few_nodes, .count = config_.min_nodes, .nodes = tally_.staying},
           recent_losses_);
  return false;
}

void Coordinator::fill_slots() {
  std::vector<Node*> chosen;
  for (auto& [id, node] : nodes_) {
    if (node.ready && node.link && !node.leaving) chosen.push_back(&node);
  }
  if (std::ssize(chosen) > config_.max_nodes) {
    std::ranges::sort(chosen, {}, [this](const Node* node) {
      return std::tuple(!node->survivor, node->hello.id != self_, node->arrival);
    });
    chosen.resize(config_.max_nodes);
  }
  std::ranges::sort(chosen, comes_before, &Node::hello);
  slots_.reserve(chosen.size());
  for (Node* node : chosen) {
    node->slot = slots_.size();
    slots_.push_back({.node = node->hello.id, .host = node->hello.host});
  }
  ++round_;
  if (!under_way_) {
    // Whatever was inherited was an earlier job's.
    job_ = self_;
    restarts_ = 0;
    note_first_commands();
  }
  last_call_ = kNever;
  // Nodes that came at the last moment still get the time to start.
  phase_deadline_ = std::max(phase_deadline_, now_ + config_.timeouts.silence_limit);
  phase_ = Phase::saving;
  durable() ? save(false) : open_store();
}

void Coordinator::note_first_commands() {
  std::vector<const Command*> commands;
  for (const Slot& slot : slots_) commands.push_back(&nodes_.at(slot.node).hello.command);
  other_commands_.clear();
  for (const size_t index : commands_.set_first_round(commands, has_own_id(config_))) {
    other_commands_.push_back(slots_[index].host);
  }
}

void Coordinator::clear_slots() {
  for (auto& [id, node] : nodes_) node.slot.reset();
  slots_.clear();
  phase_ = Phase::gathering;
}

void Coordinator::open_store() {
  phase_ = Phase::opening;
  send(nodes_.at(slots_.front().node), store_order());
}

msg::OpenStore Coordinator::store_order() const {
  msg::OpenStore order{.round = round_};
  for (const Slot& slot : slots_) {
    for (std::string& address : addresses_of(nodes_.at(slot.node).hello)) {
      order.addresses.push_back(std::move(address));
    }
  }
  return order;
}

void Coordinator::start_round(const msg::StoreOpened& store) {
  phase_ = Phase::running;
  next_remark_ = phase_deadline_ = kNever;
  unfinished_ = slots_.size();
  silent_ = 0;
  stall_relayed_ = restart_charged_ = false;
  recent_losses_.clear();
  facts_.clear();
  std::vector<const msg::Hello*> members;
  const Command& first = nodes_.at(slots_.front().node).hello.command;
  for (const Slot& slot : slots_) {
    const Node& node = nodes_.at(slot.node);
    members.push_back(&node.hello);
    add_to_groups(facts_, node.facts, slot.host);
    const Command& command = node.hello.command;
    const bool is_new = !commands_.has_run(command) || !commands_.has_run(first);
    if (under_way_ && is_new && commands_differ(command, first))
      other_commands_.push_back(slot.host);
  }
  for (const msg::Hello* member : members) commands_.add_run(member->command);
  if (!under_way_) set_under_way();
  ranks_stuck_ = stranded_ = false;
  idle_since_ = kNever;
  exchanges_.clear();
  holding_ = !could_recover();
  if (!other_commands_.empty()) {
    Note note = note_of_hosts(Topic::commands_differ, std::exchange(other_commands_, {}));
    note.peer = slots_.front().host;
    send(nodes_.at(slots_.front().node), msg::Line{std::move(note)});
  }

  std::vector<Assignment> assignments = assign_ranks(members);
  for (auto& [id, node] : nodes_) {
    if (node.slot) continue;
    edit(node, [&node = node] { node.survivor = false; });
    if (node.ready) tell_spare(node);
  }
  effects_.reserve(effects_.size() + slots_.size());
  for (Slot& slot : slots_) {
    Node& node = nodes_.at(slot.node);
    edit(node, [&] {
      node.survivor = true;
      node.ready = false;
    });
    Assignment& assignment = slot.assignment = std::move(assignments[*node.slot]);
    assignment.restart_count = restarts_;
    assignment.max_restarts = config_.max_restarts;
    assignment.master_port = store.port;
    assignment.launcher_serves_store = store.shared;
    assignment.store_pass = store.pass;
    assignment.job_label = config_.job_label;
    node.hello.in_round = true;
    node.may_be_holding = holding_;
    send(node, msg::Start{round_, {assignment, facts_}, holding_});
  }
}

std::vector<Note> Coordinator::attendance() const {
  if (phase_ == Phase::saving) return {{Topic::round_unsaved}};
  if (phase_ == Phase::opening) return {{Topic::store_unopened, slots_.front().host}};
  std::vector<std::string> ready;
  std::vector<std::string> unready;
  for (const auto& [id, node] : nodes_) {
    if (!node.leaving) (node.ready && node.link ? ready : unready).push_back(node.hello.host);
  }
  const bool enough = tally_.ready >= config_.min_nodes && config_.min_nodes < config_.max_nodes;
  std::vector notes = {
      note_of_hosts(enough ? Topic::joined_enough : Topic::joined, std::move(ready))};
  notes[0].nodes = enough ? config_.max_nodes : config_.min_nodes;
  if (!unready.empty()) notes.push_back(note_of_hosts(Topic::not_ready, std::move(unready)));
  Note missing{Topic::missing};
  for (int rank = 0; config_.backend == Backend::fixed && rank < config_.max_nodes; ++rank) {
    if (!rank_holders_.contains(rank)) missing.node_ranks.push_back(rank);
  }
  if (!missing.node_ranks.empty()) notes.push_back(std::move(missing));
  return notes;
}

void Coordinator::give_up_gathering() {
  std::vector<Note> evidence = recent_losses_;
  for (const Note& why : strangers_) {
    evidence.push_back({.topic = Topic::was_turned_away, .parts = {why}});
  }
  add_waiting_hint(config_, evidence);
  fail_job({.topic = Topic::gathering_timeout,
            .detail = config_.backend == Backend::fixed ? "timeout" : "join_timeout",
            .span = now_ - gathering_since_,
            .parts = attendance()},
           std::move(evidence));
}

Coordinator::Slot* Coordinator::open_slot(const Node& node, int round) {
  if (phase_ != Phase::running || round != round_ || !node.slot) return nullptr;
  Slot& slot = slots_[*node.slot];
  return slot.done ? nullptr : &slot;
}

void Coordinator::halt(Stop stop) {
  if (stop_) return;
  stop_ = std::move(stop);
  grow_at_ = kNever;
  next_remark_ = now_ + kRemarkWhileStopping;
  if (holding_ && next_heartbeat_ != kNever) next_liveness_check_ = now_;  // nobody is held now
  tell_running_nodes(*stop_);
}

void Coordinator::tell_running_nodes(const Stop& stop) {
  Send send{.message = msg::Halt{round_, stop}};
  for (const auto& [id, node] : nodes_) {
    if (node.link && open_slot(node, round_) != nullptr) send.links.push_back(*node.link);
  }
  effects_.emplace_back(std::move(send));
}

void Coordinator::finish_slot(Node& node, msg::Finish finish) {
  Slot* slot = open_slot(node, finish.round);
  if (slot == nullptr) return;
  vacate(*slot);
  edit(node, [&] { node.leaving = finish.leaving; });
  const bool own_failure = !finish.leaving && !finish.stopped;
  slot->result = std::move(finish);
  if (!is_success(slot->result)) {
    halt({.why = own_failure ? Stop::Why::failure : Stop::Why::node_lost});
  } else if (next_remark_ == kNever) {
    next_remark_ = now_ + kRemarkAfterSuccess;
  }
}

void Coordinator::vacate(Slot& slot) {
  slot.done = true;
  --unfinished_;
  for (auto& [subject, exchange] : exchanges_) {
    if (exchange.is_new[&slot - slots_.data()]) --exchange.new_and_running;
  }
  if (std::exchange(slot.silent, false)) --silent_;
}

/// From the loss of one node.
bool Coordinator::could_recover() const {
  return tally_.staying > config_.min_nodes || restarts_ < config_.max_restarts;
}

void Coordinator::consider_holding() {
  // With etcd, a node that has once been released may start a new round behind our back.
  const bool holding = !could_recover() && !ranks_stuck_ && (holding_ || !durable());
  if (stop_ || std::exchange(holding_, holding) == holding) return;
  if (next_heartbeat_ != kNever) next_heartbeat_ = now_;  // which carries the news
}

void Coordinator::consider_round() {
  if (unfinished_ == 0 && spares_due_ == kNever) return settle();
  if (stop_) return;
  if (silent_ == unfinished_) return halt({.why = Stop::Why::hang});
  const auto room = config_.max_nodes - std::ssize(slots_);
  // Once a node has finished, growing would only run the end of the job again.
  if (room == 0 || tally_.ready == 0 || unfinished_ < slots_.size()) {
    if (std::exchange(grow_at_, kNever) == kNever) return;
    for (const auto& [id, node] : nodes_) {
      if (node.ready) tell_spare(node);
    }
    return;
  }
  if (grow_at_ == kNever) grow_at_ = now_ + std::min(kGrowthDelay, config_.timeouts.last_call);
  if (tally_.ready < room && now_ < grow_at_) return;
  say({.topic = Topic::growing, .nodes = std::min<int>(tally_.ready, room)});
  halt({.why = Stop::Why::resize});
}

void Coordinator::settle() {
  next_remark_ = grow_at_ = kNever;
  if (!under_way_) {
    // The record was left by an earlier job with the same id.
    for (auto& [id, node] : nodes_) node.slot.reset();
    return begin_gathering();
  }
  phase_ = Phase::judging;
  const bool succeeded = std::ranges::all_of(slots_, is_success, &Slot::result);
  Judge judge;
  bool anyone_leaving = false;
  for (size_t rank = 0; rank < slots_.size(); ++rank) {
    Slot& slot = slots_[rank];
    if (slot.loss && !succeeded) judge.problems.push_back(*slot.loss);
    if (!slot.result) continue;
    anyone_leaving = anyone_leaving || slot.result->leaving || slot.result->gives_way;
    judge.results.push_back({slot.host, static_cast<int>(rank), std::move(slot.result->payload)});
  }
  const bool our_own_doing =
      stop_ && (stop_->why == Stop::Why::resize || stop_->why == Stop::Why::node_lost);
  if (!succeeded && our_own_doing && judge.problems.empty() && !anyone_leaving) {
    return decide({.may_restart = true});
  }
  effects_.emplace_back(std::move(judge));
}

/// Only as far as other nodes can take their place.
void Coordinator::let_nodes_give_way() {
  for (Slot& slot : slots_) {
    if (!slot.result || !slot.result->gives_way || slot.loss || !nodes_.contains(slot.node))
      continue;
    if (tally_.staying <= config_.min_nodes || (slot.node == self_ && !durable())) continue;
    if (slot.result->only_to_spare && tally_.staying <= std::ssize(slots_)) continue;
    Node& node = nodes_.at(slot.node);
    edit(node, [&] { node.leaving = slot.result->leaving = true; });
    decision_.gave_way.push_back(slot.node);
    decision_.decided.hosts_that_gave_way.push_back(slot.host);
  }
}

void Coordinator::decide(Decide decision) {
  if (phase_ != Phase::judging) return;
  decision_ = {round_};
  let_nodes_give_way();
  const bool succeeded = std::ranges::all_of(slots_, is_success, &Slot::result);
  // Ranks fail when a node goes, often before its launcher is missed, so then failures cost
  // nothing.
  const bool node_went = std::ranges::any_of(
      slots_, [](const Slot& slot) { return slot.loss || (slot.result && slot.result->leaving); });
  const bool ranks_at_fault =
      !node_went && stop_ && (stop_->why == Stop::Why::failure || stop_->why == Stop::Why::hang);
  const bool shortage = tally_.staying < config_.min_nodes;
  const bool coordinator_stays = durable() || !nodes_.at(self_).leaving;

  auto next = Decided::Next::resize;
  // With etcd there is never a second world beside ranks that may still be running.
  const bool may_restart = decision.may_restart && !(stranded_ && durable());
  if (succeeded || !may_restart || !coordinator_stays || tally_.staying == 0) {
    next = Decided::Next::end;
  } else if (ranks_at_fault || shortage) {
    next = restarts_ < config_.max_restarts ? Decided::Next::restart : Decided::Next::end;
  }
  if (next == Decided::Next::restart) ++restarts_;
  // One restart covers both a failure and the loss of a node right after it.
  restart_charged_ = next == Decided::Next::restart;
  decision_.decided.next = next;
  decision_.decided.payload = std::move(decision.payload);
  phase_ = Phase::deciding;
  phase_deadline_ = now_ + kSavePatience;
  durable() ? save(true) : announce_decision();
}

void Coordinator::announce_decision() {
  if (decision_.decided.next == Decided::Next::end) return end_with(decision_);
  Send send{.message = decision_};
  for (auto& [id, node] : nodes_) {
    if (std::exchange(node.slot, std::nullopt) && node.link) send.links.push_back(*node.link);
  }
  effects_.emplace_back(std::move(send));
  begin_gathering();
}

void Coordinator::save(bool round_over) {
  JobRecord record{.job = job_, .round = round_, .restarts = restarts_, .round_over = round_over};
  if (round_over) record.decided = decision_.decided;
  record.commands = commands_;
  for (std::set<uint64_t>* digests : {&record.commands.marks, &record.commands.ran}) {
    while (digests->size() > kMostDigestsSaved) digests->erase(digests->begin());
  }
  for (const Slot& slot : slots_) {
    const bool stays = !slot.loss && !(slot.result && slot.result->leaving);
    if (stays && !record.ended()) record.roster.push_back({slot.node, slot.host});
  }
  effects_.emplace_back(Save{std::move(record), ++save_serial_});
}

void Coordinator::share(const Node& node, msg::Share share) {
  if (open_slot(node, share.round) == nullptr) return;
  Exchange& exchange = exchanges_[share.content.subject];
  exchange.latest.resize(slots_.size());
  exchange.is_new.resize(slots_.size());
  exchange.latest[*node.slot] = std::move(share.content.payload);
  if (!exchange.is_new[*node.slot]) ++exchange.new_and_running;
  exchange.is_new[*node.slot] = true;
}

void Coordinator::consider_exchanges() {
  for (auto& [subject, exchange] : exchanges_) {
    if (unfinished_ == 0 || exchange.new_and_running < unfinished_) continue;
    Gathered gathered{subject};
    for (size_t rank = 0; rank < slots_.size(); ++rank) {
      gathered.payloads.push_back(
          {slots_[rank].host, static_cast<int>(rank), exchange.latest[rank]});
    }
    exchange.is_new.assign(slots_.size(), false);
    exchange.new_and_running = 0;
    effects_.emplace_back(std::move(gathered));
  }
}

void Coordinator::publish(const Publish& outcome) {
  const bool for_all = outcome.payloads.size() == 1;
  if (phase_ != Phase::running || (!for_all && outcome.payloads.size() != slots_.size())) return;
  if (for_all) return broadcast(msg::Share{round_, {outcome.subject, outcome.payloads[0]}});
  for (const auto& [id, node] : nodes_) {
    if (node.slot) send(node, msg::Share{round_, {outcome.subject, outcome.payloads[*node.slot]}});
  }
}

void Coordinator::relay_stall(const msg::Stalled& stalled) {
  if (phase_ != Phase::running || stalled.round != round_ || stop_) return;
  if (std::exchange(stall_relayed_, true)) return;
  std::unordered_map<std::string, std::vector<Endpoint>> by_address;
  for (const Endpoint& client : stalled.clients) by_address[client.host].push_back(client);
  std::unordered_set<std::string> claimed;
  for (const auto& [id, node] : nodes_) {
    for (std::string& address : addresses_of(node.hello)) claimed.insert(std::move(address));
  }
  // A client whose address no node claims may be anyone's; each launcher knows its own sockets.
  msg::Stalled unclaimed{.round = round_};
  for (const Endpoint& client : stalled.clients) {
    if (!claimed.contains(client.host)) unclaimed.clients.push_back(client);
  }
  for (const auto& [id, node] : nodes_) {
    if (open_slot(node, round_) == nullptr) continue;
    if (id == self_) {
      send(node, stalled);  // it has no connection, so its addresses are not known
      continue;
    }
    msg::Stalled share = unclaimed;
    for (const std::string& address : addresses_of(node.hello)) {
      const auto& clients = by_address[address];
      share.clients.insert(share.clients.end(), clients.begin(), clients.end());
    }
    send(node, std::move(share));
  }
}

void Coordinator::say_who_is_running() {
  next_remark_ = now_ + (stop_ ? kRemarkWhileStopping : 10 * kRemarkAfterSuccess);
  std::vector<std::string> running;
  for (const Slot& slot : slots_) {
    if (!slot.done) running.push_back(slot.host);
  }
  Send send{.message = msg::Line{note_of_hosts(Topic::waiting_for_ranks, std::move(running))}};
  for (const auto& [id, node] : nodes_) {
    if (node.link && node.slot && slots_[*node.slot].done) send.links.push_back(*node.link);
  }
  effects_.emplace_back(std::move(send));
}

}  // namespace ddprun::rdzv
