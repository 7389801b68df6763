#include "launcher/preflight/probes/file_search.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "supervisor/base/strings.h"
#include "supervisor/os/fd.h"

namespace ddprun::preflight {

size_t find_bytes(std::string_view text, std::string_view wanted, size_t from) {
  if (from >= text.size()) return std::string_view::npos;
  const void* found =
      ::memmem(text.data() + from, text.size() - from, wanted.data(), wanted.size());
  return found != nullptr ? static_cast<const char*>(found) - text.data() : std::string_view::npos;
}

std::string parent_folder(const std::string& path) {
  return contains(path, "/") ? std::filesystem::path(path).parent_path() : ".";
}

std::string real_path(const std::string& path) {
  std::error_code error;
  const std::string resolved = std::filesystem::canonical(path, error);
  return error ? path : resolved;
}

std::vector<std::string> preload_entries(std::string_view list) {
  std::vector<std::string> entries;
  for (const auto raw_line : split(list, '\n')) {
    std::string line(raw_line.substr(0, raw_line.find('#')));
    std::ranges::replace_if(line, [](char c) { return c == ':' || c == '\t'; }, ' ');
    for (const auto word : words(line)) entries.emplace_back(word);
  }
  return entries;
}

MappedFile::MappedFile(const std::string& path) {
  // Even opening a FIFO would disturb its writer.
  struct stat info{};
  if (::stat(path.c_str(), &info) != 0 || !S_ISREG(info.st_mode)) return;
  const os::Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  if (!file || ::fstat(file.get(), &info) != 0 || info.st_size > 1 << 30) return;
  const void* start = ::mmap(nullptr, info.st_size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (start != MAP_FAILED) bytes_ = std::string_view(static_cast<const char*>(start), info.st_size);
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) ::munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

}  // namespace ddprun::preflight
