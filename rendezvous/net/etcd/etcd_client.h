// The little that ddprun needs of etcd's v3 API, through the JSON gateway that etcd serves.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "rendezvous/net/etcd/http_client.h"

namespace ddprun::rdzv {

/// One request at a time; a new one cancels the last. A request that fails is tried on each other
/// server, so it may take effect twice. If all fail, `on_error` is called in place of its callback.
class EtcdClient {
 public:
  struct Entry {
    std::string value;
    int64_t revision = 0;  // of its last change; 0 if there is no such key
  };
  using Entries = std::map<std::string, Entry>;

  /// With a `value`, the key's must be above or below it. Otherwise it must be at `revision`.
  struct Condition {
    std::string key;
    int64_t revision = 0;
    std::string value;
    bool above = false;
  };
  struct Put {
    std::string key;
    std::string value;
    int64_t lease = 0;
  };

  EtcdClient(Loop& loop, const Config& config, std::function<void(Outage)> on_error)
      : servers_(config.endpoints), http_(loop), on_error_(std::move(on_error)) {}

  /// Reads the keys at one revision.
  void read(const std::vector<std::string>& keys, const std::function<void(Entries)>& done);
  /// All the puts if every condition holds, else none.
  void write_if(const std::vector<Condition>& conditions, const std::vector<Put>& puts,
                const std::function<void(bool held)>& done);
  void grant(std::chrono::seconds lifetime, const std::function<void(int64_t lease)>& done);
  void renew(int64_t lease, const std::function<void(bool alive)>& done);
  void revoke(int64_t lease, const std::function<void()>& done);
  HttpClient& http() { return http_; }

  /// Our end of the last connection that worked.
  const std::string& own_address() const { return own_address_; }

 private:
  struct Call;
  void send(const std::shared_ptr<Call>& call);

  const std::vector<Endpoint>& servers_;
  size_t server_ = 0;
  HttpClient http_;
  std::function<void(Outage)> on_error_;
  std::string own_address_;
};

}  // namespace ddprun::rdzv
