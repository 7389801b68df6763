// A running round, its end, and what comes next.
#include <algorithm>
#include <unordered_set>
#include <utility>

#include "rendezvous/coordinator/coordinator.h"
#include "rendezvous/coordinator/placement.h"
#include "rendezvous/protocol/names.h"
#include "rendezvous/protocol/problems.h"

namespace ddprun::rdzv {
namespace {

// Nodes tend to arrive together, and each growth costs a restart of all ranks.
constexpr Duration kGrowthDelay = std::chrono::seconds(2);
// A job must be able to end while etcd is down.
constexpr Duration kSavePatience = std::chrono::seconds(5);
constexpr Duration kRemarkWhileStopping = std::chrono::seconds(45);
constexpr Duration kRemarkAfterSuccess = std::chrono::minutes(1);

bool is_success(const std::optional<msg::Finish>& result) {
  return result && result->succeeded && !result->stopped && !result->leaving;
}

}  // namespace

Coordinator::Seat* Coordinator::open_seat(const Node& node, int round) {
  if (phase_ != Phase::running || round != round_ || !node.seat) return nullptr;
  Seat& seat = seats_[*node.seat];
  return seat.done ? nullptr : &seat;
}

void Coordinator::halt(Stop stop) {
  if (stop_) return;
  stop_ = std::move(stop);
  grow_at_ = kNever;
  next_remark_ = now_ + kRemarkWhileStopping;
  tell_running_nodes(*stop_);
}

void Coordinator::tell_running_nodes(const Stop& stop) {
  Send send{.message = msg::Halt{round_, stop}};
  for (const auto& [id, node] : nodes_) {
    if (node.link && open_seat(node, round_) != nullptr) send.links.push_back(*node.link);
  }
  effects_.emplace_back(std::move(send));
}

void Coordinator::finish_seat(Node& node, msg::Finish finish) {
  Seat* seat = open_seat(node, finish.round);
  if (seat == nullptr) return;
  vacate(*seat);
  edit(node, [&] { node.leaving = finish.leaving; });
  const bool own_failure = !finish.leaving && !finish.stopped;
  seat->result = std::move(finish);
  if (!is_success(seat->result)) {
    halt({.why = own_failure ? Stop::Why::failure : Stop::Why::node_lost});
  } else if (next_remark_ == kNever) {
    next_remark_ = now_ + kRemarkAfterSuccess;
  }
}

void Coordinator::vacate(Seat& seat) {
  seat.done = true;
  --unfinished_;
  if (std::exchange(seat.silent, false)) --silent_;
}

void Coordinator::consider_round() {
  if (unfinished_ == 0 && patience_ends_ == kNever) return settle();
  if (stop_) return;
  if (silent_ == unfinished_) return halt({.why = Stop::Why::hang});
  const auto room = config_.max_nodes - std::ssize(seats_);
  // Once a node has finished, growing would only run the end of the job again.
  if (room == 0 || tally_.ready == 0 || unfinished_ < seats_.size()) {
    if (std::exchange(grow_at_, kNever) == kNever) return;
    for (const auto& [id, node] : nodes_) {
      if (node.ready) tell_spare(node);
    }
    return;
  }
  if (grow_at_ == kNever) grow_at_ = now_ + std::min(kGrowthDelay, config_.timeouts.last_call);
  if (tally_.ready < room && now_ < grow_at_) return;
  say("restarting the ranks to add " + counted(std::min<long>(tally_.ready, room), "node"));
  halt({.why = Stop::Why::resize});
}

void Coordinator::settle() {
  next_remark_ = grow_at_ = kNever;
  if (!under_way_) {
    // The record was left by an earlier job with the same id.
    unconfirmed_ = false;
    for (auto& [id, node] : nodes_) node.seat.reset();
    return begin_gathering();
  }
  if (unconfirmed_) {
    return end_with(msg::Abort{
        {.id = "node-lost",
         .summary = "none of the job's nodes reported to this spare, which cannot tell whether "
                    "they are gone or only cut off from it",
         .fixes = {"make sure that the job is not running, then start it again"}}});
  }
  phase_ = Phase::judging;
  const bool succeeded = std::ranges::all_of(seats_, is_success, &Seat::result);
  Judge judge{.hang = stop_ && stop_->why == Stop::Why::hang};
  bool anyone_leaving = false;
  for (size_t rank = 0; rank < seats_.size(); ++rank) {
    Seat& seat = seats_[rank];
    if (seat.loss && !succeeded) judge.problems.push_back(*seat.loss);
    if (!seat.result) continue;
    anyone_leaving = anyone_leaving || seat.result->leaving;
    judge.results.push_back({seat.host, static_cast<int>(rank), std::move(seat.result->payload)});
  }
  const bool our_own_doing =
      stop_ && (stop_->why == Stop::Why::resize || stop_->why == Stop::Why::node_lost);
  if (!succeeded && our_own_doing && judge.problems.empty() && !anyone_leaving) {
    return decide({.may_restart = true});
  }
  effects_.emplace_back(std::move(judge));
}

void Coordinator::decide(Decide decision) {
  if (phase_ != Phase::judging) return;
  const bool succeeded = std::ranges::all_of(seats_, is_success, &Seat::result);
  // Ranks fail when a node goes, often before its launcher is missed, so a loss excuses failures.
  const bool node_went = std::ranges::any_of(
      seats_, [](const Seat& seat) { return seat.loss || (seat.result && seat.result->leaving); });
  const bool ranks_at_fault =
      !node_went && stop_ && (stop_->why == Stop::Why::failure || stop_->why == Stop::Why::hang);
  const bool shortage = tally_.staying < config_.min_nodes;
  const bool coordinator_stays = durable() || !nodes_.at(self_).leaving;

  auto next = Decided::Next::resize;
  if (succeeded || !decision.may_restart || !coordinator_stays || tally_.staying == 0) {
    next = Decided::Next::end;
  } else if (ranks_at_fault || shortage) {
    next = restarts_ < config_.max_restarts ? Decided::Next::restart : Decided::Next::end;
  }
  if (next == Decided::Next::restart) ++restarts_;
  // One restart covers both a failure and the loss of a node right after it.
  shortage_paid_ = next == Decided::Next::restart;
  decision_ = {round_, {next, std::move(decision.payload)}};
  phase_ = Phase::deciding;
  phase_deadline_ = now_ + kSavePatience;
  durable() ? save(true) : announce_decision();
}

void Coordinator::announce_decision() {
  if (decision_.decided.next == Decided::Next::end) return end_with(decision_);
  Send send{.message = decision_};
  for (auto& [id, node] : nodes_) {
    if (std::exchange(node.seat, std::nullopt) && node.link) send.links.push_back(*node.link);
  }
  effects_.emplace_back(std::move(send));
  begin_gathering();
}

void Coordinator::save(bool round_over) {
  JobRecord record{.job = job_, .round = round_, .restarts = restarts_, .round_over = round_over};
  if (round_over) record.decided = decision_.decided;
  for (const Seat& seat : seats_) {
    const bool stays = !seat.loss && !(seat.result && seat.result->leaving);
    if (stays && !record.ended()) record.roster.push_back({seat.node, seat.host});
  }
  effects_.emplace_back(Save{std::move(record), ++save_serial_});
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
    if (open_seat(node, round_) == nullptr) continue;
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
  for (const Seat& seat : seats_) {
    if (!seat.done) running.push_back(seat.host);
  }
  Send send{.message = msg::Line{"this node's ranks have ended; waiting for those on " +
                                 name_list(std::move(running))}};
  for (const auto& [id, node] : nodes_) {
    if (node.link && node.seat && seats_[*node.seat].done) send.links.push_back(*node.link);
  }
  effects_.emplace_back(std::move(send));
}

}  // namespace ddprun::rdzv
