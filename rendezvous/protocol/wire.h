// Messages as bytes. A frame is a 32-bit little-endian length, a tag and the message's fields.
#pragma once

#include <boost/endian/conversion.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "rendezvous/protocol/protocol.h"

namespace ddprun::rdzv {

inline constexpr uint8_t kProtocolVersion = 2;

/// A launcher's first bytes: a TCPStore greeting and a PING whose number is too large to be the
/// pid that torch sends. PyTorch's own store echoes the number, which gives torchrun away.
inline constexpr std::string_view kLauncherKnock{
    "\x00\xCE\xF7\x85\x3C\x0D"
    "DDPR",
    10};

inline constexpr size_t kFrameHeaderBytes = 4;

/// The low `width` bytes, as both our protocol and PyTorch's store write integers.
inline std::string little_endian(uint64_t value, size_t width = 8) {
  boost::endian::native_to_little_inplace(value);
  return {reinterpret_cast<const char*>(&value), width};
}

inline uint64_t from_little_endian(std::string_view bytes) {
  uint64_t value = 0;
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  return boost::endian::little_to_native(value);
}

std::string encode_frame(const Message& message);
/// From the first `kFrameHeaderBytes` of a frame, the size of the rest.
size_t frame_body_size(std::string_view header);
/// Unset for anything malformed or beyond a limit.
std::optional<Message> decode_frame_body(std::string_view body);

std::string encode_record(const JobRecord& record);
std::optional<JobRecord> decode_record(std::string_view bytes);

}  // namespace ddprun::rdzv
