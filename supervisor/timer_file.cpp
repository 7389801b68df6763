#include "supervisor/timer_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "supervisor/base/strings.h"
#include "supervisor/os/files.h"

namespace ddprun {
namespace {

constexpr size_t kMaxRequestBytes = 4096;  // what a pipe writes in one piece
constexpr size_t kMaxTimers = 10'000;
constexpr double kLongestWaitSeconds = 60;  // the deadlines follow the wall clock, which can jump

}  // namespace

Result<os::Fd> TimerFile::make_fifo(const std::string& path) {
  struct stat info{};
  if (::lstat(path.c_str(), &info) == 0 && (S_ISFIFO(info.st_mode) || info.st_size == 0)) {
    ::unlink(path.c_str());
  }
  if (::mkfifo(path.c_str(), 0600) != 0) return os::errno_error(path);
  // Open for writing too, so that we never see an end of file between clients.
  os::Fd fifo(::open(path.c_str(), O_RDWR | O_CLOEXEC));
  if (!fifo) return os::errno_error(path);
  return fifo;
}

TimerFile::TimerFile(os::EventLoop& loop, os::Fd fifo, OnExpiry on_expiry)
    : on_expiry_(std::move(on_expiry)),
      watch_(loop, std::move(fifo), [this] { read(); }),
      next_expiry_(loop) {}

void TimerFile::clear() {
  timers_.clear();
  next_expiry_.cancel();
}

std::optional<TimerFile::Timer> TimerFile::parse_request(std::string_view line) {
  if (line.size() > kMaxRequestBytes) return std::nullopt;
  try {
    const auto request = nlohmann::json::parse(line);
    return Timer{request.at("pid"), request.at("scope_id"), request.at("expiration_time"),
                 request.value("signal", 0)};
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

void TimerFile::read() {
  char buffer[65536];
  const ssize_t count = ::read(watch_.fd(), buffer, sizeof buffer);
  const std::string text = partial_line_.append(buffer, std::max<ssize_t>(count, 0));
  auto lines = split(text, '\n');
  partial_line_ = lines.back().substr(0, kMaxRequestBytes);
  lines.pop_back();
  for (const auto line : lines) {
    const auto timer = parse_request(line);
    if (!timer) continue;
    const std::pair key(timer->pid, timer->scope);
    timers_.erase(key);
    if (timer->expires >= 0 && timers_.size() < kMaxTimers) timers_.emplace(key, *timer);
  }
  fire_and_wait();
}

void TimerFile::fire_and_wait() {
  using Seconds = std::chrono::duration<double>;
  while (!timers_.empty()) {
    const auto first = std::ranges::min_element(
        timers_, {}, [](const auto& entry) { return entry.second.expires; });
    const double left = first->second.expires -
                        Seconds(std::chrono::system_clock::now().time_since_epoch()).count();
    if (left > 0) {
      const Seconds wait(std::min(left, kLongestWaitSeconds));
      // Reading first sees a cancellation that is already on its way.
      return next_expiry_.start(std::chrono::ceil<os::Clock::duration>(wait), [this] { read(); });
    }
    on_expiry_(timers_.extract(first).mapped());
  }
  next_expiry_.cancel();
}

}  // namespace ddprun
