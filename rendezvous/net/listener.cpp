#include "rendezvous/net/listener.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "rendezvous/protocol/wire.h"

namespace ddprun::rdzv {
namespace {

constexpr int kBacklog = 65535;  // the kernel cuts it to net.core.somaxconn
constexpr int kAcceptsPerTurn = 16;
// The newest connections are silent only because their turn to be read has not come.
constexpr size_t kNewestSpared = 4 * kAcceptsPerTurn;
constexpr size_t kMostSilentConnections = 65536;

int bind_to(const Address& address) {
  const int fd = ::socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (fd < 0) return -1;
  const int on = 1;
  const int off = 0;
  ::setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  if (address.any.sa_family == AF_INET6) {
    ::setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off));
  }
  if (::bind(fd, &address.any, address.size) == 0) return fd;
  const int error = errno;
  ::close(fd);
  errno = error;
  return -1;
}

int bind_to_every_interface(uint16_t port) {
  const int fd = bind_to(*Address::parse("::", port));
  if (fd >= 0 || errno == EADDRINUSE) return fd;
  return bind_to(*Address::parse("0.0.0.0", port));
}

size_t descriptor_limit() {
  rlimit limit{.rlim_cur = 1024};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur;
}

/// Leaves the launcher descriptors for its ranks and files.
size_t affordable_connections() {
  const size_t limit = descriptor_limit();
  return limit - std::min<size_t>(limit / 4, 2048);
}

}  // namespace

std::unique_ptr<Listener> Listener::open(Loop& loop, const std::string& host, uint16_t port,
                                         Handlers handlers) {
  const auto address = Address::parse(host, port);
  const int fd = address ? bind_to(*address) : bind_to_every_interface(port);
  if (fd < 0) return nullptr;
  if (::listen(fd, kBacklog) != 0) {
    const int error = errno;
    ::close(fd);
    errno = error;
    return nullptr;
  }
  return std::make_unique<Listener>(loop, fd, std::move(handlers));
}

Listener::Listener(Loop& loop, int socket, Handlers handlers)
    : loop_(loop),
      socket_(loop, socket),
      handlers_(std::move(handlers)),
      port_(Address::local_end(socket).port()),
      connection_limit_(affordable_connections()),
      retry_(loop) {
  socket_.when_readable([this] { accept_waiting(); });
}

void Listener::accept_waiting() {
  for (int turn = 0; turn < kAcceptsPerTurn; ++turn) {
    const int fd = ::accept4(socket_.fd(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0) {
      admit(fd);
    } else if (errno == EAGAIN) {
      break;
    } else if (errno != EINTR && errno != ECONNABORTED) {
      return wait_for_room(errno);
    }
  }
  socket_.when_readable([this] { accept_waiting(); });
}

/// Out of descriptors or memory. The socket stays readable, so waiting on it would spin.
void Listener::wait_for_room(int error) {
  retry_.after(Duration(20), [this] {
    if (!silent_.empty()) silent_.erase(silent_.begin());
    accept_waiting();
  });
  if (!silent_.empty() || !handlers_.on_complaint) return;
  std::string text =
      "connections to port " + std::to_string(port_) + " have to wait: " + std::strerror(error);
  if (error == EMFILE) {
    text += "; each rank and node needs one, so raise `ulimit -n`, which is " +
            std::to_string(descriptor_limit());
  }
  std::exchange(handlers_.on_complaint, nullptr)(std::move(text));
}

void Listener::admit(int socket) {
  const bool crowded =
      Connection::count() >= connection_limit_ || silent_.size() >= kMostSilentConnections;
  if (crowded && silent_.size() >= kNewestSpared) silent_.erase(silent_.begin());
  const uint64_t id = ++accepted_;
  const auto& connection = silent_[id] = std::make_shared<Connection>(loop_, socket);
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

uint16_t find_free_port() {
  const int fd = bind_to_every_interface(0);
  if (fd < 0) return 0;
  const uint16_t port = Address::local_end(fd).port();
  ::close(fd);
  return port;
}

}  // namespace ddprun::rdzv
