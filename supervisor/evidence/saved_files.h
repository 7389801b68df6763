// Checkpoints as files: which are whole, and which came before. Nothing here changes a file.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "supervisor/diagnosis/model/history.h"

namespace ddprun {

/// By its name: a log, a device, shared memory or a file that is gone.
bool cannot_be_a_save(std::string_view path);
/// For the first bytes of a file.
bool is_lines_of_text(std::string_view start);

// The rest blocks on the file system.

enum class Wholeness { unknown, whole, cut };
/// Known for the zip files of `torch.save` and for safetensors, which say where they end.
Wholeness check_wholeness(const std::string& path);

struct FileVersion {
  uint64_t bytes = 0;
  int64_t modified = 0;  // in nanoseconds

  bool operator==(const FileVersion&) const = default;
};
std::optional<FileVersion> read_file_version(const std::string& path);

/// The newest of those before it in its series, such as `checkpoint-10` for a file of
/// `checkpoint-20`, or `step=10.ckpt` for `step=20.ckpt`. Empty if there is none. Whatever is cut,
/// or is or holds one of `doubtful`, is passed over.
std::string find_save_before(const std::string& path, const std::set<std::string>& doubtful);

}  // namespace ddprun
