// The values of --nnodes, --rdzv-backend, --rdzv-endpoint and --rdzv-conf.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rendezvous/protocol/config.h"
#include "supervisor/base/result.h"

namespace ddprun {

struct NodeRange {
  int min = 1;
  int max = 1;
};
Result<NodeRange> parse_node_range(std::string_view text);

Result<rdzv::Backend> parse_backend(std::string_view name);

/// `HOST[:PORT]` or `[V6][:PORT]`. Without `default_port` the port is required.
Result<rdzv::Endpoint> parse_endpoint(std::string_view text, std::optional<uint16_t> default_port);

/// A comma-separated list, in which a leading `https://` turns TLS on.
std::optional<Error> apply_etcd_endpoints(std::string_view text, rdzv::Config& config);

/// Reads the keys of `config.backend`. As in torchrun, others are ignored.
std::optional<Error> apply_rendezvous_conf(std::string_view text, rdzv::Config& config);

}  // namespace ddprun
