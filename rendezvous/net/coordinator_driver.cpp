#include "rendezvous/net/coordinator_driver.h"

#include <utility>

#include "rendezvous/protocol/wire.h"

namespace ddprun::rdzv {

CoordinatorDriver::CoordinatorDriver(Loop& loop, const Config& config, NodeId self,
                                     Farewells& farewells,
                                     std::optional<Coordinator::Takeover> takeover,
                                     Handlers handlers)
    : loop_(loop),
      config_(config),
      farewells_(farewells),
      handlers_(std::move(handlers)),
      coordinator_(config, self, clock_now(), std::move(takeover)) {}

void CoordinatorDriver::accept(ConnectionPtr connection) {
  const LinkId id = ++last_link_;
  links_[id] = std::make_shared<Link>(
      loop_, std::move(connection), Link::Side::coordinator, config_,
      Link::Handlers{
          .on_message = [this, id](Message message) { on_message(id, std::move(message)); },
          .on_end = [this, id](const Link::End& end) { on_end(id, end); }});
}

void CoordinatorDriver::on_message(LinkId id, Message message) {
  if (auto* hello = std::get_if<msg::Hello>(&message)) {
    const Connection& connection = links_.at(id)->connection();
    hello->seen_from = host_of(connection.remote());
    hello->reached_at = host_of(connection.local());
  }
  feed(Coordinator::Received{id, std::move(message)});
}

void CoordinatorDriver::on_end(LinkId id, const Link::End& end) {
  links_.erase(id);
  if (end.why == Link::End::Why::mismatch) return feed(Coordinator::Stranger{end.mismatch});
  feed(Coordinator::Closed{id, end.why == Link::End::Why::no_answer});
}

void CoordinatorDriver::feed(Coordinator::Event event) {
  // Our own member answers at once, and its answer has to wait for the effects before it.
  events_.push_back(std::move(event));
  if (std::exchange(stepping_, true)) return;
  while (!events_.empty()) {
    auto effects = coordinator_.step(std::move(events_.front()), clock_now());
    events_.pop_front();
    for (auto& effect : effects) perform(effect);
  }
  stepping_ = false;
  timer_ = call_at(loop_, coordinator_.deadline(), [this] { feed(Coordinator::Tick{}); });
  if (done()) handlers_.on_done();
}

void CoordinatorDriver::perform(Coordinator::Effect& effect) {
  std::visit(Overloaded{
                 [&](Coordinator::Send& e) { send(e); },
                 [&](Coordinator::HangUp& e) {
                   if (const auto link = links_.extract(e.link))
                     farewells_.add(link.mapped()->release());
                 },
                 [&](Coordinator::Save& e) { handlers_.on_save(e); },
                 [&](Notice& e) { handlers_.on_notice(std::move(e)); },
             },
             effect);
}

void CoordinatorDriver::send(const Coordinator::Send& send) {
  std::shared_ptr<const std::string> frame;
  for (const LinkId id : send.links) {
    if (id == kOwnLink) handlers_.to_own_member(send.message);
    const auto link = links_.find(id);
    if (link == links_.end()) continue;
    if (std::holds_alternative<msg::Start>(send.message))
      handlers_.on_starting(link->second->connection());
    if (!frame) frame = std::make_shared<const std::string>(encode_frame(send.message));
    link->second->send(frame);
  }
}

}  // namespace ddprun::rdzv
