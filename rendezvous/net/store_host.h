#pragma once

#include <functional>
#include <optional>
#include <string>

#include "rendezvous/net/dialer.h"
#include "rendezvous/net/listener.h"
#include "rendezvous/net/store_gate.h"
#include "rendezvous/net/store_server.h"
#include "rendezvous/protocol/protocol.h"

namespace ddprun::rdzv {

/// A node's part in the ranks' store. Node 0 serves an empty one for each round, or finds a free
/// port for rank 0 to serve its own. Every node shows it the round's pass.
class StoreHost {
 public:
  struct Handlers {
    std::function<void(std::vector<Endpoint>)> on_stalled;
    std::function<void(Note)> on_complaint;
    /// A torchrun launcher at that address used our port; with its run id, if it showed ours.
    std::function<void(const std::string& address, const std::string& run_id)> on_torchrun;
  };

  StoreHost(Loop& loop, const Config& config, const Probes& probes, Handlers handlers);

  /// Under static rendezvous the store shares `coordinator_port`.
  msg::StoreOpened open(const msg::OpenStore& order, uint16_t coordinator_port);
  /// Sends the pass to where the ranks will connect, until it is accepted or the round ends.
  void show_pass(const Assignment& assignment);
  void close();

  /// A store client that came to the coordinator's port.
  void serve_visitor(const ConnectionPtr& connection);
  StoreGate& gate() { return gate_; }

 private:
  void serve_own_port(const ConnectionPtr& connection);
  StoreServer& screened(std::optional<StoreServer>& server, bool keeps_keys);
  bool is_torchruns(const std::string& key, const std::string& address);
  void complain_once(const Note& refusal);

  Loop& loop_;
  const Config& config_;
  Handlers handlers_;
  Listener listener_;
  StoreGate gate_;
  std::vector<Note> refusals_;
  std::optional<StoreServer> store_;
  /// torchrun's c10d endpoint is a store too, and scripts that set MASTER_PORT to it rely on that.
  std::optional<StoreServer> visitors_;
  /// Before a round, lets a stranger go as far as its first key, which shows if it is torchrun.
  std::optional<StoreServer> strangers_;
  Timer torchrun_seen_;

  Dialer pass_dialer_;
  ConnectionPtr pass_connection_;
  Timer pass_retry_;
};

}  // namespace ddprun::rdzv
