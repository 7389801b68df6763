#include "rendezvous/net/store_host.h"

#include "rendezvous/protocol/names.h"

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

StoreHost::StoreHost(Loop& loop, const Config& config, Handlers handlers)
    : loop_(loop),
      config_(config),
      handlers_(std::move(handlers)),
      listener_(loop, {.on_store_client =
                           [this](ConnectionPtr connection) {
                             if (store_) store_->serve(std::move(connection));
                           },
                       .on_complaint = handlers_.on_complaint}) {}

msg::StoreOpened StoreHost::open(const msg::OpenStore& order, uint16_t coordinator_port) {
  store_.reset();
  const bool shared = config_.share_store;
  msg::StoreOpened opened{.round = order.round, .port = coordinator_port, .shared = shared};
  if (!shared || config_.backend != Backend::fixed) {
    for (const int port : {shared ? config_.preferred_store_port : 0, 0}) {
      if (listener_.port() != 0) break;
      opened.problem =
          listener_.open(shared ? listening_address(config_) : "", port).value_or(Problem{});
    }
    opened.port = listener_.port();
    if (!shared) listener_.close();  // it only found a free port for rank 0
  }
  if (opened.port == 0 || !shared) return opened;
  store_.emplace(loop_, StoreServer::Options{
                            .torch_1 = config_.torch_1_store,
                            .allowed = config_.token.empty()
                                           ? std::nullopt
                                           : std::optional(std::unordered_set(
                                                 order.addresses.begin(), order.addresses.end())),
                            .stall = config_.timeouts.store_stall,
                            .on_stalled = handlers_.on_stalled,
                            .on_complaint = handlers_.on_complaint});
  return opened;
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
  torchrun_seen_ = call_after(loop_, {}, [this, address, ours] {
    handlers_.on_torchrun(address, ours ? config_.run_id : "");
  });
  return false;
}

}  // namespace ddprun::rdzv
