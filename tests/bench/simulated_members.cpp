// Takes N members through one round, from hello to verdict, with every message encoded and decoded.
// Prints the CPU seconds and the peak memory in KiB, which cover the members and the coordinator.
#include <cstdio>
#include <cstdlib>
#include <ctime>

#include "tests/bench/peak_memory.h"
#include "tests/unit/rendezvous/cluster.h"

int main(int argc, char** argv) {
  using namespace ddprun::rdzv;
  const int members = argc == 2 ? std::atoi(argv[1]) : 0;
  if (members < 1 || members > kMaxNodes) {
    std::fprintf(stderr, "usage: simulated_members COUNT, from 1 to %d\n", kMaxNodes);
    return 2;
  }
  simulation::Cluster cluster(1);
  cluster.through_wire = true;
  cluster.keeps_notices = false;
  cluster.finishes_turns = true;
  int verdicts = 0;
  cluster.on_notice = [&](simulation::Cluster::Launcher& node, const Notice& notice) {
    if (const auto* started = std::get_if<Started>(&notice)) {
      cluster.call(node, msg::Finish{.succeeded = started->assignment.node_count == members});
    } else if (std::holds_alternative<Judge>(notice)) {
      cluster.decide(node, "verdict", false);
    } else if (std::holds_alternative<Decided>(notice)) {
      ++verdicts;
    }
  };

  const std::clock_t start = std::clock();
  Config config{.backend = Backend::c10d, .min_nodes = members, .max_nodes = members, .ranks = 8};
  for (int i = 0; i < members; ++i) {
    config.host_name = "n" + std::to_string(i);
    config.is_host = i == 0;
    cluster.call(cluster.start(config), Member::Join{"versions"});
    cluster.run({});
  }
  cluster.run(std::chrono::seconds(1));
  const double elapsed = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  if (verdicts != members) {
    std::fprintf(stderr, "only %d of %d members heard the verdict\n", verdicts, members);
    return 1;
  }
  std::printf("%f %ld\n", elapsed, ddprun::peak_kib());
  return 0;
}
