#include "supervisor/output/log_followers.h"

#include <sys/inotify.h>
#include <sys/stat.h>

#include <algorithm>

#include "supervisor/base/strings.h"
#include "supervisor/os/files.h"
#include "supervisor/output/tee_format.h"

namespace ddprun {
namespace {

using namespace std::chrono_literals;

constexpr size_t kLogReadBytes = 64 << 10;
constexpr size_t kRoundBytes = 1 << 20;
constexpr auto kBatchDelay = 5ms;
constexpr auto kPollInterval = 100ms;  // only where inotify is used up or missing
constexpr auto kPromptDelay = 2s;      // a line left unfinished this long is shown as it is
constexpr int kNoWatch = -1;
constexpr int kEventsLost = -1;  // in place of a watch, when the kernel's queue has overflowed

}  // namespace

/// One file's part in a round: what the loop asks for, and what the worker found.
struct LogFollowers::Turn {
  std::list<Follower>::iterator follower;  // the worker leaves it alone
  std::shared_ptr<File> file;
  bool ending = false;
  bool may_read = false;
  int watch = kNoWatch;

  enum class Found { not_read, more, caught_up, nothing_new, newly_watched, last };
  Found found = Found::not_read;
  std::string bytes;
};

/// The worker's side of a follower.
struct LogFollowers::File {
  std::string path;
  os::Fd fd;
  off_t offset = 0;
  std::optional<off_t> end;

  off_t size() const {
    struct stat info{};
    return ::fstat(fd.get(), &info) == 0 ? info.st_size : 0;
  }

  Turn::Found advance(Turn& turn, int inotify) {
    using enum Turn::Found;
    if (turn.ending && !end) end = size();
    if (!turn.may_read) return not_read;
    char buffer[kLogReadBytes];
    const size_t wanted = end ? std::clamp<off_t>(*end - offset, 0, sizeof buffer) : sizeof buffer;
    const ssize_t count = std::max<ssize_t>(::pread(fd.get(), buffer, wanted, offset), 0);
    turn.bytes.assign(buffer, count);
    offset += count;
    if (count == sizeof buffer) return more;
    if (end) {
      fd.reset();
      return last;
    }
    if (count > 0) return caught_up;
    if (size() < offset) {  // cut short by log rotation
      offset = 0;
      return more;
    }
    // A watch doubles the cost of each of the rank's writes, so it is set only on a quiet file.
    if (turn.watch != kNoWatch) return nothing_new;
    turn.watch = ::inotify_add_watch(inotify, path.c_str(), IN_MODIFY | IN_ONESHOT);
    return turn.watch == kNoWatch ? nothing_new : newly_watched;
  }
};

struct LogFollowers::Follower {
  std::shared_ptr<File> file;
  Log log;
  TeeFormat format;
  bool ending = false;
  int watch = kNoWatch;
  os::Clock::time_point last_read;
  std::string unfiltered;

  TeeFormat::Line line() const {
    const void* author = log.console->open_line();
    if (author == nullptr) return TeeFormat::Line::fresh;
    return author == this ? TeeFormat::Line::ours : TeeFormat::Line::foreign;
  }

