#include "supervisor/os/sockets.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <set>

#include "supervisor/base/strings.h"
#include "supervisor/os/files.h"

namespace ddprun::os {
namespace {

constexpr size_t kMaxSocketTableBytes = 64 << 20;

struct TcpSocket {
  uint16_t local_port;
  uint16_t remote_port;
  bool listening;
};

/// Names as /proc/PID/fd shows them.
std::set<std::string> tcp_socket_names(const std::function<bool(const TcpSocket&)>& wanted) {
  const auto port = [](std::string_view address) {
    return to_integer<uint16_t>(address.substr(address.rfind(':') + 1), 16).value_or(0);
  };
  std::set<std::string> names;
  for (const char* path : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    const std::string table = read_file(path, kMaxSocketTableBytes).value_or("");
    for (const auto line : split(table, '\n')) {
      const auto fields = words(line);
      if (fields.size() > 9 && wanted({port(fields[1]), port(fields[2]), fields[3] == "0A"})) {
        names.insert("socket:[" + std::string(fields[9]) + "]");
      }
    }
  }
  return names;
}

bool holds_any(pid_t pid, const std::set<std::string>& names) {
  if (names.empty()) return false;
  return std::ranges::any_of(list_open_files(pid),
                             [&](const OpenFile& file) { return names.contains(file.target); });
}

Fd open_abstract(const std::string& name, int type,
                 int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t length = name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  Fd fd(::socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (fd && attach(fd.get(), reinterpret_cast<const sockaddr*>(&address),
                   offsetof(sockaddr_un, sun_path) + 1 + length) != 0) {
    fd.reset();
  }
  return fd;
}

}  // namespace

std::optional<ProcessInfo> find_listener(uint16_t port) {
  const auto names = tcp_socket_names(
      [&](const TcpSocket& socket) { return socket.listening && socket.local_port == port; });
  for (const ProcessInfo& process : list_processes()) {
    if (holds_any(process.pid, names)) return process;
  }
  return std::nullopt;
}

std::vector<pid_t> find_clients(const std::vector<ProcessInfo>& processes,
                                const std::vector<uint16_t>& local_ports, uint16_t remote_port) {
  const auto names = tcp_socket_names([&](const TcpSocket& socket) {
    return socket.remote_port == remote_port &&
           std::ranges::count(local_ports, socket.local_port) > 0;
  });
  std::vector<pid_t> clients;
  for (const ProcessInfo& process : processes) {
    if (holds_any(process.pid, names)) clients.push_back(process.pid);
  }
  return clients;
}

Fd bind_abstract(const std::string& name, int type) { return open_abstract(name, type, ::bind); }
Fd connect_abstract(const std::string& name) { return open_abstract(name, SOCK_STREAM, ::connect); }

std::vector<std::string> list_abstract(std::string_view prefix) {
  std::set<std::string> names;  // accepted connections repeat their listener's name
  const std::string table = read_file("/proc/net/unix", kMaxSocketTableBytes).value_or("");
  for (const auto line : split(table, '\n')) {
    const auto fields = words(line);
    if (fields.size() == 8 && fields[7][0] == '@' && fields[7].substr(1).starts_with(prefix)) {
      names.emplace(fields[7].substr(1));
    }
  }
  return {names.begin(), names.end()};
}

bool peer_is_same_user(int fd) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return ::getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == ::geteuid();
}

bool send_with_descriptors(int fd, std::string_view data, const std::vector<int>& descriptors) {
  const size_t bytes = descriptors.size() * sizeof(int);
  std::vector<char> control(CMSG_SPACE(bytes));
  iovec first_byte{const_cast<char*>(data.data()), 1};
  msghdr message{.msg_iov = &first_byte,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
  cmsghdr* header = CMSG_FIRSTHDR(&message);
  header->cmsg_len = CMSG_LEN(bytes);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(header), descriptors.data(), bytes);
  return ::sendmsg(fd, &message, MSG_NOSIGNAL) == 1 && write_all(fd, data.substr(1));
}

}  // namespace ddprun::os
