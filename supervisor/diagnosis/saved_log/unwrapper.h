// Undoes what a log collector, a notebook or a narrow terminal did to a log's lines.
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace ddprun {

/// Takes the text out of JSON records and notebook outputs, and joins lines that were broken at a
/// fixed width. How the text is cut into pieces makes no difference.
class Unwrapper {
 public:
  explicit Unwrapper(std::function<void(std::string_view)> sink) : sink_(std::move(sink)) {}

  void feed(std::string_view text);
  void finish();

 private:
  void flush(size_t bytes);
  void append_unquoted(std::string& text, std::string_view line);
  std::string join_wrapped(std::string_view text);

  std::function<void(std::string_view)> sink_;
  std::string block_;
  enum class Cell { none, source, output } cell_ = Cell::none;
  size_t width_ = 0;  // of the longest line so far
};

}  // namespace ddprun
