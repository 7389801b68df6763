#include "launcher/commands/log_files.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "supervisor/base/strings.h"
#include "supervisor/base/text.h"
#include "supervisor/os/files.h"

namespace ddprun {
namespace {

constexpr int kMaxLogFolderDepth = 6;
constexpr size_t kMaxLogFolderEntries = 100'000;

std::optional<int> number_in_name(const std::filesystem::path& path, std::string_view prefix) {
  const std::string name = path.filename();
  if (!name.starts_with(prefix)) return std::nullopt;
  const std::optional<int> number = to_integer(std::string_view(name).substr(prefix.size()));
  return number >= 0 ? number : std::nullopt;
}

/// torchrun's "attempt_0/3/stderr.log" and Paddle's "workerlog.3".
std::optional<int> local_rank_of_log(const std::filesystem::path& path) {
  if (number_in_name(path.parent_path().parent_path(), "attempt_"))
    return number_in_name(path.parent_path(), "");
  return number_in_name(path, "workerlog.");
}

/// Source code and checkpoints lie beside logs, and source code quotes errors.
bool is_named_like_log(const std::filesystem::path& path) {
  const std::string name = path.filename();
  if (name == "ddprun-report.json" || name == "error.json") return true;
  if (name.starts_with("filtered_")) return false;  // copies of lines that the ranks' logs hold
  const std::string extension = path.extension();
  if (extension == ".gz" || extension == ".bz2" || extension == ".xz" || extension == ".zst")
    return is_named_like_log(path.stem());
  if (name.starts_with('.') && extension.empty()) return false;  // such as .bashrc
  for (const std::string_view known :
       {"", ".log", ".out", ".err", ".txt", ".stdout", ".stderr", ".output"}) {
    if (extension == known) return true;
  }
  // Rotated logs, and the job.o123 and job.e123 of PBS.
  const size_t digits = extension.starts_with(".o") || extension.starts_with(".e") ? 2 : 1;
  return to_integer<uint64_t>(std::string_view(extension).substr(digits)).has_value();
}

/// Other hidden folders, such as .logs, are searched.
bool is_a_tools_folder(const std::string& name) {
  return name == ".git" || name == ".hg" || name == ".svn" || name == ".venv" ||
         name == ".ipynb_checkpoints" || (name.starts_with('.') && name.ends_with("cache"));
}

class LogFolderWalk {
 public:
  std::optional<Error> add(const std::filesystem::path& folder, int depth) {
    std::vector<std::filesystem::directory_entry> entries;
    std::error_code error;
    for (std::filesystem::directory_iterator next(folder, error), end; !error && next != end;
         next.increment(error)) {
      if (++entries_seen_ > kMaxLogFolderEntries) {
        return Error{"more than " + std::to_string(kMaxLogFolderEntries) + " files in " +
                     printable(folder.native()) + "; name the logs themselves"};
      }
      if (!is_a_tools_folder(next->path().filename())) entries.push_back(*next);
    }
    if (error)
      unread.push_back("cannot read " + printable(folder.native()) + ": " + error.message());
    std::sort(entries.begin(), entries.end());

    std::optional<int> last_attempt;
    for (const auto& entry : entries)
      last_attempt = std::max(last_attempt, number_in_name(entry.path(), "attempt_"));
    for (const auto& entry : entries) {
      const std::optional<int> attempt = number_in_name(entry.path(), "attempt_");
      if (entry.is_regular_file(error) && is_named_like_log(entry.path())) {
        files.push_back({entry.path(), local_rank_of_log(entry.path())});
      } else if (!entry.exists(error) && is_named_like_log(entry.path())) {
        unread.push_back("cannot open " + printable(entry.path().native()) +
                         ": the link leads nowhere");
      } else if (entry.is_directory(error) && !entry.is_symlink(error) &&
                 (!attempt || attempt == last_attempt)) {
        if (depth == kMaxLogFolderDepth) {
          unread.push_back(printable(entry.path().native()) +
                           " lies too deep to be searched; name it");
        } else if (std::optional<Error> problem = add(entry.path(), depth + 1)) {
          return problem;
        }
      }
    }
    return std::nullopt;
  }

  std::vector<LogFile> files;
  std::vector<std::string> unread;

 private:
  size_t entries_seen_ = 0;
};

}  // namespace

Result<LogFiles> find_log_files(const std::vector<std::string>& paths) {
  LogFiles logs;
  std::vector<LogFile>& files = logs.files;
  for (const std::string& path : paths) {
    if (path != "-" && ::access(path.c_str(), R_OK) != 0)
      return os::errno_error("cannot open " + printable(path));
    std::error_code ignored;
    if (path == "-" || !std::filesystem::is_directory(path, ignored)) {
      files.push_back({path, local_rank_of_log(path)});
      continue;
    }
    LogFolderWalk walk;
    if (std::optional<Error> problem = walk.add(path, 0)) return *problem;
    if (walk.files.empty() && walk.unread.empty())
      return Error{printable(path) + " holds no logs (*.log, *.out, *.err, *.txt)"};
    files.insert(files.end(), walk.files.begin(), walk.files.end());
    logs.unread.insert(logs.unread.end(), walk.unread.begin(), walk.unread.end());
  }
  return logs;
}

}  // namespace ddprun
