#include "rendezvous/net/etcd/etcd_client.h"

#include <fmt/format.h>
#include <openssl/evp.h>

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "rendezvous/protocol/names.h"

namespace ddprun::rdzv {
namespace {

using Json = nlohmann::json;

std::string to_base64(const std::string& bytes) {
  std::string text((bytes.size() + 2) / 3 * 4 + 1, '\0');
  text.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                              reinterpret_cast<const unsigned char*>(bytes.data()),
                              static_cast<int>(bytes.size())));
  return text;
}

std::string from_base64(const std::string& text) {
  std::string bytes(text.size(), '\0');
  const int size = EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                                   reinterpret_cast<const unsigned char*>(text.data()),
                                   static_cast<int>(text.size()));
  const int padding = text.ends_with("==") ? 2 : static_cast<int>(text.ends_with('='));
  bytes.resize(std::max(size - padding, 0));
  return bytes;
}

/// The gateway leaves out what is zero or empty, so a missing part reads as that.
const Json& json_at(const Json& reply, const std::string& path) {
  static const Json kMissing;
  const Json::json_pointer pointer(path);
  return reply.contains(pointer) ? reply[pointer] : kMissing;
}

std::string text_at(const Json& reply, const std::string& path) {
  const Json& value = json_at(reply, path);
  return value.is_string() ? value.get<std::string>() : "";
}

/// 64-bit numbers travel as strings.
int64_t number_at(const Json& reply, const std::string& path) {
  return std::strtoll(text_at(reply, path).c_str(), nullptr, 10);
}

Json comparison(const EtcdClient::Condition& condition) {
  const std::string key = to_base64(condition.key);
  if (condition.value.empty()) {
    return {{"key", key}, {"target", "MOD"}, {"mod_revision", std::to_string(condition.revision)}};
  }
  return {{"key", key},
          {"target", "VALUE"},
          {"result", condition.above ? "GREATER" : "LESS"},
          {"value", to_base64(condition.value)}};
}

/// Unset for a reply that can be used.
std::optional<Note> fault_in(const HttpClient::Response& response, const Json& reply) {
  constexpr size_t kMostQuoted = 200;
  if (response.failure) return response.failure;
  if (json_at(reply, "/header").is_object() || json_at(reply, "/result/header").is_object())
    return std::nullopt;
  if (response.status == 404 && reply.is_discarded()) return Note{Topic::no_v3_gateway};
  const std::string message = text_at(reply, "/message");
  const std::string quote = (message.empty() ? response.body : message).substr(0, kMostQuoted);
  return Note{.topic = Topic::http_error, .detail = quote, .count = response.status};
}

}  // namespace

struct EtcdClient::Call {
  std::string path;
  Json request;
  std::function<void(const Json&)> on_reply;
  size_t failures = 0;
};

void EtcdClient::send(const std::shared_ptr<Call>& call) {
  http_.post(servers_[server_], call->path, call->request.dump(),
             [this, call](const HttpClient::Response& response) {
               const Json reply = Json::parse(response.body, nullptr, false);
               const auto fault = fault_in(response, reply);
               if (!fault) {
                 own_address_ = response.own_address;
                 return call->on_reply(reply);
               }
               const Outage outage{.topic = Topic::etcd_unusable,
                                   .host = to_text(servers_[server_]),
                                   .parts = {*fault}};
               server_ = (server_ + 1) % servers_.size();
               ++call->failures < servers_.size() ? send(call) : on_error_(outage);
             });
}

void EtcdClient::read(const std::vector<std::string>& keys,
                      const std::function<void(Entries)>& done) {
  Json request;
  for (const std::string& key : keys) {
    request["success"].emplace_back()["request_range"]["key"] = to_base64(key);
  }
  const auto on_reply = [keys, done](const Json& reply) {
    Entries entries;
    for (size_t i = 0; i < keys.size(); ++i) {
      const std::string pair = fmt::format("/responses/{}/response_range/kvs/0/", i);
      entries[keys[i]] = {from_base64(text_at(reply, pair + "value")),
                          number_at(reply, pair + "mod_revision")};
    }
    done(std::move(entries));
  };
  send(std::make_shared<Call>(Call{"/v3/kv/txn", std::move(request), on_reply}));
}

void EtcdClient::write_if(const std::vector<Condition>& conditions, const std::vector<Put>& puts,
                          const std::function<void(bool)>& done) {
  Json request;
  for (const Condition& condition : conditions) request["compare"].push_back(comparison(condition));
  for (const Put& put : puts) {
    request["success"].emplace_back()["request_put"] = {{"key", to_base64(put.key)},
                                                        {"value", to_base64(put.value)},
                                                        {"lease", std::to_string(put.lease)}};
  }
  const auto on_reply = [done](const Json& reply) { done(json_at(reply, "/succeeded") == true); };
  send(std::make_shared<Call>(Call{"/v3/kv/txn", std::move(request), on_reply}));
}

void EtcdClient::grant(std::chrono::seconds lifetime, const std::function<void(int64_t)>& done) {
  const auto on_reply = [done](const Json& reply) { done(number_at(reply, "/ID")); };
  send(std::make_shared<Call>(
      Call{"/v3/lease/grant", {{"TTL", std::to_string(lifetime.count())}}, on_reply}));
}

void EtcdClient::renew(int64_t lease, const std::function<void(bool)>& done) {
  const auto on_reply = [done](const Json& reply) { done(number_at(reply, "/result/TTL") > 0); };
  send(std::make_shared<Call>(
      Call{"/v3/lease/keepalive", {{"ID", std::to_string(lease)}}, on_reply}));
}

void EtcdClient::revoke(int64_t lease, const std::function<void()>& done) {
  const auto on_reply = [done](const Json&) { done(); };
  send(std::make_shared<Call>(Call{"/v3/lease/revoke", {{"ID", std::to_string(lease)}}, on_reply}));
}

}  // namespace ddprun::rdzv
