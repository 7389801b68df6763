#include "supervisor/evidence/saved_files.h"

#include <sys/stat.h>

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/endian/conversion.hpp>
#include <vector>

#include "supervisor/base/strings.h"
#include "supervisor/os/files.h"

namespace ddprun {
namespace {

constexpr size_t kZipEndBytes = (64 << 10) + 22;  // its last record, with the longest comment
constexpr uint64_t kLargestTensorHeader = 16 << 20;
constexpr size_t kSiblingsTried = 8;
constexpr size_t kFilesCheckedInFolder = 64;

/// Eight bytes give the length of a JSON header, which has each tensor's "data_offsets":[FROM,TO].
Wholeness check_safetensors(const std::string& path, std::string_view start, uint64_t size) {
  const uint64_t length =
      boost::endian::load_little_u64(reinterpret_cast<const unsigned char*>(start.data()));
  if (length > kLargestTensorHeader) return Wholeness::unknown;
  if (size < 8 + length)
    return path.ends_with(".safetensors") ? Wholeness::cut : Wholeness::unknown;
  const std::string header = os::read_file(path, 8 + length).value_or("");
  std::optional<uint64_t> end;
  for (size_t at = 0; (at = header.find("\"data_offsets\"", at)) != std::string::npos; ++at) {
    const std::string_view rest = std::string_view(header).substr(at, 128);
    const std::string_view pair = rest.substr(0, rest.find(']'));
    end = std::max(end, to_integer<uint64_t>(pair.substr(pair.rfind(',') + 1)));
  }
  if (!end) return Wholeness::unknown;
  return size - 8 - length < *end ? Wholeness::cut : Wholeness::whole;
}

/// The name with `#` for each number, but for those that tell the parts of one save apart.
std::string shape_of_name(std::string_view name) {
  constexpr std::string_view kDigits = "0123456789";
  std::string shape;
  for (size_t at = 0; (at = name.find_first_of(kDigits)) != std::string_view::npos;) {
    const size_t end = std::min(name.find_first_not_of(kDigits, at), name.size());
    const std::string before = boost::to_lower_copy(std::string(name.substr(0, at)));
    const bool is_part = contains_any(before, {"rank", "shard", "part", "-of-"}) ||
                         name.substr(end).starts_with("-of-") || name.ends_with(".distcp");
    shape.append(name.substr(0, at)).append(is_part ? name.substr(at, end - at) : "#");
    name.remove_prefix(end);
  }
  return shape.append(name);
}

bool names_a_series(std::string_view name) {
  const std::string shape = boost::to_lower_copy(shape_of_name(name));
  return shape == "#" || (contains(shape, "#") &&
                          contains_any(shape, {"checkpoint", "ckpt", "step", "epoch", "iter"}));
}

std::string folder_of_path(const std::string& path) { return path.substr(0, path.rfind('/')); }

bool seems_complete(const std::string& path, const std::set<std::string>& doubtful) {
  const auto inside = doubtful.lower_bound(path + "/");
  if (doubtful.contains(path) || (inside != doubtful.end() && inside->starts_with(path + "/")))
    return false;
  if (!os::is_folder(path)) {
    return read_file_version(path).value_or(FileVersion{}).bytes > 0 &&
           check_wholeness(path) != Wholeness::cut;
  }
  std::vector<std::string> names = os::list_folder(path);
  names.resize(std::min(names.size(), kFilesCheckedInFolder));
  return !names.empty() && std::ranges::none_of(names, [&](const std::string& name) {
    return check_wholeness(path + "/" + name) == Wholeness::cut;
  });
}

/// Leaves out the numbers that tell one rank's part of a save from another's.
std::string without_part(std::string_view name) {
  constexpr size_t kMostPartDigits = 3;
  constexpr std::string_view kDigits = "0123456789";
  std::string rest;
  for (size_t at = 0; at < name.size();) {
    const size_t begin = std::min(name.find_first_of(kDigits, at), name.size());
    const size_t end = std::min(name.find_first_not_of(kDigits, begin), name.size());
    std::string_view word = name.substr(at, begin - at);
    rest += word;
    word = word.substr(0, word.find_last_not_of("_-=") + 1);
    const bool is_part = word.ends_with("rank") || word.ends_with("shard") ||
                         word.ends_with("part") || name.substr(end).starts_with("-of-") ||
                         (at > 0 && word.empty() && end - begin <= kMostPartDigits);
    if (!is_part) rest += name.substr(begin, end - begin);
    at = end;
  }
  return rest;
}

}  // namespace

bool cannot_be_a_save(std::string_view path) {
  const std::string_view name = base_name(path);
  const auto has_ending = [&](std::string_view ending) { return name.ends_with(ending); };
  return !path.starts_with('/') || path.starts_with("/proc/") || path.starts_with("/sys/") ||
         (path.starts_with("/dev/") && !path.starts_with("/dev/shm/")) ||
         path.starts_with("/dev/shm/torch_") || path.starts_with("/dev/shm/nccl") ||
         contains(name, "tfevents") ||
         std::ranges::any_of(std::initializer_list<std::string_view>{" (deleted)", ".log", ".out",
                                                                     ".err", ".wandb"},
                             has_ending);
}

bool is_lines_of_text(std::string_view start) {
  const auto is_binary = [](unsigned char each) {
    return each < '\b' || (each > '\r' && each < ' ' && each != '\x1b');
  };
  return contains_any(start, {"\n", "\r"}) && std::ranges::none_of(start, is_binary);
}

std::optional<FileVersion> read_file_version(const std::string& path) {
  struct stat info{};
  if (::stat(path.c_str(), &info) != 0 || !(S_ISREG(info.st_mode) || S_ISDIR(info.st_mode)))
    return std::nullopt;
  return FileVersion{static_cast<uint64_t>(info.st_size),
                     info.st_mtim.tv_sec * 1'000'000'000 + info.st_mtim.tv_nsec};
}

Wholeness check_wholeness(const std::string& path) {
  const auto version = read_file_version(path);
  const std::string start = version ? os::read_file(path, 16).value_or("") : "";
  if (start.starts_with("PK\x03\x04")) {
    const auto end = os::read_file_end(path, kZipEndBytes);
    if (!end) return Wholeness::unknown;
    return contains(*end, "PK\x05\x06") ? Wholeness::whole : Wholeness::cut;
  }
  if (start.size() > 8 && start[8] == '{') return check_safetensors(path, start, version->bytes);
  return Wholeness::unknown;
}

std::string find_save_before(const std::string& path, const std::set<std::string>& doubtful) {
  const auto own = read_file_version(path);
  if (!own) return "";
  std::string member = path;
  for (int level = 0; level < 3 && !names_a_series(base_name(member)); ++level)
    member = level < 2 ? folder_of_path(member) : "";
  // Without a telling word, a number in the file's own name will do.
  if (member.empty()) member = path;
  std::string_view name = base_name(member);
  for (const std::string_view ending : {".tmp", ".part", ".partial"}) {
    if (name.ends_with(ending)) name.remove_suffix(ending.size());
  }
  const std::string shape = shape_of_name(name);
  const std::string folder = folder_of_path(member) + "/";
  std::vector<std::pair<int64_t, std::string>> older;
  for (const std::string& other : os::list_folder(folder)) {
    const std::string sibling = folder + other;
    if (shape_of_name(other) != shape || sibling == member ||
        without_part(other) == without_part(name))
      continue;
    const auto version = read_file_version(sibling);
    if (version && version->modified <= own->modified)
      older.emplace_back(version->modified, sibling);
  }
  std::ranges::sort(older, std::greater());
  older.resize(std::min(older.size(), kSiblingsTried));
  const auto found = std::ranges::find_if(
      older, [&](const auto& each) { return seems_complete(each.second, doubtful); });
  return found == older.end() ? "" : found->second;
}

}  // namespace ddprun
