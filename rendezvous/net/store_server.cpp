#include "rendezvous/net/store_server.h"

#include <utility>

#include "rendezvous/protocol/names.h"

namespace ddprun::rdzv {
namespace {

constexpr int kMostComplaints = 3;

}  // namespace

StoreServer::StoreServer(Loop& loop, Options options)
    : options_(std::move(options)), stall_timer_(loop) {
  if (options_.allowed) allowed_.insert(options_.allowed->begin(), options_.allowed->end());
}

bool StoreServer::admits(const Connection& connection) const {
  if (!options_.allowed) return true;
  const std::string host = connection.remote().host();
  return is_loopback(host) || allowed_.contains(host) || host == connection.local().host();
}

void StoreServer::serve(ConnectionPtr connection) {
  if (!admits(*connection)) {
    return complain("the ranks' store turned away " + connection->remote().host() +
                    ", which is not a node of this job (DDPRUN_TOKEN is set)");
  }
  const Store::ClientId id = ++last_id_;
  connection->read({.on_data = [this, id](std::string_view bytes) { return on_data(id, bytes); },
                    .on_closed = [this, id] { disconnect(id); },
                    .pause_when_congested = true});
  clients_.emplace(id, Client{std::move(connection), StoreDecoder(options_.torch_1)});
}

size_t StoreServer::on_data(Store::ClientId id, std::string_view bytes) {
  Client& client = clients_.at(id);
  std::string_view rest = bytes;
  switch (client.decoder.feed(rest)) {
    case StoreDecoder::Status::incomplete:
      return bytes.size();
    case StoreDecoder::Status::unknown_op:
      disconnect(id, client.decoder.error() + ", which ddprun does not know");
      return bytes.size();
    case StoreDecoder::Status::over_limit:
      disconnect(id, client.decoder.error());
      return bytes.size();
    case StoreDecoder::Status::ready:
      break;
  }
  client.understood = true;
  StoreRequest request = client.decoder.take();
  if (options_.screen && !request.strings.empty() &&
      !options_.screen(request.strings.front(), client.connection->remote().host())) {
    disconnect(id);
    return bytes.size();
  }
  const auto offence = store_.apply(id, std::move(request), clock_now(), replies_);
  deliver_replies(id);
  if (offence) disconnect(id, *offence);
  if (options_.on_stalled && store_.has_waiters() && !stall_timer_.armed()) check_for_stall();
  return bytes.size() - rest.size();
}

void StoreServer::deliver_replies(Store::ClientId asker) {
  for (Store::Reply& reply : replies_) {
    Connection& connection = *clients_.at(reply.client).connection;
    connection.queue(reply.bytes);
    if (reply.value) connection.queue(std::move(reply.value));
    if (reply.client != asker) connection.flush();
  }
  replies_.clear();
}

void StoreServer::disconnect(Store::ClientId id, const std::string& offence) {
  const Client& client = clients_.at(id);
  if (!offence.empty() && client.understood) {
    complain("the ranks' store disconnected a client at " + client.connection->remote().host() +
             " that sent " + offence +
             "; if that was a rank, set TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1 to use PyTorch's "
             "own store");
  }
  store_.forget(id);
  clients_.erase(id);
}

void StoreServer::complain(std::string text) {
  if (!options_.on_complaint || complaints_ == kMostComplaints) return;
  ++complaints_;
  options_.on_complaint(std::move(text));
}

void StoreServer::check_for_stall() {
  if (!store_.has_waiters()) return;
  const Instant due = store_.waiting_since() + options_.stall;
  if (clock_now() < due) return stall_timer_.at(due, [this] { check_for_stall(); });
  std::vector<Endpoint> waiting;
  for (const Store::ClientId id : store_.waiting_clients()) {
    const Address& address = clients_.at(id).connection->remote();
    waiting.push_back({address.host(), address.port()});
  }
  std::exchange(options_.on_stalled, nullptr)(std::move(waiting));
}

}  // namespace ddprun::rdzv
