#include "rendezvous/net/dialer.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "rendezvous/protocol/names.h"

namespace ddprun::rdzv {
namespace {

constexpr Duration kConnectLimit = std::chrono::seconds(4);  // three SYNs

/// Dialling a closed port of this machine can pick that very port as the source.
bool connected_to_itself(int socket) {
  const Address local = Address::local_end(socket);
  const Address remote = Address::remote_end(socket);
  return local.port() == remote.port() && local.host() == remote.host();
}

}  // namespace

void Dialer::cancel() {
  timer_.cancel();
  resolver_.cancel();
  connecting_.reset();
}

void Dialer::resolve(const std::string& host, Resolver::OnResolved on_resolved) {
  cancel();
  resolver_.resolve(host, std::move(on_resolved));
}

void Dialer::connect(const Endpoint& endpoint, OnConnected on_connected) {
  on_connected_ = std::move(on_connected);
  resolve(endpoint.host,
          [this, endpoint](const std::vector<Address>& addresses, const std::string& error) {
            outage_ = {Outage::Kind::unresolvable, to_text(endpoint), error};
            untried_.assign(addresses.rbegin(), addresses.rend());
            for (Address& address : untried_) address.set_port(endpoint.port);
            // An address that swallows packets would cost seconds on every request to etcd.
            const auto known = std::ranges::find(untried_, last_reached_, &Address::host);
            if (known != untried_.end()) std::rotate(known, known + 1, untried_.end());
            try_next_address();
          });
}

void Dialer::connect(const Address& address, OnConnected on_connected) {
  cancel();
  on_connected_ = std::move(on_connected);
  outage_ = {Outage::Kind::unreachable, to_text(Endpoint{address.host(), address.port()})};
  untried_ = {address};
  timer_.soon([this] { try_next_address(); });
}

void Dialer::try_next_address() {
  if (untried_.empty()) return std::exchange(on_connected_, nullptr)(nullptr, outage_);
  const Address address = untried_.back();
  untried_.pop_back();
  const int fd = ::socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (fd < 0) return on_connect_result(errno);
  // Or the source port would be barred to a listener for a minute after we close.
  const int on = 1;
  ::setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  const int error = ::connect(fd, &address.any, address.size) == 0 ? 0 : errno;
  connecting_.emplace(loop_, fd);
  if (error != EINPROGRESS) return on_connect_result(error);
  timer_.after(kConnectLimit, [this] { on_connect_result(ETIMEDOUT); });
  connecting_->when_writable([this] {
    int result = 0;
    socklen_t size = sizeof(result);
    const bool known = ::getsockopt(connecting_->fd(), SOL_SOCKET, SO_ERROR, &result, &size) == 0;
    on_connect_result(known ? result : errno);
  });
}

void Dialer::on_connect_result(int error) {
  if (error == 0 && connected_to_itself(connecting_->fd())) error = ECONNREFUSED;
  const int fd = error == 0 ? connecting_->release() : -1;
  cancel();
  if (error == 0) {
    last_reached_ = Address::remote_end(fd).host();
    return std::exchange(on_connected_, nullptr)(std::make_shared<Connection>(loop_, fd), outage_);
  }
  // A refusal shows that the host is there, which says more than trouble with its other addresses.
  if (outage_.kind != Outage::Kind::refused) {
    outage_.kind = error == ECONNREFUSED ? Outage::Kind::refused : Outage::Kind::unreachable;
    outage_.detail = std::strerror(error);
  }
  try_next_address();
}

}  // namespace ddprun::rdzv
