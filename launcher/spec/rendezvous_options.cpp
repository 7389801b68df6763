#include "launcher/spec/rendezvous_options.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/classification.hpp>
#include <boost/algorithm/string/predicate.hpp>
#include <cstdlib>
#include <map>

#include "supervisor/base/strings.h"

namespace ddprun {
namespace {

using rdzv::Backend;

constexpr uint16_t kEtcdPort = 2379;
constexpr size_t kMostEtcdEndpoints = 16;
// Longer waits are cut to this, which still fits the protocol's 32 bits of milliseconds.
constexpr double kLongestWaitSeconds = 4'000'000;

template <typename... Values>
Error refusal(fmt::format_string<Values...> text, Values&&... values) {
  return {fmt::format(text, std::forward<Values>(values)...)};
}

/// The pairs of --rdzv-conf. Readers leave their target alone if the key is absent.
class ConfKeys {
 public:
  explicit ConfKeys(std::string_view text) {
    if (trim(text).empty()) return;
    for (const std::string_view pair : split(text, ',')) {
      const size_t equals = std::min(pair.find('='), pair.size());
      const std::string_view key = trim(pair.substr(0, equals));
      const std::string_view value = trim(pair.substr(std::min(equals + 1, pair.size())));
      if (key.empty() || value.empty()) {
        error =
            refusal("--rdzv-conf takes KEY=VALUE pairs with commas between them, not '{}'", pair);
      }
      values_[std::string(key)] = value;
    }
  }

  std::optional<std::string> find(const std::string& key) const {
    const auto found = values_.find(key);
    return found == values_.end() ? std::nullopt : std::optional(found->second);
  }

  void read(const std::string& key, std::string& target) const {
    target = find(key).value_or(target);
  }

  void read(const std::string& key, rdzv::Duration& target, double least = 0) {
    const auto text = find(key);
    if (!text) return;
    char* end = nullptr;
    const double seconds = std::strtod(text->c_str(), &end);
    if (*end != '\0' || !(seconds >= least)) {
      return reject(key, least > 0 ? "a number of seconds above 0" : "a number of seconds");
    }
    target = rdzv::Duration(static_cast<int64_t>(std::min(seconds, kLongestWaitSeconds) * 1000));
  }

  void read(const std::string& key, std::optional<bool>& target) {
    const auto text = find(key);
    if (!text) return;
    const auto among = [&](std::initializer_list<const char*> words) {
      return std::ranges::any_of(words, [&](auto word) { return boost::iequals(*text, word); });
    };
    target = among({"1", "true", "t", "yes", "y"});
    if (!*target && !among({"0", "false", "f", "no", "n"})) reject(key, "true or false");
  }

  void reject(const std::string& key, const std::string& expected) {
    if (!error) error = refusal("--rdzv-conf: {} must be {}, not '{}'", key, expected, *find(key));
  }

  std::optional<Error> error;

