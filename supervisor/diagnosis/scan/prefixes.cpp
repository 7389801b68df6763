#include "supervisor/diagnosis/scan/prefixes.h"

#include <algorithm>

#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

using SourceKind = Source::Kind;

constexpr size_t kMaxPrefixBytes = 160;

bool is_host_character(char c) { return scan::is_word(c) || c == '-' || c == '.'; }

/// Each `take_` function removes one prefix from `text` and says whether there was one. It may
/// leave `text` changed when it fails.

/// "[rank3]:", torchrun's "[default3]:", mpirun's "[1,3]<stderr>:" and Horovod's "[3]<stderr>:".
bool take_bracketed_source(std::string_view& text, LogLine& line) {
  if (!scan::take(text, "[")) return false;
  const std::string_view role = scan::leading(text, scan::is_lower);
  text.remove_prefix(role.size());
  std::optional<int> number = scan::take_number(text);
  if (!number) return false;
  if (role.empty()) {
    const bool has_job = scan::take(text, ",");
    if (has_job) number = scan::take_number(text);
    if (!number || !scan::take(text, "]")) return false;
    const bool has_stream = scan::take(text, "<stderr>") || scan::take(text, "<stdout>");
    if (!(has_job || has_stream) || !scan::take(text, ":")) return false;
  } else if (!scan::take(text, "]:")) {
    return false;
  }
  if (role == "rank") {
    line.from_torch_hook = true;
    scan::take(text, " ");
  }
  const bool global = role.empty() || role == "rank";
  line.source = {global ? SourceKind::rank : SourceKind::local_rank, *number};
  return true;
}

/// `srun --label` prints " 3: ".
bool take_task_label(std::string_view& text, LogLine& line) {
  text.remove_prefix(scan::leading(text.substr(0, 3), [](char c) { return c == ' '; }).size());
  const std::optional<int> task = scan::take_number(text);
  if (!task || !(scan::take(text, ": ") || text == ":")) return false;
  line.source = {SourceKind::task, *task};
  if (!line.task) line.task = task;
  return true;
}

/// Ray and vLLM print "(Worker pid=123) ".
bool take_worker_name(std::string_view& text, LogLine& line) {
  if (!text.starts_with('(')) return false;
  const std::string_view name = text.substr(0, text.substr(0, kMaxPrefixBytes).find(") ") + 1);
  const std::optional<int> pid = scan::number_after(name, "pid=");
  if (!pid) return false;
  text.remove_prefix(name.size() + 1);
  line.source = {SourceKind::pid, *pid};
  return true;
}

/// "2024-05-01T12:00:00.123Z " and "[2024-05-01 12:00:00,123] ".
bool take_timestamp(std::string_view& text, LogLine&) {
  const bool bracketed = scan::take(text, "[");
  if (text.empty() || !scan::is_digit(text[0])) return false;
  const auto is_stamp = [](char c) { return scan::is_digit(c) || contains("-/:.,+TZ", {&c, 1}); };
  std::string_view stamp = scan::leading(text, is_stamp);
  if (!contains(stamp, ":") && stamp.size() >= 5 && text.substr(stamp.size()).starts_with(' ')) {
    text.remove_prefix(stamp.size() + 1);
    stamp = scan::leading(text, is_stamp);
  }
  if (std::count(stamp.begin(), stamp.end(), ':') < 2) return false;
  text.remove_prefix(stamp.size());
  if (bracketed && !scan::take(text, "]")) return false;
  return scan::take(text, " ") || scan::take(text, "\t") || bracketed || text.empty();
}

/// pdsh's "node04: " and Compose's "trainer-1  | ".
bool take_host_name(std::string_view& text, LogLine&) {
  const std::string_view name = scan::leading(text, is_host_character);
  if (name.empty() || scan::is_upper(name[0]) ||
      name.find_first_of("0123456789") == scan::kNowhere ||
      contains_any(name, {"Error", "Exception", ".error", "slurmstepd"})) {
    return false;
  }
  text.remove_prefix(name.size());
  if (scan::take(text, ": ")) return true;
  text.remove_prefix(scan::leading(text, [](char c) { return c == ' '; }).size());
  return scan::take(text, "| ");
}

bool take_decoration(std::string_view& text, LogLine&) {
  if (text.starts_with("[pod/")) {
    text = scan::after(text, "] ");
    return !text.empty();
  }
  for (const std::string_view mark : {"> ", ">", "[stderr]", "[stdout]", "stderr: ", "stdout: ",
                                      "stderr F ", "stdout F ", "{\"log\":\"", "\xef\xbb\xbf"}) {
    if (scan::take(text, mark)) return true;
  }
  return false;
}

bool take_any_prefix(LogLine& line) {
  for (const auto take : {take_bracketed_source, take_timestamp, take_task_label, take_worker_name,
                          take_host_name, take_decoration}) {
    std::string_view text = line.text;
    if (take(text, line)) {
      line.text = text;
      return true;
    }
  }
  return false;
}

/// NCCL's lines start with "host:pid:tid [device]", Open MPI's and UCX's with "[host:pid".
std::optional<int> pid_in_native_prefix(std::string_view text) {
  const bool bracketed = scan::take(text, "[");
  const std::string_view host = scan::leading(text, is_host_character);
  text.remove_prefix(host.size());
  if (host.empty() || !scan::take(text, ":")) return std::nullopt;
  const std::optional<int> pid = scan::take_number(text);
  const bool native = bracketed ? contains(text, "Caught signal")
                                : contains(text, "] ") && contains(text, "NCCL WARN");
  return native ? pid : std::nullopt;
}

}  // namespace

LogLine strip_prefixes(std::string_view line) {
  constexpr int kMaxPrefixes = 8;
  LogLine log_line{.text = line};
  for (int taken = 0; taken < kMaxPrefixes && take_any_prefix(log_line);) ++taken;

  if (log_line.source.kind != SourceKind::rank) {
    // Whatever stands before PyTorch's own prefix is a prefix too, or a progress bar, unless
    // it is an error that quotes another rank's.
    const size_t at = log_line.text.substr(0, kMaxPrefixBytes).find("[rank");
    std::string_view rest = at == scan::kNowhere ? "" : log_line.text.substr(at);
    if (!rest.empty() && !scan::mentions_any(log_line.text.substr(0, at), {"error"}) &&
        take_bracketed_source(rest, log_line)) {
      log_line.text = rest;
    } else if (const std::optional<int> pid = pid_in_native_prefix(log_line.text)) {
      log_line.source = {SourceKind::pid, *pid};
    }
  }
  return log_line;
}

size_t find_next_source(const LogLine& log_line) {
  const std::string_view text = log_line.text;
  size_t at = 0;
  while ((at = text.find('[', at + 1)) != scan::kNowhere) {
    std::string_view rest = text.substr(at);
    LogLine next;
    if ((rest.starts_with("[rank") || rest.starts_with("[default") || rest.starts_with("[1,")) &&
        take_bracketed_source(rest, next)) {
      break;
    }
  }
  if (log_line.source.kind != SourceKind::rank && log_line.source.kind != SourceKind::local_rank)
    return at;
  // The launcher has no prefix, and what it reports is not this rank's doing.
  return std::min(at, text.substr(0, at).find("failed (exitcode:", 1));
}

}  // namespace ddprun
