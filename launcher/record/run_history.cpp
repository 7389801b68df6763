#include "launcher/record/run_history.h"

#include <sys/stat.h>

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "supervisor/os/files.h"

namespace ddprun {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kRunSuffix = ".run";
constexpr size_t kMaxWholeRunBytes = 48 << 10;
constexpr size_t kMaxBriefRunBytes = 16 << 10;
constexpr size_t kUsualBriefRunBytes = 2048;
constexpr std::chrono::seconds kHistoryDeadline{1};

/// Sorts by time. The parts may come from another node, so only letters and digits are kept.
std::string run_file_name(const RunInfo& run) {
  std::string name = run.started_at.substr(0, 23) + "Z" + run.record_id.substr(0, 32);
  std::erase_if(name, [](unsigned char each) { return std::isalnum(each) == 0; });
  return name.append(kRunSuffix);
}

Report brief_of(const Report& report) {
  const auto brief = [](const std::optional<Verdict>& cause) -> std::optional<Verdict> {
    if (!cause) return std::nullopt;
    return Verdict{.id = cause->id, .fault = cause->fault, .host = cause->host};
  };
  Report result{report.outcome, report.exit_code, brief(report.root_cause)};
  result.run = report.run;
  for (const AttemptSummary& each : report.attempts) {
    result.attempts.push_back({.attempt = each.attempt,
                               .id = each.id,
                               .host = each.host,
                               .root_cause = brief(each.root_cause)});
  }
  return result;
}

// Under sudo the home may still be the user's, who could not use what root makes there.
bool may_create(fs::path folder) {
  struct stat info{};
  while (::stat(folder.c_str(), &info) != 0 && folder.has_relative_path())
    folder = folder.parent_path();
  return info.st_uid == ::geteuid() || ::geteuid() != 0;
}

std::optional<Error> save_run(const std::string& folder, const Report& report) {
  if (!may_create(folder)) return std::nullopt;
  if (::mkdir(folder.c_str(), 0700) != 0 && errno == ENOENT) {
    os::make_folders(fs::path(folder).parent_path());
    ::mkdir(folder.c_str(), 0700);
  }
  const std::string lines = report_to_json_line(brief_of(report), kMaxBriefRunBytes) +
                            report_to_json_line(report, kMaxWholeRunBytes);
  return os::write_file_atomically(folder + "/" + run_file_name(*report.run), lines, 0600);
}

bool forget_oldest_runs(const std::string& folder, size_t kept) {
  const auto runs = list_runs(folder);
  for (size_t i = kept; runs && i < runs->size(); ++i) ::unlink((*runs)[i].c_str());
  return true;
}

}  // namespace

std::string history_folder(const Environment& environment) {
  // The XDG specification has relative paths ignored.
  const std::string state = lookup(environment, "XDG_STATE_HOME").value_or("");
  if (state.starts_with('/')) return state + "/ddprun/runs";
  const std::string home = lookup(environment, "HOME").value_or("");
  return home.starts_with('/') ? home + "/.local/state/ddprun/runs" : "";
}

Result<std::vector<std::string>> list_runs(const std::string& folder) {
  if (::access(folder.c_str(), R_OK) != 0 && errno != ENOENT && errno != ENOTDIR)
    return os::errno_error(folder);
  std::vector<std::string> runs = os::list_folder(folder);
  std::erase_if(runs, [](const std::string& name) { return !name.ends_with(kRunSuffix); });
  std::ranges::sort(runs, std::greater());
  for (std::string& name : runs) name.insert(0, folder + "/");
  return runs;
}

std::optional<Report> read_brief_run(const std::string& path) {
  std::string text = os::read_file(path, kUsualBriefRunBytes).value_or("");
  if (text.find('\n') == std::string::npos) text = os::read_file(path).value_or("");
  auto report = report_from_json(std::string_view(text).substr(0, text.find('\n'))).report;
  return report && report->run ? std::move(report) : std::nullopt;
}

Result<std::string> read_run_json(const std::string& path) {
  const auto text = os::read_file(path);
  if (!text) return os::errno_error("cannot read " + path);
  return text->substr(text->find('\n') + 1);
}

// A home that cannot be written is usual in containers, and nothing to tell the user at each run.
RunHistory::RunHistory(os::EventLoop& loop, const Environment& environment)
    : folder_(history_folder(environment)), keeper_(loop, nullptr), pruner_(loop) {}

void RunHistory::hear(const JobEvent& event) {
  if (folder_.empty()) return;
  // Until the first verdict each node has a record of its own, and they may share a home.
  const auto* started = std::get_if<AttemptStarted>(&event);
  if (started != nullptr && started->place.node_rank == 0) remember(started->so_far);
  if (const auto* ended = std::get_if<JobEnded>(&event)) remember(ended->report);
}

void RunHistory::remember(const Report& report) {
  const std::string file = folder_ + "/" + run_file_name(*report.run);
  if (unfinished_file_.empty()) unfinished_file_ = file;
  keeper_.update(
      [report, folder = folder_, outdated = file == unfinished_file_ ? "" : unfinished_file_] {
        auto error = save_run(folder, report);
        if (!error && !outdated.empty()) ::unlink(outdated.c_str());
        return error;
      });
  // Nobody waits for this: what one run leaves, the next one does.
  if (std::exchange(has_pruned_, true)) return;
  pruner_.run(
      std::nullopt, [folder = folder_] { return forget_oldest_runs(folder, kMaxRunsKept); },
      [](auto) {});
}

void RunHistory::when_done(const os::Callback& callback) {
  keeper_.when_written(kHistoryDeadline, callback);
}

}  // namespace ddprun