  /// The lines for the filtered log that `bytes` completes.
  std::string filter(std::string_view bytes, bool at_end) {
    unfiltered += bytes;
    std::ranges::replace(unfiltered, '\r', '\n');
    size_t whole = unfiltered.rfind('\n') + 1;
    if (at_end || unfiltered.size() - whole > TeeFormat::kMaxHeldBytes) whole = unfiltered.size();
    std::string copies;
    for (const auto text : split(std::string_view(unfiltered).substr(0, whole), '\n')) {
      const auto holds = [&](const auto& needle) { return contains(text, needle); };
      if (!text.empty() && std::ranges::any_of(log.filtered->needles, holds)) {
        copies.append(log.prefix).append(text).append("\n");
      }
    }
    unfiltered.erase(0, whole);
    return copies;
  }
};

LogFollowers::LogFollowers(os::EventLoop& loop, const Console& console)
    : loop_(loop), console_(console), worker_(loop), timer_(loop) {}
LogFollowers::~LogFollowers() = default;

void LogFollowers::follow(Log log) {
  if (!changes_) {
    if (os::Fd inotify(::inotify_init1(IN_CLOEXEC)); inotify) {
      changes_.emplace(loop_, std::move(inotify), [this] { on_change(); });
    }
  }
  schedule(kBatchDelay);
  auto file = std::make_shared<File>(File{log.path, std::move(log.file), log.start});
  TeeFormat format(log.prefix);
  followers_.push_back({std::move(file), std::move(log), std::move(format)});
}

void LogFollowers::end_all() {
  for (Follower& follower : followers_) {
    follower.ending = true;
    follower.log.observer = nullptr;
  }
  start_round();
}

// The files stay open, since closing one can block too.
bool LogFollowers::abandon() {
  worker_.cancel();
  schedule(0ms);
  return !std::exchange(abandoned_, true) && !followers_.empty();
}

void LogFollowers::when_finished(os::Callback callback) {
  on_finished_ = std::move(callback);
  schedule(0ms);
}

os::Clock::duration LogFollowers::stalled_for() const {
  return worker_.busy() ? os::Clock::now() - round_began_ : 0s;
}

void LogFollowers::on_change() {
  alignas(inotify_event) char events[16384];
  const ssize_t size = ::read(changes_->fd(), events, sizeof events);
  for (ssize_t at = 0; at < size; at += sizeof(inotify_event)) {  // events on files carry no name
    fired_watches_.insert(reinterpret_cast<const inotify_event*>(events + at)->wd);
  }
  schedule(kBatchDelay);
}

void LogFollowers::schedule(os::Clock::duration delay) {
  const auto when = os::Clock::now() + delay;
  if (timer_.pending() && next_round_ <= when) return;
  next_round_ = when;
  timer_.start(delay, [this] { start_round(); });
}

void LogFollowers::start_round() {
  round_due_ = worker_.busy();
  if (round_due_) return;
  if (abandoned_ || (followers_.empty() && copies_.empty())) {
    if (on_finished_) std::exchange(on_finished_, nullptr)();
    return;
  }
  std::vector<Turn> turns;
  const auto fired = std::exchange(fired_watches_, {});
  for (auto each = followers_.begin(); each != followers_.end(); ++each) {
    if (fired.contains(each->watch) || fired.contains(kEventsLost)) each->watch = kNoWatch;
    const bool has_room = each->log.console == nullptr || !each->log.console->full();
    turns.push_back({each, each->file, each->ending, has_room, each->watch});
  }
  auto round = [turns = std::move(turns), copies = std::exchange(copies_, {}),
                inotify = changes_ ? changes_->fd() : -1]() mutable {
    std::optional<Error> loss;
    for (const Copy& copy : copies) {
      if (!os::write_all(copy.to->file.get(), copy.text)) loss = os::errno_error(copy.to->path);
    }
    size_t bytes = 0;
    for (Turn& turn : turns) {
      turn.may_read = turn.may_read && bytes < kRoundBytes;
      turn.found = turn.file->advance(turn, inotify);
      bytes += turn.bytes.size();
    }
    return std::pair(std::move(turns), std::move(loss));
  };
  round_began_ = os::Clock::now();
  worker_.run(std::nullopt, std::move(round), [this](const auto& done) {
    if (!done) return schedule(kPollInterval);
    if (done->second) console_.note_loss(done->second->message);
    finish_round(done->first);
  });
}

void LogFollowers::finish_round(const std::vector<Turn>& turns) {
  for (const Turn& turn : turns) {
    if (turn.found == Turn::Found::not_read) {
      ConsoleStream* console = turn.follower->log.console;
      if (console == nullptr || !console->full()) {
        round_due_ = true;
      } else {
        console->when_written(this, [this] { schedule(0ms); });
      }
      continue;
    }
    take(*turn.follower, turn);
    // Each one that has had its turn goes to the back, so none starves behind a slow console.
    followers_.splice(followers_.end(), followers_, turn.follower);
    if (turn.found == Turn::Found::last) followers_.pop_back();
  }
  if (round_due_ || !copies_.empty() || followers_.empty()) start_round();
}

void LogFollowers::take(Follower& follower, const Turn& turn) {
  using enum Turn::Found;
  Log& log = follower.log;
  const auto now = os::Clock::now();
  follower.watch = turn.watch;
  if (!turn.bytes.empty()) {
    follower.last_read = now;
    if (log.observer) log.observer(turn.bytes);
    if (log.console)
      log.console->write(&follower, follower.format.feed(turn.bytes, follower.line()));
  }
  if (log.filtered) {
    // At the end the worker gets the log even with nothing to write, to be the one that closes it.
    std::string text = follower.filter(turn.bytes, turn.found == last);
    if (!text.empty() || turn.found == last) copies_.push_back({log.filtered, std::move(text)});
  }
  if (follower.format.holds_text()) {
    const auto left = follower.last_read + kPromptDelay - now;
    if (left > 0s && turn.found != last) {
      schedule(left);
    } else {
      log.console->write(&follower, follower.format.flush(follower.line()));
    }
  }
  round_due_ = round_due_ || turn.found == more;
  // With a new watch, look once more for a write that came just before it.
  if (turn.found == caught_up || turn.found == newly_watched) schedule(kBatchDelay);
  if (turn.found == nothing_new && turn.watch == kNoWatch) schedule(kPollInterval);
}

}  // namespace ddprun
