#include "supervisor/output/tails.h"

#include <sys/stat.h>

#include <algorithm>
#include <chrono>

#include "supervisor/base/strings.h"
#include "supervisor/os/files.h"

namespace ddprun {
namespace {

constexpr std::string_view kTraceback = "Traceback (most recent call last)";
constexpr size_t kTracebackStartBytes = kTailBytes / 4;

void read_log(Tail& tail) {
  struct stat info{};
  if (tail.log_path.empty() || ::stat(tail.log_path.c_str(), &info) != 0) return;
  const bool was_rotated = info.st_size < tail.log_start;
  const size_t ours = info.st_size - (was_rotated ? 0 : tail.log_start);
  if (ours == 0) return;
  TailBuffer buffer;
  buffer.append(
      os::read_file_end(tail.log_path, std::min(ours, TailBuffer::kLongestException)).value_or(""));
  tail.text = buffer.text();
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  tail.age_seconds = std::max(0.0, now.count() - info.st_mtim.tv_sec - info.st_mtim.tv_nsec / 1e9);
}

}  // namespace

void TailBuffer::append(std::string_view text) {
  end_ += text;
  if (end_.size() > 2 * kTailBytes) keep_only_the_end();
}

void TailBuffer::keep_only_the_end() {
  if (end_.size() <= kTailBytes) return;
  const size_t dropped = end_.size() - kTailBytes;
  size_t last = std::string::npos;
  for (size_t at = 0; (at = end_.find(kTraceback, at)) < dropped; ++at) last = at;
  if (last != std::string::npos) {
    constexpr size_t kLongestPrefix = 100;
    const size_t line = std::max(end_.rfind('\n', last) + 1, last - std::min(last, kLongestPrefix));
    traceback_ = end_.substr(line, kTracebackStartBytes - 1) + "\n";
    dropped_since_traceback_ = 0;
  }
  dropped_since_traceback_ += dropped;
  if (dropped_since_traceback_ > kLongestException) traceback_.clear();
  end_.erase(0, dropped);
}

std::string TailBuffer::text() const {
  TailBuffer all = *this;
  all.keep_only_the_end();
  if (!contains(all.end_, kTraceback)) all.end_.replace(0, all.traceback_.size(), all.traceback_);
  return all.end_;
}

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
