#include "rendezvous/net/loop.h"

#include <boost/asio/post.hpp>
#include <mutex>
#include <thread>

namespace ddprun::rdzv {

struct BlockingCall::Shared {
  std::mutex mutex;
  bool wanted = true;
};

BlockingCall::BlockingCall(Loop& loop, std::function<Callback()> work)
    : shared_(std::make_shared<Shared>()) {
  std::thread([&loop, shared = shared_, work = std::move(work)] {
    Callback done = work();
    const std::lock_guard lock(shared->mutex);
    if (!shared->wanted) return;  // the loop may be gone too
    asio::post(loop, [shared, done = std::move(done)] {
      if (shared->wanted) done();
    });
  }).detach();
}

BlockingCall::~BlockingCall() {
  const std::lock_guard lock(shared_->mutex);
  shared_->wanted = false;
}

}  // namespace ddprun::rdzv
