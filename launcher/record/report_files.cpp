#include "launcher/record/report_files.h"

#include <algorithm>
#include <filesystem>

#include "supervisor/base/json.h"
#include "supervisor/base/secrets.h"
#include "supervisor/base/strings.h"
#include "supervisor/base/text.h"
#include "supervisor/os/cgroup.h"
#include "supervisor/os/fd.h"
#include "supervisor/os/files.h"

namespace ddprun {
namespace {

constexpr size_t kTerminationLogBytes = 4096;
constexpr const char* kDefaultTerminationLog = "/dev/termination-log";

bool holds_report(const std::string& path) {
  std::error_code ignored;
  // A stream's name may lead to a log, and reading a pipe would take from it.
  if (path.starts_with("/dev/std") || path.starts_with("/dev/fd/") || path.starts_with("/proc/"))
    return false;
  return std::filesystem::is_regular_file(path, ignored) &&
         contains(os::read_file(path, 64).value_or(""), "\"schema\"");
}

/// Whole lines while they fit. Earlier attempts are left out, so the verdict comes first.
std::string short_verdict(Report report) {
  report.attempts.clear();
  std::string text = report_to_text(report, false);
  if (text.size() > kTerminationLogBytes)
    text.resize(text.rfind('\n', kTerminationLogBytes - 1) + 1);
  return text;
}

/// The root cause's error.json with its status added, as torchrun passes it on. Without one, the
/// verdict takes its place.
std::string error_file_for(const Verdict& cause, const std::vector<RankOutcome>& ranks) {
  using codec::Json;
  const auto culprit = std::ranges::find(ranks, cause.rank, &RankOutcome::rank);
  Json error;
  int status = cause.exit_code;
  if (culprit != ranks.end()) {
    error = codec::parse(culprit->error_file);
    status = culprit->signal ? -*culprit->signal : culprit->exit_code.value_or(status);
  }
  if (!error.is_object() || !error.contains("message")) {
    const Json extra = {{"py_callstack", ""}, {"timestamp", std::to_string(::time(nullptr))}};
    error = {{"message", {{"message", cause.id + ": " + cause.summary}, {"extraInfo", extra}}}};
  }
  if (error["message"].is_object()) error["message"]["errorCode"] = status;
  return mask_secrets(error.dump(-1, ' ', false, Json::error_handler_t::replace));
}

}  // namespace

std::optional<Error> ReportFile::write() const {
  const std::string folder = std::filesystem::path(path).parent_path();
  if (kind == Kind::json) os::make_folders(folder);
  if (kind == Kind::if_writable && ::access(path.c_str(), W_OK) != 0) return std::nullopt;
  if (kind == Kind::if_new && (!os::is_folder(folder) || os::exists(path))) return std::nullopt;
  if (kind == Kind::if_stale && !holds_report(path)) return std::nullopt;
  return os::write_file_atomically(path, content);
}

ReportFile termination_log(const JobSpec& spec, std::string content) {
  if (spec.termination_log.empty())
    return {ReportFile::Kind::if_writable, kDefaultTerminationLog, std::move(content)};
  return {ReportFile::Kind::plain, spec.termination_log, std::move(content)};
}

bool leave_word_of_group_kill(const JobSpec& spec) {
  ReportFile file = termination_log(spec, "");
  std::error_code ignored;
  const auto status = std::filesystem::status(file.path, ignored);
  // What goes to a pipe or a terminal could not be taken back.
  if (exists(status) ? !is_regular_file(status) : spec.termination_log.empty()) return false;
  const os::MemoryCgroup cgroup = os::read_memory_cgroup();
  if (!cgroup.dies_as_group) return false;
  Verdict verdict{
      .id = cause_id::kHostOom,
      .confidence = Confidence::likely,
      .summary = "the launcher was killed before it could report, probably for lack of host memory",
      .evidence = {"memory.oom.group is set, so the kernel's OOM killer ends the launcher along "
                   "with the ranks"},
      .notes = {"this was written when the job started; it holds only if the container ended as "
                "OOMKilled"},
      .fixes = fixes_for(built_in_catalogue().at(cause_id::kHostOom), spec.platform)};
  if (cgroup.limit_bytes)
    verdict.evidence.push_back("the memory limit is " + format_bytes(*cgroup.limit_bytes));
  file.content = short_verdict({.root_cause = verdict});
  return !file.write();
}

std::vector<ReportFile> report_files(const Report& report, const JobSpec& spec,
                                     const std::string& run_folder,
                                     const std::vector<RankOutcome>& ranks) {
  using enum ReportFile::Kind;
  std::vector<ReportFile> files;
  if (report.root_cause && !run_folder.empty()) {
    files.push_back({json, run_folder + "/ddprun-report.json", report_to_json(report)});
  }
  if (!spec.report_path.empty()) files.push_back({json, spec.report_path, report_to_json(report)});
  if (!report.root_cause) return files;

  files.push_back(termination_log(spec, short_verdict(report)));
  if (const auto folder = lookup(spec.environment, "SM_OUTPUT_DIR").value_or(""); !folder.empty()) {
    files.push_back({if_new, folder + "/failure", short_verdict(report)});
  }
  if (const auto path = lookup(spec.environment, "TORCHELASTIC_ERROR_FILE").value_or("");
      !path.empty()) {
    files.push_back({plain, path, error_file_for(*report.root_cause, ranks)});
  }
  return files;
}

}  // namespace ddprun
