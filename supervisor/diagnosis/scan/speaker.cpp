#include "supervisor/diagnosis/scan/speaker.h"

#include <algorithm>

#include "supervisor/diagnosis/scan/python_text.h"
#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

/// Where newlines were lost, text further away than this belongs to another message.
constexpr size_t kReach = 240;

/// What PyTorch, CUDA, NCCL and Gloo put before a message. A cause lists any others itself.
bool has_prefix_of(const Cause& cause, std::string_view text) {
  return contains_any(text, {".cpp:",
                             ".cc:",
                             ".cu:",
                             ".cuh:",
                             ".h:",
                             ".hpp:",
                             ".c:",
                             "what():",
                             "NCCL ",
                             "gloo/",
                             "[c10d]",
                             "HAMI-core",
                             "watchdog thread",
                             "CUDA error",
                             "CUDA Error",
                             "Cuda failure",
                             "cuda runtime error",
                             "CUDA initialization",
                             "cudaGetDeviceCount",
                             "HIP error",
                             "HIP failure",
                             "Triton Error [CUDA]:"}) ||
         std::ranges::any_of(cause.printed_by, [&](auto mark) { return contains(text, mark); });
}

/// "[ 812.345678] " or "[Mon Jan  1 10:00:00 2025] ".
bool starts_like_dmesg(std::string_view line) {
  if (!scan::take(line, "[") || !contains(line, "] ")) return false;
  const std::string_view stamp = line.substr(0, line.find("] "));
  return (contains(stamp, ".") && stamp.find_first_not_of(" .0123456789") == scan::kNowhere) ||
         (stamp.size() == std::string_view("Mon Jan  1 10:00:00 2025").size() && stamp[13] == ':');
}

/// The scanner starts a phrase such as "[Errno 12]" after its bracket.
bool is_blank(std::string_view lead) { return lead.empty() || lead == "["; }

/// The text up to a quote that is still open at its end.
std::string_view before_open_quote(std::string_view text) {
  for (size_t at = 0; (at = text.find_first_of("'\"", at)) != scan::kNowhere; ++at) {
    if (at > 0 && scan::is_word(text[at - 1]) && text[at] == '\'') continue;  // as in "can't"
    const size_t close = text.find(text[at], at + 1);
    if (close == scan::kNowhere) return text.substr(0, at);
    at = close;
  }
  return text;
}

/// The scanner ignores spaces and case, so it also finds "cuda_out_of_memory" and `'Rank'`.
bool is_misspelled(const Sighting& seen) {
  const bool is_identifier = contains(seen.phrase, " ") && !contains(seen.matched, " ") &&
                             seen.matched.find_first_of("_-./") != scan::kNowhere &&
                             seen.phrase.find_first_of("_-./*#") == scan::kNowhere;
  const bool is_other_key = seen.phrase.ends_with('\'') &&
                            scan::is_upper(seen.phrase[seen.phrase.size() - 2]) &&
                            scan::is_lower(seen.matched.back());
  return is_identifier || is_other_key;
}

/// Python's own errors, whose messages are mostly made of the program's data.
bool is_ordinary_error(std::string_view name) {
  return scan::is_one_of(name, {"ValueError",
                                "TypeError",
                                "KeyError",
                                "IndexError",
                                "AttributeError",
                                "NameError",
                                "AssertionError",
                                "NotImplementedError",
                                "SyntaxError",
                                "ImportError",
                                "ModuleNotFoundError",
                                "OSError",
                                "FileNotFoundError",
                                "FileExistsError",
                                "PermissionError",
                                "TimeoutError",
                                "ConnectionError",
                                "ConnectionResetError",
                                "ConnectionRefusedError",
                                "BrokenPipeError",
                                "UnicodeDecodeError",
                                "JSONDecodeError"});
}

}  // namespace

Speaker speaker_on_line(const Sighting& seen) {
  if (is_misspelled(seen)) return Speaker::data;
  const std::string_view lead =
      trim(seen.lead.substr(seen.lead.size() - std::min(seen.lead.size(), kReach)));
  if (is_blank(lead))
    return has_prefix_of(seen.cause, seen.matched) ? Speaker::library : Speaker::unnamed;
  const bool is_kernels =
      std::ranges::count(seen.cause.printed_by, "kernel: ") > 0 && starts_like_dmesg(seen.lead);
  return is_kernels || has_prefix_of(seen.cause, before_open_quote(lead)) ? Speaker::library
                                                                          : Speaker::anyone;
}

Speaker speaker_in_exception(const Sighting& seen, const std::vector<PythonFrame>& frames) {
  const Cause& cause = seen.cause;
  const auto is_its_frame = [&](const PythonFrame& frame) {
    return std::ranges::any_of(cause.raised_in,
                               [&](auto file) { return contains(frame.file, file); });
  };
  if (is_misspelled(seen) ||
      (!cause.raised_in.empty() && !frames.empty() && std::ranges::none_of(frames, is_its_frame)))
    return Speaker::data;
  const size_t colon = seen.lead.find(':');
  const bool in_name = colon == scan::kNowhere;
  if (in_name && (seen.lead.empty() || seen.lead.ends_with('.'))) return Speaker::library;

  // A phrase such as "Error: CUDA error" starts in the middle of the name.
  const std::string name =
      in_name ? std::string(seen.lead).append(scan::leading(seen.matched, scan::is_word))
              : std::string(seen.lead.substr(0, colon));
  const std::string_view lead = in_name ? "" : trim(seen.lead.substr(colon + 1));
  const std::string_view unquoted = before_open_quote(lead);
  const bool is_quoted = unquoted.size() < lead.size();
  const bool has_prefix = has_prefix_of(cause, unquoted);
  const std::string_view type = class_of(name);
  const bool is_its_type = std::ranges::count(cause.raised_as, type) > 0;
  if (is_ordinary_error(type) && (!is_its_type || is_quoted)) {
    return lead.size() > kReach || (has_prefix && !is_quoted) ? Speaker::anyone : Speaker::data;
  }
  const bool is_torchs =
      name.starts_with("torch.") || type.starts_with("Dist") || type == "OutOfMemoryError";
  if (has_prefix || (is_torchs && !is_quoted)) return Speaker::library;
  if (!is_blank(lead)) return Speaker::anyone;
  return is_its_type || (type == "RuntimeError" && !in_name) ? Speaker::library : Speaker::unnamed;
}

}  // namespace ddprun
