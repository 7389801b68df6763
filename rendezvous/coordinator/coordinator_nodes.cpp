// Nodes coming and going.
#include <algorithm>
#include <utility>

#include "rendezvous/coordinator/coordinator.h"
#include "rendezvous/protocol/names.h"
#include "rendezvous/protocol/problems.h"

namespace ddprun::rdzv {
namespace {

constexpr size_t kMostStrangersNamed = 8;
constexpr size_t kMostLossesNamed = 8;
constexpr Duration kLivenessGranularity{50};  // each check passes over all nodes

}  // namespace

void Coordinator::greet(LinkId link, msg::Hello hello) {
  if (links_.contains(link)) return;
  if (hello.probe) return answer_probe(link, hello);
  const auto hang_up = [&] { effects_.emplace_back(HangUp{link}); };
  if (hello.id == self_ && link != kOwnLink) return hang_up();
  const bool known = nodes_.contains(hello.id);
  const auto problem = find_mismatch(config_, hello);
  if (phase_ == Phase::ended) {
    // Anyone else is early for the next job on this port, and tries again.
    const bool late = phase_deadline_ != kNever && hello.job == 0;
    if (problem || !last_word_ || !(known || late || hello.job == job_)) return hang_up();
    return admit(link, std::move(hello));
  }
  if (problem) return turn_away(link, hello, *problem);
  if (hello.job != 0 && hello.job != job_) {
    const auto restarted =
        coordinator_lost(config_.host_name, "a new launcher has taken its place");
    effects_.emplace_back(Send{{link}, msg::Abort{restarted}});
    return hang_up();
  }
  if (!known && nodes_.size() >= 2 * kMaxNodes) return hang_up();
  const auto holder = rank_holders_.find(hello.node_rank);
  if (!known && holder != rank_holders_.end()) {
    // The holder's connection may be the remains of a machine that has restarted.
    if (const Node& node = nodes_.at(holder->second); !node.leaving) {
      msg::Line line{node.hello.host + " already has node rank " + std::to_string(hello.node_rank) +
                     "; waiting to learn whether it is still there"};
      effects_.emplace_back(Send{{link}, std::move(line)});
      rivals_[link] = std::move(hello);
      return send(node, msg::Ping{});
    }
  }
  admit(link, std::move(hello));
}

void Coordinator::answer_probe(LinkId link, const msg::Hello& hello) {
  const bool same_job = hello.run_id == config_.run_id && !under_way_ && phase_ != Phase::ended;
  if (hello.id != self_ && same_job && config_.backend == Backend::fixed) {
    return turn_away(link, hello, node_rank_taken(0, config_.host_name, hello.host));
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
  links_[link] = node.hello.id;
  if (std::exchange(node.inherited, false)) {
    unconfirmed_ = false;
    if (!node.hello.in_round || node.hello.round != round_) {
      // Our predecessor's last message reached it, or its order to start did not.
      if (node.seat) vacate(seats_[*node.seat]);
      node.seat.reset();
    }
  }
  count(node, +1);
  if (config_.backend == Backend::fixed && !node.leaving) {
    rank_holders_[node.hello.node_rank] = node.hello.id;
  }
  if (link != kOwnLink && next_heartbeat_ == kNever) {
    next_heartbeat_ = now_ + config_.timeouts.heartbeat;
  }
  if (node.hello.job == job_ && !std::exchange(under_way_, true)) {
    broadcast(welcome());
  } else {
    send(node, welcome());
  }
  reject_rivals(node);
  catch_up(node);
}

msg::Welcome Coordinator::welcome() const {
  return {job_, under_way_, config_.host_name, config_.timeouts.silence_warning,
          config_.timeouts.silence_limit};
}

/// Repeats what the node may have missed while it had no connection.
void Coordinator::catch_up(Node& node) {
  if (phase_ == Phase::ended) return send(node, *last_word_);
  if (node.seat && phase_ == Phase::opening && *node.seat == 0) send(node, store_order());
  if (node.seat && in_round()) {
    if (node.hello.round < round_) {
      send(node, msg::Start{round_, {seats_[*node.seat].assignment, facts_}});
    }
    if (stop_) send(node, msg::Halt{round_, *stop_});
  } else if (node.hello.in_round && node.survivor && node.hello.round == decision_.round) {
    send(node, decision_);
  } else if (node.hello.in_round) {
    send(node, msg::Dropped{"it was out of touch for too long"});
  }
}

void Coordinator::turn_away(LinkId link, const msg::Hello& hello, const Problem& problem) {
  effects_.emplace_back(Send{{link}, msg::Abort{problem}});
  effects_.emplace_back(HangUp{link});
  // "none" is the default id, which strangers share.
  const bool same_id = hello.run_id == config_.run_id && hello.run_id != "none";
  const bool same_step =
      !hello.scheduler_step.empty() && hello.scheduler_step == config_.scheduler_step;
  note_stranger(problem, same_id || same_step);
}

void Coordinator::note_stranger(const Problem& problem, bool certainly_ours) {
  const bool needs_every_node = config_.min_nodes == config_.max_nodes && config_.max_nodes > 1;
  if (certainly_ours && needs_every_node && phase_ == Phase::gathering && !under_way_) {
    return end_with(msg::Abort{problem});
  }
  const bool repeated =
      std::ranges::find(strangers_, problem.summary, &Problem::summary) != strangers_.end();
  if (repeated || strangers_.size() == kMostStrangersNamed) return;
  strangers_.push_back(problem);
  say("turned a launcher away (" + problem.id + "): " + problem.summary);
}

std::map<LinkId, msg::Hello> Coordinator::take_rivals(const Node& node) {
  std::map<LinkId, msg::Hello> taken;
  const auto holder = rank_holders_.find(node.hello.node_rank);
  if (holder == rank_holders_.end() || holder->second != node.hello.id) return taken;
  for (auto next = rivals_.begin(); next != rivals_.end();) {
    const auto rival = next++;
    if (rival->second.node_rank == node.hello.node_rank) taken.insert(rivals_.extract(rival));
  }
  return taken;
}

void Coordinator::reject_rivals(const Node& node) {
  for (const auto& [link, hello] : take_rivals(node)) {
    turn_away(link, hello, node_rank_taken(hello.node_rank, node.hello.host, hello.host));
  }
}

void Coordinator::unlink(LinkId link) {
  rivals_.erase(link);
  const auto found = links_.find(link);
  if (found == links_.end()) return;
  Node& node = nodes_.at(found->second);
  links_.erase(found);
  edit(node, [&] { node.link.reset(); });
  node.lost_at = now_ + config_.timeouts.reconnect;
  next_liveness_check_ = std::min(next_liveness_check_, node.lost_at);
}

void Coordinator::say_farewell(Node& node) {
  if (node.hello.id == self_ && durable() && phase_ != Phase::ended) {
    // The others elect a successor.
    phase_ = Phase::ended;
    next_remark_ = phase_deadline_ = last_call_ = grow_at_ = kNever;
    for (const auto& [link, id] : std::exchange(links_, {})) effects_.emplace_back(HangUp{link});
    return nodes_.clear();
  }
  if (node.hello.id == self_) {
    end_with(msg::Abort{coordinator_lost(config_.host_name, "its launcher was told to stop")});
  }
  edit(node, [&] { node.leaving = node.leaving || !node.survivor; });
  drop(node.hello.id, "its launcher exited");
}

void Coordinator::drop(NodeId id, const std::string& how) {
  Node node = std::move(nodes_.extract(id).mapped());
  count(node, -1);
  if (node.link) {
    links_.erase(*node.link);
    effects_.emplace_back(HangUp{*node.link});
  }
  auto rivals = take_rivals(node);
  const auto holder = rank_holders_.find(node.hello.node_rank);
  if (holder != rank_holders_.end() && holder->second == id) rank_holders_.erase(holder);
  if (phase_ == Phase::ended) return;

  const bool ran = node.seat && in_round();
  if (ran && !seats_[*node.seat].done) {
    vacate(seats_[*node.seat]);
    // Nodes whose ranks have lost a peer are waiting for a culprit, and this is it.
    const bool first_loss =
        std::ranges::none_of(seats_, [](const Seat& seat) { return seat.loss.has_value(); });
    if (stop_ && first_loss) tell_running_nodes({.why = Stop::Why::node_lost});
    halt({.why = Stop::Why::node_lost});
  }
  if (node.seat && !ran) unseat_nodes();
  // An inherited node that no one here knows belongs to an earlier job with the same id.
  if (!node.leaving && (under_way_ || !node.inherited)) {
    const Problem loss =
        node_lost(node.hello.host, ran ? std::optional<int>(*node.seat) : std::nullopt, how);
    if (ran) seats_[*node.seat].loss = loss;
    if (recent_losses_.size() < kMostLossesNamed) {
      recent_losses_.push_back(loss.summary);
      say(loss.summary);
    }
  } else if (ran && node.inherited) {
    seats_[*node.seat].loss = node_lost(node.hello.host, *node.seat, how);
  }
  for (auto& [link, hello] : rivals) greet(link, std::move(hello));
}

void Coordinator::check_liveness() {
  const Timeouts& timeouts = config_.timeouts;
  Send ping{.message = msg::Ping{}};
  std::vector<NodeId> lost;
  Instant next = kNever;
  for (auto& [id, node] : nodes_) {
    if (node.link == kOwnLink) continue;
    const Instant lost_at = node.link ? node.heard + timeouts.silence_limit : node.lost_at;
    if (now_ >= lost_at) {
      lost.push_back(id);
      continue;
    }
    next = std::min(next, lost_at);
    if (!node.link) continue;
    ping.links.push_back(*node.link);
    if (node.warned) continue;
    node.warned = now_ >= node.heard + timeouts.silence_warning;
    if (node.warned) gone_quiet_.push_back(node.hello.host);
    if (!node.warned) next = std::min(next, node.heard + timeouts.silence_warning);
  }
  next_liveness_check_ = std::max(next, now_ + kLivenessGranularity);
  if (now_ >= next_heartbeat_) {
    next_heartbeat_ = ping.links.empty() ? kNever : now_ + timeouts.heartbeat;
    effects_.emplace_back(std::move(ping));
  }
  for (const NodeId id : lost) {
    const Node& node = nodes_.at(id);
    std::string how =
        "its connection closed and did not come back within " + to_text(timeouts.reconnect);
    if (node.inherited) how = "it did not report to the new coordinator";
    if (node.link) how = "it was silent for " + to_text(timeouts.silence_limit);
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
    say("no word from " + name_list(std::exchange(gone_quiet_, {})) + " for " +
        to_text(timeouts.silence_warning) + "; a node is given up after " +
        to_text(timeouts.silence_limit));
  }
  if (answering_again_.empty()) return;
  const char* verb = answering_again_.size() == 1 ? " is" : " are";
  say(name_list(std::exchange(answering_again_, {})) + verb + " answering again");
}

/// This process was stopped or starved, which is not the others' silence.
void Coordinator::forgive(Duration lateness) {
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
