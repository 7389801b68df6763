// The launcher's stages.
#include "rendezvous/member/member.h"

#include <algorithm>
#include <utility>

#include "rendezvous/protocol/names.h"
#include "rendezvous/protocol/overloaded.h"

namespace ddprun::rdzv {
namespace {

constexpr Duration kMemberStall = std::chrono::seconds(1);
constexpr Duration kFirstOutageRemark = std::chrono::seconds(5);

}  // namespace

Member::Member(Config config, NodeId id, std::vector<std::string> interfaces, Instant now)
    : config_(std::move(config)),
      id_(id),
      interfaces_(std::move(interfaces)),
      now_(now),
      outage_since_(now),
      redial_at_(now),
      next_remark_(now + kFirstOutageRemark) {
  if (interfaces_.size() > kMaxInterfaces) interfaces_.resize(kMaxInterfaces);
  if (!config_.endpoints.empty()) outage_.target = to_text(config_.endpoints.front());
}

msg::Hello Member::hello() const {
  return {.id = id_,
          .job = job_,
          .round = round_,
          .in_round = in_round_,
          .run_id = config_.run_id,
          .backend = config_.backend,
          .min_nodes = config_.min_nodes,
          .max_nodes = config_.max_nodes,
          .scheduler_step = config_.scheduler_step,
          .node_rank = config_.node_rank.value_or(-1),
          .host = config_.host_name,
          .role = config_.role,
          .ranks = config_.ranks,
          .local_addr = config_.local_addr,
          .own_address = own_address_,
          .interfaces = interfaces_};
}

std::vector<Member::Effect> Member::step(Event event, Instant now) {
  if (const Instant due = deadline(); due != kNever && now - due > kMemberStall) {
    // This process was stopped or starved, which is not the coordinator's silence.
    const Duration lateness = now - now_;
    heard_ += lateness;
    outage_since_ += lateness;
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
                   if (e.text.size() > kMaxLineBytes) e.text.resize(kMaxLineBytes);
                   link_ == LinkState::up ? send(std::move(e)) : notify(Say{std::move(e.text)});
                 },
                 [&](msg::Stalled& e) { report_stall(std::move(e.clients)); },
                 [&](msg::StoreOpened& e) { send(*(store_ = std::move(e))); },
                 [&](Linked& e) { on_linked(std::move(e)); },
                 [&](Outage& e) { on_outage(std::move(e)); },
                 [&](Received& e) { receive(std::move(e.message)); },
                 [&](GiveUp& e) { end(Failed{std::move(e.problem)}); },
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
  finish.round = round_;
  finish.stopped = stopping_;
  send(*(result_ = std::move(finish)));
  deliver_decision();
}

void Member::report_stall(std::vector<Endpoint> clients) {
  if (clients.size() <= kMaxWaitingClients) return send(msg::Stalled{round_, std::move(clients)});
  // A rank that was left off the list would be named as absent.
  send(msg::Line{counted(clients.size(), "client") + " are waiting in the ranks' store, some for " +
                 to_text(config_.timeouts.store_stall)});
}

void Member::receive(Message message) {
  if (link_ == LinkState::abandoned) return;
  heard_ = now_;
  if (std::exchange(warned_, false)) {
    notify(Say{"the coordinator on " + coordinator_host_ + " is answering again"});
  }
  std::visit(Overloaded{
                 [&](msg::Welcome& m) { on_welcome(m); },
                 [&](msg::Ping&) { send(msg::Pong{}); },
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
                   if (ours || m.decided.next == Decided::Next::end)
                     end_round(std::move(m.decided));
                 },
                 [&](msg::Dropped& m) {
                   dropped_because_ = std::move(m.reason);
                   if (!in_round_) return;
                   notify(Say{"the job gave this node up, as " + dropped_because_ +
                              "; trying to join again"});
                   end_round({.next = Decided::Next::resize});
                 },
                 [&](msg::Abort& m) { end(Failed{std::move(m.problem)}); },
                 [&](msg::Refusal& m) { end(Refused{std::move(m.payload)}); },
                 [&](msg::Line& m) { notify(Say{std::move(m.text)}); },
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
  stopping_ = told_of_loss_ = silent_ = false;
  dropped_because_.clear();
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
  const bool last = decided.next == Decided::Next::end || (result_ && result_->leaving);
  failure_.reset();
  result_.reset();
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
  if (result_) send(*result_);
}

void Member::send(Message message) {
  if (link_ == LinkState::up) effects_.emplace_back(Send{std::move(message)});
}

void Member::notify(Notice notice) { effects_.emplace_back(std::move(notice)); }

}  // namespace ddprun::rdzv
