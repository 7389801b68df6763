// Random jobs under random faults. A failure names its seed; set SIMULATION_SEED to replay it with
// a transcript, or SIMULATION_SEEDS to try more.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <set>

#include "launcher/job/rendezvous_words.h"
#include "tests/unit/rendezvous/cluster.h"

namespace ddprun::rdzv::simulation {
namespace {

using std::chrono::seconds;

/// Plays the launchers and their ranks, injects faults, and checks what they are told.
class RandomJob {
 public:
  RandomJob(uint64_t seed, Backend backend, bool verbose) : cluster_(seed), verbose_(verbose) {
    cluster_.most_latency = Duration(1 + roll(200));
    cluster_.repeat_percent = roll(20);
    cluster_.through_wire = roll(10) == 0;
    cluster_.on_notice = [this](Launcher& node, const Notice& notice) { on_notice(node, notice); };
    config_ = {.backend = backend, .endpoints = {{"host", 1}}, .run_id = "job"};
    config_.max_nodes = 1 + roll(4);
    config_.min_nodes = backend == Backend::fixed ? config_.max_nodes : 1 + roll(config_.max_nodes);
    config_.max_restarts = roll(4);
    config_.timeouts = {.join = seconds(40),
                        .last_call = seconds(roll(4)),
                        .heartbeat = seconds(3),
                        .silence_warning = seconds(7),
                        .silence_limit = seconds(14)};
    const int nodes = config_.max_nodes + (backend == Backend::fixed ? 0 : roll(2));
    for (int i = 0; i < nodes; ++i) {
      cluster_.after(Duration(roll(3000)), [this, i] { add_node(i, i == 0); });
    }
    const int faults = roll(5);
    for (int i = 0; i < faults; ++i)
      cluster_.after(Duration(roll(20'000)), [this] { inject_fault(); });
  }

  void run(std::map<std::string, int>& seen) {
    cluster_.run(std::chrono::minutes(20));
    for (const auto& node : cluster_.launchers()) {
      EXPECT_FALSE(node->alive) << node->config.host_name << " waits without end";
    }
    if (!disturbed_) {
      EXPECT_EQ(failures_, 0)
          << "a job that met only brief breaks lost its coordinator or timed out";
    }
    for (const std::string& outcome : outcomes_) ++seen[outcome];
  }

 private:
  using Launcher = Cluster::Launcher;
  struct Ranks {
    std::optional<Assignment> assignment;  // until the round is decided
    bool running = false;
    bool stopping = false;
    bool leaving = false;
    int restart_count = 0;
  };
  struct World {
    std::map<int, Launcher*> nodes;
    Assignment shape;
    std::set<int> ranks;
    std::map<const Launcher*, Decided> verdicts;  // by the coordinator that gave them
  };

  int roll(int below) { return cluster_.roll(below); }

  void trace(const Launcher& node, const std::string& text) const {
    if (!verbose_) return;
    std::cout << cluster_.now().time_since_epoch().count() << " " << node.config.host_name
              << (node.coordinator ? "* " : " ") << text << "\n";
  }

  void add_node(int place, bool hosts) {
    Config config = config_;
    config.host_name = "n" + std::to_string(cluster_.launchers().size());
    config.ranks = 1 + roll(3);
    config.is_host = hosts;
    if (config.backend == Backend::fixed) config.node_rank = place;
    join_soon(cluster_.start(config));
  }

  void join_soon(Launcher& node) {
    cluster_.after(Duration(roll(500)), node, [this, &node] {
      if (roll(200) == 0) {
        disturbed_ = true;
        return cluster_.call(node, msg::Refusal{"unfit"});
      }
      cluster_.call(node, Member::Join{"facts"});
    });
  }

  void inject_fault() {
    if (cluster_.launchers().empty()) return;
    Launcher& node = *cluster_.launchers()[roll(cluster_.launchers().size())];
    if (!node.alive) return;
    const int fault = roll(10);
    const Duration span(roll(2) == 0 ? roll(3000) : roll(30'000));
    trace(node, "fault " + std::to_string(fault) + " for " + std::to_string(span.count()));
    if (fault <= 1) return cluster_.break_link(node);
    disturbed_ = true;
    if (fault == 2) node.frozen_until = cluster_.now() + span;
    if (fault == 3) node.cut_off_until = cluster_.now() + span;
    if (fault == 4) cluster_.etcd_down_until = cluster_.now() + span;
    if (fault == 5 || fault == 6) cluster_.kill(node);
    if (fault == 7) cluster_.after(Duration(0), node, [this, &node] { tell_to_stop(node); });
    if (fault == 9) cluster_.swallow_link(node);
    if (fault == 6 || fault == 8) {
      const bool hosts = fault == 6 && node.config.is_host == true;
      const int place = node.config.node_rank.value_or(0);
      if (place == 0 && !hosts && config_.backend == Backend::fixed) return;
      cluster_.after(span / 4, [this, place, hosts] { add_node(place, hosts); });
    }
  }

  void tell_to_stop(Launcher& node) {
    Ranks& ranks = ranks_[&node];
    if (!ranks.running) return cluster_.close(node);
    ranks.leaving = ranks.stopping = true;
    finish_soon(node, false);
  }

  void finish_soon(Launcher& node, bool succeeded) {
    const uint16_t world = ranks_[&node].assignment->master_port;
    cluster_.after(Duration(roll(1500)), node, [this, &node, world, succeeded] {
      Ranks& ranks = ranks_[&node];
      if (!ranks.running || ranks.assignment->master_port != world) return;
      ranks.running = false;
      trace(node, succeeded ? "succeeds" : "finishes");
      cluster_.call(node, msg::Finish{.succeeded = succeeded,
                                      .leaving = ranks.leaving,
                                      .payload = std::to_string(world) +
                                                 (succeeded && !ranks.stopping ? "+" : "-")});
    });
  }

  void on_notice(Launcher& node, const Notice& notice) {
    std::visit(Overloaded{
                   [&](const Started& e) { on_started(node, e.assignment); },
                   [&](const Stop& e) {
                     if (e.why == Stop::Why::hang) outcomes_.insert("hang");
                     trace(node, "is told to stop");
                     Ranks& ranks = ranks_[&node];
                     ASSERT_TRUE(ranks.assignment);
                     ranks.stopping = true;
                     finish_soon(node, roll(2) == 0);  // ranks may well exit 0 on SIGTERM
                   },
                   [&](const Judge& e) { on_judge(node, e); },
                   [&](const Decided& e) { on_decided(node, e); },
                   [&](const Refused&) { leave(node, "refused"); },
                   [&](const Failed& e) {
                     trace(node, finding_from(e.problem).summary);
                     // A spare that comes after a short job has ended finds nobody.
                     failures_ += node.member->job() != 0 || worlds_.empty() ? 1 : 0;
                     leave(node, finding_from(e.problem).id);
                   },
                   [&](const Say& e) {
                     if (verbose_) trace(node, "says " + describe(e));
                   },
                   [](const auto&) {},
               },
               notice);
  }

  bool is_live(uint16_t port, const World& world) {
    if (std::ssize(world.nodes) < world.shape.node_count) return false;
    return std::ranges::all_of(world.nodes, [&](const auto& entry) {
      const Ranks& ranks = ranks_[entry.second];
      return entry.second->alive && !entry.second->frozen(cluster_.now()) && ranks.running &&
             !ranks.stopping && ranks.assignment->master_port == port;
    });
  }

  void on_started(Launcher& node, const Assignment& place) {
    trace(node, "starts as node " + std::to_string(place.node_rank) + " of world " +
                    std::to_string(place.master_port));
    Ranks& ranks = ranks_[&node];
    EXPECT_FALSE(ranks.assignment) << "started twice";
    EXPECT_GE(place.node_count, config_.min_nodes);
    EXPECT_LE(place.node_count, config_.max_nodes);
    EXPECT_LE(place.restart_count, config_.max_restarts);
    EXPECT_GE(place.restart_count, ranks.restart_count);
    ranks = {.assignment = place, .running = true, .restart_count = place.restart_count};

    World& world = worlds_.try_emplace(place.master_port, World{.shape = place}).first->second;
    EXPECT_TRUE(world.nodes.emplace(place.node_rank, &node).second) << "a node rank given twice";
    for (int rank = place.first_rank; rank < place.first_rank + node.config.ranks; ++rank) {
      EXPECT_TRUE(world.ranks.insert(rank).second) << "a rank given twice";
      EXPECT_LT(rank, place.world_size);
    }
    EXPECT_EQ(place.world_size, world.shape.world_size);
    EXPECT_EQ(place.restart_count, world.shape.restart_count);
    const auto live = std::ranges::count_if(
        worlds_, [&](const auto& entry) { return is_live(entry.first, entry.second); });
    EXPECT_LE(live, 1) << "two live worlds";
    outcomes_.insert(worlds_.size() > 1 ? "second round" : "first round");
    play_ranks(node, place.master_port);
  }

  void play_ranks(Launcher& node, uint16_t world) {
    cluster_.after(Duration(roll(20'000)), node, [this, &node, world] {
      Ranks& ranks = ranks_[&node];
      if (!ranks.running || ranks.stopping || ranks.assignment->master_port != world) return;
      const int fate = roll(10);
      if (fate == 0) return cluster_.call(node, msg::Silent{.silent = true});
      if (fate <= 2) {
        ranks.stopping = true;
        cluster_.call(node, msg::Fail{.payload = "boom"});
      }
      finish_soon(node, fate > 2);
    });
  }

  void on_judge(Launcher& node, const Judge& judge) {
    const bool success = judge.problems.empty() && !judge.results.empty() &&
                         std::ranges::all_of(judge.results, [](const auto& result) {
                           return result.payload.ends_with('+');
                         });
    if (!judge.problems.empty()) outcomes_.insert("judged a loss");
    if (!disturbed_) {
      EXPECT_TRUE(judge.problems.empty()) << "a brief break lost a node";
    }
    const std::string verdict =
        (success ? "success " : "failure ") + std::to_string(judges_.size());
    judges_[verdict] = &node;
    trace(node, "judges " + verdict);
    cluster_.decide(node, verdict, roll(10) > 0);
  }

  void on_decided(Launcher& node, const Decided& decided) {
    trace(node, "hears " + std::to_string(static_cast<int>(decided.next)) + " " + decided.payload);
    Ranks& ranks = ranks_[&node];
    EXPECT_FALSE(ranks.running) << "a decision came before the ranks were gone";
    const auto assignment = std::exchange(ranks.assignment, std::nullopt);
    if (decided.next == Decided::Next::end) {
      // Every node that hears the end from one coordinator hears the same.
      const auto [first, is_first] = endings_.emplace(judges_[decided.payload], decided.payload);
      EXPECT_EQ(first->second, decided.payload);
      return leave(node, decided.payload.substr(0, decided.payload.find(' ')));
    }
    ASSERT_TRUE(assignment) << "a spare heard of a round it was not in";
    if (!decided.payload.empty()) {
      auto& verdicts = worlds_[assignment->master_port].verdicts;
      const Decided& first = verdicts.emplace(judges_[decided.payload], decided).first->second;
      EXPECT_EQ(first.payload, decided.payload);
      EXPECT_EQ(first.next, decided.next);
      if (!disturbed_) {
        EXPECT_EQ(verdicts.size(), 1U);
      }
    }
    ranks.leaving ? leave(node, "left") : join_soon(node);
  }

  void leave(Launcher& node, const std::string& outcome) {
    trace(node, "exits: " + outcome);
    outcomes_.insert(outcome);
    ranks_[&node] = {};
    cluster_.close(node);
  }

  Cluster cluster_;
  bool verbose_;
  Config config_;
  bool disturbed_ = false;  // by more than a broken connection
  int failures_ = 0;
  std::map<const Launcher*, Ranks> ranks_;
  std::map<uint16_t, World> worlds_;
  std::map<std::string, const Launcher*> judges_;
  std::map<const Launcher*, std::string> endings_;
  std::set<std::string> outcomes_;
};

class Simulation : public testing::TestWithParam<Backend> {};

TEST_P(Simulation, KeepsItsPromisesUnderRandomFaults) {
  std::map<std::string, int> seen;
  if (const char* seed = std::getenv("SIMULATION_SEED")) {
    return RandomJob(std::stoull(seed), GetParam(), true).run(seen);
  }
  const char* wanted = std::getenv("SIMULATION_SEEDS");
  const uint64_t seeds = wanted != nullptr ? std::stoull(wanted) : 1000;
  for (uint64_t seed = 0; seed < seeds; ++seed) {
    RandomJob(seed, GetParam(), false).run(seen);
    ASSERT_FALSE(HasFailure()) << "seed " << seed;
  }
  for (const char* outcome : {"success", "failure", "second round", "hang", "judged a loss", "left",
                              "refused", "rendezvous-timeout"}) {
    EXPECT_GT(seen[outcome], 0) << "no seed led to: " << outcome;
  }
}

INSTANTIATE_TEST_SUITE_P(Backends, Simulation,
                         testing::Values(Backend::fixed, Backend::c10d, Backend::etcd),
                         [](const auto& info) {
                           return info.param == Backend::fixed  ? "static"
                                  : info.param == Backend::c10d ? "c10d"
                                                                : "etcd";
                         });

}  // namespace
}  // namespace ddprun::rdzv::simulation
