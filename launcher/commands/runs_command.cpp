#include <fmt/chrono.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "launcher/commands/commands.h"
#include "launcher/record/run_history.h"
#include "supervisor/base/json.h"
#include "supervisor/base/strings.h"
#include "supervisor/base/text.h"
#include "supervisor/os/fd.h"

namespace ddprun {
namespace {

constexpr size_t kRunsShown = 20;
constexpr size_t kCommandColumnBytes = 100;
constexpr std::string_view kRunsUsage = R"(Usage: ddprun runs [--all] [--by-host] [--json]

Lists your last 20 runs, newest first. `ddprun explain --last=N` shows the report of run N.
  --all       List every run that is remembered
  --by-host   Count the failures of all those runs by the host that was blamed
  --json      Print all of them as JSON
)";

using Row = std::vector<std::string>;

struct NumberedRun {
  size_t number;
  Report report;
};

std::string format_table(const std::vector<Row>& rows) {
  std::vector<size_t> widths(rows[0].size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const Row& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i) text += fmt::format("{:<{}}  ", row[i], widths[i]);
    text += row.back() + "\n";
  }
  return text;
}

std::string in_local_time(const std::string& utc) {
  std::tm parts{};
  if (::strptime(utc.c_str(), "%Y-%m-%dT%H:%M:%S", &parts) == nullptr) return "-";
  const std::time_t time = ::timegm(&parts);
  return ::localtime_r(&time, &parts) != nullptr ? fmt::format("{:%F %R}", parts) : "-";
}

/// The end is kept, as the script's name follows the flags.
std::string command_column(const std::vector<std::string>& command) {
  std::string whole = printable(fmt::format("{}", fmt::join(command, " ")), 4096);
  if (whole.size() <= kCommandColumnBytes) return whole;
  const auto script =
      std::ranges::find_if(command, [](const auto& word) { return word.ends_with(".py"); });
  if (script == command.end()) return printable(whole, kCommandColumnBytes);
  return printable(fmt::format("ddprun ... {}", fmt::join(script, command.end(), " ")),
                   kCommandColumnBytes);
}

const char* outcome_name(const Report& report) {
  return boost::describe::enum_to_string(report.outcome, "");
}

std::string runs_as_text(const std::vector<NumberedRun>& runs) {
  std::vector<Row> rows = {
      {"N", "STARTED", "COMMAND", "SLURM JOB", "OUTCOME", "CAUSE", "RESTARTS", "LOST"}};
  for (const auto& [number, report] : runs) {
    const RunInfo& run = *report.run;
    rows.push_back({std::to_string(number), in_local_time(run.started_at),
                    command_column(run.command), printable(run.slurm_job.value_or("-"), 40),
                    outcome_name(report),
                    report.root_cause ? printable(report.root_cause->id, 80) : "-",
                    std::to_string(run.restarts),
                    run.lost_seconds > 0 ? format_duration(run.lost_seconds) : "-"});
  }
  return format_table(rows);
}

codec::Json runs_as_json(const std::vector<NumberedRun>& runs) {
  codec::Json list = codec::Json::array();
  for (const auto& [number, report] : runs) {
    codec::Json& json = list.emplace_back(codec::write(*report.run));
    const auto& cause = report.root_cause;
    json["number"] = number;
    json["outcome"] = outcome_name(report);
    json["exit_code"] = report.exit_code;
    json["cause"] = cause ? codec::Json(cause->id) : codec::Json();
    json["fault"] = cause ? codec::write(cause->fault) : codec::Json();
    json["host"] = cause ? codec::Json(cause->host) : codec::Json();
  }
  return list;
}

struct HostFailures {
  std::string host;
  int failures = 0;
  int hardware = 0;
  int program = 0;
  int runs = 0;
  std::string last_run_started_at;
  std::vector<std::string> causes;  // the commonest first
};
BOOST_DESCRIBE_STRUCT(HostFailures, (),
                      (host, failures, hardware, program, runs, last_run_started_at, causes))

