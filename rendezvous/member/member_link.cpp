// Reaching the coordinator, and noticing that it is gone.
#include <algorithm>
#include <utility>

#include "rendezvous/member/member.h"
#include "rendezvous/protocol/names.h"

namespace ddprun::rdzv {
namespace {

constexpr Duration kShortestRedial{10};
constexpr Duration kLongestRedial{500};
constexpr Duration kLongestRedialUnderWay{200};
constexpr Duration kBetweenBypasses = std::chrono::seconds(2);
constexpr Duration kRefusalPatience = std::chrono::seconds(10);
constexpr Duration kRemarkAfterLoss = std::chrono::seconds(5);
constexpr Duration kLongestBetweenRemarks = std::chrono::seconds(60);

}  // namespace

Instant Member::deadline() const {
  if (link_ == LinkState::abandoned) return kNever;
  if (link_ == LinkState::up) {
    if (own_process_) return kNever;
    if (!warned_) return heard_ + config_.timeouts.silence_warning;
    return std::min(heard_ + config_.timeouts.silence_limit, redial_at_);
  }
  return std::min(
      {outage_deadline(), next_remark_, link_ == LinkState::down ? redial_at_ : kNever});
}

Instant Member::outage_deadline() const {
  if (expects_reconnect()) return outage_since_ + config_.timeouts.reconnect;
  const Instant timeout = outage_since_ + config_.timeouts.join;
  return refusal_ ? std::min(timeout, refused_at_ + kRefusalPatience) : timeout;
}

void Member::on_linked(Linked linked) {
  if (link_ != LinkState::dialling && link_ != LinkState::up) return;
  // A bypass leaves the link up, and with it what remains of the silence limit.
  if (link_ == LinkState::dialling) link_ = LinkState::greeting;
  awaits_welcome_ = true;
  own_process_ = linked.own_process;
  own_address_ = std::move(linked.own_address);
  outage_ = {Outage::Kind::no_answer, std::move(linked.target)};
  effects_.emplace_back(Send{hello()});
}

void Member::on_welcome(const msg::Welcome& welcome) {
  if (welcome.under_way) job_ = welcome.job;
  const bool linked = link_ == LinkState::greeting || link_ == LinkState::up;
  if (!linked || !std::exchange(awaits_welcome_, false)) return;
  link_ = LinkState::up;
  if (std::exchange(seeking_, false)) notify(Say{"the coordinator is now on " + welcome.host});
  predecessor_dead_ = false;
  redial_delay_ = {};
  coordinator_host_ = welcome.host;
  // The coordinator sends the heartbeats, so its limits are the ones that fit them.
  config_.timeouts.silence_warning = welcome.silence_warning;
  config_.timeouts.silence_limit = welcome.silence_limit;
  repeat_standing_messages();
}

void Member::on_outage(Outage outage) {
  if (link_ == LinkState::abandoned || link_ == LinkState::down) return;
  if (link_ == LinkState::up) {
    outage_since_ = now_;
    next_remark_ = now_ + kRemarkAfterLoss;
    warned_ = false;
  }
  link_ = LinkState::down;
  outage_ = std::move(outage);
  // The id spreads out nodes that were started in the same instant.
  redial_at_ = now_ + redial_delay_ - redial_delay_ * static_cast<int>(id_ % 64) / 256;
  redial_delay_ = std::clamp(2 * redial_delay_, kShortestRedial,
                             job_ != 0 ? kLongestRedialUnderWay : kLongestRedial);
}

void Member::watch_silence() {
  const Timeouts& timeouts = config_.timeouts;
  if (now_ >= heard_ + timeouts.silence_limit) {
    return lose_coordinator("there was no word from it for " + to_text(timeouts.silence_limit));
  }
  if (!std::exchange(warned_, true)) {
    notify(Say{"no word from the coordinator on " + coordinator_host_ + " for " +
               to_text(timeouts.silence_warning) + "; it is given up after " +
               to_text(timeouts.silence_limit)});
  }
  // A firewall may have forgotten the connection. And after a cut, TCP can take as long again as
  // the cut lasted to try once more.
  redial_at_ = now_ + kBetweenBypasses;
  effects_.emplace_back(SeekBypass{});
}

void Member::watch_link() {
  if (link_ == LinkState::up && now_ >= deadline()) watch_silence();
  if (link_ == LinkState::up || link_ == LinkState::abandoned) return;
  if (now_ >= outage_deadline()) {
    if (refusal_) return end(Refused{std::move(refusal_->payload)});
    if (!expects_reconnect()) return end(Failed{coordinator_timeout(config_, outage_)});
    predecessor_dead_ = outage_.kind == Outage::Kind::refused;
    lose_coordinator("its connection closed and did not come back within " +
                     to_text(config_.timeouts.reconnect));
    if (link_ == LinkState::abandoned) return;
  }
  if (now_ >= next_remark_) {
    next_remark_ =
        now_ + std::clamp(2 * (now_ - outage_since_), kRemarkAfterLoss, kLongestBetweenRemarks);
    notify(Say{"waiting up to " + to_text(outage_deadline() - now_) +
               " more for the coordinator: " + to_text(outage_) +
               (config_.waiting_hint.empty() ? "" : "; " + config_.waiting_hint)});
  }
  if (link_ == LinkState::down && now_ >= redial_at_) {
    link_ = LinkState::dialling;
    effects_.emplace_back(Dial{expects_reconnect(), predecessor_dead_});
  }
}

void Member::lose_coordinator(const std::string& how) {
  if (job_ != 0 && config_.backend != Backend::etcd) {
    if (dropped_because_.empty()) return end(Failed{coordinator_lost(coordinator_host_, how)});
    Problem problem = node_lost(config_.host_name, std::nullopt, dropped_because_);
    problem.evidence.push_back("when it came back, the coordinator on " + coordinator_host_ +
                               " was gone");
    return end(Failed{std::move(problem)});
  }
  notify(Say{coordinator_lost(coordinator_host_, how).summary + "; looking for another"});
  hang_up();
  seeking_ = job_ != 0;
  warned_ = false;
  outage_since_ = redial_at_ = now_;
  next_remark_ = now_ + kRemarkAfterLoss;
  stop_ranks({.why = Stop::Why::node_lost});
}

void Member::hang_up() {
  if (link_ != LinkState::down) effects_.emplace_back(HangUp{});
  link_ = LinkState::down;
}

void Member::abandon_link() {
  if (link_ == LinkState::abandoned) return;
  if (link_ == LinkState::up || link_ == LinkState::greeting)
    effects_.emplace_back(Send{msg::Bye{}});
  hang_up();
  link_ = LinkState::abandoned;
}

}  // namespace ddprun::rdzv
