#include "rendezvous/net/socket_owner.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>

#include <cstring>

namespace ddprun::rdzv {
namespace {

void copy_address(const asio::ip::address& address, void* target) {
  if (address.is_v4()) std::memcpy(target, address.to_v4().to_bytes().data(), sizeof(in_addr));
  if (address.is_v6()) std::memcpy(target, address.to_v6().to_bytes().data(), sizeof(in6_addr));
}

}  // namespace

SocketOwners::SocketOwners(Loop& loop) : netlink_(loop) {
  const int fd = ::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
  ErrorCode ignored;  // `find` fails too
  netlink_.assign({AF_NETLINK, NETLINK_SOCK_DIAG}, fd, ignored);
  netlink_.non_blocking(true, ignored);
}

std::optional<SocketOwners::Owner> SocketOwners::find(const Address& from, const Address& to) {
  // The kernel itself looks an IPv4-mapped address up as IPv4.
  struct {
    nlmsghdr header{sizeof(nlmsghdr) + sizeof(inet_diag_req_v2), SOCK_DIAG_BY_FAMILY,
                    NLM_F_REQUEST};
    inet_diag_req_v2 query{.sdiag_protocol = IPPROTO_TCP, .idiag_states = ~0U};
  } request;
  request.query.sdiag_family = from.protocol().family();
  inet_diag_sockid& id = request.query.id;
  id.idiag_sport = htons(from.port());
  id.idiag_dport = htons(to.port());
  copy_address(from.address(), id.idiag_src);
  copy_address(to.address(), id.idiag_dst);
  if (from.address().is_v6()) id.idiag_if = from.address().to_v6().scope_id();
  id.idiag_cookie[0] = id.idiag_cookie[1] = INET_DIAG_NOCOOKIE;

  struct {
    nlmsghdr header;
    inet_diag_msg socket;
  } reply{};
  ErrorCode error;
  netlink_.send(asio::buffer(&request, sizeof request), 0, error);
  if (!error) netlink_.receive(asio::buffer(&reply, sizeof reply), 0, error);
  // With no connection to match, the kernel offers a listener on that port.
  if (reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY || reply.socket.idiag_state == TCP_LISTEN) {
    return std::nullopt;
  }
  return Owner{reply.socket.idiag_uid, reply.socket.idiag_inode == 0};
}

}  // namespace ddprun::rdzv
