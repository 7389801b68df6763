#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/os/fd.h"
#include "supervisor/os/processes.h"

namespace ddprun::os {

struct TcpSocket {
  std::string local_host;  // numeric; an IPv4-mapped address is shown as IPv4
  uint16_t local_port = 0;
  std::string remote_host;
  uint16_t remote_port = 0;
  bool listening = false;
  int retransmits = 0;  // since the last answer
  uid_t user = 0;
  uint64_t inode = 0;  // 0 once it has been closed
};

/// All those of the process's network namespace.
std::vector<TcpSocket> list_tcp_sockets(pid_t pid);

/// Those of `processes` that hold a `wanted` socket of our network namespace.
std::vector<pid_t> find_holders(const std::vector<ProcessInfo>& processes,
                                const std::function<bool(const TcpSocket&)>& wanted);

/// The process that listens on a TCP port, if we may see its descriptors.
std::optional<ProcessInfo> find_listener(uint16_t port);

/// Those of `processes` that hold a TCP connection from one of `local_ports` to `remote_port`.
std::vector<pid_t> find_clients(const std::vector<ProcessInfo>& processes,
                                const std::vector<uint16_t>& local_ports, uint16_t remote_port);

// Abstract Unix sockets need no writable folder and vanish with their owner. Anyone in the network
// namespace can reach one, so both ends check the other's uid. All are non-blocking.
Fd bind_abstract(const std::string& name, int type);
Fd connect_abstract(const std::string& name);
std::vector<std::string> list_abstract(std::string_view prefix);
bool peer_is_same_user(int fd);

/// Sends `data` with copies of `descriptors`, blocking until it is all out.
bool send_with_descriptors(int fd, std::string_view data, const std::vector<int>& descriptors);

}  // namespace ddprun::os
