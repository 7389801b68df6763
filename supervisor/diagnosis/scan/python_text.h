// What Python prints when it fails.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "supervisor/diagnosis/model/evidence.h"

namespace ddprun {

/// The first `File "x.py", line 3, in f` in the text, in a traceback's form or faulthandler's.
/// Removes the text up to the end of that frame.
std::optional<PythonFrame> take_frame(std::string_view& text);

/// Where an exception's name starts: "ValueError: text", or a bare name that ends the line.
/// `any_name` also accepts, at the start of the line, a class not named like an exception.
std::optional<size_t> find_exception(std::string_view line, size_t from, bool any_name);

/// "Empty" for "queue.Empty".
std::string_view class_of(std::string_view name);

enum class ExceptionKind {
  clear,    // says what went wrong
  vague,    // usually follows from something else, like EOFError on a worker's pipe
  wrapper,  // reports that another process failed
};
ExceptionKind kind_of_exception(std::string_view text);

/// In the standard library or an installed package.
bool is_library_file(std::string_view path);

/// The innermost frame outside libraries, else the innermost.
const PythonFrame* user_frame(const std::vector<PythonFrame>& innermost_first);

/// "train.py:88".
std::string format_place(const PythonFrame& frame);

/// "train.py:88 in step".
std::string format_frame(const PythonFrame& frame);

}  // namespace ddprun
