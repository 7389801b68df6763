#include "launcher/record/last_words.h"

namespace ddprun {
namespace {

constexpr int kSayStalledAfterSeconds = 5;
// These apply once the launcher has been told to stop.
constexpr int kStalledSeconds = 2;
constexpr int kBacklogSeconds = 5;  // for what --tee has yet to show, which the log files keep
constexpr int kQueueSeconds = 30;   // for what exists nowhere else

}  // namespace

LastWords::LastWords(os::EventLoop& loop, Console& console, LogFollowers& followers,
                     Messages& messages, std::string text, os::Callback done)
    : console_(console),
      followers_(followers),
      messages_(messages),
      text_(std::move(text)),
      done_(std::move(done)),
      timer_(loop) {
  followers.when_finished([this] { when_flushed(console_.out(), [this] { print(); }); });
  timer_.start(std::chrono::seconds(1), [this] { check_progress(); });
}

void LastWords::hurry(bool at_once) {
  if (!hurried_seconds_) hurried_seconds_ = 0;
  if (at_once && !skipped_) skip_to_report();
}

void LastWords::when_flushed(ConsoleStream& stream, const os::Callback& then) {
  if (stream.flushed()) return then();
  stream.when_written(this, [this, &stream, then] { when_flushed(stream, then); });
}

void LastWords::print() {
  if (!std::exchange(printed_, true)) console_.print(text_);
  when_flushed(console_.err(), [this] { finish(); });
}

void LastWords::finish() {
  timer_.cancel();
  if (done_) std::exchange(done_, nullptr)();
}

void LastWords::check_progress() {
  const uint64_t written = console_.out().bytes_written() + console_.err().bytes_written();
  idle_seconds_ = std::exchange(written_, written) == written ? idle_seconds_ + 1 : 0;
  timer_.start(std::chrono::seconds(1), [this] { check_progress(); });
  if (hurried_seconds_) {
    const int seconds = ++*hurried_seconds_;
    if (skipped_ && seconds >= kStalledSeconds) return finish();
    if (skipped_) return;
    if (idle_seconds_ >= kStalledSeconds || seconds >= kQueueSeconds) return skip_to_report();
    if (seconds >= kBacklogSeconds) drop_backlog();
    return;
  }
  // On a shared stream the line would wait behind that output, and might split a line of it.
  if (idle_seconds_ == kSayStalledAfterSeconds && !console_.merged() && !printed_ &&
      !std::exchange(said_stalled_, true)) {
    messages_.say("the job has ended; waiting for its output to be read");
  }
}

void LastWords::drop_backlog() {
  if (followers_.abandon()) {
    text_.insert(0, "ddprun: the rest of the ranks' output is only in their log files\n");
  }
}

void LastWords::skip_to_report() {
  skipped_ = true;
  hurried_seconds_ = 0;
  drop_backlog();
  if (!printed_) {
    console_.out().discard_queued();
    console_.err().discard_queued();
  }
  print();
}

}  // namespace ddprun
