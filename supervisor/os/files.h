#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "supervisor/base/result.h"

namespace ddprun::os {

/// At most the first `limit` bytes. Never waits for the writer of a FIFO.
std::optional<std::string> read_file(const std::string& path, size_t limit = 1 << 20);

/// At most the last `limit` bytes of a regular file.
std::optional<std::string> read_file_end(const std::string& path, size_t limit);

std::optional<std::string> read_link(const std::string& path);

/// Absolute and without links. Unset if the path leads nowhere.
std::optional<std::string> real_path(const std::string& path);

/// Names without "." and "..", in no order. Empty if the folder cannot be read.
std::vector<std::string> list_folder(const std::string& path);

bool exists(const std::string& path);
bool is_folder(const std::string& path);

/// Like `mkdir -p`.
std::optional<Error> make_folders(const std::string& path);

/// Readers see the old content or the new. A link is followed; a device, a FIFO or a file that
/// is itself a mount point is written in place.
std::optional<Error> write_file_atomically(const std::string& path, std::string_view content,
                                           unsigned mode = 0666);

struct FilesystemSpace {
  uint64_t total_bytes = 0;
  uint64_t free_bytes = 0;
  std::optional<uint64_t> free_inodes;  // unset where the filesystem does not count them
};
std::optional<FilesystemSpace> filesystem_space(const std::string& path);

/// The kernel's mount tables write blanks and backslashes in octal, as in "\040".
std::string unescape_mount_path(std::string_view field);

/// "WHAT: the text of errno".
Error errno_error(std::string_view what);

}  // namespace ddprun::os
