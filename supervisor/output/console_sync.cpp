#include "supervisor/output/console_sync.h"

#include <unistd.h>

#include <cerrno>

namespace ddprun {

ConsoleSync::~ConsoleSync() {
  console_.out().forget(this);
  console_.err().forget(this);
}

void ConsoleSync::request(PipeId pipe, std::function<void(int)> answer) {
  for (ConsoleStream* stream : {&console_.out(), &console_.err()}) {
    const auto source = stream->sources.find(pipe);
    if (source == stream->sources.end() || !stream->is_file()) continue;
    source->second();
    requests_.push_back({stream, stream->bytes_accepted(), std::move(answer)});
    if (requests_.size() == 1) serve_first();
    return;
  }
  answer(EINVAL);
}

void ConsoleSync::serve_first() {
  ConsoleStream& stream = *requests_.front().stream;
  if (stream.bytes_written() < requests_.front().end_of_output && !stream.flushed()) {
    return stream.when_written(this, [this] { serve_first(); });
  }
  worker_.run(
      std::nullopt, [fd = stream.fd()] { return ::fsync(fd) == 0 ? 0 : errno; },
      [this](std::optional<int> error) {
        requests_.front().answer(error.value_or(EIO));
        requests_.pop_front();
        if (!requests_.empty()) serve_first();
      });
}

}  // namespace ddprun
