#include "supervisor/os/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>

#include "supervisor/base/strings.h"
#include "supervisor/os/fd.h"
#include "supervisor/os/random.h"

namespace ddprun::os {
namespace {

namespace fs = std::filesystem;

Fd open_for_reading(const std::string& path) {
  return Fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
}

std::optional<std::string> read_up_to(const Fd& fd, size_t limit) {
  std::string content;
  char buffer[16384];
  while (content.size() < limit) {
    const ssize_t count = ::read(fd.get(), buffer, std::min(sizeof buffer, limit - content.size()));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0 && content.empty()) return std::nullopt;
    if (count <= 0) break;
    content.append(buffer, count);
  }
  return content;
}

std::optional<Error> write_in_place(const std::string& path, std::string_view content, int mode) {
  const Fd fd(::open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY | mode, 0666));
  if (!fd || !write_all(fd.get(), content)) return errno_error(path);
  return std::nullopt;
}

}  // namespace

std::optional<std::string> read_file(const std::string& path, size_t limit) {
  const Fd fd = open_for_reading(path);
  return fd ? read_up_to(fd, limit) : std::nullopt;
}

std::optional<std::string> read_file_end(const std::string& path, size_t limit) {
  const Fd fd = open_for_reading(path);
  const off_t size = fd ? ::lseek(fd.get(), 0, SEEK_END) : -1;
  if (size < 0) return std::nullopt;
  ::lseek(fd.get(), std::max<off_t>(0, size - static_cast<off_t>(limit)), SEEK_SET);
  return read_up_to(fd, limit);
}

std::optional<std::string> read_link(const std::string& path) {
  std::error_code error;
  const auto target = fs::read_symlink(path, error);
  return error ? std::nullopt : std::optional(target.string());
}

std::optional<std::string> real_path(const std::string& path) {
  std::error_code error;
  const auto resolved = fs::canonical(path, error);
  return error ? std::nullopt : std::optional(resolved.string());
}

std::vector<std::string> list_folder(const std::string& path) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(path, error); entry != end(entry); entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  return names;
}

bool exists(const std::string& path) { return ::access(path.c_str(), F_OK) == 0; }

bool is_folder(const std::string& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

std::optional<Error> make_folders(const std::string& path) {
  std::error_code error;
  fs::create_directories(path, error);
  return error ? std::optional(Error{path + ": " + error.message()}) : std::nullopt;
}

std::optional<Error> write_file_atomically(const std::string& path, std::string_view content,
                                           unsigned mode) {
  // These name open streams, which may lead to a log that must be neither replaced nor cut.
  if (path.starts_with("/dev/std") || path.starts_with("/dev/fd/") || path.starts_with("/proc/")) {
    return write_in_place(path, content, O_APPEND);
  }
  struct stat info{};
  const bool existed = ::stat(path.c_str(), &info) == 0;
  if (existed && !S_ISREG(info.st_mode)) return write_in_place(path, content, 0);

  const std::string target = real_path(path).value_or(path);
  const std::string draft = target + "." + random_name(8) + ".tmp";
  const Fd fd(::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (!fd) {
    const bool only_folder_is_closed = existed && (errno == EACCES || errno == EROFS);
    return only_folder_is_closed ? write_in_place(target, content, O_TRUNC) : errno_error(path);
  }
  if (existed) ::fchmod(fd.get(), info.st_mode & 0777);
  if (write_all(fd.get(), content) && ::rename(draft.c_str(), target.c_str()) == 0) {
    return std::nullopt;
  }
  const bool is_mount_point = errno == EBUSY;
  Error error = errno_error(path);
  ::unlink(draft.c_str());
  return is_mount_point ? write_in_place(target, content, O_TRUNC) : error;
}

std::optional<FilesystemSpace> filesystem_space(const std::string& path) {
  struct statvfs info{};
  if (::statvfs(path.c_str(), &info) != 0) return std::nullopt;
  FilesystemSpace space{info.f_blocks * info.f_frsize, info.f_bavail * info.f_frsize};
  if (info.f_files > 0) space.free_inodes = info.f_favail;
  return space;
}

std::string unescape_mount_path(std::string_view field) {
  std::string path;
  for (size_t at = 0; at < field.size(); ++at) {
    const auto code = field[at] == '\\' ? to_integer(field.substr(at + 1, 3), 8) : std::nullopt;
    path += code ? static_cast<char>(*code) : field[at];
    if (code) at += 3;
  }
  return path;
}

Error errno_error(std::string_view what) {
  const char* reason = std::strerror(errno);
  return {std::string(what) + ": " + reason};
}

}  // namespace ddprun::os
