#include "supervisor/os/worker.h"

#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>

namespace ddprun::os {
namespace {

constexpr std::chrono::seconds kSlowAfter{5};

bool call_and_discard(Callback work) {  // NOLINT(*-value-param): its captures must end here
  try {
    work();
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace

struct Worker::Thread : std::enable_shared_from_this<Thread> {
  void serve() {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [this] { return work || owner == nullptr; });
      if (owner == nullptr) return;
      Callback next = std::exchange(work, nullptr);
      lock.unlock();
      const bool returned = call_and_discard(std::move(next));
      lock.lock();
      if (owner != nullptr) report(returned);
    }
  }

  void report(bool returned) {
    owner->loop_.post([self = shared_from_this(), returned] {
      if (self->owner != nullptr) self->owner->finish(returned);
    });
  }

  std::mutex mutex;
  std::condition_variable changed;
  Callback work;
  Worker* owner = nullptr;  // only the loop changes it
  bool inline_only = false;
};

Worker::Worker(EventLoop& loop) : loop_(loop), deadline_timer_(loop), slow_timer_(loop) {}
Worker::~Worker() { cancel(); }

void Worker::start(std::optional<Clock::duration> deadline, Callback work,
                   std::function<void(bool)> done) {
  if (busy()) cancel();
  done_ = std::move(done);
  deadline_ = Clock::time_point::max();
  if (deadline) hurry(*deadline);
  if (!thread_) {
    thread_ = std::make_shared<Thread>();
    thread_->owner = this;
    try {
      std::thread(&Thread::serve, thread_).detach();
    } catch (const std::system_error&) {  // out of processes: better to block than to fail the job
      thread_->inline_only = true;
    }
  }
  if (thread_->inline_only) return thread_->report(call_and_discard(std::move(work)));
  const std::lock_guard lock(thread_->mutex);
  thread_->work = std::move(work);
  thread_->changed.notify_one();
}

void Worker::finish(bool returned) {
  deadline_timer_.cancel();
  slow_timer_.cancel();
  std::exchange(done_, nullptr)(returned);
}

void Worker::when_slow(Callback callback) { slow_timer_.start(kSlowAfter, std::move(callback)); }

void Worker::hurry(Clock::duration limit) {
  if (!busy() || Clock::now() + limit >= deadline_) return;
  deadline_ = Clock::now() + limit;
  deadline_timer_.start(limit, [this] {
    const auto done = done_;
    cancel();
    done(false);
  });
}

void Worker::cancel() {
  deadline_timer_.cancel();
  slow_timer_.cancel();
  if (std::exchange(done_, nullptr)) given_up_ = thread_;
  const auto thread = std::exchange(thread_, nullptr);
  if (!thread) return;
  const std::lock_guard lock(thread->mutex);
  thread->owner = nullptr;
  thread->changed.notify_one();
}

}  // namespace ddprun::os
