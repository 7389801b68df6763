// A simulated job whose launchers do only what a test tells them, and the obvious.
#pragma once

#include <gmock/gmock.h>

#include "launcher/job/rendezvous_words.h"
#include "tests/unit/rendezvous/cluster.h"

namespace ddprun::rdzv::simulation {

using std::chrono::seconds;
using testing::HasSubstr;

class ScriptedJob : public testing::Test {
 protected:
  using Launcher = Cluster::Launcher;
  using Next = Decided::Next;

  ScriptedJob() {
    cluster.through_wire = true;
    cluster.on_notice = [this](Launcher& node, const Notice& notice) {
      const auto* decided = std::get_if<Decided>(&notice);
      const bool over =
          std::holds_alternative<Failed>(notice) || std::holds_alternative<Refused>(notice);
      if (std::holds_alternative<Stop>(notice))
        cluster.call(node, msg::Finish{.payload = "stopped"});
      if (std::holds_alternative<Judge>(notice)) cluster.decide(node, "verdict", may_restart);
      if (over || (decided && (decided->next == Next::end || decided->gave_way)))
        return cluster.close(node);
      if (decided) cluster.call(node, Member::Join{});
    };
  }

  void nodes(int min, int max) {
    config.min_nodes = min;
    config.max_nodes = max;
  }

  /// The first one coordinates.
  Launcher& start(const std::string& name, std::optional<int> node_rank = {}) {
    Config own = config;
    own.host_name = name;
    own.node_rank = node_rank;
    own.is_host = cluster.launchers().empty();
    return cluster.start(own);
  }

  Launcher& join(const std::string& name, std::optional<int> node_rank = {}) {
    Launcher& node = start(name, node_rank);
    act(node, Member::Join{});
    return node;
  }

  void act(Launcher& node, Member::Event event) {
    cluster.call(node, std::move(event));
    cluster.run(config.backend == Backend::etcd ? seconds(1) : Duration(100));
  }

  void fail(Launcher& node) {
    act(node, msg::Fail{.payload = "boom"});
    act(node, msg::Finish{.payload = "failed"});
  }

  template <typename Kind>
  static std::vector<Kind> all(const Launcher& node) {
    std::vector<Kind> found;
    for (const Notice& notice : node.notices) {
      if (const auto* match = std::get_if<Kind>(&notice)) found.push_back(*match);
    }
    return found;
  }

  template <typename Kind>
  static Kind last(const Launcher& node) {
    const auto found = all<Kind>(node);
    return found.at(found.size() - 1);
  }

  static Assignment place(const Launcher& node) { return last<Started>(node).assignment; }

  static std::string said(const Launcher& node) {
    std::string text;
    for (const Say& say : all<Say>(node)) text += describe(say) + "\n";
    return text;
  }

  Cluster cluster{1};
  Config config{.backend = Backend::c10d,
                .endpoints = {{"host", 1}},
                .run_id = "none",
                .min_nodes = 2,
                .max_nodes = 2};
  bool may_restart = true;
};

}  // namespace ddprun::rdzv::simulation
