#include "tests/unit/rendezvous/cluster.h"

#include <utility>

#include "rendezvous/coordinator/succession.h"
#include "rendezvous/protocol/wire.h"

namespace ddprun::rdzv::simulation {
namespace {

constexpr Duration kAtOnce{0};
constexpr Duration kRetransmit{700};
constexpr Duration kConnectTimeout{4000};
constexpr Duration kLease{10'000};
constexpr Duration kCloseTime{1900};

}  // namespace

Cluster::Launcher& Cluster::start(Config config) {
  Launcher& launcher = *launchers_.emplace_back(std::make_unique<Launcher>());
  launcher.config = std::move(config);
  launcher.id = random_() | 1;
  launcher.member.emplace(launcher.config, launcher.id, std::vector<std::string>(), now_);
  call(launcher, Member::Tick{});
  return launcher;
}

void Cluster::after(Duration delay, std::function<void()> action) {
  agenda_[now_ + delay].push_back({std::move(action)});
}

void Cluster::after(Duration delay, Launcher& launcher, std::function<void()> action) {
  auto& queue = finishes_turns && delay == kAtOnce ? rest_of_turn_ : agenda_[now_ + delay];
  queue.push_back({std::move(action), &launcher});
}

void Cluster::keep(Appointment appointment) {
  Launcher* launcher = appointment.launcher;
  if (launcher != nullptr && !launcher->alive) return;
  if (launcher == nullptr || !launcher->frozen(now_)) return appointment.action();
  after(launcher->frozen_until - now_, *launcher, std::move(appointment.action));
}

bool Cluster::run(Duration span) {
  const Instant end = now_ + span;
  while (true) {
    for (; !rest_of_turn_.empty(); rest_of_turn_.pop_front())
      keep(std::move(rest_of_turn_.front()));
    if (agenda_.empty() || agenda_.begin()->first > end) break;
    auto& [instant, due] = *agenda_.begin();
    now_ = instant;
    Appointment next = std::move(due.front());
    due.pop_front();
    if (due.empty()) agenda_.erase(agenda_.begin());
    keep(std::move(next));
  }
  now_ = end;
  return !agenda_.empty();
}

void Cluster::call(Launcher& launcher, Member::Event event) {
  for (auto& effect : launcher.member->step(std::move(event), now_)) perform(launcher, effect);
  set_alarm(launcher);
}

void Cluster::decide(Launcher& launcher, std::string payload, bool may_restart) {
  feed(launcher, Coordinator::Decide{std::move(payload), may_restart});
}

void Cluster::publish(Launcher& launcher, Coordinator::Publish outcome) {
  feed(launcher, std::move(outcome));
}

void Cluster::feed(Launcher& launcher, Coordinator::Event event) {
  if (!launcher.coordinator) return;
  for (auto& effect : launcher.coordinator->step(std::move(event), now_)) perform(launcher, effect);
  if (launcher.closing && launcher.coordinator->done()) after(kAtOnce, [&] { kill(launcher); });
  set_alarm(launcher);
}

void Cluster::set_alarm(Launcher& launcher) {
  const Instant due = std::min(launcher.member->deadline(),
                               launcher.coordinator ? launcher.coordinator->deadline() : kNever);
  if (due >= launcher.wake_at) return;
  launcher.wake_at = due;
  // At least a millisecond, so that a deadline stuck in the past shows as a job that never ends.
  after(std::max(due - now_, Duration(1)), launcher, [this, &launcher, due] {
    if (launcher.wake_at != due) return;
    launcher.wake_at = kNever;
    call(launcher, Member::Tick{});
    feed(launcher, Coordinator::Tick{});
  });
}

void Cluster::perform(Launcher& launcher, Member::Effect& effect) {
  std::visit(Overloaded{
                 [&](Member::Dial& e) {
                   after(kAtOnce, launcher, [this, &launcher, e, dial = ++launcher.dial] {
                     if (launcher.dial == dial) find(launcher, e);
                   });
                 },
                 [&](Member::HangUp&) { hang_up(launcher); },
                 [&](Member::SeekBypass&) {
                   after(kAtOnce, launcher, [this, &launcher, link = launcher.link] {
                     if (launcher.link == link) bypass(launcher);
                   });
                 },
                 [&](Member::Send& e) {
                   if (launcher.link != kOwnLink) return transmit(launcher.link, true, &e.message);
                   after(kAtOnce, launcher, [this, &launcher, message = std::move(e.message)] {
                     feed(launcher, Coordinator::Received{kOwnLink, message});
                   });
                 },
                 [&](msg::OpenStore& e) {
                   after(kAtOnce, launcher, [this, &launcher, round = e.round] {
                     // The port names the world: no two rounds share one.
                     call(launcher, msg::StoreOpened{.round = round, .port = ++last_port_});
                   });
                 },
                 [](Member::CloseStore&) {},
                 [&](Member::CheckRanks&) {
                   if (launcher.ranks_stuck)
                     after(kAtOnce, launcher, [this, &launcher] { call(launcher, msg::Stuck{}); });
                 },
                 [&](Notice& e) { notify(launcher, std::move(e)); },
             },
             effect);
}

void Cluster::notify(Launcher& launcher, Notice notice) {
  after(kAtOnce, launcher, [this, &launcher, notice = std::move(notice)] {
    if (launcher.closing) return;
    if (keeps_notices) launcher.notices.push_back(notice);
    on_notice(launcher, notice);
  });
}

void Cluster::perform(Launcher& launcher, Coordinator::Effect& effect) {
  std::visit(Overloaded{
                 [&](Coordinator::Send& e) {
                   for (const LinkId id : e.links) {
                     if (id != kOwnLink) {
                       transmit(id, false, &e.message);
                       continue;
                     }
                     after(kAtOnce, launcher, [this, &launcher, message = e.message] {
                       call(launcher, Member::Received{message});
                     });
                   }
                 },
                 [&](Coordinator::HangUp& e) {
                   if (e.link == kOwnLink) return;
                   links_.at(e.link).to_host.open = false;
                   transmit(e.link, false, nullptr);
                 },
                 [&](Coordinator::Save& e) { save(launcher, e); },
                 [&](Notice& e) { notify(launcher, std::move(e)); },
             },
             effect);
}

void Cluster::find(Launcher& launcher, Member::Dial dial) {
  if (dial.same_coordinator && launcher.last_coordinator != nullptr &&
      launcher.config.backend == Backend::etcd) {
    return connect(launcher, launcher.last_coordinator);
  }
  if (launcher.config.backend == Backend::etcd) return elect(launcher, dial);
  launcher.config.is_host == true ? host(launcher, std::nullopt) : connect(launcher, host_);
}

bool Cluster::reaches_etcd(const Launcher& launcher) const {
  return now_ >= etcd_down_until && now_ >= launcher.cut_off_until;
}

void Cluster::elect(Launcher& launcher, Member::Dial dial) {
  if (!reaches_etcd(launcher)) return call(launcher, Outage{Topic::etcd_unusable, "etcd"});
  if (record_ && record_->ended() && record_->job == launcher.member->job()) {
    return call(launcher, Member::Received{ending_for(*record_, launcher.member->hello())});
  }
  const Launcher* dead = dial.predecessor_dead ? launcher.last_coordinator : nullptr;
  if (host_ != nullptr && host_ != dead) {
    const bool renewing = host_->alive && !host_->frozen(now_) && reaches_etcd(*host_);
    host_silent_since_ = renewing ? kNever : std::min(host_silent_since_, now_);
    if (renewing || now_ < host_silent_since_ + kLease) return connect(launcher, host_);
  }
  campaign(launcher, dial);
}

void Cluster::campaign(Launcher& launcher, Member::Dial dial) {
  std::optional<Coordinator::Takeover> takeover;
  if (record_) {
    const msg::Hello self = launcher.member->hello();
    Vacancy vacancy{.record = *record_,
                    .last_coordinator = host_->id,
                    .dead = dial.predecessor_dead ? launcher.last_coordinator->id : 0,
                    .departed = departed_,
                    .long_silence = dial.long_silence};
    if (!may_take_over(vacancy, self)) {
      if (!answers(launcher, host_) || host_->coordinator) return connect(launcher, host_);
      vacancy.dead = host_->id;
    }
    takeover = takeover_of(vacancy, self);
  }
  if (host_ != nullptr) depose_when_reachable(*host_);
  host(launcher, std::move(takeover));
}

void Cluster::host(Launcher& launcher, std::optional<Coordinator::Takeover> takeover) {
  host_ = &launcher;
  host_silent_since_ = kNever;
  saved_serial_ = 0;
  launcher.last_coordinator = nullptr;
  launcher.coordinator =
      std::make_unique<Coordinator>(launcher.config, launcher.id, now_, std::move(takeover));
  call(launcher, Member::Linked{.own_process = true});
}

void Cluster::depose_when_reachable(Launcher& launcher) {
  after(Duration(roll(2000)), launcher, [this, &launcher] {
    if (!reaches_etcd(launcher)) return depose_when_reachable(launcher);
    drop_coordinator(launcher);
    call(launcher, Outage{Topic::closed, "itself"});
  });
}

void Cluster::save(Launcher& launcher, const Coordinator::Save& save) {
  after(Duration(1 + roll(300)), launcher, [this, &launcher, save] {
    if (host_ != &launcher || save.serial <= saved_serial_) return;
    if (!reaches_etcd(launcher)) return this->save(launcher, save);
    record_ = decode_record(encode_record(save.record));
    saved_serial_ = save.serial;
    feed(launcher, Coordinator::Saved{save.serial});
  });
}

/// Whether a connection would be accepted or refused, and not left unanswered.
bool Cluster::answers(const Launcher& caller, const Launcher* target) const {
  if (now_ < caller.cut_off_until) return false;
  return !target || (now_ >= target->cut_off_until && !(target->alive && target->frozen(now_)));
}

void Cluster::hang_up(Launcher& launcher) {
  ++launcher.dial;
  if (launcher.link == kOwnLink) return;
  links_.at(launcher.link).to_member.open = false;
  transmit(std::exchange(launcher.link, kOwnLink), true, nullptr);
}

void Cluster::bypass(Launcher& launcher) {
  Launcher* target = links_.at(launcher.link).host;
  if (!answers(launcher, target) || !target->coordinator) return;
  hang_up(launcher);
  connect(launcher, target);
}

void Cluster::connect(Launcher& launcher, Launcher* target) {
  if (!answers(launcher, target)) {
    return after(kConnectTimeout, launcher, [this, &launcher, dial = launcher.dial] {
      if (launcher.dial == dial) call(launcher, Outage{Topic::unreachable, "host:1"});
    });
  }
  if (target == nullptr || !target->coordinator) {
    return call(launcher, Outage{Topic::refused, "host:1"});
  }
  launcher.last_coordinator = target;
  launcher.link = links_.size();
  links_.push_back({&launcher, target});
  call(launcher, Member::Linked{"host:1"});
}

void Cluster::transmit(LinkId id, bool to_host, const Message* message) {
  Pipe& pipe = to_host ? links_.at(id).to_host : links_.at(id).to_member;
  Parcel parcel;
  if (message && through_wire) parcel = encode_frame(*message);
  if (message && !through_wire) parcel = std::make_shared<Message>(*message);
  // A link refuses a second hello before the coordinator sees it.
  if (message && !std::holds_alternative<msg::Hello>(*message) && roll(100) < repeat_percent) {
    pipe.waiting.push_back(parcel);
  }
  pipe.waiting.push_back(std::move(parcel));
  if (std::exchange(pipe.scheduled, true)) return;
  after(Duration(1 + roll(most_latency.count())), [this, id, to_host] { deliver(id, to_host); });
}

void Cluster::deliver(LinkId id, bool to_host) {
  Link& link = links_.at(id);
  Pipe& pipe = to_host ? link.to_host : link.to_member;
  Launcher& receiver = to_host ? *link.host : *link.member;
  if (!receiver.alive || !pipe.open || link.swallowed) return;
  if (now_ <
      std::max({link.member->cut_off_until, link.host->cut_off_until, receiver.frozen_until})) {
    return after(kRetransmit, [this, id, to_host] { deliver(id, to_host); });
  }
  pipe.scheduled = false;
  for (const Parcel& parcel : std::exchange(pipe.waiting, {})) {
    if (!pipe.open) return;
    std::optional<Message> message;
    if (const auto* frame = std::get_if<std::string>(&parcel))
      message = decode_frame_body(std::string_view(*frame).substr(kFrameHeaderBytes)).value();
    if (const auto* plain = std::get_if<std::shared_ptr<Message>>(&parcel)) message = **plain;
    pipe.open = message.has_value();
    if (to_host) {
      message ? feed(receiver, Coordinator::Received{id, std::move(*message)})
              : feed(receiver, Coordinator::Closed{id});
    } else if (message) {
      call(receiver, Member::Received{std::move(*message)});
    } else {
      receiver.link = kOwnLink;
      call(receiver, Outage{Topic::closed, "host:1"});
    }
  }
}

void Cluster::break_link(Launcher& launcher) {
  if (launcher.link == kOwnLink) return;
  links_.at(launcher.link).to_host.waiting.clear();
  links_.at(launcher.link).to_member.waiting.clear();
  transmit(launcher.link, true, nullptr);
  transmit(launcher.link, false, nullptr);
}

void Cluster::swallow_link(Launcher& launcher) {
  if (launcher.link != kOwnLink) links_.at(launcher.link).swallowed = true;
}

void Cluster::drop_coordinator(Launcher& launcher) {
  if (!launcher.coordinator) return;
  launcher.coordinator.reset();
  for (LinkId id = 0; id < links_.size(); ++id) {
    Link& link = links_[id];
    if (link.host == &launcher && std::exchange(link.to_host.open, false)) {
      transmit(id, false, nullptr);
    }
  }
}

void Cluster::close(Launcher& launcher) {
  launcher.closing = true;
  call(launcher, Member::Close{});
  if (!launcher.coordinator && launcher.member->hello().in_round && reaches_etcd(launcher))
    departed_ = launcher.id;
  if (!launcher.coordinator) return kill(launcher);
  after(kAtOnce, launcher, [this, &launcher] { feed(launcher, Coordinator::Tick{}); });
  after(kCloseTime, launcher, [this, &launcher] { kill(launcher); });
}

void Cluster::kill(Launcher& launcher) {
  if (!std::exchange(launcher.alive, false)) return;
  if (launcher.link != kOwnLink) transmit(launcher.link, true, nullptr);
  drop_coordinator(launcher);
}

}  // namespace ddprun::rdzv::simulation
