#include "supervisor/evidence/rank_readers.h"

#include <sys/socket.h>

#include <cerrno>
#include <cstring>

#include "supervisor/base/strings.h"
#include "supervisor/base/text.h"
#include "supervisor/os/sockets.h"

namespace ddprun {
namespace {

constexpr std::chrono::seconds kRecordDeadline{2};
constexpr size_t kMaxOwedRecords = 4;
constexpr size_t kMaxDumpsPerAnswer = 8;
constexpr size_t kSpareReaders = 64;  // for those that have yet to say whose they are

bool ask_reader(int fd, capture::ReaderRequest request) {
  return ::send(fd, &request, 1, MSG_NOSIGNAL) == 1;
}

}  // namespace

RecorderContents ReaderAnswer::contents() const {
  auto read = read_dumps(dumps);
  RecorderContents contents = read ? std::move(*read) : RecorderContents{};
  contents.record.gap = read ? gap : "its record cannot be read: " + read.error().message;
  contents.record.is_silent = is_silent;
  return contents;
}

RankReaders::RankReaders(os::EventLoop& loop, const std::string& socket_name, int local_ranks)
    : loop_(loop), local_ranks_(local_ranks), retry_(loop) {
  if (socket_name.empty()) return;
  os::Fd socket = os::bind_abstract(socket_name, SOCK_STREAM);
  if (socket && ::listen(socket.get(), SOMAXCONN) == 0) {
    listener_.emplace(loop, std::move(socket), [this] { accept(); });
  }
}

void RankReaders::accept() {
  os::Fd socket(::accept4(listener_->fd(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!socket && errno != EAGAIN) {  // out of descriptors, which must not make us spin
    listener_->pause();
    retry_.start(std::chrono::seconds(1), [this] { listener_->resume(); });
  }
  ucred peer{};
  socklen_t size = sizeof peer;
  if (!socket || !os::peer_is_same_user(socket.get()) ||
      readers_.size() >= local_ranks_ + kSpareReaders ||
      ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    return;
  }
  Reader& reader = readers_.emplace_back();
  reader.pid = peer.pid;
  reader.watch.emplace(loop_, std::move(socket), [this, &reader] { read(reader); });
}

bool RankReaders::read(Reader& reader) {
  char buffer[65536];
  const ssize_t count = ::read(reader.watch->fd(), buffer, sizeof buffer);
  if (count < 0 && errno == EAGAIN) return false;
  bool stays = count > 0;
  if (stays) reader.unread.append(buffer, count);
  for (capture::ReaderFrame frame{}; stays && reader.unread.size() >= sizeof frame;) {
    std::memcpy(&frame, reader.unread.data(), sizeof frame);
    stays = frame.size <= kMaxDumpBytes;
    if (reader.unread.size() - sizeof frame < frame.size) break;
    std::string text = reader.unread.substr(sizeof frame, frame.size);
    reader.unread = reader.unread.substr(sizeof frame + frame.size);
    stays = take(reader, frame.kind, std::move(text));
  }
  if (!stays) drop(reader);
  return stays;
}

bool RankReaders::take(Reader& reader, capture::ReaderFrame::Kind kind, std::string text) {
  using enum capture::ReaderFrame::Kind;
  if (reader.local_rank < 0) {
    // A second process with a group of its own, such as one that writes checkpoints, is let go.
    const int rank = to_integer(text).value_or(-1);
    if (kind != hello || rank < 0 || rank >= local_ranks_ ||
        !by_rank_.emplace(rank, &reader).second)
      return false;
    reader.local_rank = rank;
    last_.erase(rank);
  } else if (kind == dump) {
    reader.arriving.dumps.push_back(std::move(text));
  } else if (kind == gap) {
    reader.arriving.gap = printable(text);
  } else if (kind == end_counters) {
    reader.owes_counters = false;
    const auto before = std::exchange(reader.counters, std::exchange(reader.arriving, {}).dumps);
    if (before != reader.counters && on_moved) on_moved(reader.local_rank);
  } else if (kind == end_entries) {
    const ReaderAnswer answer = std::exchange(reader.arriving, {});
    if (!reader.owes.empty()) settle(reader, &answer);
  } else {
    if (kind == end_last) last_[reader.local_rank] = std::move(reader.arriving);
    return false;
  }
  return reader.arriving.dumps.size() <= kMaxDumpsPerAnswer;
}

void RankReaders::settle(Reader& reader, const ReaderAnswer* answer) {
  const auto fetch = reader.owes.front().lock();
  reader.owes.pop_front();
  if (!fetch) return;
  fetch->answers.erase(reader.local_rank);
  if (answer) fetch->answers[reader.local_rank] = *answer;
  if (--fetch->awaited == 0) finish_in({}, fetch);
}

void RankReaders::drop(Reader& reader) {
  const auto last = last_.find(reader.local_rank);
  while (!reader.owes.empty()) settle(reader, last == last_.end() ? nullptr : &last->second);
  by_rank_.erase(reader.local_rank);
  readers_.remove_if([&](const Reader& each) { return &each == &reader; });
}

void RankReaders::poll() {
  for (const auto& [rank, reader] : by_rank_) {
    if (reader->owes_counters) continue;
    reader->owes_counters = ask_reader(reader->watch->fd(), capture::ReaderRequest::counters);
  }
}

void RankReaders::fetch(const std::function<capture::ReaderRequest(int)>& request_for,
                        std::function<void(ReaderAnswers)> done) {
  const auto fetch = fetches_.emplace_back(std::make_shared<Fetch>(loop_));
  fetch->done = std::move(done);
  fetch->answers = last_;
  for (const auto& [rank, reader] : by_rank_) {
    fetch->answers[rank].is_silent = true;
    if (reader->owes.size() == kMaxOwedRecords) continue;
    // A reader that is sending its last record takes no request, but that record answers it.
    ask_reader(reader->watch->fd(), request_for(rank));
    reader->owes.push_back(fetch);
    ++fetch->awaited;
  }
  finish_in(fetch->awaited > 0 ? kRecordDeadline : std::chrono::seconds(0), fetch);
}

void RankReaders::finish_in(os::Clock::duration delay, const std::shared_ptr<Fetch>& fetch) {
  fetch->timer.start(delay, [this, weak = std::weak_ptr(fetch)] {
    const auto finished = weak.lock();
    fetches_.remove(finished);
    finished->done(std::move(finished->answers));
  });
}

ReaderAnswers RankReaders::last_records() {
  for (auto next = readers_.begin(); next != readers_.end();) {
    for (Reader& reader = *next++; read(reader);) {
    }
  }
  return last_;
}

std::optional<pid_t> RankReaders::pid_of(int local_rank) const {
  const auto found = by_rank_.find(local_rank);
  return found == by_rank_.end() ? std::nullopt : std::optional(found->second->pid);
}

}  // namespace ddprun
