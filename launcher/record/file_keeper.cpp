#include "launcher/record/file_keeper.h"

namespace ddprun {

void FileKeeper::update(Write write) {
  next_ = std::move(write);
  write_next();
}

void FileKeeper::when_written(os::Clock::duration limit, os::Callback callback) {
  limit_ = limit;
  on_written_ = std::move(callback);
  write_next();
}

void FileKeeper::write_next() {
  if (next_ && !worker_.busy()) {
    began_ = os::Clock::now();
    worker_.run(std::nullopt, std::exchange(next_, nullptr), [this](const auto& result) {
      if (result && *result && on_error_) on_error_(**result);
      write_next();
    });
  }
  if (!on_written_) return;
  const auto wait = worker_.busy() ? began_ + limit_ - os::Clock::now() : os::Clock::duration();
  timer_.start(wait, [this] { std::exchange(on_written_, nullptr)(); });
}

}  // namespace ddprun
