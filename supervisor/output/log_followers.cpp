#include "supervisor/output/log_followers.h"

#include <fcntl.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "supervisor/base/strings.h"

namespace ddprun {
namespace {

using namespace std::chrono_literals;

constexpr size_t kLogReadBytes = 64 << 10;
constexpr auto kBatchDelay = 5ms;
constexpr auto kPollInterval = 100ms;  // only where inotify is used up or missing
constexpr auto kPromptDelay = 2s;      // a line left unfinished this long is shown as it is
constexpr int kNoWatch = -1;
constexpr int kEventsLost = -1;  // in place of a watch, when the kernel's queue has overflowed

off_t size_of(const os::Fd& file) {
  struct stat info{};
  return ::fstat(file.get(), &info) == 0 ? info.st_size : 0;
}

}  // namespace

struct LogFollowers::Follower {
  Log log;
  os::Fd file;
  off_t offset;
  TeeFormat format;
  std::optional<off_t> end;
  os::Clock::time_point last_read;
  std::string unfiltered_line;
  int watch = kNoWatch;

  TeeFormat::Line line() const {
    const void* author = log.console->open_line();
    if (author == nullptr) return TeeFormat::Line::fresh;
    return author == this ? TeeFormat::Line::ours : TeeFormat::Line::foreign;
  }

  void take(std::string_view bytes) {
    if (log.observer) log.observer(bytes);
    if (log.console != nullptr) log.console->write(this, format.feed(bytes, line()));
    if (!log.filtered) return;
    unfiltered_line += bytes;
    const size_t whole = unfiltered_line.find_last_of("\r\n") + 1;
    filter(unfiltered_line.size() - whole > TeeFormat::kMaxHeldBytes ? unfiltered_line.size()
                                                                     : whole);
  }

  void filter(size_t count) {
    std::string copies;
    std::replace(unfiltered_line.begin(), unfiltered_line.end(), '\r', '\n');
    for (const auto text : split(std::string_view(unfiltered_line).substr(0, count), '\n')) {
      const auto holds = [&](const auto& needle) { return text.find(needle) != text.npos; };
      if (!text.empty() && std::ranges::any_of(log.filtered->needles, holds)) {
        copies.append(log.prefix).append(text).append("\n");
      }
    }
    os::write_all(log.filtered->file.get(), copies);
    unfiltered_line.erase(0, count);
  }

  void show_held() {
    if (log.console != nullptr) log.console->write(this, format.flush(line()));
  }
};

LogFollowers::LogFollowers(os::EventLoop& loop) : loop_(loop), timer_(loop) {}
LogFollowers::~LogFollowers() = default;

void LogFollowers::follow(Log log) {
  os::Fd file(::open(log.path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return;
  if (!changes_) {
    if (os::Fd inotify(::inotify_init1(IN_CLOEXEC)); inotify) {
      changes_.emplace(loop_, std::move(inotify), [this] { on_change(); });
    }
  }
  schedule(kBatchDelay);
  const off_t size = size_of(file);
  TeeFormat format(log.prefix);
  followers_.push_back({std::move(log), std::move(file), size, std::move(format)});
}

void LogFollowers::end_all() {
  for (Follower& follower : followers_) {
    if (!follower.end) follower.end = size_of(follower.file);
    follower.log.observer = nullptr;
  }
  if (!followers_.empty()) read_round();
}

void LogFollowers::end(const std::string& path) {
  for (Follower& follower : followers_) {
    if (follower.log.path == path && !follower.end) follower.end = size_of(follower.file);
  }
  schedule(0ms);
}

bool LogFollowers::abandon() {
  schedule(0ms);
  return !std::exchange(followers_, {}).empty();
}

void LogFollowers::when_finished(os::Callback callback) {
  on_finished_ = std::move(callback);
  schedule(0ms);
}

void LogFollowers::on_change() {
  alignas(inotify_event) char events[16384];
  const ssize_t size = ::read(changes_->fd(), events, sizeof events);
  std::set<int> fired;
  for (ssize_t at = 0; at < size; at += sizeof(inotify_event)) {  // events on files carry no name
    fired.insert(reinterpret_cast<const inotify_event*>(events + at)->wd);
  }
  for (Follower& follower : followers_) {
    if (fired.contains(follower.watch) || fired.contains(kEventsLost)) follower.watch = kNoWatch;
  }
  schedule(kBatchDelay);
}

// A watch doubles the cost of each of the rank's writes, so it is set only while the file is quiet.
void LogFollowers::wait_for_more(Follower& follower) {
  if (follower.watch != kNoWatch) return;
  if (changes_)
    follower.watch =
        ::inotify_add_watch(changes_->fd(), follower.log.path.c_str(), IN_MODIFY | IN_ONESHOT);
  // Even with a watch, look once more, for a write that came just before it.
  schedule(follower.watch == kNoWatch ? kPollInterval : kBatchDelay);
}

void LogFollowers::schedule(os::Clock::duration delay) {
  const auto when = os::Clock::now() + delay;
  if (timer_.pending() && next_round_ <= when) return;
  next_round_ = when;
  timer_.start(delay, [this] { read_round(); });
}

void LogFollowers::read_round() {
  bool more = false;
  bool blocked = false;
  // Each one that has its turn goes to the back, so none starves behind a slow console.
  std::list<Follower> served;
  for (auto next = followers_.begin(); next != followers_.end();) {
    const auto current = next++;
    ConsoleStream* console = current->log.console;
    if (console != nullptr && console->full()) {
      blocked = true;
      console->when_written(this, [this] { schedule(0ms); });
      continue;
    }
    if (advance(*current)) {
      more = true;
    } else if (current->end) {
      current->show_held();
      if (current->log.filtered) current->filter(current->unfiltered_line.size());
      followers_.erase(current);
      continue;
    }
    served.splice(served.end(), followers_, current);
  }
  followers_.splice(followers_.end(), served);

  if (more) return schedule(0ms);
  if (blocked) schedule(kPollInterval);  // the other stream's console may have room
  if (followers_.empty() && on_finished_) std::exchange(on_finished_, nullptr)();
}

bool LogFollowers::advance(Follower& follower) {
  char buffer[kLogReadBytes];
  const size_t wanted = follower.end
                            ? std::clamp<off_t>(*follower.end - follower.offset, 0, sizeof buffer)
                            : sizeof buffer;
  const ssize_t count = ::pread(follower.file.get(), buffer, wanted, follower.offset);
  const auto now = os::Clock::now();
  if (count > 0) {
    follower.offset += count;
    follower.last_read = now;
    follower.take({buffer, static_cast<size_t>(count)});
    schedule(kBatchDelay);
  } else if (!follower.end && size_of(follower.file) < follower.offset) {
    follower.offset = 0;  // cut short by log rotation
    return true;
  } else if (!follower.end) {
    wait_for_more(follower);
  }
  if (follower.format.holds_text()) {
    const auto left = follower.last_read + kPromptDelay - now;
    left > 0s ? schedule(left) : follower.show_held();
  }
  return count == sizeof buffer;
}

}  // namespace ddprun
