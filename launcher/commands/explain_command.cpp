#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>

#include "launcher/commands/commands.h"
#include "launcher/commands/log_files.h"
#include "launcher/commands/log_input.h"
#include "launcher/commands/saved_dumps.h"
#include "launcher/job/site_rules.h"
#include "launcher/record/run_history.h"
#include "supervisor/base/strings.h"
#include "supervisor/base/text.h"
#include "supervisor/diagnosis/report/cause_text.h"
#include "supervisor/diagnosis/report/report.h"
#include "supervisor/diagnosis/saved_log/log_reader.h"
#include "supervisor/diagnosis/saved_log/text_decoder.h"
#include "supervisor/os/fd.h"
#include "supervisor/os/files.h"
#include "supervisor/os/terminal.h"

namespace ddprun {
namespace {

constexpr std::string_view kExplainHelp = R"(usage: ddprun explain [--json] FILE...
       ddprun explain [--json] --last[=N]
       ddprun explain CAUSE-ID

Names the root cause in the saved output of a job, whichever launcher ran it.

  FILE       a log, a folder of logs, or - for standard input; together they are one job.
             A JSON report that ddprun saved is shown as it is.
             Dumps of PyTorch's flight recorder are read as data.
  --last     shows the report of your newest run, or of run N of `ddprun runs`
  CAUSE-ID   describes a cause, such as shm-exhausted; `man ddprun-causes` lists them
  --json     prints the report as JSON

Exits 0 once it has given an answer, 1 if it cannot read its input, and 2 for bad usage.
)";

struct ExplainRequest {
  std::vector<std::string> inputs;
  std::optional<size_t> last;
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
    } else if (argument == "--last" || argument.starts_with("--last=")) {
      request.last =
          argument == "--last" ? 1 : to_integer<size_t>(split(argument, '=').back()).value_or(0);
      if (request.last == 0U)
        return Error{printable(argument) + ": give a run's number from `ddprun runs`"};
    } else if (argument == "--help" || argument == "-h") {
      request.help = true;
    } else {
      return Error{"unknown flag " + printable(argument) + "; there are --json and --last"};
    }
  }
  if (request.last && !request.inputs.empty())
    return Error{"--last takes no file; write a number as --last=N"};
  if (request.inputs.empty() && !request.help && !request.last)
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

