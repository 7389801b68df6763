#pragma once

#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "rendezvous/net/connection.h"
#include "rendezvous/store/store.h"

namespace ddprun::rdzv {

/// Serves one store. Destroying it disconnects its clients, which is how a round gets a clean one.
class StoreServer {
 public:
  struct Options {
    bool torch_1 = false;
    Duration stall{};
    /// At most once: a client has waited for `stall`. Gets every client that is waiting.
    std::function<void(std::vector<Endpoint>)> on_stalled;
    /// A client was disconnected.
    std::function<void(Note)> on_complaint;
    /// Sees each request's first key, and the client's address. False disconnects the client.
    std::function<bool(const std::string&, const std::string&)> screen;
  };

  StoreServer(Loop& loop, Options options) : loop_(loop), options_(std::move(options)) {}

  void serve(ConnectionPtr connection);

 private:
  struct Client {
    ConnectionPtr connection;
    StoreDecoder decoder;
    bool understood = false;  // it has sent a valid request, so it is no port scan
  };

  size_t on_data(Store::ClientId id, std::string_view bytes);
  void deliver_replies(Store::ClientId asker);
  void disconnect(Store::ClientId id, const std::optional<Note>& offence = {});
  void complain(Note note);
  void check_for_stall();

  Loop& loop_;
  Options options_;
  Store store_;
  std::unordered_map<Store::ClientId, Client> clients_;
  Store::ClientId last_id_ = 0;
  std::vector<Store::Reply> replies_;
  Timer stall_timer_;
  int complaints_ = 0;
};

}  // namespace ddprun::rdzv
