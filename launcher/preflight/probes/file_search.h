// Finding libraries and Python installations, and the text inside them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ddprun::preflight {

/// Like `find`, but quick on a library of many megabytes.
size_t find_bytes(std::string_view text, std::string_view wanted, size_t from = 0);

/// "." for a bare name.
std::string parent_folder(const std::string& path);
/// With links followed; unchanged if it does not exist.
std::string real_path(const std::string& path);

/// The libraries in LD_PRELOAD or /etc/ld.so.preload.
std::vector<std::string> preload_entries(std::string_view list);

/// A regular file's bytes, without copying them. Empty if it cannot be read or exceeds 1 GiB.
class MappedFile {
 public:
  explicit MappedFile(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();
  std::string_view bytes() const { return bytes_; }

 private:
  std::string_view bytes_;
};

}  // namespace ddprun::preflight
