// From the bytes of a saved or pasted log to clean lines.
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace ddprun {

/// Takes UTF-8 in pieces of any size. Ends a line at LF, CR or a JSON-style `\n`, drops
/// colour codes, and hands over a longer line than kMaxLineBytes in parts.
class LineSplitter {
 public:
  static constexpr size_t kMaxLineBytes = 8192;

  /// `continued` marks the later parts of a long line.
  using Sink = std::function<void(std::string_view line, bool continued)>;

  explicit LineSplitter(Sink sink) : sink_(std::move(sink)) {}

  void feed(std::string_view text);
  void finish();

 private:
  void end_line(bool complete);

  Sink sink_;
  std::string line_;
  bool continued_ = false;
};

}  // namespace ddprun
