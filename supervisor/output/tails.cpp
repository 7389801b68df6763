#include "supervisor/output/tails.h"

#include <sys/stat.h>

#include <algorithm>
#include <chrono>

#include "supervisor/base/strings.h"
#include "supervisor/os/files.h"

namespace ddprun {
namespace {

void read_log(Tail& tail) {
  struct stat info{};
  if (tail.log_path.empty() || ::stat(tail.log_path.c_str(), &info) != 0) return;
  const bool was_rotated = info.st_size < tail.log_start;
  const size_t ours = info.st_size - (was_rotated ? 0 : tail.log_start);
  if (ours == 0) return;
  tail.text = os::read_file_end(tail.log_path, std::min(ours, kTailBytes)).value_or("");
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  tail.age_seconds = std::max(0.0, now.count() - info.st_mtim.tv_sec - info.st_mtim.tv_nsec / 1e9);
}

}  // namespace

void Tails::read_logs() {
  read_log(out);
  read_log(err);
}

std::optional<LastLine> Tails::last_line() const {
  const bool out_is_newer =
      out.age_seconds && (!err.age_seconds || out.age_seconds < err.age_seconds);
  const Tail& newer = out_is_newer ? out : err;
  if (!newer.age_seconds) return std::nullopt;
  const std::string_view text = trim(newer.text);
  return LastLine{std::string(text.substr(text.find_last_of("\r\n") + 1)), *newer.age_seconds};
}

}  // namespace ddprun
