// The finer kind of a cause, which chooses the advice.
#include <algorithm>
#include <charconv>

#include "supervisor/diagnosis/blame/diagnosis.h"
#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

/// The "1.5 GiB" that ends just before one of the marks.
std::optional<double> bytes_before(std::string_view text,
                                   std::initializer_list<std::string_view> marks) {
  constexpr std::string_view kUnits[] = {"bytes", "KiB", "MiB", "GiB"};
  for (const std::string_view mark : marks) {
    const auto before = words(text.substr(0, text.find(mark)));
    if (!contains(text, mark) || before.size() < 2) continue;
    const std::string_view number = before[before.size() - 2];
    const auto* unit = std::ranges::find(kUnits, before.back());
    double value = 0;
    if (unit != std::end(kUnits) &&
        std::from_chars(number.data(), number.data() + number.size(), value).ec == std::errc())
      return value * static_cast<double>(uint64_t{1} << 10 * (unit - kUnits));
  }
  return std::nullopt;
}

/// Who has the GPU's memory, by the figures in PyTorch's message, old or new. Empty without them.
std::string_view holder_of_gpu_memory(std::string_view message) {
  constexpr double kOwnOverheadBytes = 3.0 * (1 << 30);  // the context, kernels and NCCL's buffers
  const auto wanted = bytes_before(message, {". GPU ", " (GPU ", " (NPU "});
  const auto total = bytes_before(message, {" of which", " total capacity;"});
  const auto free = bytes_before(message, {" is free", " free;"});
  const auto used = bytes_before(message, {" is allocated by PyTorch", " already allocated"});
  if (!wanted || !total || !free || !used) return "";
  const double cached =
      bytes_before(message, {" is reserved by PyTorch but"})
          .value_or(bytes_before(message, {" reserved in total"}).value_or(*used) - *used);
  const double own = bytes_before(scan::after(message, "this process has"), {" memory in use"})
                         .value_or(*used + cached + kOwnOverheadBytes);
  if (*wanted < *total && *total - *free - own > *total / 5) return "held-by-others";
  return cached > *wanted && cached > *total / 10 ? "fragmented" : "too-large";
}

/// An error that the same code raises on any machine. One about GPUs may be the machine's.
bool is_bug(std::string_view message) {
  return scan::is_one_of(
             message.substr(0, message.find(':')),
             {"TypeError", "ValueError", "KeyError", "IndexError", "AttributeError", "NameError",
              "UnboundLocalError", "SyntaxError", "IndentationError", "NotImplementedError"}) &&
         !scan::mentions_any(message, {"cuda", "gpu", "device", "nan ", " nan"});
}

bool fits(const Detail& detail, const Clue& clue) {
  const std::string message = scan::lower_case(clue.message());
  const auto is_said = [&](std::string_view text) {
    return contains(message, scan::lower_case(text));
  };
  const auto is_in_traceback = [&](std::string_view text) {
    return clue.traceback && std::ranges::any_of(clue.traceback->lines,
                                                 [&](auto& line) { return contains(line, text); });
  };
  if (detail.when.empty() && detail.within.empty()) return false;
  return (detail.when.empty() || std::ranges::any_of(detail.when, is_said)) &&
         (detail.within.empty() || std::ranges::any_of(detail.within, is_in_traceback));
}

}  // namespace

const Detail* find_detail(const Cause& cause, const Clue& clue) {
  std::string_view named;
  if (cause.id == cause_id::kCudaOom) named = holder_of_gpu_memory(clue.message());
  if (cause.id == cause_id::kPythonException && is_bug(clue.message())) named = "bug";
  // Python names the first part of a dotted path that it cannot find.
  const std::string_view module = scan::after(clue.quote, "No module named '");
  if (contains(module.substr(0, module.find('\'')), ".")) named = "module-version";
  const auto found = std::ranges::find_if(cause.details, [&](const Detail& detail) {
    return detail.name == named || fits(detail, clue);
  });
  return found == cause.details.end() ? nullptr : &*found;
}

}  // namespace ddprun
