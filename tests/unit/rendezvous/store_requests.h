// TCPStore requests as a client would write them.
#pragma once

#include <cstdint>
#include <string>

#include "rendezvous/store/store_decoder.h"

namespace ddprun::rdzv::requests {

inline std::string u64(uint64_t value) {
  std::string bytes;
  for (int i = 0; i < 8; ++i) bytes += static_cast<char>(value >> (8 * i));
  return bytes;
}
inline std::string text(const std::string& bytes) { return u64(bytes.size()) + bytes; }
inline std::string op(StoreOp op) { return {static_cast<char>(op)}; }
inline std::string greeting() { return std::string(kStoreGreeting); }

}  // namespace ddprun::rdzv::requests
