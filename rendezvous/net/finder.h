#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "rendezvous/coordinator/coordinator.h"
#include "rendezvous/member/member.h"
#include "rendezvous/net/link.h"
#include "rendezvous/net/listener.h"

namespace ddprun::rdzv {

/// Finds out who coordinates: this launcher, or one to connect to.
class Finder {
 public:
  /// Each `find` ends in one of the first five, possibly before it returns. The last three can
  /// also come later, to a launcher that coordinates.
  struct Handlers {
    std::function<void(std::optional<Coordinator::Takeover>)> on_hosting;
    std::function<void(ConnectionPtr, std::string target)> on_connected;
    std::function<void(Outage)> on_outage;
    /// The job ended while this node was out of touch.
    std::function<void(Decided)> on_verdict;
    std::function<void(Problem)> on_give_up;
    std::function<void()> on_deposed;
    std::function<void(int serial)> on_saved;

    /// For the port on which this launcher coordinates.
    Listener::Handlers visitors;
  };

  virtual ~Finder() = default;

  virtual void find(const Member::Dial& dial, const msg::Hello& self) = 0;
  virtual void cancel() = 0;
  /// The connection that was handed over has ended. A problem means that trying again is useless.
  virtual std::optional<Problem> on_link_end(const Link::End& end, bool was_open) = 0;
  /// 0 unless this launcher coordinates on a port.
  virtual uint16_t port() const = 0;

  virtual void save(const Coordinator::Save&) {}
  /// Stops coordinating. `done` may be called before it returns.
  virtual void resign(const std::function<void()>& done) { done(); }
};

/// For static and c10d rendezvous, where the node at the endpoint coordinates.
std::unique_ptr<Finder> make_endpoint_finder(Loop& loop, const Config& config,
                                             Finder::Handlers handlers);
/// Where etcd elects the coordinator.
std::unique_ptr<Finder> make_etcd_finder(Loop& loop, const Config& config,
                                         Finder::Handlers handlers);

}  // namespace ddprun::rdzv
