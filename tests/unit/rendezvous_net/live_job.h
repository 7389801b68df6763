// Real sessions on loopback, all on one event loop.
#pragma once

#include <gmock/gmock.h>

#include <algorithm>
#include <boost/asio/io_context.hpp>
#include <list>
#include <optional>

#include "launcher/job/rendezvous_words.h"
#include "rendezvous/net/dialer.h"
#include "rendezvous/net/listener.h"
#include "rendezvous/net/session.h"

namespace ddprun::rdzv {

using testing::HasSubstr;

class LiveJob : public testing::Test {
 protected:
  struct Node {
    std::optional<Session> session;
    std::list<Notice> unread;
  };

  /// A plain TCP client, which keeps what it receives.
  struct Client {
    ConnectionPtr connection;
    std::string received;
    bool closed = false;
  };

  void run_until(const std::function<bool()>& condition) {
    const Instant deadline = clock_now() + std::chrono::seconds(60);
    while (!condition()) {
      if (clock_now() > deadline) throw std::runtime_error("gave up waiting");
      io.restart();
      io.run_one_for(std::chrono::seconds(1));
    }
  }

  /// Node `rank` of a static job of two.
  Config pair(int rank) const {
    return {.endpoints = {{"127.0.0.1", port}},
            .run_id = "none",
            .min_nodes = 2,
            .max_nodes = 2,
            .node_rank = rank,
            .host_name = "n" + std::to_string(rank)};
  }

  static Config alone() { return {.backend = Backend::c10d, .host_name = "n0"}; }

  Node& join(Config config) {
    Node& node = nodes.emplace_back();
    node.session.emplace(io, std::move(config),
                         [&node](Notice notice) { node.unread.push_back(std::move(notice)); });
    node.session->join("");
    return node;
  }

  template <typename Kind>
  Kind next(Node& node) {
    const auto find = [&] {
      return std::ranges::find_if(
          node.unread, [](const Notice& notice) { return std::holds_alternative<Kind>(notice); });
    };
    run_until([&] { return find() != node.unread.end(); });
    Kind notice = std::get<Kind>(std::move(*find()));
    node.unread.erase(find());
    return notice;
  }

  Client& connect(uint16_t to) {
    Client& client = clients.emplace_back();
    Dialer dialer(io);
    dialer.connect(Endpoint{"127.0.0.1", to}, [&](ConnectionPtr connection, const Outage&) {
      client.closed = connection == nullptr;
      client.connection = std::move(connection);
    });
    run_until([&] { return client.connection || client.closed; });
    if (client.closed) return client;
    client.connection->read({.on_data =
                                 [&client](std::string_view bytes) {
                                   client.received += bytes;
                                   return bytes.size();
                                 },
                             .on_closed = [&client] { client.closed = true; }});
    return client;
  }

  std::string exchange(Client& client, const std::string& request, size_t reply_size) {
    client.connection->send(request);
    run_until([&] { return client.received.size() >= reply_size || client.closed; });
    return std::exchange(client.received, {});
  }

  uint16_t find_free_port() {
    Listener listener(io, {});
    EXPECT_FALSE(listener.open(0));
    return listener.port();
  }

  boost::asio::io_context io;
  const uint16_t port = find_free_port();
  std::list<Node> nodes;
  std::list<Client> clients;
};

}  // namespace ddprun::rdzv
