#include "launcher/watch/watch_judge.h"

namespace ddprun {

WatchJudge::WatchJudge(os::EventLoop& loop, const WatchSpec& spec,
                       std::function<void(std::string)> publish)
    : policy_(std::make_shared<WatchPolicy>(spec, built_in_catalogue())),
      interval_(std::chrono::ceil<os::Clock::duration>(turn_interval(spec))),
      publish_(std::move(publish)),
      worker_(loop),
      timer_(loop) {}

void WatchJudge::hear(std::vector<rdzv::NodePayload> looks) {
  if (worker_.busy() || timer_.pending()) return;  // a call is on its way already
  const double now = std::chrono::duration<double>(os::Clock::now().time_since_epoch()).count();
  WatchPolicy::Turn turn{std::move(looks), now, called_at_, wall_clock_seconds()};
  worker_.run(
      std::nullopt, [policy = policy_, turn = std::move(turn)] { return policy->step(turn); },
      [this](const std::optional<WatchCall>& call) {
        if (!call) return;
        const bool has_news = !call->findings.empty() || call->stall_lasted;
        timer_.start(has_news ? os::Clock::duration() : interval_,
                     [this, text = encode_call(*call)] {
                       called_at_ = wall_clock_seconds();
                       publish_(text);
                     });
      });
}

}  // namespace ddprun
