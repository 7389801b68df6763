#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "rendezvous/net/listener.h"
#include "rendezvous/net/store_server.h"
#include "rendezvous/protocol/protocol.h"

namespace ddprun::rdzv {

/// Where node 0 listens when `config` describes a one-node job: a loopback address unless the user
/// gave another. Empty for every interface.
std::string listening_address(const Config& config);

/// Node 0's duty: an empty store for each round, or a free port for rank 0 to serve its own.
class StoreHost {
 public:
  struct Handlers {
    std::function<void(std::vector<Endpoint>)> on_stalled;
    std::function<void(Note)> on_complaint;
    /// A torchrun launcher at that address used our port; with its run id, if it showed ours.
    std::function<void(const std::string& address, const std::string& run_id)> on_torchrun;
  };

  StoreHost(Loop& loop, const Config& config, Handlers handlers);

  /// Under static rendezvous the store shares `coordinator_port`.
  msg::StoreOpened open(const msg::OpenStore& order, uint16_t coordinator_port);
  void close();

  /// A store client that came to the coordinator's port.
  void serve_visitor(ConnectionPtr connection);

 private:
  bool screen_visitor(const std::string& key, const std::string& address);

  Loop& loop_;
  const Config& config_;
  Handlers handlers_;
  Listener listener_;
  std::optional<StoreServer> store_;
  /// torchrun's c10d endpoint is a store too, and scripts that set MASTER_PORT to it rely on that.
  std::optional<StoreServer> visitors_;
  Timer torchrun_seen_;
};

}  // namespace ddprun::rdzv
