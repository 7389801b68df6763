#include "rendezvous/net/store_server.h"

#include <utility>

namespace ddprun::rdzv {

constexpr int kMostComplaints = 3;

void StoreServer::serve(ConnectionPtr connection) {
  const Store::ClientId id = ++last_id_;
  connection->read({.on_data = [this, id](std::string_view bytes) { return on_data(id, bytes); },
                    .on_closed = [this, id] { disconnect(id); },
                    .pause_when_congested = true});
  clients_.emplace(id, Client{std::move(connection), StoreDecoder(options_.torch_1)});
}

size_t StoreServer::on_data(Store::ClientId id, std::string_view bytes) {
  Client& client = clients_.at(id);
  std::string_view rest = bytes;
  const StoreDecoder::Status status = client.decoder.feed(rest);
  if (status != StoreDecoder::Status::ready) {
    if (status != StoreDecoder::Status::incomplete) disconnect(id, client.decoder.error());
    return bytes.size();
  }
  client.understood = true;
  StoreRequest request = client.decoder.take();
  if (options_.screen && !request.strings.empty() &&
      !options_.screen(request.strings.front(), host_of(client.connection->remote()))) {
    disconnect(id);
    return bytes.size();
  }
  const auto offence = store_.apply(id, std::move(request), clock_now(), replies_);
  deliver_replies(id);
  if (offence) disconnect(id, offence);
  if (options_.on_stalled && store_.has_waiters() && !stall_timer_) check_for_stall();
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

void StoreServer::disconnect(Store::ClientId id, const std::optional<Note>& offence) {
  const Client& client = clients_.at(id);
  if (offence && client.understood) {
    complain({.topic = Topic::store_disconnected,
              .host = host_of(client.connection->remote()),
              .parts = {*offence}});
  }
  store_.forget(id);
  clients_.erase(id);
}

void StoreServer::complain(Note note) {
  if (!options_.on_complaint || complaints_ == kMostComplaints) return;
  ++complaints_;
  options_.on_complaint(std::move(note));
}

void StoreServer::check_for_stall() {
  stall_timer_.reset();
  if (!store_.has_waiters()) return;
  const Instant due = store_.waiting_since() + options_.stall;
  if (clock_now() < due) stall_timer_ = call_at(loop_, due, [this] { check_for_stall(); });
  if (stall_timer_) return;
  std::vector<Endpoint> waiting;
  for (const Store::ClientId id : store_.waiting_clients()) {
    const Address& address = clients_.at(id).connection->remote();
    waiting.push_back({host_of(address), address.port()});
  }
  std::exchange(options_.on_stalled, nullptr)(std::move(waiting));
}

}  // namespace ddprun::rdzv
