#include "supervisor/diagnosis/scan/python_text.h"

#include <fmt/format.h>

#include <algorithm>

#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

constexpr size_t kMaxPathBytes = 512;
constexpr size_t kKeptPathBytes = 160;
constexpr size_t kMaxNameBytes = 120;

bool is_name_character(char c) { return scan::is_word(c) || c == '.'; }

bool is_named_like_exception(std::string_view name) {
  const std::string_view last = class_of(name);
  // NCCL's result codes, such as ncclSystemError, are details of the exception before them.
  if (last.empty() || scan::is_lower(last[0]) || scan::is_one_of(name, {"Error", "FatalError"})) {
    return false;
  }
  return last.ends_with("Error") || last.ends_with("Exception") ||
         scan::is_one_of(last, {"KeyboardInterrupt", "StopIteration", "EnforceNotMet",
                                "ExceptionGroup", "BrokenProcessPool"});
}

/// Whether the command in a CalledProcessError could be a launcher's, and no tool such as git.
bool may_have_run_ranks(std::string_view error) {
  std::string_view command = scan::after(error, "Command '");
  if (command.empty()) return true;
  // Of a list only the program counts; a shell's line may have variables or `cd` in front.
  if (command.starts_with('[')) command = command.substr(0, command.find(','));
  for (; !command.empty(); command = scan::after(command, " ")) {
    std::string_view word = scan::file_name(command.substr(0, command.find(' ')));
    while (scan::take(word, "[") || scan::take(word, "'")) continue;
    word = scan::leading(word, is_name_character);
    if (word.starts_with("python") || word.ends_with(".py") || word.ends_with(".sh") ||
        scan::is_one_of(word, {"torchrun", "ddprun", "deepspeed", "accelerate", "horovodrun",
                               "mpirun", "mpiexec", "srun", "ssh", "pdsh", "bash", "sh"})) {
      return true;
    }
  }
  return false;
}

}  // namespace

std::string_view class_of(std::string_view name) { return name.substr(name.rfind('.') + 1); }

std::optional<PythonFrame> take_frame(std::string_view& text) {
  while (!(text = scan::after(text, "File ")).empty()) {
    const size_t end = text.substr(0, kMaxPathBytes).find(", line ");
    if (end == scan::kNowhere) continue;
    // The quotes may have been escaped, or turned into curly ones.
    std::string_view path = text.substr(0, end);
    for (const std::string_view quote : {"\\\"", "\"", "“", "”"}) {
      scan::take(path, quote);
      if (path.ends_with(quote)) path.remove_suffix(quote.size());
    }
    if (path.size() == end) continue;
    text.remove_prefix(end + std::string_view(", line ").size());
    PythonFrame frame{.line = scan::take_number(text).value_or(0)};
    frame.file = path.substr(path.size() - std::min(path.size(), kKeptPathBytes));
    scan::take(text, ",");
    if (scan::take(text, " in ")) {
      frame.function = scan::leading(text.substr(0, kMaxNameBytes), [](char c) {
        return is_name_character(c) || c == '<' || c == '>' ||
               static_cast<unsigned char>(c) >= 0x80;
      });
      text.remove_prefix(frame.function.size());
    }
    return frame;
  }
  return std::nullopt;
}

std::optional<size_t> find_exception(std::string_view line, size_t from, bool any_name) {
  if (any_name && from == 0) {
    const std::string_view name = scan::leading(line.substr(0, kMaxNameBytes), is_name_character);
    const std::string_view last = class_of(name);
    const std::string_view rest = line.substr(name.size());
    const bool is_class = last.size() > 1 && (scan::is_upper(last[0]) || last.ends_with("error")) &&
                          std::any_of(last.begin(), last.end(), scan::is_lower) &&
                          !last.ends_with("Warning") && name != "Message";
    if (is_class && (rest.empty() || rest == ":" || rest.starts_with(": "))) return 0;
  }
  for (size_t end = from; end < line.size();) {
    end = std::min(line.find(':', end + 1), line.size());
    size_t begin = end;
    while (begin > from && end - begin < kMaxNameBytes && is_name_character(line[begin - 1]))
      --begin;
    if (line.substr(end).starts_with("::") || (begin > 1 && line.substr(begin - 2, 2) == "::"))
      continue;
    const bool bare_in_prose =
        end == line.size() && begin > 0 && !contains(line.substr(begin), ".");
    if (!bare_in_prose && is_named_like_exception(line.substr(begin, end - begin))) return begin;
  }
  return std::nullopt;
}

ExceptionKind kind_of_exception(std::string_view text) {
  const std::string_view name = class_of(scan::leading(text, is_name_character));
  if (scan::is_one_of(name,
                      {"ChildFailedError", "ProcessRaisedException", "ProcessExitedException",
                       "SignalException", "SystemExit", "ExceptionGroup", "BaseExceptionGroup"}) ||
      (name == "CalledProcessError" && may_have_run_ranks(text)) ||
      scan::is_one_of(trim(text), {"Exception:", "Exception"}) ||
      contains(text, "terminated with exit code")) {
    return ExceptionKind::wrapper;
  }
  const bool vague =
      scan::is_one_of(name, {"EOFError", "BrokenPipeError", "ConnectionResetError", "Empty",
                             "ConnectionRefusedError", "StopIteration", "DistBackendError",
                             "DistNetworkError", "DistStoreError"}) &&
      !contains(text, "Ran out of input");
  if (vague || text.ends_with("No such file or directory") ||
      contains_any(text, {"exited unexpectedly", "in DataLoader worker process",
                          "Pin memory thread", "NCCL error", "NCCL Error"})) {
    return ExceptionKind::vague;
  }
  return ExceptionKind::clear;
}

bool is_library_file(std::string_view path) {
  return path.starts_with("<frozen") ||
         contains_any(path, {"site-packages", "dist-packages", "/lib/python", "/lib64/python",
                             "\\lib\\", "\\Lib\\"});
}

const PythonFrame* user_frame(const std::vector<PythonFrame>& innermost_first) {
  for (const PythonFrame& frame : innermost_first) {
    if (!is_library_file(frame.file) && frame.file != "<string>") return &frame;
  }
  return innermost_first.empty() ? nullptr : &innermost_first.front();
}

std::string format_place(const PythonFrame& frame) {
  return fmt::format("{}:{}", scan::file_name(frame.file), frame.line);
}

std::string format_frame(const PythonFrame& frame) {
  return format_place(frame) + (frame.function.empty() ? "" : " in " + frame.function);
}

}  // namespace ddprun
