#pragma once

#include <functional>
#include <memory>
#include <string>

#include "rendezvous/net/probes.h"
#include "rendezvous/protocol/config.h"
#include "rendezvous/protocol/notice.h"

namespace boost::asio {
class io_context;
}

namespace ddprun::rdzv {

/// One launcher's part in a job, on one node or many. A round goes
///
///     join -> Started -> [fail] -> [Stop] -> finish -> [Judge -> decide] -> Decided
///
/// and `Failed` or `Refused` can end it at any point. No call blocks, and notices come from the
/// event loop, never from inside a call.
class Session {
 public:
  Session(boost::asio::io_context& io, Config config, std::function<void(Notice)> notify,
          Probes probes = {});
  ~Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  /// Offers this node for the next round. `facts` is short and equal on nodes that are alike.
  void join(std::string facts);
  /// In place of `join`: this node cannot run the job.
  void refuse(std::string payload);

  /// The round has failed here. Every other node gets `Stop`.
  void fail(std::string payload);
  /// Whether this node's ranks have been silent for the hang timeout. When that holds on every
  /// node that has not finished, all get `Stop`.
  void set_silent(bool silent);
  /// Shown as `Say` on every node, this one included.
  void announce(std::string text);

  /// This node's part of an exchange, as often as it likes while its ranks run. It leads to
  /// `Gathered`.
  void share(Subject subject, std::string payload);
  /// Answers `Gathered`, with one payload for all or one for each node rank. A node whose link is
  /// down at that moment misses it.
  void publish(Subject subject, std::vector<std::string> payloads);

  struct RoundResult {
    bool succeeded = false;
    /// This node will not join again: it was told to stop. It still gets `Decided`, which says what
    /// the others do.
    bool leaving = false;
    std::string payload;
    /// It seems to be at fault, so it leaves if the job can go on without it.
    bool gives_way = false;
    /// With `gives_way`: only if a spare takes its place, so that the job keeps its size.
    bool only_to_spare = false;
  };
  /// This node's ranks are all gone.
  void finish(RoundResult result);

  /// Answers `Judge`. The coordinator picks what comes next from the results, the restarts left
  /// and the nodes at hand; without `may_restart` a failed round ends the job.
  void decide(std::string payload, bool may_restart);

  /// Tells the others that this node is going, delivers what is still queued, and calls `done`
  /// within two seconds. No notice follows. Allowed at any point.
  void close(std::function<void()> done);

 private:
  class Impl;
  std::shared_ptr<Impl> impl_;
};

}  // namespace ddprun::rdzv