/// The host with the most failures that are not the program's comes first.
std::vector<HostFailures> count_by_host(const std::vector<NumberedRun>& runs) {
  std::map<std::string, HostFailures> hosts;
  std::map<std::string, std::map<std::string, int>> causes;
  for (const NumberedRun& each : runs) {
    const Report& report = each.report;
    std::set<std::string> seen;
    const auto count = [&](const std::string& host, const std::string& id,
                           const std::optional<Verdict>& cause) {
      if (host.empty() || host == kUnknownHost) return;
      HostFailures& entry = hosts[host];
      ++entry.failures;
      ++causes[host][id];
      entry.hardware += cause && cause->fault == Fault::hardware ? 1 : 0;
      entry.program += cause && cause->fault == Fault::program ? 1 : 0;
      entry.runs += seen.insert(host).second ? 1 : 0;
      entry.last_run_started_at = std::max(entry.last_run_started_at, report.run->started_at);
    };
    for (const AttemptSummary& attempt : report.attempts)
      count(attempt.host, attempt.id, attempt.root_cause);
    const auto& cause = report.root_cause;
    if (cause && report.outcome != Outcome::interrupted) count(cause->host, cause->id, cause);
  }
  std::vector<HostFailures> sorted;
  for (auto& [host, entry] : hosts) {
    entry.host = host;
    const auto& counts = causes[host];
    for (const auto& [id, count] : counts) entry.causes.push_back(id);
    std::ranges::stable_sort(entry.causes, std::greater(),
                             [&](const auto& id) { return counts.at(id); });
    sorted.push_back(std::move(entry));
  }
  std::ranges::stable_sort(sorted, std::greater(), [](const HostFailures& each) {
    return std::pair(each.failures - each.program, each.hardware);
  });
  return sorted;
}

std::string hosts_as_text(const std::vector<HostFailures>& hosts) {
  if (hosts.empty()) return "no run that is remembered has failed on a known host\n";
  std::vector<Row> rows = {
      {"HOST", "FAILURES", "HARDWARE", "PROGRAM", "RUNS", "LAST RUN", "CAUSES"}};
  for (const HostFailures& each : hosts) {
    rows.push_back({printable(each.host, 80), std::to_string(each.failures),
                    std::to_string(each.hardware), std::to_string(each.program),
                    std::to_string(each.runs), in_local_time(each.last_run_started_at),
                    printable(fmt::format("{}", fmt::join(each.causes, ", ")), 100)});
  }
  return format_table(rows);
}

int complain(const std::string& message, int status) {
  os::write_all(STDERR_FILENO, "ddprun runs: " + message + "\n");
  return status;
}

}  // namespace

int runs_command(const std::vector<std::string>& arguments, const Environment& environment) {
  bool as_json = lookup(environment, "DDPRUN_JSON") == "1";
  bool by_host = false;
  bool all = false;
  for (const std::string& argument : arguments) {
    if (argument == "--json") {
      as_json = true;
    } else if (argument == "--by-host" || argument == "--by_host") {
      by_host = true;
    } else if (argument == "--all") {
      all = true;
    } else if (argument == "--help" || argument == "-h") {
      return os::write_all(STDOUT_FILENO, kRunsUsage) ? 0 : 1;
    } else {
      return complain(fmt::format("unknown argument {}\n{}", printable(argument), trim(kRunsUsage)),
                      2);
    }
  }
  const auto files = list_runs(history_folder(environment));
  if (!files) return complain("cannot read " + printable(files.error().message), 1);
  const size_t count =
      all || by_host || as_json ? files->size() : std::min(files->size(), kRunsShown);
  std::vector<NumberedRun> runs;
  for (size_t i = 0; i < count; ++i) {
    if (auto report = read_brief_run((*files)[i])) {
      runs.push_back({i + 1, std::move(*report)});
    } else {
      complain("skipping a record that cannot be read: " + printable((*files)[i]), 0);
    }
  }

  std::string text;
  if (as_json) {
    codec::Json json = {{"schema", 1}};
    json[by_host ? "hosts" : "runs"] =
        by_host ? codec::write(count_by_host(runs)) : runs_as_json(runs);
    text = codec::dump(json, 2) + "\n";
  } else if (runs.empty()) {
    text = "no run of yours is remembered here\n";
  } else {
    text = by_host ? hosts_as_text(count_by_host(runs)) : runs_as_text(runs);
    if (count < files->size()) text += fmt::format("{} more with --all\n", files->size() - count);
  }
  return os::write_all(STDOUT_FILENO, text) ? 0 : 1;
}

}  // namespace ddprun