 private:
  std::map<std::string, std::string> values_;
};

void read_keep_alive(ConfKeys& keys, rdzv::Timeouts& timeouts) {
  keys.read("keep_alive_interval", timeouts.heartbeat, 0.001);
  const auto attempts = to_integer(keys.find("keep_alive_max_attempt").value_or("3"));
  if (!attempts || *attempts < 1)
    return keys.reject("keep_alive_max_attempt", "a whole number above 0");
  const auto heartbeats = [&](double count) {
    const double most = kLongestWaitSeconds * 1000;
    return rdzv::Duration(static_cast<int64_t>(std::min(count * timeouts.heartbeat.count(), most)));
  };
  // After a single interval the next heartbeat is not even late.
  timeouts.silence_warning = heartbeats(std::max(*attempts, 2));
  timeouts.silence_limit = heartbeats(4.0 * *attempts);
}

void read_etcd_keys(ConfKeys& keys, rdzv::EtcdOptions& etcd) {
  keys.read("etcd_prefix", etcd.prefix);
  for (const char* key : {"cacert", "ca_cert"}) keys.read(key, etcd.ca_file);
  for (const char* key : {"cert", "ssl_cert"}) keys.read(key, etcd.cert_file);
  for (const char* key : {"key", "ssl_cert_key"}) keys.read(key, etcd.key_file);
  const auto protocol = keys.find("protocol");
  if (protocol == "https" || protocol == "HTTPS") {
    etcd.tls = true;
  } else if (protocol && protocol != "http" && protocol != "HTTP") {
    keys.reject("protocol", "http or https");
  }
}

}  // namespace

Result<NodeRange> parse_node_range(std::string_view text) {
  const auto parts = split(text, ':');
  const auto min = to_integer(parts.front());
  const auto max = to_integer(parts.back());
  if (parts.size() > 2 || !min || !max)
    return refusal("--nnodes must be N or MIN:MAX, not '{}'", text);
  if (*min < 1 || *min > *max)
    return refusal("--nnodes {}: MIN must be at least 1 and at most MAX", text);
  if (*min > rdzv::kMaxNodes)
    return refusal("--nnodes {}: a job has at most {} nodes", text, rdzv::kMaxNodes);
  return NodeRange{*min, std::min(*max, rdzv::kMaxNodes)};
}

Result<Backend> parse_backend(std::string_view name) {
  if (name == "static") return Backend::fixed;
  if (name == "c10d") return Backend::c10d;
  if (name == "etcd" || name == "etcd-v2") return Backend::etcd;
  return refusal(
      "--rdzv-backend must be static, c10d, etcd or etcd-v2, not '{}'; backends that are Python "
      "plug-ins are not supported",
      name);
}

Result<rdzv::Endpoint> parse_endpoint(std::string_view text, std::optional<uint16_t> default_port) {
  text = trim(text);
  std::string_view host = text;
  std::optional<uint16_t> port = default_port;
  const size_t colon = text.rfind(':');
  if (colon != std::string_view::npos && !text.ends_with(']')) {
    host = text.substr(0, colon);
    port = to_integer<uint16_t>(text.substr(colon + 1));
  }
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const bool valid_host = boost::all(host, boost::is_alnum() || boost::is_any_of("._-:%"));
  if (host.empty() || !valid_host || host.ends_with(':') || host.size() > rdzv::kMaxNameBytes) {
    return refusal("the address '{}' must be HOST:PORT, or [ADDRESS]:PORT for IPv6", text);
  }
  if (!port)
    return refusal("the address '{}' needs a port from 0 to 65535, as in HOST:29500", text);
  return rdzv::Endpoint{std::string(host), *port};
}

std::optional<Error> apply_etcd_endpoints(std::string_view text, rdzv::Config& config) {
  for (std::string_view entry : split(text, ',')) {
    entry = trim(entry);
    config.etcd.tls = config.etcd.tls || entry.starts_with("https://");
    if (entry.starts_with("https://") || entry.starts_with("http://"))
      entry.remove_prefix(entry.find('/') + 2);
    const auto endpoint = parse_endpoint(entry, kEtcdPort);
    if (!endpoint) return endpoint.error();
    config.endpoints.push_back(*endpoint);
  }
  if (config.endpoints.size() <= kMostEtcdEndpoints) return std::nullopt;
  return refusal("--rdzv-endpoint takes at most {} etcd servers", kMostEtcdEndpoints);
}

std::optional<Error> apply_rendezvous_conf(std::string_view text, rdzv::Config& config) {
  ConfKeys keys(text);
  rdzv::Timeouts& timeouts = config.timeouts;
  if (config.backend != Backend::c10d) {
    timeouts.join = std::chrono::seconds(900);
    keys.read("timeout", timeouts.join);
  }
  // torchrun ignores join_timeout under static rendezvous, so there it may only lengthen the wait.
  rdzv::Duration join = timeouts.join;
  keys.read("join_timeout", join);
  timeouts.join = config.backend == Backend::fixed ? std::max(join, timeouts.join) : join;
  keys.read("last_call_timeout", timeouts.last_call);
  keys.read("store_stall_warning", timeouts.store_stall, 0.001);
  read_keep_alive(keys, timeouts);
  if (config.backend == Backend::etcd) read_etcd_keys(keys, config.etcd);
  if (config.backend == Backend::c10d) keys.read("is_host", config.is_host);
  if (config.backend == Backend::c10d && keys.find("store_type").value_or("tcp") != "tcp") {
    if (config.max_nodes > 1 || keys.find("store_type") != "file") {
      keys.reject("store_type",
                  "tcp, as ddprun's nodes meet at HOST:PORT and never through a file");
    }
  }
  return keys.error;
}

}  // namespace ddprun
