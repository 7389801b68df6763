#include "rendezvous/store/store.h"

#include <algorithm>
#include <charconv>
#include <limits>

#include "rendezvous/protocol/wire.h"

namespace ddprun::rdzv {
namespace {

constexpr char kPresent = 0;
constexpr char kAbsent = 1;
constexpr char kWaitCancelled = 1;
constexpr uint64_t kEntryOverhead = 128;  // so that empty keys count against the capacity too
constexpr size_t kEveryWaiter = std::numeric_limits<size_t>::max();

Store::Reply value_reply(Store::ClientId client, std::shared_ptr<const std::string> value) {
  const size_t size = value ? value->size() : 0;
  return {client, little_endian(size), std::move(value)};
}

uint64_t entry_cost(const std::string& key, const std::string& value) {
  return key.size() + value.size() + kEntryOverhead;
}

}  // namespace

std::optional<Note> Store::apply(ClientId client, StoreRequest request, Instant now,
                                 std::vector<Reply>& replies) {
  // A waiting client sends nothing until it gives up, which torch 1.x does without a word.
  forget(client);
  if (!has_room_for(request)) {
    return Note{.topic = Topic::store_full, .count = static_cast<int64_t>(capacity_)};
  }
  auto& strings = request.strings;
  const auto answer = [&](std::string bytes) { replies.push_back({client, std::move(bytes)}); };
  switch (request.op) {
    case StoreOp::validate:
      break;
    case StoreOp::ping:
      answer(little_endian(request.number, 4));
      break;
    case StoreOp::set:
    case StoreOp::multi_set:
      for (size_t i = 0; i < strings.size(); i += 2) {
        set(strings[i], std::move(strings[i + 1]), replies);
      }
      break;
    case StoreOp::compare_set:
      replies.push_back(compare_set(client, strings, replies));
      break;
    case StoreOp::get:
    case StoreOp::multi_get:
      for (const auto& key : strings) replies.push_back(value_reply(client, find(key)));
      break;
    case StoreOp::add:
    case StoreOp::barrier: {
      const bool barrier = request.op == StoreOp::barrier;
      const auto total = add(strings[0], barrier ? 1 : request.number, replies);
      if (!total) return Note{Topic::not_a_number};
      if (!barrier) {
        answer(little_endian(*total));
      } else if (*total >= request.number) {
        answer({kPresent});
      } else {
        const Turn turn{request.number, client};
        barrier_waiters_[strings[0]].insert(turn);
        waits_[client] = {.since = now, .turn = turn, .barrier = true, .keys = std::move(strings)};
      }
      break;
    }
    case StoreOp::check: {
      const bool all = std::ranges::all_of(strings, [&](const auto& key) { return present(key); });
      answer({all ? kPresent : kAbsent});
      break;
    }
    case StoreOp::wait:
      wait(client, std::move(strings), now, replies);
      break;
    case StoreOp::cancel_wait:
      answer({kWaitCancelled});
      break;
    case StoreOp::count_keys:
      answer(little_endian(values_.size()));
      break;
    case StoreOp::delete_key:
      answer(little_endian(erase(strings[0]) ? 1 : 0));
      break;
    case StoreOp::append:
      append(strings[0], strings[1], replies);
      break;
    case StoreOp::queue_push:
      bytes_ += entry_cost(strings[0], strings[1]);
      queues_[strings[0]].push_back(std::make_shared<std::string>(std::move(strings[1])));
      // A client that is woken and then finds the queue empty raises an error.
      wake(strings[0], 1, replies);
      break;
    case StoreOp::queue_pop:
      replies.push_back(pop(client, strings[0]));
      break;
    case StoreOp::queue_length: {
      const auto queue = queues_.find(strings[0]);
      answer(little_endian(queue == queues_.end() ? 0 : queue->second.size()));
      break;
    }
    case StoreOp::list_keys:
      replies.push_back(list_keys(client));
      break;
  }
  return std::nullopt;
}

bool Store::has_room_for(const StoreRequest& request) const {
  constexpr StoreOp kWrites[] = {StoreOp::set,       StoreOp::multi_set, StoreOp::compare_set,
                                 StoreOp::add,       StoreOp::barrier,   StoreOp::append,
                                 StoreOp::queue_push};
  if (std::ranges::find(kWrites, request.op) == std::end(kWrites)) return true;
  uint64_t needed = 0;
  for (const auto& text : request.strings) needed += text.size() + kEntryOverhead;
  return bytes_ + needed <= capacity_;
}

bool Store::present(const std::string& key) const {
  return values_.contains(key) || queues_.contains(key);
}

Store::Value Store::find(const std::string& key) const {
  const auto found = values_.find(key);
  return found == values_.end() ? nullptr : found->second;
}

void Store::set(const std::string& key, std::string value, std::vector<Reply>& replies) {
  Value& slot = values_[key];
  if (slot) bytes_ -= entry_cost(key, *slot);
  bytes_ += entry_cost(key, value);
  slot = std::make_shared<std::string>(std::move(value));
  wake(key, kEveryWaiter, replies);
}

void Store::append(const std::string& key, const std::string& more, std::vector<Reply>& replies) {
  const auto found = values_.find(key);
  if (found == values_.end()) return set(key, more, replies);
  Value& slot = found->second;
  // A reply on its way must keep the length it announced.
  if (slot.use_count() > 1) slot = std::make_shared<std::string>(*slot);
  *slot += more;
  bytes_ += more.size();
}

bool Store::erase(const std::string& key) {
  const auto found = values_.find(key);
  if (found == values_.end()) return false;
  bytes_ -= entry_cost(key, *found->second);
  values_.erase(found);
  return true;
}

std::optional<int64_t> Store::add(const std::string& key, int64_t amount,
                                  std::vector<Reply>& replies) {
  int64_t before = 0;
  if (const Value value = find(key)) {
    // As lenient as the stoll that torch uses.
    const size_t first = std::min(value->find_first_not_of(" \t\n+"), value->size());
    const char* end = value->data() + value->size();
    if (std::from_chars(value->data() + first, end, before).ec != std::errc()) return std::nullopt;
  }
  const auto total =
      static_cast<int64_t>(static_cast<uint64_t>(before) + static_cast<uint64_t>(amount));
  set(key, std::to_string(total), replies);
  release_barrier(key, total, replies);
  return total;
}

Store::Reply Store::compare_set(ClientId client, std::vector<std::string>& strings,
                                std::vector<Reply>& replies) {
  const std::string& key = strings[0];
  std::string& expected = strings[1];
  const Value current = find(key);
  if (current ? *current == expected : expected.empty()) {
    set(key, std::move(strings[2]), replies);
    return value_reply(client, find(key));
  }
  if (current) return value_reply(client, current);
  // NOLINTNEXTLINE(performance-move-const-arg): make_shared does move it
  return value_reply(client, std::make_shared<std::string>(std::move(expected)));
}

Store::Reply Store::pop(ClientId client, const std::string& key) {
  const auto found = queues_.find(key);
  if (found == queues_.end()) return {client, little_endian(0)};
  auto& queue = found->second;
  bytes_ -= entry_cost(key, *queue.front());
  Reply reply = value_reply(client, std::move(queue.front()));
  reply.bytes.insert(0, little_endian(queue.size()));
  queue.pop_front();
  if (queue.empty()) queues_.erase(found);
  return reply;
}

Store::Reply Store::list_keys(ClientId client) const {
  Reply reply{client, little_endian(values_.size())};
  for (const auto& [key, value] : values_) reply.bytes += little_endian(key.size()) + key;
  return reply;
}

void Store::wait(ClientId client, std::vector<std::string> keys, Instant now,
                 std::vector<Reply>& replies) {
  std::erase_if(keys, [&](const auto& key) { return present(key); });
  if (keys.empty()) return replies.push_back({client, {kPresent}});
  Wait wait{.since = now, .turn = {++arrivals_, client}};
  for (const auto& key : keys) wait.missing += key_waiters_[key].insert(wait.turn).second ? 1 : 0;
  wait.keys = std::move(keys);
  waits_[client] = std::move(wait);
}

void Store::wake(const std::string& key, size_t most, std::vector<Reply>& replies) {
  const auto found = key_waiters_.find(key);
  if (found == key_waiters_.end()) return;
  auto& turns = found->second;
  while (most > 0 && !turns.empty()) {
    const ClientId client = turns.extract(turns.begin()).value().second;
    if (--waits_.at(client).missing > 0) continue;
    waits_.erase(client);
    replies.push_back({client, {kPresent}});
    --most;
  }
  if (turns.empty()) key_waiters_.erase(found);
}

void Store::release_barrier(const std::string& key, int64_t count, std::vector<Reply>& replies) {
  const auto found = barrier_waiters_.find(key);
  if (found == barrier_waiters_.end()) return;
  auto& turns = found->second;
  while (!turns.empty() && turns.begin()->first <= count) {
    const ClientId client = turns.extract(turns.begin()).value().second;
    waits_.erase(client);
    replies.push_back({client, {kPresent}});
  }
  if (turns.empty()) barrier_waiters_.erase(found);
}

void Store::forget(ClientId client) {
  const auto wait = waits_.find(client);
  if (wait == waits_.end()) return;
  Waiters& waiters = wait->second.barrier ? barrier_waiters_ : key_waiters_;
  for (const auto& key : wait->second.keys) {
    const auto found = waiters.find(key);
    if (found == waiters.end()) continue;
    found->second.erase(wait->second.turn);
    if (found->second.empty()) waiters.erase(found);
  }
  waits_.erase(wait);
}

Instant Store::waiting_since() const {
  Instant oldest = kNever;
  for (const auto& [client, wait] : waits_) oldest = std::min(oldest, wait.since);
  return oldest;
}

std::vector<Store::ClientId> Store::waiting_clients() const {
  std::vector<ClientId> clients;
  for (const auto& [client, wait] : waits_) clients.push_back(client);
  return clients;
}

}  // namespace ddprun::rdzv
