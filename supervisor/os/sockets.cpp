#include "supervisor/os/sockets.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <set>

#include "supervisor/base/strings.h"
#include "supervisor/os/files.h"

namespace ddprun::os {
namespace {

constexpr size_t kMaxSocketTableBytes = 64 << 20;

/// The tables show an address as 32-bit words in hexadecimal, each in the machine's byte order.
std::string host_from_table(std::string_view field) {
  const std::string_view hex = field.substr(0, field.find(':'));
  in6_addr address{};
  for (size_t i = 0; i < std::min<size_t>(hex.size() / 8, 4); ++i) {
    address.s6_addr32[i] = to_integer<uint32_t>(hex.substr(8 * i, 8), 16).value_or(0);
  }
  char text[INET6_ADDRSTRLEN] = "";
  const bool mapped = IN6_IS_ADDR_V4MAPPED(&address);
  ::inet_ntop(hex.size() == 8 || mapped ? AF_INET : AF_INET6, &address.s6_addr32[mapped ? 3 : 0],
              text, sizeof text);
  return text;
}

/// Names as /proc/PID/fd shows them.
std::set<std::string> tcp_socket_names(const std::function<bool(const TcpSocket&)>& wanted) {
  std::set<std::string> names;
  for (const TcpSocket& socket : list_tcp_sockets(::getpid())) {
    if (wanted(socket)) names.insert("socket:[" + std::to_string(socket.inode) + "]");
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

std::vector<TcpSocket> list_tcp_sockets(pid_t pid) {
  const auto port = [](std::string_view address) {
    return to_integer<uint16_t>(address.substr(address.rfind(':') + 1), 16).value_or(0);
  };
  const std::string folder = "/proc/" + (pid == ::getpid() ? "self" : std::to_string(pid));
  std::vector<TcpSocket> sockets;
  for (const char* name : {"/net/tcp", "/net/tcp6"}) {
    const std::string table = read_file(folder + name, kMaxSocketTableBytes).value_or("");
    for (const auto line : split(table, '\n')) {
      const auto fields = words(line);
      if (fields.size() < 10 || fields[0] == "sl") continue;
      sockets.push_back({.local_host = host_from_table(fields[1]),
                         .local_port = port(fields[1]),
                         .remote_host = host_from_table(fields[2]),
                         .remote_port = port(fields[2]),
                         .listening = fields[3] == "0A",
                         .retransmits = to_integer(fields[6], 16).value_or(0),
                         .user = to_integer<uid_t>(fields[7]).value_or(0),
                         .inode = to_integer<uint64_t>(fields[9]).value_or(0)});
    }
  }
  return sockets;
}

std::vector<pid_t> find_holders(const std::vector<ProcessInfo>& processes,
                                const std::function<bool(const TcpSocket&)>& wanted) {
  const auto names = tcp_socket_names(wanted);
  std::vector<pid_t> holders;
  for (const ProcessInfo& process : processes) {
    if (holds_any(process.pid, names)) holders.push_back(process.pid);
  }
  return holders;
}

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
  return find_holders(processes, [&](const TcpSocket& socket) {
    return socket.remote_port == remote_port &&
           std::ranges::count(local_ports, socket.local_port) > 0;
  });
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
