#include "launcher/watch/stack_look.h"

#include <algorithm>

#include "supervisor/evidence/capture_library.h"
#include "supervisor/evidence/inspection.h"

namespace ddprun {
namespace {

constexpr std::chrono::seconds kSnapshotDeadline{10};
constexpr std::chrono::seconds kStackAnswerDeadline{2};

}  // namespace

void StackLook::start(std::vector<RankRecord> ranks, std::function<void(std::vector<Seen>)> done) {
  done_ = std::move(done);
  timer_.cancel();
  stacks_.clear();
  const auto look = [ranks = std::move(ranks)] {
    std::vector<Seen> seen;
    const auto all = os::list_processes();
    for (const RankRecord& record : with_files(ranks)) {
      Seen& each = seen.emplace_back(Seen{record.final_outcome()});
      each.rank.unkillable = false;
      if (!record.alive) continue;
      const auto& snapshots = each.rank.snapshots = snapshot_rank(*each.rank.pid, all);
      each.was_asked = !snapshots.empty() && snapshots[0].state != 'T' &&
                       snapshots[0].state != 't' && os::is_python(snapshots[0].pid) &&
                       request_stack(snapshots[0].pid);
    }
    return seen;
  };
  worker_.run(kSnapshotDeadline, look, [this](auto seen) {
    seen_ = std::move(seen).value_or(std::vector<Seen>());
    timer_.start(kStackAnswerDeadline, [this] { finish(); });
    finish_if_answered();
  });
}

void StackLook::add_stack(pid_t pid, std::string_view dump) {
  if (!busy()) return;
  stacks_[pid] = parse_faulthandler_dump(dump);
  if (!worker_.busy()) finish_if_answered();
}

void StackLook::finish_if_answered() {
  const auto is_awaited = [&](const Seen& each) {
    return each.was_asked && !stacks_.contains(each.rank.snapshots[0].pid);
  };
  if (std::ranges::none_of(seen_, is_awaited)) finish();
}

void StackLook::finish() {
  timer_.cancel();
  for (Seen& each : seen_) {
    if (each.was_asked) each.rank.snapshots[0].stack = stacks_[each.rank.snapshots[0].pid];
  }
  std::exchange(done_, nullptr)(std::exchange(seen_, {}));
}

}  // namespace ddprun
