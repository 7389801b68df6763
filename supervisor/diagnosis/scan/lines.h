// From the bytes of a saved or pasted log to clean lines.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "supervisor/diagnosis/saved_log/encoding.h"

namespace ddprun {

/// Takes UTF-8 or UTF-16 in pieces of any size. Ends a line at LF, CR or a JSON-style `\n`, drops
/// colour codes, and hands over a longer line than kMaxLineBytes in parts.
class LineSplitter {
 public:
  static constexpr size_t kMaxLineBytes = 8192;

  /// `continued` marks the later parts of a long line.
  using Sink = std::function<void(std::string_view line, bool continued)>;

  explicit LineSplitter(Sink sink) : sink_(std::move(sink)) {}

  void feed(std::string_view bytes);
  void finish();

  /// Whether the first bytes were no text in a known encoding.
  bool looks_binary() const { return binary_; }

 private:
  void decide_encoding();
  void decode(std::string_view bytes);
  void split(std::string_view text);
  void end_line(bool complete);

  Sink sink_;
  Encoding encoding_ = Encoding::undecided;
  bool binary_ = false;
  std::string undecoded_;
  std::string line_;
  bool continued_ = false;
};

}  // namespace ddprun
