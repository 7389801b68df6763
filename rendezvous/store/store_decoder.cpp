#include "rendezvous/store/store_decoder.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "rendezvous/protocol/wire.h"

namespace ddprun::rdzv {
namespace {

// The fields of each op: k key, v value, 4 and 8 integers of that width, * a count of how often
// the rest follows.
constexpr std::array<std::string_view, 19> kOpFields = {
    "4",  "kv",  "kvv", "k", "k8", "*k", "*k", "", "k",  "kv",
    "*k", "*kv", "",    "4", "kv", "k",  "k",  "", "k8",
};

// A length is only a claim until its bytes arrive.
constexpr uint64_t kMostReservedAhead = 16 << 20;

std::optional<StoreOp> op_without_greeting(uint8_t code, bool torch_1) {
  constexpr uint8_t kTorch1Watch = 7;
  constexpr uint8_t kTorch1Delete = 8;
  if (torch_1 && code == kTorch1Watch) return std::nullopt;
  if (torch_1 && code == kTorch1Delete) return StoreOp::delete_key;
  if (code >= static_cast<uint8_t>(StoreOp::cancel_wait)) return std::nullopt;
  return static_cast<StoreOp>(code + 1);
}

}  // namespace

StoreDecoder::Status StoreDecoder::feed(std::string_view& input) {
  if (failure_ != Status::incomplete) return failure_;
  if (dialect_ == Dialect::undecided) {
    const Status status = choose_dialect(input);
    if (status != Status::ready) return status;
  }
  return decode(input);
}

StoreDecoder::Status StoreDecoder::choose_dialect(std::string_view& input) {
  while (opening_.size() < kStoreGreeting.size()) {
    if (input.empty()) return Status::incomplete;
    if (input.front() != kStoreGreeting[opening_.size()]) {
      // What looked like a greeting was the start of a SET, too short to be complete or wrong.
      dialect_ = Dialect::bare;
      std::string_view held = opening_;
      decode(held);
      return Status::ready;
    }
    opening_ += input.front();
    input.remove_prefix(1);
  }
  dialect_ = Dialect::greeting;
  return Status::ready;
}

StoreDecoder::Status StoreDecoder::decode(std::string_view& input) {
  if (!in_request_) {
    if (input.empty()) return Status::incomplete;
    const auto code = static_cast<uint8_t>(input.front());
    input.remove_prefix(1);
    if (const Status status = begin_request(code); status != Status::ready) return status;
  }
  while (!fields_.empty() || repeats_left_ > 0) {
    if (fields_.empty()) {
      fields_ = repeated_;
      --repeats_left_;
    }
    if (const Status status = read_field(input); status != Status::ready) return status;
  }
  in_request_ = false;
  return Status::ready;
}

StoreDecoder::Status StoreDecoder::begin_request(uint8_t code) {
  std::optional<StoreOp> op;
  if (dialect_ == Dialect::bare) {
    op = op_without_greeting(code, torch_1_);
  } else if (code < kOpFields.size()) {
    op = static_cast<StoreOp>(code);
  }
  if (!op) {
    error_ = {.topic = Topic::unknown_operation, .count = code};
    return failure_ = Status::unknown_op;
  }
  request_ = {.op = *op};
  fields_ = kOpFields[static_cast<size_t>(*op)];
  request_bytes_ = 0;
  in_request_ = true;
  return Status::ready;
}

StoreDecoder::Status StoreDecoder::read_field(std::string_view& input) {
  const char field = fields_.front();
  if (field == 'k' || field == 'v') {
    if (const Status status = read_string(input, field == 'k'); status != Status::ready) {
      return status;
    }
    fields_.remove_prefix(1);
    return Status::ready;
  }
  uint64_t value = 0;
  if (!read_integer(input, field == '4' ? 4 : 8, value)) return Status::incomplete;
  fields_.remove_prefix(1);
  if (field != '*') {
    request_.number = static_cast<int64_t>(value);
  } else if (value > kMaxStoreRequestKeys) {
    return exceed(Topic::too_many_keys, value, kMaxStoreRequestKeys);
  } else {
    repeated_ = std::exchange(fields_, {});
    repeats_left_ = value;
  }
  return Status::ready;
}

StoreDecoder::Status StoreDecoder::read_string(std::string_view& input, bool is_key) {
  if (!in_string_) {
    uint64_t length = 0;
    if (!read_integer(input, 8, length)) return Status::incomplete;
    if (is_key && length > kMaxStoreKeyBytes) {
      return exceed(Topic::key_too_long, length, kMaxStoreKeyBytes);
    }
    if (length > kMaxStoreRequestBytes - request_bytes_) {
      return exceed(Topic::value_too_long, length, kMaxStoreRequestBytes);
    }
    request_bytes_ += length;
    request_.strings.emplace_back();
    string_bytes_left_ = length;
    in_string_ = true;
  }
  std::string& text = request_.strings.back();
  const size_t count = std::min<uint64_t>(string_bytes_left_, input.size());
  if (text.empty() && count > 0) text.reserve(std::min(string_bytes_left_, kMostReservedAhead));
  text.append(input.substr(0, count));
  input.remove_prefix(count);
  string_bytes_left_ -= count;
  in_string_ = string_bytes_left_ > 0;
  return in_string_ ? Status::incomplete : Status::ready;
}

bool StoreDecoder::read_integer(std::string_view& input, size_t width, uint64_t& value) {
  const std::string_view more = input.substr(0, width - integer_.size());
  input.remove_prefix(more.size());
  if (integer_.append(more).size() < width) return false;
  value = from_little_endian(std::exchange(integer_, {}));
  return true;
}

StoreDecoder::Status StoreDecoder::exceed(Topic topic, uint64_t claimed, int64_t limit) {
  error_ = {.topic = topic, .detail = std::to_string(claimed), .count = limit};
  return failure_ = Status::over_limit;
}

}  // namespace ddprun::rdzv
