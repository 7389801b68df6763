#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "rendezvous/coordinator/coordinator.h"
#include "rendezvous/member/member.h"
#include "rendezvous/net/dialer.h"
#include "rendezvous/net/link.h"
#include "rendezvous/net/listener.h"

namespace ddprun::rdzv {

/// Finds out who coordinates: this launcher, or one to connect to.
class Finder {
 public:
  /// Each `dial` ends in one of the first four, possibly before it returns. The last three can
  /// also come later, to a launcher that coordinates.
  struct Handlers {
    std::function<void(std::optional<Coordinator::Takeover>)> on_hosting;
    /// Without a connection, the outage says why there is none.
    Dialer::OnConnected on_dialled;
    /// The job ended while this node was out of touch.
    std::function<void(Message)> on_ending;
    std::function<void(Problem)> on_give_up;
    std::function<void()> on_deposed;
    std::function<void(int serial)> on_saved;

    /// For the port on which this launcher coordinates.
    Listener::Handlers visitors;
    /// As in `Probes`.
    std::function<std::string(const std::string&)> address_of;
  };

  Finder(Loop& loop, const Config& config, Handlers handlers)
      : loop_(loop),
        config_(config),
        handlers_(std::move(handlers)),
        dialer_(loop),
        listener_(loop, handlers_.visitors) {}
  virtual ~Finder() = default;

  void dial(const Member::Dial& dial, const msg::Hello& self) {
    self_ = self;
    // With no look-up and no etcd, whose absence must not turn a brief break into a lost job.
    if (!dial.same_coordinator || !coordinator_) return find(dial);
    dialer_.connect(*coordinator_, handlers_.on_dialled);
  }
  virtual void cancel() = 0;
  /// Why a connection that was handed over did not open. A problem means that trying again is
  /// useless.
  virtual std::optional<Problem> on_handshake_failed(const Link::End&) { return std::nullopt; }
  /// 0 unless this launcher coordinates on a port.
  uint16_t port() const { return listener_.port(); }

  virtual void save(const Coordinator::Save&) {}
  /// The launcher is exiting, and its ranks are gone. `done` may be called before it returns.
  virtual void resign(const msg::Hello& /*self*/, const std::function<void()>& done) { done(); }

 protected:
  virtual void find(const Member::Dial& dial) = 0;

  Loop& loop_;
  const Config& config_;
  Handlers handlers_;
  Dialer dialer_;
  Listener listener_;
  Timer timer_;
  msg::Hello self_;
  std::optional<Address> coordinator_;  // where one was last reached
};

/// For static and c10d rendezvous, where the node at the endpoint coordinates.
std::unique_ptr<Finder> make_endpoint_finder(Loop& loop, const Config& config,
                                             Finder::Handlers handlers);
/// Where etcd elects the coordinator.
std::unique_ptr<Finder> make_etcd_finder(Loop& loop, const Config& config,
                                         Finder::Handlers handlers);

}  // namespace ddprun::rdzv
