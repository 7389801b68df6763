#include "launcher/commands/saved_job.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include "launcher/commands/log_input.h"
#include "launcher/commands/saved_dumps.h"
#include "supervisor/base/strings.h"
#include "supervisor/base/text.h"
#include "supervisor/diagnosis/saved_log/log_reader.h"
#include "supervisor/diagnosis/saved_log/text_decoder.h"
#include "supervisor/os/fd.h"
#include "supervisor/os/files.h"

namespace ddprun {
namespace {

/// A report pasted into a message may have a line or a code fence before it, and a fence after.
std::string_view without_markdown(std::string_view text) {
  const size_t begin = text.find("\n{");
  const size_t end = text.find_last_not_of("` \t\r\n");
  if (trim(text).starts_with('{') || begin == std::string_view::npos || text[end] != '}')
    return text;
  return text.substr(begin + 1, end - begin);
}

/// Whether the text is meant to be a saved report, whole or not.
bool looks_like_report(std::string_view text) {
  constexpr size_t kSearchedForKeys = 64 << 10;
  const std::string_view start = trim(text).substr(0, kSearchedForKeys);
  // A log of JSON lines has many objects, each starting a line.
  if (!start.starts_with('{') || contains(start, "\n{\"")) return false;
  return trim(start.substr(1)).starts_with("\"schema\"") ||
         (contains(start, "\"outcome\"") && contains(start, "\"exit_code\""));
}

/// Feeds the file to the reader. Gives its text if it is a saved report.
Result<std::string> read_log_file(const LogFile& file, LogReader& reader,
                                  const Environment& environment) {
  constexpr size_t kLongestLead = 256;  // of text before a pasted report
  constexpr size_t kMaxReportBytes = 8 << 20;
  const os::Fd opened(file.path == "-" ? ::dup(STDIN_FILENO)
                                       : ::open(file.path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!opened) return os::errno_error("cannot open " + name_of(file));

  TextDecoder decoder;
  std::string kept;  // for as long as it may turn out to be a report
  reader.begin_file(file.local_rank);
  const auto error =
      read_unpacked(opened.get(), environment, [&](std::string_view bytes) -> std::optional<Error> {
        const Result<std::string> text = decoder.decode(bytes);
        if (!text) return text.error();
        reader.feed(*text);
        if (kept.size() <= kLongestLead ||
            (kept.size() <= kMaxReportBytes && kept.find('{') <= kLongestLead))
          kept += *text;
        return std::nullopt;
      });
  reader.end_file();
  if (error) return Error{fmt::format("cannot read {}: {}", name_of(file), error->message)};
  const std::string_view json = without_markdown(kept);
  if (kept.find('{') > kLongestLead || !looks_like_report(json)) return std::string();
  if (kept.size() > kMaxReportBytes)
    return Error{name_of(file) + " is a report of over " + format_bytes(kMaxReportBytes)};
  return std::string(json);
}

}  // namespace

std::string name_of(const LogFile& file) {
  return file.path == "-" ? "standard input" : printable(file.path);
}

SavedJob read_saved_job(const std::vector<LogFile>& files, const Catalogue& catalogue,
                        const Environment& environment) {
  SavedJob job;
  LogReader reader(catalogue);
  SavedDumps dumps;
  for (const LogFile& file : files) {
    const Result<bool> is_dump = dumps.add(file.path);
    if (!is_dump) job.unread.push_back(is_dump.error().message);
    if (!is_dump || *is_dump) continue;
    const Result<std::string> saved = read_log_file(file, reader, environment);
    if (!saved) job.unread.push_back(saved.error().message);
    if (saved && !saved->empty()) return {.report = SavedReport{file, *saved}};
  }
  job.lines = reader.lines_read();
  job.dumps = dumps.count();
  job.evidence = std::move(reader).finish();
  dumps.move_into(job.evidence);
  return job;
}

}  // namespace ddprun
