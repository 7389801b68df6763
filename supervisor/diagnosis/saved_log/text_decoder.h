// From the bytes of a saved file to UTF-8.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "supervisor/base/result.h"

namespace ddprun {

/// UTF-16 if a byte-order mark says so, and UTF-8 otherwise.
class TextDecoder {
 public:
  /// Takes the next piece, of any size; an empty one marks the end. The mark is left out. Refuses
  /// what is no text.
  Result<std::string> decode(std::string_view bytes);

 private:
  enum class Encoding { utf8, utf16_little, utf16_big };

  std::optional<Encoding> encoding_;
  std::string pending_;
  bool in_hole_ = false;
};

}  // namespace ddprun
