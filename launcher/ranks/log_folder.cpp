#include "launcher/ranks/log_folder.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "supervisor/base/strings.h"
#include "supervisor/os/files.h"
#include "supervisor/os/random.h"

namespace ddprun {
namespace {

constexpr size_t kMaxIdInFolderName = 200;

std::string absolute_path(std::string path) {
  while (path.size() > 1 && path.back() == '/') path.pop_back();
  std::error_code error;
  const std::string absolute = std::filesystem::absolute(path, error);
  return error ? path : absolute;
}

/// torchrun leaves this to Python's `mkdtemp`, which makes a relative folder absolute from 3.12 on.
bool keeps_relative_paths(const std::string& interpreter) {
  constexpr std::string_view kStem = "/python3.";
  const std::string path = os::real_path(interpreter).value_or("");
  const size_t stem = path.rfind(kStem);
  return stem != std::string_view::npos &&
         to_integer(path.substr(stem + kStem.size())).value_or(12) < 12;
}

Result<std::string> make_private_folder(const std::string& stem) {
  std::string path = stem + "_" + os::random_name(8);
  if (::mkdir(path.c_str(), 0700) != 0) return os::errno_error(path);
  return path;
}

}  // namespace

std::string temporary_folder(const Environment& environment) {
  std::vector<std::string> candidates;
  for (const char* name : {"TMPDIR", "TEMP", "TMP"}) {
    candidates.push_back(lookup(environment, name).value_or(""));
  }
  candidates.insert(candidates.end(), {"/tmp", "/var/tmp", "/usr/tmp", "/dev/shm"});
  for (const std::string& folder : candidates) {
    if (folder.empty() || ::access((folder + "/.").c_str(), W_OK | X_OK) != 0) continue;
    const auto space = os::filesystem_space(folder);
    if (!space || space->total_bytes == 0 || space->free_bytes > 0) return absolute_path(folder);
  }
  return "";
}

Result<std::string> make_run_folder(const JobSpec& spec) {
  std::string id = spec.rendezvous.run_id.substr(0, kMaxIdInFolderName);
  std::ranges::replace(id, '/', '_');
  if (const auto& given = spec.output.log_dir) {
    if (*given == "/dev/null") return std::string();
    if (auto error = os::make_folders(*given)) return *error;
    const std::string stem = *given + (given->ends_with('/') ? "" : "/") + id;
    return make_private_folder(keeps_relative_paths(spec.entry.interpreter) ? stem
                                                                            : absolute_path(stem));
  }
  const std::string temporary = temporary_folder(spec.environment);
  if (temporary.empty()) return std::string();
  const auto base = make_private_folder(temporary + "/torchelastic");
  if (!base) return std::string();
  const auto folder = make_private_folder(*base + "/" + id);
  return folder ? *folder : "";
}

std::string make_attempt_folder(const std::string& run_folder, int restart_count, int local_ranks) {
  if (run_folder.empty()) return "";
  std::string folder = fmt::format("{}/attempt_{}", run_folder, restart_count);
  for (int local_rank = 0; local_rank < local_ranks; ++local_rank) {
    const std::string own = fmt::format("{}/{}", folder, local_rank);
    if (os::make_folders(own)) return "";
    // A change of size keeps the restart count, and so comes back to this folder.
    ::unlink((own + "/error.json").c_str());
  }
  return folder;
}

}  // namespace ddprun
