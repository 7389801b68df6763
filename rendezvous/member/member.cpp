#include "rendezvous/member/member.h"

#include <algorithm>
#include <utility>

#include "rendezvous/protocol/names.h"

namespace ddprun::rdzv {
namespace {

constexpr Duration kMemberStall = std::chrono::seconds(1);
constexpr Duration kFirstOutageRemark = std::chrono::seconds(5);
constexpr Duration kShortestRedial{10};
constexpr Duration kLongestRedial{500};
constexpr Duration kLongestRedialUnderWay{200};
constexpr Duration kBetweenBypasses = std::chrono::seconds(2);
constexpr Duration kRefusalPatience = std::chrono::seconds(10);
constexpr Duration kRemarkAfterLoss = std::chrono::seconds(5);
constexpr Duration kLongestBetweenRemarks = std::chrono::seconds(60);

}  // namespace

Member::Member(Config config, NodeId id, std::vector<std::string> interfaces, Instant now)
    : config_(std::move(config)),
      id_(id),
      interfaces_(std::move(interfaces)),
      now_(now),
      outage_since_(now),
      redial_at_(now),
      next_remark_(now + kFirstOutageRemark) {
  std::erase_if(interfaces_, [](const std::string& host) {
    return is_loopback(host) || host.starts_with("fe80:");
  });
  if (interfaces_.size() > kMaxInterfaces) interfaces_.resize(kMaxInterfaces);
  if (!config_.endpoints.empty()) outage_.host = to_text(config_.endpoints.front());
}

msg::Hello Member::hello() const {
  return {.id = id_,
          .job = job_,
          .round = round_,
          .in_round = in_round_,
          .holding = holding_ && in_round_,
          .run_id = config_.run_id,
          .backend = config_.backend,
          .min_nodes = config_.min_nodes,
          .max_nodes = config_.max_nodes,
          .scheduler_step = config_.scheduler_step,
          .command = config_.command,
          .node_rank = config_.node_rank.value_or(-1),
          .host = config_.host_name,
          .role = config_.role,
          .ranks = config_.ranks,
          .local_addr = config_.local_addr,
          .own_address = own_address_,
          .interfaces = interfaces_,
          .endpoint_is_no_host = endpoint_is_no_host_};
}

std::vector<Member::Effect> Member::step(Event event, Instant now) {
  if (const Instant due = deadline(); due != kNever && now - due > kMemberStall) {
    // This process was stopped or starved, which is not the coordinator's silence.
    const Duration lateness = now - now_;
    heard_ += lateness;
    outage_since_ += lateness;
    finished_at_ += lateness;
    next_remark_ += lateness;
  }
  now_ = now;
  if (stage_ == Stage::over) return {};
  const bool running = stage_ == Stage::running;
  std::visit(Overloaded{
                 [&](Join& e) { join(e.facts); },
                 [&](msg::Refusal& e) {
                   if (stage_ != Stage::idle) return;
                   stage_ = Stage::refusing;
                   refused_at_ = now_;
                   send(*(refusal_ = std::move(e)));
                   deliver_decision();
                 },
                 [&](msg::Fail& e) {
                   if (!running || failure_ || stopping_) return;
                   send(*(failure_ = {round_, std::move(e.payload)}));
                 },
                 [&](msg::Silent& e) {
                   if (!running || std::exchange(silent_, e.silent) == e.silent) return;
                   send(msg::Silent{round_, silent_});
                 },
                 [&](msg::Finish& e) { finish(std::move(e)); },
                 [&](msg::Line& e) {
                   if (e.note.detail.size() > kMaxLineBytes) e.note.detail.resize(kMaxLineBytes);
                   link_ == LinkState::up ? send(std::move(e)) : notify(Say{std::move(e.note)});
                 },
                 [&](msg::Stalled& e) { report_stall(std::move(e.clients)); },
                 [&](msg::Stuck&) {
                   if (!running) return;
                   stuck_ = true;
                   send(msg::Stuck{round_});
                 },
                 [&](msg::Share& e) {
                   if (running) send(shared_[e.content.subject] = {round_, e.content});
                 },
                 [&](msg::StoreOpened& e) { send(*(store_ = std::move(e))); },
                 [&](Linked& e) { on_linked(std::move(e)); },
                 [&](Outage& e) { on_outage(std::move(e)); },
                 [&](Received& e) { receive(std::move(e.message)); },
                 [&](Failed& e) { end(std::move(e)); },
                 [&](Close&) { end(std::nullopt); },
                 [](Tick&) {},
             },
             event);
  watch_link();
  return std::exchange(effects_, {});
}

void Member::join(const std::string& facts) {
  if (stage_ != Stage::idle) return;
  stage_ = Stage::ready;
  facts_ = facts.substr(0, kMaxFactsBytes);
  send(msg::Ready{round_, facts_});
  deliver_decision();
}

void Member::finish(msg::Finish finish) {
  if (stage_ != Stage::running) return;
  stage_ = Stage::finished;
  finished_at_ = now_;
  finish.round = round_;
  finish.stopped = stopping_;
  send(*(result_ = std::move(finish)));
  deliver_decision();
}

void Member::report_stall(std::vector<Endpoint> clients) {
  if (clients.size() <= kMaxWaitingClients) return send(msg::Stalled{round_, std::move(clients)});
  // A rank that was left off the list would be named as absent.
  send(msg::Line{{.topic = Topic::many_waiting,
                  .count = std::ssize(clients),
                  .span = config_.timeouts.store_stall}});
}

void Member::receive(Message message) {
  if (link_ == LinkState::abandoned) return;
  heard_ = now_;
  if (std::exchange(warned_, false)) {
    notify(Say{{Topic::coordinator_answering, coordinator_host_}});
  }
  std::visit(Overloaded{
                 [&](msg::Welcome& m) { on_welcome(m); },
                 [&](msg::Ping& m) {
                   holding_ = m.holding;
                   stuck_ = false;
                   send(msg::Pong{round_, holding_});
                   if (!m.unheard.empty()) check_ranks(std::move(m.unheard));
                 },
                 [&](msg::OpenStore& m) {
                   if (stage_ != Stage::ready || m.round <= round_) return;
                   if (store_ && store_->round == m.round) return send(*store_);
                   effects_.emplace_back(std::move(m));
                 },
                 [&](msg::Start& m) { start(std::move(m)); },
                 [&](msg::Halt& m) {
                   if (m.round == round_) stop_ranks(std::move(m.stop));
                 },
                 [&](msg::RoundOver& m) {
                   const bool ours = in_round_ && m.round == round_;
                   m.decided.gave_way = std::ranges::count(m.gave_way, id_) > 0;
                   if (ours || m.decided.next == Decided::Next::end)
                     end_round(std::move(m.decided));
                 },
                 [&](msg::Dropped& m) {
                   dropped_because_ = std::move(m.reason);
                   if (!in_round_) return;
                   notify(Say{{.topic = Topic::given_up, .parts = {*dropped_because_}}});
                   end_round({.next = Decided::Next::resize});
                 },
                 [&](msg::Share& m) {
                   if (stage_ == Stage::running && m.round == round_) notify(std::move(m.content));
                 },
                 [&](msg::Abort& m) { end(Failed{std::move(m.problem)}); },
                 [&](msg::Refusal& m) { end(Refused{std::move(m.payload)}); },
                 [&](msg::Line& m) { notify(Say{std::move(m.note)}); },
                 [&](msg::Stalled& m) {
                   if (stage_ != Stage::running || m.round != round_) return;
                   StoreStalled stalled;
                   for (const auto& client : m.clients)
                     stalled.waiting_ports.push_back(client.port);
                   notify(std::move(stalled));
                 },
                 [](auto&) {},
             },
             message);
}

void Member::start(msg::Start start) {
  if (stage_ != Stage::ready || start.round <= round_) return;
  stage_ = Stage::running;
  round_ = start.round;
  in_round_ = true;
  stopping_ = told_of_loss_ = silent_ = stuck_ = false;
  holding_ = start.holding;
  dropped_because_.reset();
  std::string& address = start.started.assignment.master_addr;
  if (address.empty() && !config_.endpoints.empty()) address = config_.endpoints.front().host;
  notify(std::move(start.started));
}

void Member::stop_ranks(Stop stop) {
  if (stage_ != Stage::running) return;
  const bool news_of_a_loss =
      stop.why == Stop::Why::node_lost && !std::exchange(told_of_loss_, true);
  if ((stopping_ || failure_) && !news_of_a_loss) return;
  stopping_ = stopping_ || !failure_;
  notify(std::move(stop));
}

void Member::end_round(Decided decided) {
  in_round_ = false;
  stop_ranks({.why = Stop::Why::node_lost});
  if (decided.next == Decided::Next::end) abandon_link();
  decision_ = std::move(decided);
  deliver_decision();
}

void Member::deliver_decision() {
  if (!decision_ || stage_ == Stage::idle || stage_ == Stage::running) return;
  Decided decided = *std::exchange(decision_, std::nullopt);
  const bool last =
      decided.next == Decided::Next::end || decided.gave_way || (result_ && result_->leaving);
  failure_.reset();
  result_.reset();
  shared_.clear();
  store_.reset();
  effects_.emplace_back(CloseStore{});
  if (last) return end(std::move(decided));
  stage_ = Stage::idle;
  notify(std::move(decided));
}

void Member::end(std::optional<Notice> notice) {
  stage_ = Stage::over;
  abandon_link();
  if (notice) notify(std::move(*notice));
}

void Member::repeat_standing_messages() {
  if (stage_ == Stage::ready) send(msg::Ready{round_, facts_});
  if (refusal_) send(*refusal_);
  if (!in_round_) return;
  if (failure_) send(*failure_);
  if (stage_ == Stage::running) send(msg::Silent{round_, silent_});
  for (const auto& [subject, share] : shared_) send(share);
  if (result_) send(*result_);
}

void Member::send(Message message) {
  if (link_ == LinkState::up) effects_.emplace_back(Send{std::move(message)});
}

void Member::notify(Notice notice) { effects_.emplace_back(std::move(notice)); }

Instant Member::deadline() const {
  if (link_ == LinkState::abandoned) return kNever;
  if (link_ == LinkState::up) {
    if (own_process_) return kNever;
    if (!warned_) return heard_ + config_.timeouts.silence_warning;
    return std::min(silence_deadline(), redial_at_);
  }
  return std::min(
      {outage_deadline(), next_remark_, link_ == LinkState::down ? redial_at_ : kNever});
}

/// Until when a coordinator that is out of sight is waited for beyond the usual limits.
Instant Member::held_until() const {
  if (!holding_ || !in_round_ || stopping_ || failure_ || stuck_) return {};
  if (stage_ == Stage::running) return silent_ ? Instant() : kNever;
  const bool succeeded = result_ && result_->succeeded && !result_->leaving;
  return succeeded ? std::max(finished_at_, heard_) + config_.timeouts.idle_limit() : Instant();
}

Instant Member::silence_deadline() const {
  return std::max(heard_ + config_.timeouts.silence_limit, held_until());
}

void Member::check_ranks(std::vector<std::string> unheard) {
  if (stage_ == Stage::running && held_until() == kNever)
    effects_.emplace_back(CheckRanks{std::move(unheard)});
}

Instant Member::outage_deadline() const {
  if (expects_reconnect()) {
    return std::max(outage_since_ + config_.timeouts.reconnect,
                    turned_down_ ? Instant() : held_until());
  }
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
  if (job_ == 0 && !own_process_) {
    const auto named = [&](const Endpoint& endpoint) { return to_text(endpoint) == linked.target; };
    endpoint_is_no_host_ = std::ranges::none_of(config_.endpoints, named);
  }
  outage_ = {Topic::no_answer, std::move(linked.target)};
  effects_.emplace_back(Send{hello()});
}

void Member::on_welcome(const msg::Welcome& welcome) {
  if (welcome.under_way) job_ = welcome.job;
  const bool linked = link_ == LinkState::greeting || link_ == LinkState::up;
  if (!linked || !std::exchange(awaits_welcome_, false)) return;
  link_ = LinkState::up;
  if (std::exchange(seeking_, false)) notify(Say{{Topic::new_coordinator, welcome.host}});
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
  turned_down_ = link_ != LinkState::up && outage.topic != Topic::unreachable &&
                 outage.topic != Topic::accepts_but_silent;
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
  if (now_ >= silence_deadline()) {
    return lose_coordinator({.topic = Topic::no_word, .limit = now_ - heard_});
  }
  if (!std::exchange(warned_, true)) {
    // A machine that no longer knows the connection resets it on getting this.
    send(msg::Pong{round_, holding_});
    notify(Say{{.topic = held_until() > now_ ? Topic::coordinator_held : Topic::coordinator_quiet,
                .host = coordinator_host_,
                .span = timeouts.silence_warning,
                .limit = timeouts.silence_limit}});
  }
  if (now_ >= heard_ + timeouts.idle_limit()) check_ranks();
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
    if (!expects_reconnect()) return time_out();
    predecessor_dead_ = outage_.topic == Topic::refused;
    lose_coordinator({.topic = Topic::disconnected, .limit = config_.timeouts.reconnect});
    if (link_ == LinkState::abandoned) return;
  }
  if (now_ >= next_remark_) {
    next_remark_ =
        now_ + std::clamp(2 * (now_ - outage_since_), kRemarkAfterLoss, kLongestBetweenRemarks);
    Note waiting{.topic = Topic::waiting_for_coordinator,
                 .limit = outage_deadline() - now_,
                 .parts = {outage_}};
    add_waiting_hint(config_, waiting.parts);
    const bool held = outage_deadline() == kNever;
    if (held)
      waiting = {
          .topic = Topic::coordinator_held, .host = coordinator_host_, .span = now_ - heard_};
    notify(Say{std::move(waiting)});
    if (now_ >= heard_ + config_.timeouts.idle_limit()) check_ranks();
  }
  if (link_ == LinkState::down && now_ >= redial_at_) {
    link_ = LinkState::dialling;
    effects_.emplace_back(Dial{expects_reconnect(), predecessor_dead_,
                               now_ >= heard_ + config_.timeouts.silence_limit});
  }
}

void Member::time_out() {
  if (outage_.topic == Topic::refused && config_.backend == Backend::fixed)
    outage_.topic = Topic::refused_by_node_0;
  Problem problem{
      {.topic = Topic::coordinator_timeout, .limit = config_.timeouts.join, .parts = {outage_}}};
  add_waiting_hint(config_, problem.evidence);
  end(Failed{std::move(problem)});
}

void Member::lose_coordinator(const Note& how) {
  const Note loss = coordinator_lost(coordinator_host_, how);
  if (job_ != 0 && config_.backend != Backend::etcd) {
    // A refusal comes from the coordinator's machine. Silence could be ours.
    const bool unheard = how.topic == Topic::no_word || !turned_down_;
    if (!dropped_because_ && unheard)
      return end(Failed{{loss, {{Topic::hears_nobody, config_.host_name}}}});
    if (!dropped_because_) return end(Failed{{loss}});
    const Note dropped{
        .topic = Topic::node_lost, .host = config_.host_name, .parts = {*dropped_because_}};
    return end(Failed{{dropped, {{Topic::coordinator_was_gone, coordinator_host_}}}});
  }
  notify(Say{{.topic = Topic::seeking_coordinator, .parts = {loss}}});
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
