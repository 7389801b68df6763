#include "launcher/record/report_files.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "supervisor/os/files.h"

namespace ddprun {
namespace {

constexpr size_t kTerminationLogBytes = 4096;
constexpr int kMaxErrorFileDepth = 32;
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
  using Json = nlohmann::ordered_json;
  const auto culprit = std::ranges::find(ranks, cause.rank, &RankOutcome::rank);
  Json error;
  int status = cause.exit_code;
  if (culprit != ranks.end()) {
    const auto shallow = [](int depth, auto, const auto&) { return depth < kMaxErrorFileDepth; };
    error = Json::parse(culprit->error_file, shallow, false);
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

SavedReport save_report(const Report& report, const JobSpec& spec, const std::string& run_folder,
                        const std::vector<RankOutcome>& ranks) {
  SavedReport saved;
  const auto write = [&](const std::string& path, const std::string& content) {
    const auto error = os::write_file_atomically(path, content);
    if (error) saved.problems.push_back("cannot write " + error->message);
  };
  const auto write_json = [&](const std::string& path) {
    if (const auto error = write_report(path, report)) {
      saved.problems.push_back("cannot write " + error->message);
    } else {
      saved.path = path;
    }
  };
  if (report.root_cause && !run_folder.empty()) write_json(run_folder + "/ddprun-report.json");
  if (!spec.report_path.empty()) write_json(spec.report_path);
  if (!report.root_cause) return saved;

  if (!spec.termination_log.empty()) {
    write(spec.termination_log, short_verdict(report));
  } else if (::access(kDefaultTerminationLog, W_OK) == 0) {
    write(kDefaultTerminationLog, short_verdict(report));
  }
  if (const auto folder = lookup(spec.environment, "SM_OUTPUT_DIR");
      folder && os::is_folder(*folder) && !os::exists(*folder + "/failure")) {
    write(*folder + "/failure", short_verdict(report));
  }
  if (const auto path = lookup(spec.environment, "TORCHELASTIC_ERROR_FILE");
      path && !path->empty()) {
    write(*path, error_file_for(*report.root_cause, ranks));
  }
  return saved;
}

std::optional<Error> write_report(const std::string& path, const Report& report) {
  const size_t slash = path.rfind('/');
  if (slash != std::string::npos && slash > 0) os::make_folders(path.substr(0, slash));
  return os::write_file_atomically(path, report_to_json(report));
}

}  // namespace ddprun
