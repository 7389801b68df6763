#pragma once

#include <boost/asio/ip/tcp.hpp>
#include <optional>
#include <string>
#include <vector>

namespace ddprun::rdzv {

using Tcp = boost::asio::ip::tcp;
using Address = Tcp::endpoint;

/// Only a numeric address; no name is looked up.
std::optional<Address> parse_address(const std::string& host, uint16_t port = 0);

/// Numeric, without a zone. An IPv4 peer of an IPv6 socket is shown as IPv4.
std::string host_of(const Address& address);

/// The numeric addresses of this machine's interfaces.
std::vector<std::string> interface_addresses();

}  // namespace ddprun::rdzv
