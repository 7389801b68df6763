#include "rendezvous/net/store_host.h"

#include <cerrno>

#include "rendezvous/protocol/names.h"
#include "rendezvous/protocol/problems.h"

namespace ddprun::rdzv {

std::string listening_address(const Config& config) {
  std::string host = config.local_addr.empty() ? "localhost" : config.local_addr;
  if (!config.endpoints.empty()) {
    if (config.backend != Backend::fixed || config.max_nodes > 1) return "";
    host = config.endpoints.front().host;
  }
  if (host == "localhost") return "127.0.0.1";
  return is_loopback(host) ? host : "";
}

msg::StoreOpened StoreHost::open(const msg::OpenStore& order, uint16_t coordinator_port) {
  store_.reset();
  msg::StoreOpened opened{
      .round = order.round, .port = choose_port(coordinator_port), .shared = config_.share_store};
  if (opened.port == 0) opened.problem = cannot_listen(0, errno);
  if (opened.port == 0 || !opened.shared) return opened;
  store_.emplace(
      loop_, StoreServer::Options{
                 .torch_1 = config_.torch_1_store,
                 .allowed = config_.token.empty() ? std::nullopt : std::optional(order.addresses),
                 .stall = config_.timeouts.store_stall,
                 .on_stalled = handlers_.on_stalled,
                 .on_complaint = handlers_.on_complaint});
  return opened;
}

uint16_t StoreHost::choose_port(uint16_t coordinator_port) {
  if (!config_.share_store) return find_free_port();
  if (config_.backend == Backend::fixed) return coordinator_port;
  const auto serve = [this](ConnectionPtr connection) {
    if (store_) store_->serve(std::move(connection));
  };
  const Listener::Handlers handlers{.on_store_client = serve,
                                    .on_complaint = handlers_.on_complaint};
  for (const uint16_t port : {config_.preferred_store_port, uint16_t{0}}) {
    if (!listener_) listener_ = Listener::open(loop_, listening_address(config_), port, handlers);
  }
  return listener_ ? listener_->port() : 0;
}

void StoreHost::close() {
  store_.reset();
  visitors_.reset();
}

void StoreHost::serve_visitor(ConnectionPtr connection) {
  const bool guarded = !config_.token.empty();
  if (store_ && (config_.backend == Backend::fixed || guarded))
    return store_->serve(std::move(connection));
  if (guarded) return;
  if (!visitors_) {
    const auto screen = [this](const std::string& key, const std::string& address) {
      return screen_visitor(key, address);
    };
    visitors_.emplace(loop_,
                      StoreServer::Options{.torch_1 = config_.torch_1_store, .screen = screen});
  }
  visitors_->serve(std::move(connection));
}

bool StoreHost::screen_visitor(const std::string& key, const std::string& address) {
  const bool c10d = key.starts_with("/torch.rendezvous.");
  if (!c10d && key.find("torchelastic/role_info") == std::string::npos) return true;
  const std::string& id = config_.run_id;
  const bool ours = c10d ? key == "/torch.rendezvous." + id : key.starts_with("/" + id + "/");
  // Later, because what it sets off may close the store that is asking.
  torchrun_seen_.soon(
      [this, address, ours] { handlers_.on_torchrun(address, ours ? config_.run_id : ""); });
  return false;
}

}  // namespace ddprun::rdzv
