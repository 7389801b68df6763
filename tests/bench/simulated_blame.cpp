// Blames a hang of N ranks, from their nodes' evidence to the printed report. Each rank is in a
// tensor-parallel group of 8, a data-parallel group and the world. Prints seconds and peak KiB.
#include <fmt/format.h>

#include <chrono>

#include "supervisor/base/strings.h"
#include "supervisor/diagnosis/model/exchange.h"
#include "supervisor/diagnosis/report/report.h"
#include "tests/bench/peak_memory.h"

namespace ddprun {
namespace {

constexpr int kRanksOnNode = 8;

GroupRecord group_at(std::string name, std::string description, RankSpan members, bool waits) {
  GroupRecord group{"nccl", std::move(name), std::move(description), {members}, 600};
  for (int64_t number = waits ? 998 : 999; number < 1000 + waits; ++number)
    group.collectives.push_back({number, "all_reduce", "1048576 x BFloat16", number == 1000});
  return group;
}

RankOutcome simulated_rank(int rank, int ranks, int culprit) {
  const int node = rank / kRanksOnNode;
  const int slot = rank % kRanksOnNode;
  const bool is_near = node == culprit / kRanksOnNode;
  const CollectiveRecord record{
      {group_at("0", "default_pg", {0, ranks}, false),
       group_at(fmt::format("dp{}", slot), "dp", {slot, ranks / kRanksOnNode, kRanksOnNode},
                !is_near),
       group_at(fmt::format("tp{}", node), "tp", {rank - slot, kRanksOnNode},
                is_near && rank != culprit)}};
  return {.rank = rank,
          .local_rank = slot,
          .host = fmt::format("node{}", node),
          .signal = 15,
          .stopped_by_launcher = true,
          .snapshots = {{.state = 'R', .stack = {{"step", "train.py", 88}}}},
          .collectives = record};
}

int run(int ranks) {
  const int culprit = ranks * 2 / 3;
  std::vector<std::string> payloads;
  for (int first = 0; first < ranks; first += kRanksOnNode) {
    Evidence evidence{.silent_for = 600};
    for (int rank = first; rank < first + kRanksOnNode; ++rank)
      evidence.ranks.push_back(simulated_rank(rank, ranks, culprit));
    payloads.push_back(encode_evidence(evidence, 16 << 10));
  }
  const auto began = std::chrono::steady_clock::now();
  Evidence all;
  for (const std::string& payload : payloads) merge_evidence(all, decode_evidence(payload).value());
  const Report report = make_report(all, built_in_catalogue());
  fmt::print(stderr, "{}", report_to_text(report, false));
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - began;
  fmt::print("{:.4f} {}\n", taken.count(), peak_kib());
  return report.root_cause->ranks == std::vector{culprit} ? 0 : 1;
}

}  // namespace
}  // namespace ddprun

int main(int count, char** arguments) {
  const int ranks = count == 2 ? ddprun::to_integer(arguments[1]).value_or(0) : 0;
  return ranks >= 16 && ranks % 8 == 0 ? ddprun::run(ranks) : 2;
}
