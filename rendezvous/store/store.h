// The key-value store through which ranks find each other, with TCPStore's semantics.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "rendezvous/protocol/note.h"
#include "rendezvous/store/store_decoder.h"

namespace ddprun::rdzv {

inline constexpr uint64_t kMaxStoreBytes = uint64_t{8} << 30;

class Store {
 public:
  using ClientId = uint64_t;

  /// `bytes`, then `value` if set. A large value is shared, so a broadcast costs one copy.
  struct Reply {
    ClientId client = 0;
    std::string bytes;
    std::shared_ptr<const std::string> value;
  };

  explicit Store(uint64_t capacity = kMaxStoreBytes) : capacity_(capacity) {}

  /// Adds to `replies`, also for other clients that were waiting. The protocol has no error reply:
  /// if a reason comes back, the client has to be disconnected.
  std::optional<Note> apply(ClientId client, StoreRequest request, Instant now,
                            std::vector<Reply>& replies);

  /// Ends the client's wait, if it has one.
  void forget(ClientId client);

  bool has_waiters() const { return !waits_.empty(); }
  /// When the longest wait began; `kNever` if nobody waits.
  Instant waiting_since() const;
  std::vector<ClientId> waiting_clients() const;

 private:
  using Value = std::shared_ptr<std::string>;
  /// Orders the waiters of a key: by barrier size, or else by arrival.
  using Turn = std::pair<int64_t, ClientId>;
  using Waiters = std::unordered_map<std::string, std::set<Turn>>;

  struct Wait {
    Instant since;
    Turn turn;
    bool barrier = false;
    std::vector<std::string> keys;
    size_t missing = 0;
  };

  bool has_room_for(const StoreRequest& request) const;
  bool present(const std::string& key) const;
  Value find(const std::string& key) const;
  void set(const std::string& key, std::string value, std::vector<Reply>& replies);
  void append(const std::string& key, const std::string& more, std::vector<Reply>& replies);
  bool erase(const std::string& key);
  std::optional<int64_t> add(const std::string& key, int64_t amount, std::vector<Reply>& replies);
  Reply compare_set(ClientId client, std::vector<std::string>& strings,
                    std::vector<Reply>& replies);
  Reply pop(ClientId client, const std::string& key);
  Reply list_keys(ClientId client) const;

  void wait(ClientId client, std::vector<std::string> keys, Instant now,
            std::vector<Reply>& replies);
  void wake(const std::string& key, size_t most, std::vector<Reply>& replies);
  void release_barrier(const std::string& key, int64_t count, std::vector<Reply>& replies);

  uint64_t capacity_;
  uint64_t bytes_ = 0;
  std::unordered_map<std::string, Value> values_;
  std::unordered_map<std::string, std::deque<Value>> queues_;  // none is empty
  std::unordered_map<ClientId, Wait> waits_;
  Waiters key_waiters_;
  Waiters barrier_waiters_;
  int64_t arrivals_ = 0;
};

}  // namespace ddprun::rdzv
