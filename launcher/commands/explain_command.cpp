#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "launcher/commands/commands.h"
#include "launcher/commands/log_files.h"
#include "launcher/commands/report_candidate.h"
#include "supervisor/base/strings.h"
#include "supervisor/base/text.h"
#include "supervisor/diagnosis/report/report.h"
#include "supervisor/diagnosis/saved_log/log_reader.h"
#include "supervisor/os/fd.h"
#include "supervisor/os/files.h"
#include "supervisor/os/terminal.h"

namespace ddprun {
namespace {

constexpr std::string_view kExplainHelp = R"(usage: ddprun explain [--json] FILE...
       ddprun explain CAUSE-ID

Names the root cause in the saved output of a job, whichever launcher ran it.

  FILE       a log, a folder of logs, or - for standard input; together they are one job.
             A JSON report that ddprun saved is shown as it is.
  CAUSE-ID   describes a cause, such as shm-exhausted; `man ddprun-causes` lists them
  --json     prints the report as JSON

Exits 0 once it has given an answer, 1 if it cannot read its input, and 2 for bad usage.
)";

constexpr size_t kReadBytes = 64 << 10;

struct ExplainRequest {
  std::vector<std::string> inputs;
  bool json = false;
  bool help = false;
};

Result<ExplainRequest> parse_explain_arguments(const std::vector<std::string>& arguments) {
  ExplainRequest request;
  bool flags_ended = false;
  for (const std::string& argument : arguments) {
    if (flags_ended || argument == "-" || !argument.starts_with('-')) {
      request.inputs.push_back(argument);
    } else if (argument == "--") {
      flags_ended = true;
    } else if (argument == "--json") {
      request.json = true;
    } else if (argument == "--help" || argument == "-h") {
      request.help = true;
    } else {
      return Error{"unknown flag " + printable(argument) + "; the only one is --json"};
    }
  }
  if (request.inputs.empty() && !request.help)
    return Error{"give a log file, a folder, a cause id, or - for standard input"};
  return request;
}

int explain_failure(const std::string& message, int status) {
  os::write_all(STDERR_FILENO, "ddprun explain: " + message + "\n");
  return status;
}

int print_answer(std::string_view text) {
  if (os::write_all(STDOUT_FILENO, text)) return 0;
  return explain_failure(os::errno_error("cannot write the answer").message, 1);
}

/// Feeds the file to the reader. Gives its text if it is a saved report.
Result<std::optional<std::string>> read_log_file(const LogFile& file, LogReader& reader) {
  const bool is_stdin = file.path == "-";
  const std::string name = is_stdin ? "standard input" : printable(file.path);
  const os::Fd opened(is_stdin ? ::dup(STDIN_FILENO)
                               : ::open(file.path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!opened) return os::errno_error("cannot open " + name);

  ReportCandidate candidate;
  std::string buffer(kReadBytes, '\0');
  reader.begin_file(file.local_rank);
  for (ssize_t count = 0; (count = ::read(opened.get(), buffer.data(), buffer.size())) != 0;) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return os::errno_error("cannot read " + name);
    const std::string_view bytes(buffer.data(), count);
    candidate.add(bytes);
    reader.feed(bytes);
  }
  reader.end_file();
  std::optional<std::string> report = candidate.report();
  if (report && candidate.too_large())
    return Error{name + " is a report of over " + format_bytes(ReportCandidate::kMaxBytes)};
  return report;
}

int show_saved_report(const std::string& path, const std::string& json, bool as_json, bool colour) {
  const ParsedReport parsed = report_from_json(json);
  if (!parsed.report)
    return explain_failure(
        (path == "-" ? "standard input" : printable(path)) + ": " + parsed.problem, 1);
  if (as_json) return print_answer(reformat_report_json(json));
  const Report& report = *parsed.report;
  std::string text;
  for (const Finding& finding : report.findings) {
    if (!report.root_cause || report.root_cause->summary != finding.summary)
      text += finding_to_text(finding, colour);
  }
  if (report.root_cause) return print_answer(text + report_to_text(report, colour));
  return print_answer(text +
                      (report.outcome == Outcome::succeeded
                           ? "The job succeeded.\n"
                           : "The job ended with exit code " + std::to_string(report.exit_code) +
                                 ", and the report names no cause.\n"));
}

std::string why_no_cause(const LogReader& reader) {
  if (reader.lines_read() == 0) return "The log is empty.";
  if (reader.saw_binary()) {
    return "No failure found: this is binary data, not a log. If it is compressed, pipe it in: "
           "zcat FILE | ddprun explain -";
  }
  return "No failure found in " + std::to_string(reader.lines_read()) +
         (reader.lines_read() == 1 ? " line" : " lines") +
         ". If the job failed or hung, give its stderr and the other nodes' logs too.";
}

int explain_files(const std::vector<LogFile>& files, bool as_json, bool colour) {
  LogReader reader;
  for (const LogFile& file : files) {
    const auto saved = read_log_file(file, reader);
    if (!saved) return explain_failure(saved.error().message, 1);
    if (!*saved) continue;
    // It saw more than the logs beside it can show.
    if (files.size() > 1) explain_failure("showing the saved report " + printable(file.path), 0);
    return show_saved_report(file.path, **saved, as_json, colour);
  }
  const std::string no_cause = why_no_cause(reader);
  Report report = make_report(std::move(reader).finish(), built_in_catalogue());
  if (!as_json)
    return print_answer(report.root_cause ? report_to_text(report, colour) : no_cause + "\n");
  if (!report.root_cause)
    report.findings.push_back(
        {.id = "no-failure-found", .severity = Severity::note, .summary = no_cause});
  return print_answer(report_to_json(report));
}

/// The ids that share a word with a mistyped one.
std::string similar_cause_ids(std::string_view typed) {
  std::string ids;
  for (const CauseGroup& group : built_in_catalogue().groups()) {
    for (const Cause& cause : group.causes) {
      const auto words = split(cause.id, '-');
      if (std::ranges::find_first_of(words, split(typed, '-')) == words.end()) continue;
      ids += (ids.empty() ? "" : ", ") + std::string(cause.id);
    }
  }
  return ids;
}

int explain_cause_id(const std::string& id, bool as_json) {
  const Cause* cause = find_cause(id);
  if (!cause) {
    const std::string similar = similar_cause_ids(id);
    return explain_failure(printable(id) + " is neither a file nor a cause id" +
                               (similar.empty() ? "" : "; similar ids: " + similar),
                           1);
  }
  return print_answer(as_json ? cause_to_json(*cause) : describe_cause(*cause));
}

}  // namespace

int explain_command(const std::vector<std::string>& arguments, const Environment& environment) {
  const Result<ExplainRequest> request = parse_explain_arguments(arguments);
  if (!request)
    return explain_failure(request.error().message + "\nusage: ddprun explain [--json] FILE...", 2);
  if (request->help) return print_answer(kExplainHelp);

  const std::string& first = request->inputs[0];
  if (request->inputs.size() == 1 && first != "-" &&
      first.find_first_of("./") == std::string::npos && !os::exists(first)) {
    return explain_cause_id(first, request->json);
  }
  const Result<std::vector<LogFile>> files = find_log_files(request->inputs);
  if (!files) return explain_failure(files.error().message, 1);
  return explain_files(*files, request->json, os::wants_colour(STDOUT_FILENO, environment));
}

}  // namespace ddprun
