#include "rendezvous/net/store_gate.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <random>
#include <system_error>
#include <utility>

#include "rendezvous/protocol/names.h"
#include "rendezvous/store/store_decoder.h"

namespace ddprun::rdzv {
namespace {

// A launcher sends the pass before it starts its ranks, but a packet may have to be sent again.
constexpr Duration kPassWait = std::chrono::seconds(5);
constexpr size_t kMostWaiting = 1024;

std::string user_key(uid_t user) { return fmt::format("user {}", user); }

}  // namespace

std::string StoreGate::open(const std::vector<std::string>& addresses, bool has_peers) {
  open_ = true;
  trusted_ = {addresses.begin(), addresses.end()};
  pass_.clear();
  if (!has_peers) return pass_;
  // On this machine it is the user that counts.
  for (const std::string& own : interface_addresses()) trusted_.erase(own);
  std::random_device source;
  return pass_ =
             fmt::format("pass{:08x}{:08x}{:08x}{:08x}", source(), source(), source(), source());
}

void StoreGate::close() {
  open_ = false;
  pass_.clear();
  trusted_.clear();
  visitors_.clear();
}

void StoreGate::vouch_for(const Connection& launcher) {
  open_ = true;
  const std::string key = origin_of(launcher).key;
  if (!key.empty() && trusted_.insert(key).second) review_at(clock_now());
}

StoreGate::Origin StoreGate::origin_of(const Connection& connection) {
  const std::string host = host_of(connection.remote());
  if (const auto owner = owners_.find(connection.remote(), connection.local())) {
    if (owner->closed) return {"", {Topic::store_refused_unknown}};
    return {user_key(owner->user), {.topic = Topic::store_refused_user, .count = owner->user}};
  }
  if (!is_loopback(host) && host != host_of(connection.local())) {
    return {host, {Topic::store_refused_machine, host}};
  }
  // A kernel that does not find even our own end, such as gVisor, names no owners at all.
  const bool blind =
      !owners_.find(connection.local(), connection.remote()) && !connection.is_reset();
  return {blind ? user_key(::geteuid()) : "", {Topic::store_refused_unknown}};
}

bool StoreGate::is_trusted(const Origin& origin) const {
  return origin.key == user_key(::geteuid()) || origin.key == user_key(0) ||
         trusted_.contains(origin.key);
}

void StoreGate::check(const ConnectionPtr& connection, OnChecked on_checked) {
  const auto visitor = visitors_.insert(visitors_.end(), {connection, std::move(on_checked)});
  connection->read({.on_data = std::bind_front(&StoreGate::on_opening, this, visitor),
                    .on_closed = [this, visitor] { visitors_.erase(visitor); }});
}

size_t StoreGate::on_opening(Visitors::iterator visitor, std::string_view bytes) {
  Connection& connection = *visitor->connection;
  if (static_cast<uint8_t>(bytes.front()) > static_cast<uint8_t>(StoreOp::barrier)) {
    // No request starts like this, so it is the pass or a port scan.
    if (bytes.size() < pass_.size() && bytes.front() == pass_.front()) return 0;
    if (!pass_.empty() && bytes == pass_) {
      vouch_for(connection);
      connection.send(std::string_view("ok"));
    }
    visitors_.erase(visitor);
    return 0;
  }
  Origin origin = origin_of(connection);
  if (const bool trusted = is_trusted(origin); trusted || visitors_.size() > kMostWaiting) {
    Visitor checked = std::move(*visitor);
    visitors_.erase(visitor);
    checked.on_checked(checked.connection, trusted ? std::nullopt : std::optional(origin.refusal));
    return 0;
  }
  connection.hold();
  visitor->origin = std::move(origin);
  visitor->came = clock_now();
  visitor->probed = !probes_.job_sockets;
  review_at(visitor->came + Duration(1));
  return 0;
}

void StoreGate::review_at(Instant when) {
  review_timer_ = call_at(loop_, when, [this] { review(); });
}

void StoreGate::review() {
  Visitors checked;
  Instant next = kNever;
  bool unprobed = false;
  for (auto following = visitors_.begin(); following != visitors_.end();) {
    const auto visitor = following++;
    if (!visitor->origin) continue;
    const Instant due = visitor->came + (pass_.empty() ? Duration() : kPassWait);
    if (is_trusted(*visitor->origin) || (visitor->probed && clock_now() >= due)) {
      checked.splice(checked.end(), visitors_, visitor);
    } else if (visitor->probed) {
      next = std::min(next, due);
    } else {
      unprobed = true;
    }
  }
  review_at(next);
  if (unprobed && !probing_) probe();
  for (Visitor& visitor : checked) {
    const bool trusted = is_trusted(*visitor.origin);
    const std::weak_ptr<Connection> connection = visitor.connection;
    visitor.on_checked(std::move(visitor.connection),
                       trusted ? std::nullopt : std::optional(visitor.origin->refusal));
    if (!connection.expired()) connection.lock()->resume();
  }
}

/// Looks for the waiting clients among the job's own processes.
void StoreGate::probe() try {
  probing_.emplace(loop_, [this, find = probes_.job_sockets, began = clock_now()] {
    return [this, began, sockets = find()] {
      probing_.reset();
      for (Visitor& visitor : visitors_) {
        // One that came later may be missing from the list.
        if (!visitor.origin || visitor.came >= began) continue;
        visitor.probed = true;
        const Address& from = visitor.connection->remote();
        if (std::ranges::count(sockets, Endpoint{host_of(from), from.port()}) == 0) continue;
        if (!visitor.origin->key.empty()) trusted_.insert(visitor.origin->key);
        visitor.origin->key = user_key(::geteuid());
      }
      review();
    };
  });
} catch (const std::system_error&) {
  review_at(clock_now() + std::chrono::seconds(1));
}

}  // namespace ddprun::rdzv
