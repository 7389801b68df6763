// Requests of PyTorch's TCPStore protocol. A request has no overall length, so after one bad byte
// nothing more can be read from that client.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "rendezvous/protocol/note.h"

namespace ddprun::rdzv {

// torch's own server stops at 8 KiB keys, 8 MiB values and 131,072 keys.
inline constexpr uint64_t kMaxStoreKeyBytes = 64 << 10;
inline constexpr uint64_t kMaxStoreRequestBytes = 1 << 30;
inline constexpr uint64_t kMaxStoreRequestKeys = 1 << 20;

/// What clients send first since torch 2.2: VALIDATE and its magic number.
inline constexpr std::string_view kStoreGreeting{"\x00\xCE\xF7\x85\x3C", 5};

/// Numbered as clients that greet number them.
enum class StoreOp : uint8_t {
  validate,
  set,
  compare_set,
  get,
  add,
  check,
  wait,
  count_keys,
  delete_key,
  append,
  multi_get,
  multi_set,
  cancel_wait,
  ping,
  queue_push,
  queue_pop,
  queue_length,
  list_keys,
  barrier,
};

struct StoreRequest {
  StoreOp op = StoreOp::validate;
  std::vector<std::string> strings;  // keys and values, in the order sent
  int64_t number = 0;
};

/// Decodes one client's bytes, however they are cut up.
class StoreDecoder {
 public:
  enum class Status { incomplete, ready, unknown_op, over_limit };

  /// Nothing on the wire tells torch 1.x from 2.1, and they disagree on ops 7 and 8.
  explicit StoreDecoder(bool torch_1) : torch_1_(torch_1) {}

  /// Consumes `input` up to the end of one request. The two errors are final.
  Status feed(std::string_view& input);
  /// The request that `feed` called ready.
  StoreRequest take() { return std::move(request_); }
  /// What was wrong, after an error.
  const Note& error() const { return error_; }

 private:
  enum class Dialect { undecided, greeting, bare };

  Status decode(std::string_view& input);
  Status choose_dialect(std::string_view& input);
  Status begin_request(uint8_t code);
  Status read_field(std::string_view& input);
  Status read_string(std::string_view& input, bool is_key);
  bool read_integer(std::string_view& input, size_t width, uint64_t& value);
  Status exceed(Topic topic, uint64_t claimed, int64_t limit);

  bool torch_1_;
  Dialect dialect_ = Dialect::undecided;
  std::string opening_;  // the first bytes, while they may still be a greeting
  Status failure_ = Status::incomplete;
  Note error_;

  StoreRequest request_;
  bool in_request_ = false;
  std::string_view fields_;    // still to read
  std::string_view repeated_;  // the fields of one list entry
  uint64_t repeats_left_ = 0;
  uint64_t request_bytes_ = 0;
  bool in_string_ = false;
  uint64_t string_bytes_left_ = 0;
  std::string integer_;  // its bytes so far
};

}  // namespace ddprun::rdzv
