// The encodings in which logs are saved.
#pragma once

#include <string>
#include <string_view>

namespace ddprun {

enum class Encoding { undecided, utf8, utf16_little, utf16_big };

/// How much of a text's start shows its encoding.
inline constexpr size_t kSniffedBytes = 512;

/// Removes the byte order mark. UTF-16 without one shows by the zeros in its ASCII.
Encoding take_encoding(std::string_view& bytes);

/// An odd byte at the end is left out.
std::string from_utf16(std::string_view bytes, Encoding encoding);

/// A whole text, without its byte order mark.
std::string to_utf8(std::string_view bytes);

}  // namespace ddprun