std::string name_of(const LogFile& file) {
  return file.path == "-" ? "standard input" : printable(file.path);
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

int show_saved_report(const LogFile& file, const std::string& json, bool as_json, bool colour) {
  const ParsedReport parsed = report_from_json(json);
  if (!parsed.report) return explain_failure(name_of(file) + ": " + parsed.problem, 1);
  if (as_json) return print_answer(reformat_report_json(json));
  const Report& report = *parsed.report;
  std::string text;
  for (const Finding& finding : report.findings) {
    if (!report.root_cause || report.root_cause->summary != finding.summary)
      text += finding_to_text(finding, colour);
  }
  if (report.root_cause) return print_answer(text + report_to_text(report, colour));
  text += attempts_to_text(report);
  if (report.outcome == Outcome::unfinished) {
    return print_answer(text +
                        "The job had not ended when this was saved: it is still going, or its "
                        "launcher was killed.\n");
  }
  if (report.outcome == Outcome::succeeded) return print_answer(text + "The job succeeded.\n");
  return print_answer(
      fmt::format("{}The job ended with exit code {}, and the report names no cause.\n", text,
                  report.exit_code));
}

const Catalogue& catalogue_of(const Rules& rules) {
  for (const std::string& problem : rules.problems)
    explain_failure(printable("left out " + problem), 0);
  return rules.catalogue;
}

int explain_files(const LogFiles& logs, const Environment& environment, bool as_json, bool colour) {
  const Rules rules = read_site_rules(environment);
  LogReader reader(catalogue_of(rules));
  std::vector<std::string> unread = logs.unread;
  SavedDumps dumps;
  for (const LogFile& file : logs.files) {
    const Result<bool> is_dump = dumps.add(file.path);
    if (!is_dump) unread.push_back(is_dump.error().message);
    if (!is_dump || *is_dump) continue;
    const Result<std::string> saved = read_log_file(file, reader, environment);
    if (!saved) unread.push_back(saved.error().message);
    if (!saved || saved->empty()) continue;
    // It saw more than the logs beside it can show.
    if (logs.files.size() > 1)
      explain_failure("showing the saved report " + printable(file.path), 0);
    return show_saved_report(file, *saved, as_json, colour);
  }
  for (const std::string& problem : unread) explain_failure(problem, 0);
  const uint64_t lines = reader.lines_read();
  const size_t dump_count = dumps.count();
  Evidence evidence = std::move(reader).finish();
  dumps.move_into(evidence);
  Report report = make_report(evidence, rules.catalogue);
  if (!unread.empty()) {
    if (!report.root_cause) return 1;
    // The real cause may be in what was not read.
    report.root_cause->confidence = std::min(report.root_cause->confidence, Confidence::likely);
    report.root_cause->fault = Fault::unknown;
    report.root_cause->notes.insert(report.root_cause->notes.begin(),
                                    "not all was read: " + unread[0]);
  }
  if (lines == 0 && dump_count == 0) return explain_failure("the log is empty", 1);
  const std::string no_cause =
      dump_count > 0 ? fmt::format("No failure found: in {}, no rank waits in a collective.",
                                   counted(dump_count, "dump"))
                     : fmt::format(
                           "No failure found in {}. If the job failed or hung, give its stderr "
                           "and the other nodes' logs too.",
                           counted(lines, "line"));
  if (!as_json)
    return print_answer(report.root_cause ? report_to_text(report, colour) : no_cause + "\n");
  if (!report.root_cause)
    report.findings.push_back(
        {.id = cause_id::kNoFailureFound, .severity = Severity::note, .summary = no_cause});
  return print_answer(report_to_json(report));
}

int explain_past_run(size_t number, const Environment& environment, bool as_json, bool colour) {
  const auto runs = list_runs(history_folder(environment));
  if (!runs) return explain_failure("cannot read " + printable(runs.error().message), 1);
  if (runs->empty()) return explain_failure("no run of yours is remembered here", 1);
  if (number > runs->size())
    return explain_failure("the history has only " + counted(runs->size(), "run"), 1);
  const std::string& path = (*runs)[number - 1];
  const auto json = read_run_json(path);
  return json ? show_saved_report({path}, *json, as_json, colour)
              : explain_failure(printable(json.error().message), 1);
}

int explain_cause_id(const std::string& id, const Catalogue& catalogue, bool as_json) {
  if (const Cause* cause = catalogue.find(id))
    return print_answer(as_json ? cause_to_json(*cause) : describe_cause(*cause));
  std::vector<std::string_view> similar;  // those that share a word with it
  for (const Cause* cause : catalogue.causes()) {
    const auto words = split(cause->id, '-');
    if (std::ranges::find_first_of(words, split(id, '-')) != words.end())
      similar.push_back(cause->id);
  }
  return explain_failure(
      fmt::format("{} is neither a file nor a cause id{}{}", printable(id),
                  similar.empty() ? "" : "; similar ids: ", fmt::join(similar, ", ")),
      1);
}

}  // namespace

int explain_command(const std::vector<std::string>& arguments, const Environment& environment) {
  const Result<ExplainRequest> request = parse_explain_arguments(arguments);
  if (!request)
    return explain_failure(request.error().message + "\nusage: ddprun explain [--json] FILE...", 2);
  if (request->help) return print_answer(kExplainHelp);
  const bool colour = os::wants_colour(STDOUT_FILENO, environment);
  if (request->last) return explain_past_run(*request->last, environment, request->json, colour);

  const std::string& first = request->inputs[0];
  if (request->inputs.size() == 1 && first != "-" &&
      first.find_first_of("./") == std::string::npos && !os::exists(first)) {
    return explain_cause_id(first, catalogue_of(read_site_rules(environment)), request->json);
  }
  const Result<LogFiles> files = find_log_files(request->inputs);
  if (!files) return explain_failure(files.error().message, 1);
  return explain_files(*files, environment, request->json, colour);
}

}  // namespace ddprun
