#include "supervisor/diagnosis/saved_log/encoding.h"

#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

/// Characters outside the basic plane become U+FFFD.
void append_utf8(std::string& text, unsigned unit) {
  if (unit >= 0xd800 && unit < 0xdc00) return;
  if (unit >= 0xdc00 && unit < 0xe000) unit = 0xfffd;
  if (unit < 0x80) {
    text += static_cast<char>(unit);
    return;
  }
  if (unit < 0x800) {
    text += static_cast<char>(0xc0 | unit >> 6);
  } else {
    text += static_cast<char>(0xe0 | unit >> 12);
    text += static_cast<char>(0x80 | (unit >> 6 & 0x3f));
  }
  text += static_cast<char>(0x80 | (unit & 0x3f));
}

}  // namespace

Encoding take_encoding(std::string_view& bytes) {
  const std::string_view start = bytes.substr(0, kSniffedBytes);
  size_t even_zeros = 0;
  size_t odd_zeros = 0;
  for (size_t i = 0; i < start.size(); ++i) {
    if (start[i] == 0) ++(i % 2 == 0 ? even_zeros : odd_zeros);
  }
  const size_t many = start.size() / 4;
  if (scan::take(bytes, "\xff\xfe") || (odd_zeros > many && even_zeros < odd_zeros / 8))
    return Encoding::utf16_little;
  if (scan::take(bytes, "\xfe\xff") || (even_zeros > many && odd_zeros < even_zeros / 8))
    return Encoding::utf16_big;
  scan::take(bytes, "\xef\xbb\xbf");
  return Encoding::utf8;
}

std::string from_utf16(std::string_view bytes, Encoding encoding) {
  const size_t high = encoding == Encoding::utf16_little ? 1 : 0;
  std::string text;
  for (size_t i = 0; i + 1 < bytes.size(); i += 2) {
    append_utf8(text, static_cast<unsigned char>(bytes[i + high]) << 8 |
                          static_cast<unsigned char>(bytes[i + 1 - high]));
  }
  return text;
}

std::string to_utf8(std::string_view bytes) {
  const Encoding encoding = take_encoding(bytes);
  return encoding == Encoding::utf8 ? std::string(bytes) : from_utf16(bytes, encoding);
}

}  // namespace ddprun
