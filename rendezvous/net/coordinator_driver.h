#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <unordered_map>

#include "rendezvous/coordinator/coordinator.h"
#include "rendezvous/net/link.h"

namespace ddprun::rdzv {

/// Gives a `Coordinator` its links and its clock.
class CoordinatorDriver {
 public:
  /// They may call `feed`, but must not destroy the driver.
  struct Handlers {
    std::function<void(Message)> to_own_member;
    /// The launcher on this connection is told to start its ranks.
    std::function<void(const Connection&)> on_starting;
    std::function<void(Notice)> on_notice;
    std::function<void(const Coordinator::Save&)> on_save;
    std::function<void()> on_done;
  };

  CoordinatorDriver(Loop& loop, const Config& config, NodeId self, Farewells& farewells,
                    std::optional<Coordinator::Takeover> takeover, Handlers handlers);

  void accept(ConnectionPtr connection);
  void feed(Coordinator::Event event);
  bool done() const { return coordinator_.done(); }

 private:
  void on_message(LinkId id, Message message);
  void on_end(LinkId id, const Link::End& end);
  void perform(Coordinator::Effect& effect);
  void send(const Coordinator::Send& send);

  Loop& loop_;
  const Config& config_;
  Farewells& farewells_;
  Handlers handlers_;
  Coordinator coordinator_;
  std::unordered_map<LinkId, std::shared_ptr<Link>> links_;
  LinkId last_link_ = kOwnLink;
  std::deque<Coordinator::Event> events_;
  bool stepping_ = false;
  Timer timer_;
};

}  // namespace ddprun::rdzv
