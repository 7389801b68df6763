#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>

#include "launcher/commands/commands.h"
#include "launcher/commands/job_groups.h"
#include "launcher/commands/saved_job.h"
#include "launcher/job/site_rules.h"
#include "launcher/record/run_history.h"
#include "supervisor/base/json.h"
#include "supervisor/base/strings.h"
#include "supervisor/base/text.h"
#include "supervisor/diagnosis/report/cause_text.h"
#include "supervisor/diagnosis/report/report.h"
#include "supervisor/os/fd.h"
#include "supervisor/os/files.h"
#include "supervisor/os/terminal.h"

namespace ddprun {
namespace {

constexpr std::string_view kExplainHelp = R"(usage: ddprun explain [--json] FILE...
       ddprun explain [--json] --last[=N]
       ddprun explain CAUSE-ID

Names the root cause in the saved output of a job, whichever launcher ran it.

  FILE       a log, a folder of logs, or - for standard input; together they are one job,
             unless they show that they are of several: then each job gets its verdict.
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

int print_text(std::string_view text) {
  if (os::write_all(STDOUT_FILENO, text)) return 0;
  return explain_failure(os::errno_error("cannot write the answer").message, 1);
}

struct Style {
  bool json = false;
  bool colour = false;
};

Result<std::string> describe_saved(const SavedReport& saved, Style style) {
  const ParsedReport parsed = report_from_json(saved.json);
  if (!parsed.report) return Error{name_of(saved.file) + ": " + parsed.problem};
  if (style.json) return reformat_report_json(saved.json);
  const Report& report = *parsed.report;
  std::string text;
  for (const Finding& finding : report.findings) {
    if (!report.root_cause || report.root_cause->summary != finding.summary)
      text += finding_to_text(finding, style.colour);
  }
  if (report.root_cause) return text + report_to_text(report, style.colour);
  text += attempts_to_text(report);
  if (report.outcome == Outcome::unfinished) {
    return text +
           "The job had not ended when this was saved: it is still going, or its launcher was "
           "killed.\n";
  }
  if (report.outcome == Outcome::succeeded) return text + "The job succeeded.\n";
  return fmt::format("{}The job ended with exit code {}, and the report names no cause.\n", text,
                     report.exit_code);
}

Result<std::string> describe_logs(const SavedJob& job, const Catalogue& catalogue, Style style) {
  Report report = make_report(job.evidence, catalogue);
  if (!job.unread.empty()) {
    const size_t said = job.unread.size() - (report.root_cause ? 0 : 1);
    for (size_t i = 0; i < said; ++i) explain_failure(job.unread[i], 0);
    if (!report.root_cause) return Error{job.unread.back()};
    // The real cause may be in what was not read.
    report.root_cause->confidence = std::min(report.root_cause->confidence, Confidence::likely);
    report.root_cause->fault = Fault::unknown;
    report.root_cause->notes.insert(report.root_cause->notes.begin(),
                                    "not all was read: " + job.unread[0]);
  }
  if (job.lines == 0 && job.dumps == 0) return Error{"the log is empty"};
  const std::string no_cause =
      job.dumps > 0 ? fmt::format("No failure found: in {}, no rank waits in a collective.",
                                  counted(job.dumps, "dump"))
                    : fmt::format(
                          "No failure found in {}. If the job failed or hung, give its stderr "
                          "and the other nodes' logs too.",
                          counted(job.lines, "line"));
  if (!style.json)
    return report.root_cause ? report_to_text(report, style.colour) : no_cause + "\n";
  if (!report.root_cause)
    report.findings.push_back(
        {.id = cause_id::kNoFailureFound, .severity = Severity::note, .summary = no_cause});
  return report_to_json(report);
}

Result<std::string> describe_job(const LogFiles& logs, const Catalogue& catalogue,
                                 const Environment& environment, Style style) {
  SavedJob job = read_saved_job(logs.files, catalogue, environment);
  if (job.report) {
    if (logs.files.size() > 1)
      explain_failure("showing the saved report " + name_of(job.report->file), 0);
    return describe_saved(*job.report, style);
  }
  job.unread.insert(job.unread.begin(), logs.unread.begin(), logs.unread.end());
  return describe_logs(job, catalogue, style);
}

int print_answer(const Result<std::string>& answer) {
  return answer ? print_text(*answer) : explain_failure(answer.error().message, 1);
}

const Catalogue& catalogue_of(const Rules& rules) {
  for (const std::string& problem : rules.problems)
    explain_failure(printable("left out " + problem), 0);
  return rules.catalogue;
}

JobMarks read_marks(const LogFile& file, const Catalogue& catalogue,
                    const Environment& environment) {
  const SavedJob job = read_saved_job({file}, catalogue, environment);
  if (!job.report) return JobMarks(job.evidence);
  const ParsedReport parsed = report_from_json(job.report->json);
  return parsed.report ? JobMarks(*parsed.report) : JobMarks();
}

int explain_files(const LogFiles& logs, const Environment& environment, Style style) {
  const Rules rules = read_site_rules(environment);
  const Catalogue& catalogue = catalogue_of(rules);
  const std::vector<JobFiles> jobs = group_by_job(
      logs.files, [&](const LogFile& file) { return read_marks(file, catalogue, environment); });
  if (jobs.size() == 1) return print_answer(describe_job(logs, catalogue, environment, style));

  for (const std::string& problem : logs.unread) explain_failure(problem, 0);
  int status = 0;
  std::string text;
  auto list = codec::Json::array();
  for (const JobFiles& job : jobs) {
    const std::string names = printable(fmt::format("{}", fmt::join(job.names, ", ")));
    const Result<std::string> answer = describe_job({job.files}, catalogue, environment, style);
    if (!answer) {
      status = explain_failure(names + ": " + answer.error().message, 1);
    } else if (style.json) {
      list.push_back({{"files", job.names}, {"report", codec::parse(*answer)}});
    } else {
      text += fmt::format("{}==> {} <==\n{}", text.empty() ? "" : "\n", names, *answer);
    }
  }
  if (style.json) text = codec::dump({{"schema", 1}, {"jobs", list}}, 2) + "\n";
  return std::max(status, print_text(text));
}

int explain_past_run(size_t number, const Environment& environment, Style style) {
  const auto runs = list_runs(history_folder(environment));
  if (!runs) return explain_failure("cannot read " + printable(runs.error().message), 1);
  if (runs->empty()) return explain_failure("no run of yours is remembered here", 1);
  if (number > runs->size())
    return explain_failure("the history has only " + counted(runs->size(), "run"), 1);
  const std::string& path = (*runs)[number - 1];
  const auto json = read_run_json(path);
  return json ? print_answer(describe_saved({{path}, *json}, style))
              : explain_failure(printable(json.error().message), 1);
}

int explain_cause_id(const std::string& id, const Catalogue& catalogue, bool as_json) {
  if (const Cause* cause = catalogue.find(id))
    return print_text(as_json ? cause_to_json(*cause) : describe_cause(*cause));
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
  if (request->help) return print_text(kExplainHelp);
  const Style style{request->json, os::wants_colour(STDOUT_FILENO, environment)};
  if (request->last) return explain_past_run(*request->last, environment, style);

  const std::string& first = request->inputs[0];
  if (request->inputs.size() == 1 && first != "-" &&
      first.find_first_of("./") == std::string::npos && !os::exists(first)) {
    return explain_cause_id(first, catalogue_of(read_site_rules(environment)), request->json);
  }
  const Result<LogFiles> files = find_log_files(request->inputs);
  if (!files) return explain_failure(files.error().message, 1);
  return explain_files(*files, environment, style);
}

}  // namespace ddprun
