#include "launcher/record/report_files.h"

#include <algorithm>
#include <filesystem>

#include "supervisor/base/json.h"
#include "supervisor/os/fd.h"
#include "supervisor/os/files.h"

namespace ddprun {
namespace {

constexpr size_t kTerminationLogBytes = 4096;
constexpr const char* kDefaultTerminationLog = "/dev/termination-log";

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
  return error.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

std::optional<Error> ReportFile::write() const {
  const std::string folder = std::filesystem::path(path).parent_path();
  if (kind == Kind::json) os::make_folders(folder);
  if (kind == Kind::if_writable && ::access(path.c_str(), W_OK) != 0) return std::nullopt;
  if (kind == Kind::if_new && (!os::is_folder(folder) || os::exists(path))) return std::nullopt;
  return os::write_file_atomically(path, content);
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

  if (spec.termination_log.empty()) {
    files.push_back({if_writable, kDefaultTerminationLog, short_verdict(report)});
  } else {
    files.push_back({plain, spec.termination_log, short_verdict(report)});
  }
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
