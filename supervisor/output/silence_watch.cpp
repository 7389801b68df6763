#include "supervisor/output/silence_watch.h"

#include <algorithm>
#include <string>

namespace ddprun {
namespace {

constexpr size_t kMaxProgressLineBytes = 4096;
// After a pause of our own, output that is already waiting gets this long to be read.
constexpr std::chrono::milliseconds kSecondLookDelay{150};
constexpr std::chrono::seconds kPauseCheckInterval{1};

}  // namespace

SilenceWatch::SilenceWatch(os::EventLoop& loop, Console& console, os::Clock::duration timeout,
                           os::Clock::duration start_up, std::optional<ProgressPattern> pattern,
                           std::function<void(bool)> set_silent)
    : console_(console),
      timeout_(timeout),
      start_up_ends_(os::Clock::now() + start_up),
      pattern_(std::move(pattern)),
      set_silent_(std::move(set_silent)),
      timer_(loop) {
  note_progress();
}

OutputObserver SilenceWatch::make_observer() {
  if (!pattern_) return [this](std::string_view) { note_progress(); };
  return [this, line = std::string(), counted = false](std::string_view text) mutable {
    bool found = false;
    while (!text.empty()) {
      const size_t end = std::min(text.find_first_of("\r\n"), text.size());
      line += text.substr(0, std::min(end, kMaxProgressLineBytes - line.size()));
      // An unfinished line counts too, but only once: a progress bar never ends its line.
      if (!counted && !line.empty() && (found || pattern_->matches(line))) found = counted = true;
      if (end < text.size()) {
        line.clear();
        counted = false;
      }
      text.remove_prefix(std::min(end + 1, text.size()));
    }
    if (!found) return;
    has_matched_ = true;
    end_start_up();
    note_progress();
  };
}

void SilenceWatch::note_progress() {
  last_progress_ = os::Clock::now();
  second_look_ = false;
  if (std::exchange(silent_, false)) set_silent_(false);
  if (!timer_.pending()) check_in(timeout_);
}

double SilenceWatch::seconds_silent() const {
  return std::chrono::duration<double>(os::Clock::now() - last_progress_).count();
}

void SilenceWatch::check_in(os::Clock::duration delay) {
  delay = std::min<os::Clock::duration>(delay, kPauseCheckInterval);
  timer_.start(delay, [this, due = os::Clock::now() + delay] {
    // A frozen container gets no signal when it thaws; a late timer is the only sign.
    os::Clock::now() - due > kPauseCheckInterval ? note_progress() : check();
  });
}

void SilenceWatch::check() {
  // Behind a stalled reader we cannot hear the ranks, which is not their silence.
  if (console_.out().backed_up() || console_.err().backed_up()) return note_progress();
  const auto left = std::max(last_progress_ + timeout_, start_up_ends_) - os::Clock::now();
  if (left.count() > 0) return check_in(left);
  if (!std::exchange(second_look_, true)) return check_in(kSecondLookDelay);
  silent_ = true;
  set_silent_(true);
}

}  // namespace ddprun
