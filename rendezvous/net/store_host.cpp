#include "rendezvous/net/store_host.h"

#include <algorithm>

namespace ddprun::rdzv {

constexpr Duration kPassRetry = std::chrono::seconds(1);
constexpr size_t kMostRefusalsNamed = 8;

StoreHost::StoreHost(Loop& loop, const Config& config, const Probes& probes, Handlers handlers)
    : loop_(loop),
      config_(config),
      handlers_(std::move(handlers)),
      listener_(loop, {.on_store_client = std::bind_front(&StoreHost::serve_own_port, this),
                       .on_complaint = handlers_.on_complaint}),
      gate_(loop, probes),
      pass_dialer_(loop) {}

msg::StoreOpened StoreHost::open(const msg::OpenStore& order, uint16_t coordinator_port) {
  store_.reset();
  const bool shared = config_.share_store;
  msg::StoreOpened opened{.round = order.round, .port = coordinator_port, .shared = shared};
  if (!shared || config_.backend != Backend::fixed) {
    for (const int port : {shared ? config_.preferred_store_port : 0, 0}) {
      if (listener_.port() == 0) opened.problem = listener_.open(port).value_or(Problem{});
    }
    opened.port = listener_.port();
    if (!shared) listener_.close();  // it only found a free port for rank 0
  }
  if (opened.port == 0 || !shared) return opened;
  opened.pass = gate_.open(order.addresses, !config_.endpoints.empty());
  store_.emplace(loop_, StoreServer::Options{.torch_1 = config_.torch_1_store,
                                             .stall = config_.timeouts.store_stall,
                                             .on_stalled = handlers_.on_stalled,
                                             .on_complaint = handlers_.on_complaint});
  return opened;
}

void StoreHost::show_pass(const Assignment& assignment) {
  if (assignment.store_pass.empty()) return;
  const auto retry = [this, assignment] {
    pass_connection_.reset();
    pass_retry_ = call_after(loop_, kPassRetry, [this, assignment] { show_pass(assignment); });
  };
  const auto on_answer = [this](std::string_view bytes) {
    pass_connection_.reset();
    return bytes.size();
  };
  pass_dialer_.connect(Endpoint{assignment.master_addr, assignment.master_port},
                       [=, this](ConnectionPtr connection, const Outage&) {
                         if (!connection) return retry();
                         pass_connection_ = std::move(connection);
                         pass_connection_->read({.on_data = on_answer, .on_closed = retry});
                         pass_connection_->send(assignment.store_pass);
                       });
}

void StoreHost::close() {
  gate_.close();
  store_.reset();
  visitors_.reset();
  strangers_.reset();
  pass_dialer_.cancel();
  pass_connection_.reset();
  pass_retry_.reset();
}

void StoreHost::serve_own_port(const ConnectionPtr& connection) {
  if (!store_) return;
  gate_.check(connection, [this](ConnectionPtr client, const std::optional<Note>& refusal) {
    refusal ? complain_once(*refusal) : store_->serve(std::move(client));
  });
}

void StoreHost::serve_visitor(const ConnectionPtr& connection) {
  gate_.check(connection, [this](ConnectionPtr client, const std::optional<Note>& refusal) {
    if (!refusal) {
      const bool shares_port = store_ && config_.backend == Backend::fixed;
      return (shares_port ? *store_ : screened(visitors_, true)).serve(std::move(client));
    }
    if (gate_.is_open() || !config_.token.empty()) return complain_once(*refusal);
    screened(strangers_, false).serve(std::move(client));
  });
}

StoreServer& StoreHost::screened(std::optional<StoreServer>& server, bool keeps_keys) {
  if (server) return *server;
  const auto screen = [this, keeps_keys](const std::string& key, const std::string& address) {
    // PyTorch's client counts itself in under "init/" before it says anything else.
    return !is_torchruns(key, address) && (keeps_keys || key == "init/" || key == "/init/");
  };
  return server.emplace(loop_,
                        StoreServer::Options{.torch_1 = config_.torch_1_store, .screen = screen});
}

bool StoreHost::is_torchruns(const std::string& key, const std::string& address) {
  const bool c10d = key.starts_with("/torch.rendezvous.");
  if (!c10d && key.find("torchelastic/role_info") == std::string::npos) return false;
  const std::string& id = config_.run_id;
  const bool ours = c10d ? key == "/torch.rendezvous." + id : key.starts_with("/" + id + "/");
  // Later, because what it sets off may close the store that is asking.
  torchrun_seen_ = call_after(loop_, {}, [this, address, ours] {
    handlers_.on_torchrun(address, ours ? config_.run_id : "");
  });
  return true;
}

void StoreHost::complain_once(const Note& refusal) {
  if (refusals_.size() == kMostRefusalsNamed || std::ranges::count(refusals_, refusal) > 0) return;
  handlers_.on_complaint({.topic = Topic::store_refused, .parts = {refusal}});
  refusals_.push_back(refusal);
}

}  // namespace ddprun::rdzv
