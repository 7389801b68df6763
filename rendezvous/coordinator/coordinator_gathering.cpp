// From nodes that are ready to a round that has started.
#include <algorithm>
#include <tuple>
#include <utility>

#include "rendezvous/coordinator/coordinator.h"
#include "rendezvous/coordinator/placement.h"
#include "rendezvous/protocol/names.h"
#include "rendezvous/protocol/problems.h"

namespace ddprun::rdzv {
namespace {

constexpr Duration kFirstRemark = std::chrono::seconds(5);

}  // namespace

void Coordinator::begin_gathering() {
  phase_ = Phase::gathering;
  gathering_since_ = next_remark_ = phase_deadline_ = last_call_ = grow_at_ = kNever;
  seats_.clear();
  stop_.reset();
}

void Coordinator::mark_ready(Node& node, msg::Ready ready) {
  const bool stale = node.survivor && ready.after_round < decision_.round && node.hello.in_round;
  if (node.seat || node.ready || stale) return;
  edit(node, [&] { node.ready = true; });
  node.facts = std::move(ready.facts);
  if (in_round()) tell_spare(node);
}

/// Says nothing to a node that is about to be added.
void Coordinator::tell_spare(const Node& node) {
  if (std::ssize(seats_) == config_.max_nodes) {
    send(node, msg::Line{"the job already has its " + counted(config_.max_nodes, "node") +
                         "; waiting as a spare"});
  } else if (!stop_ && unfinished_ < seats_.size()) {
    send(node, msg::Line{"some of the job's nodes have finished; waiting as a spare"});
  }
}

void Coordinator::consider_starting() {
  if (patience_ends_ != kNever || !pay_for_shortage()) return;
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
    seat_nodes();
  }
}

/// Waiting for a replacement uses a restart, also when the loss came between two rounds.
bool Coordinator::pay_for_shortage() {
  if (!under_way_ || shortage_paid_ || tally_.staying >= config_.min_nodes) return true;
  if (restarts_ < config_.max_restarts) {
    ++restarts_;
    return shortage_paid_ = true;
  }
  end_with(
      msg::Abort{{.id = "node-lost",
                  .summary = "the job is down to " + counted(tally_.staying, "node") + " of the " +
                             std::to_string(config_.min_nodes) + " it needs, with no restart left",
                  .evidence = recent_losses_,
                  .fixes = {"to wait for a replacement, raise --max-restarts"}}});
  return false;
}

void Coordinator::seat_nodes() {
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
  for (Node* node : chosen) {
    node->seat = seats_.size();
    seats_.push_back({.node = node->hello.id, .host = node->hello.host});
  }
  ++round_;
  if (!under_way_) restarts_ = 0;  // an inherited count was an earlier job's
  last_call_ = kNever;
  // Nodes that came at the last moment still get the time to start.
  phase_deadline_ = std::max(phase_deadline_, now_ + config_.timeouts.silence_limit);
  phase_ = Phase::saving;
  durable() ? save(false) : open_store();
}

void Coordinator::unseat_nodes() {
  for (auto& [id, node] : nodes_) node.seat.reset();
  seats_.clear();
  phase_ = Phase::gathering;
}

void Coordinator::open_store() {
  phase_ = Phase::opening;
  send(nodes_.at(seats_.front().node), store_order());
}

msg::OpenStore Coordinator::store_order() const {
  msg::OpenStore order{.round = round_};
  if (config_.token.empty()) return order;
  for (const Seat& seat : seats_) {
    for (std::string& address : addresses_of(nodes_.at(seat.node).hello)) {
      order.addresses.push_back(std::move(address));
    }
  }
  return order;
}

void Coordinator::start_round(const msg::StoreOpened& store) {
  phase_ = Phase::running;
  next_remark_ = phase_deadline_ = kNever;
  unfinished_ = seats_.size();
  silent_ = 0;
  stall_relayed_ = shortage_paid_ = false;
  recent_losses_.clear();
  facts_.clear();
  if (!std::exchange(under_way_, true)) broadcast(welcome());

  std::vector<const msg::Hello*> members;
  for (const Seat& seat : seats_) {
    const Node& node = nodes_.at(seat.node);
    members.push_back(&node.hello);
    add_to_groups(facts_, node.facts, seat.host);
  }
  std::vector<Assignment> assignments = assign_ranks(members);
  for (auto& [id, node] : nodes_) {
    edit(node, [&] {
      node.survivor = node.seat.has_value();
      node.ready = node.ready && !node.seat;
    });
    if (!node.seat) {
      if (node.ready) tell_spare(node);
      continue;
    }
    Assignment& assignment = seats_[*node.seat].assignment = std::move(assignments[*node.seat]);
    assignment.restart_count = restarts_;
    assignment.master_port = store.port;
    assignment.launcher_serves_store = store.shared;
    node.hello.in_round = true;
    send(node, msg::Start{round_, {assignment, facts_}});
  }
}

std::string Coordinator::attendance() const {
  if (phase_ == Phase::saving) return "the nodes are ready, but etcd has not recorded the round";
  if (phase_ == Phase::opening) return seats_.front().host + " has not opened the ranks' store";
  std::vector<std::string> ready;
  std::vector<std::string> unready;
  for (const auto& [id, node] : nodes_) {
    if (!node.leaving) (node.ready && node.link ? ready : unready).push_back(node.hello.host);
  }
  const bool enough = tally_.ready >= config_.min_nodes && config_.min_nodes < config_.max_nodes;
  std::string text = std::to_string(ready.size()) + " of " + (enough ? "up to " : "") +
                     counted(enough ? config_.max_nodes : config_.min_nodes, "node") + " joined";
  if (!ready.empty()) text += " (" + name_list(std::move(ready)) + ")";
  if (!unready.empty()) text += "; not ready yet: " + name_list(std::move(unready));
  if (config_.backend != Backend::fixed) return text;
  std::vector<int> missing;
  for (int rank = 0; rank < config_.max_nodes; ++rank) {
    if (!rank_holders_.contains(rank)) missing.push_back(rank);
  }
  if (missing.empty()) return text;
  return text + "; missing: node rank" + (missing.size() > 1 ? "s " : " ") + number_ranges(missing);
}

void Coordinator::give_up_gathering() {
  Problem problem{
      .id = "rendezvous-timeout",
      .summary = "gave up after " + to_text(now_ - gathering_since_) + ": " + attendance(),
      .evidence = recent_losses_,
      .fixes = {"see whether the missing nodes were started, and what their output says",
                "if they are only slow to start, raise the limit with --rdzv-conf " +
                    std::string(config_.backend == Backend::fixed ? "timeout" : "join_timeout") +
                    "=SECONDS"}};
  for (const Problem& stranger : strangers_) {
    problem.evidence.push_back("turned away: " + stranger.summary);
  }
  if (!config_.waiting_hint.empty()) problem.evidence.push_back(config_.waiting_hint);
  end_with(msg::Abort{std::move(problem)});
}

}  // namespace ddprun::rdzv
