#include "rendezvous/net/listener.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <boost/asio/ip/v6_only.hpp>
#include <utility>

#include "rendezvous/protocol/wire.h"

namespace ddprun::rdzv {
namespace {

constexpr int kBacklog = 65535;  // the kernel cuts it to net.core.somaxconn
// The newest connections are silent only because their turn to be read has not come.
constexpr size_t kNewestSpared = 64;
constexpr size_t kMostSilentConnections = 65536;

/// Leaves the launcher descriptors for its ranks and files.
size_t affordable_connections() {
  const size_t limit = ::getdtablesize();
  return limit - std::min<size_t>(limit / 4, 2048);
}

}  // namespace

std::optional<Problem> Listener::open(uint16_t port) {
  close();
  ErrorCode error = listen({Tcp::v6(), port});
  const bool busy = error == asio::error::address_in_use;
  if (error && !busy) error = listen({Tcp::v4(), port});  // no IPv6 here
  if (!error) return std::nullopt;
  Topic topic = error == asio::error::address_in_use ? Topic::port_in_use : Topic::cannot_listen;
  if (port == 0) topic = Topic::cannot_listen_at_all;
  return Problem{{.topic = topic, .detail = error.message(), .port = port}};
}

ErrorCode Listener::listen(const Address& address) try {
  Tcp::acceptor acceptor(loop_, address.protocol());
  ::fcntl(acceptor.native_handle(), F_SETFD, FD_CLOEXEC);
  acceptor.set_option(Tcp::acceptor::reuse_address(true));
  if (address.address().is_v6()) acceptor.set_option(asio::ip::v6_only(false));
  acceptor.bind(address);
  acceptor.listen(kBacklog);
  acceptor_ = std::make_shared<Tcp::acceptor>(std::move(acceptor));
  accept();
  return {};
} catch (const boost::system::system_error& error) {
  return error.code();
}

void Listener::close() {
  acceptor_.reset();
  retry_.reset();
  silent_.clear();
}

void Listener::accept() {
  acceptor_->async_accept(while_alive(acceptor_, [this](ErrorCode error, Tcp::socket socket) {
    if (error) return wait_for_room(error);
    admit(std::move(socket));
    accept();
  }));
}

/// Out of descriptors or memory. Accepting again at once would spin.
void Listener::wait_for_room(ErrorCode error) {
  retry_ = call_after(loop_, Duration(20), [this] {
    if (!silent_.empty()) silent_.erase(silent_.begin());
    accept();
  });
  if (!silent_.empty() || !handlers_.on_complaint) return;
  const bool at_limit = error == asio::error::no_descriptors;
  const Note note{.topic = at_limit ? Topic::out_of_descriptors : Topic::accept_delayed,
                  .detail = error.message(),
                  .count = ::getdtablesize(),
                  .port = port()};
  std::exchange(handlers_.on_complaint, nullptr)(note);
}

void Listener::admit(Tcp::socket socket) {
  const bool crowded =
      Connection::count() >= affordable_connections() || silent_.size() >= kMostSilentConnections;
  if (crowded && silent_.size() >= kNewestSpared) silent_.erase(silent_.begin());
  const uint64_t id = ++accepted_;
  const auto& connection = silent_[id] = std::make_shared<Connection>(std::move(socket));
  connection->read({.on_data = [this, id](std::string_view bytes) { return route(id, bytes); },
                    .on_closed = [this, id] { silent_.erase(id); }});
}

size_t Listener::route(uint64_t id, std::string_view opening) {
  const bool launcher = opening.starts_with(kLauncherKnock);
  if (!launcher && kLauncherKnock.starts_with(opening)) return 0;
  ConnectionPtr connection = std::move(silent_.extract(id).mapped());
  const auto& handler = launcher ? handlers_.on_launcher : handlers_.on_store_client;
  if (handler) handler(std::move(connection));
  return 0;
}

}  // namespace ddprun::rdzv
