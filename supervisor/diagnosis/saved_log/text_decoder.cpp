#include "supervisor/diagnosis/saved_log/text_decoder.h"

#include <fmt/format.h>

#include <boost/locale/encoding_utf.hpp>
#include <utility>

#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {

Result<std::string> TextDecoder::decode(std::string_view bytes) {
  constexpr size_t kFirstBytes = 512;
  pending_ += bytes;
  if (!encoding_) {
    // A log that was truncated while in use starts with a hole.
    in_hole_ = in_hole_ || pending_.starts_with(std::string(4, '\0'));
    if (in_hole_) pending_.erase(0, pending_.find_first_not_of('\0'));
    if (pending_.size() < kFirstBytes && !bytes.empty()) return std::string();
    std::string_view text = pending_;
    encoding_ = scan::take(text, "\xff\xfe")   ? Encoding::utf16_little
                : scan::take(text, "\xfe\xff") ? Encoding::utf16_big
                                               : Encoding::utf8;
    if (encoding_ == Encoding::utf8) {
      scan::take(text, "\xef\xbb\xbf");
      if (text.size() >= 4 && !text[0] == !text[2] && !text[1] == !text[3] &&
          !text[0] != !text[1]) {
        return Error{
            fmt::format("it looks like UTF-16 without a byte-order mark; convert it with "
                        "`iconv -f UTF-16{} -t UTF-8`",
                        text[0] ? "LE" : "BE")};
      }
      const std::string_view start = text.substr(0, kFirstBytes);
      const auto controls = std::ranges::count_if(start, [](unsigned char byte) {
        return byte < '\a' || (byte > '\r' && byte < ' ' && byte != '\x1b');
      });
      if (controls > std::ssize(start) / 20 + 1) return Error{"it is binary data, not a log"};
    }
    pending_.erase(0, pending_.size() - text.size());
  }
  if (encoding_ == Encoding::utf8) return std::exchange(pending_, "");

  const size_t high = encoding_ == Encoding::utf16_little ? 1 : 0;
  const auto byte = [&](size_t at) { return static_cast<unsigned char>(pending_[at]); };
  std::u16string units;
  for (size_t i = 0; i + 1 < pending_.size(); i += 2)
    units += static_cast<char16_t>(byte(i + high) << 8 | byte(i + 1 - high));
  // The first half of a surrogate pair waits for the second.
  if (!units.empty() && (units.back() & 0xfc00) == 0xd800) units.pop_back();
  pending_.erase(0, 2 * units.size());
  return boost::locale::conv::utf_to_utf<char>(units);
}

}  // namespace ddprun
