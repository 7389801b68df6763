// The network test of a round, which runs while the ranks import:
//
//   each node says where its ranks will listen -> the coordinator gives each its peers
//   each node tries them                       -> the coordinator tells all what is wrong
#pragma once

#include <functional>
#include <optional>

#include "launcher/preflight/network/paths.h"
#include "rendezvous/net/session.h"
#include "supervisor/diagnosis/model/evidence.h"
#include "supervisor/os/worker.h"

namespace ddprun {

class NetworkSurvey {
 public:
  using OnFindings = std::function<void(std::vector<preflight::PathFinding>)>;

  /// `on_findings` comes at most once a round, and not at all if some node takes no part.
  NetworkSurvey(os::EventLoop& loop, rdzv::Session& session, OnFindings on_findings)
      : session_(session), on_findings_(std::move(on_findings)), worker_(loop) {}

  /// Call once the round has started.
  void start(const Environment& environment, preflight::LibraryUse use);
  /// Returns whether the notice was the survey's.
  bool hear(const rdzv::Notice& notice);

  /// Of the latest round, once they have been tried.
  const preflight::NodeNetwork& own_network() const { return network_; }
  const std::vector<preflight::Path>& own_paths() const { return paths_; }

 private:
  void assign_peers(const rdzv::Gathered& gathered);
  void try_peers(const std::string& payload);
  void judge(const rdzv::Gathered& gathered);

  rdzv::Session& session_;
  OnFindings on_findings_;
  os::Worker worker_;
  os::Fd listener_;
  preflight::NodeNetwork network_;
  std::vector<preflight::Path> paths_;
  std::vector<preflight::PathFinding> clock_findings_;  // on the coordinator
};

/// The finding as it stands once this node's ranks have ended. It stays a warning, and so may
/// become the cause, only if they failed in the way that it foretold.
std::optional<Finding> in_hindsight(const preflight::PathFinding& found, const Evidence& evidence);

/// A warning if ranks tried to reach the store at another port than the one that it is served on.
std::optional<Finding> find_own_store_port(const Evidence& evidence, const rdzv::Assignment& place);

}  // namespace ddprun
