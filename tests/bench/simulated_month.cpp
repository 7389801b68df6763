// Feeds the history of 8 ranks with a month of training, or with as many days as the argument says.
// Prints the bytes of heap that it holds after an hour and at the end.
#include <fmt/format.h>
#include <malloc.h>

#include <cstdlib>

#include "launcher/watch/history.h"

namespace {

using namespace ddprun;

constexpr int kRanks = 8;
constexpr uint64_t kGibibyte = 1 << 30;

size_t heap_in_use() { return ::mallinfo2().uordblks + ::mallinfo2().hblkhd; }

/// A look every second, a step every ten, a full look every thirty and a save every five minutes.
void live_through(History& history, int second) {
  const double now = second;
  const uint64_t noise = static_cast<uint64_t>(second) * 7919 % 1000 << 10;
  const bool is_full_look = second % 30 == 0;
  for (int rank = 0; rank < kRanks; ++rank) {
    RankSample usage{.memory = 4 * kGibibyte + noise};
    if (is_full_look) usage.tree = {kGibibyte + noise, 200, {1024}, /*has_worked=*/true};
    if (second % 300 < 5)
      usage.saves = {{fmt::format("/out/checkpoint-{:07}/{}.pt", second / 300, rank), true, true}};
    history.add(rank, usage, now);
    if (is_full_look) history.add_gpu(rank, {80 * kGibibyte, 20 * kGibibyte + noise}, now);
    if (second % 10 != 0) continue;
    history.meter(rank, History::Source::out)
        .feed(fmt::format("step {:7} loss 0.{:03}\n", second / 10, second % 997), now);
  }
  if (!is_full_look) return;
  const Space space{512 * kGibibyte, 256 * kGibibyte - noise};
  history.add(NodeUsage{space, space, false, {{"/out", space}, {"/dev/shm", space}}}, now);
  if (!history.take_warnings().empty()) std::abort();
}

}  // namespace

int main(int argc, char** argv) {
  const int days = argc > 1 ? std::stoi(argv[1]) : 30;
  const size_t before = heap_in_use();
  History history({.host = "n1", .ranks = kRanks, .patience = 300});
  size_t after_an_hour = 0;
  for (int second = 1; second <= days * 86400; ++second) {
    live_through(history, second);
    if (second == 3600) after_an_hour = heap_in_use() - before;
  }
  const size_t at_the_end = heap_in_use() - before;
  fmt::print("{} {}\n", after_an_hour, at_the_end);
}
