// How `ddprun status --collectives` hears from a launcher. It has a socket of its own, because a
// plain `status` must not make the ranks write out their records.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/evidence/rank_readers.h"

namespace ddprun {

struct CollectiveGroup {
  std::vector<int> ranks;
  std::string description;
  // Unset for ranks that have no call to show.
  std::optional<std::string> operation;
  std::optional<std::string> group;
  std::optional<int64_t> number;
  std::optional<bool> waits;
};
BOOST_DESCRIBE_STRUCT(CollectiveGroup, (), (ranks, description, operation, group, number, waits))

/// Parses the answers, so it belongs on a worker.
std::vector<CollectiveGroup> group_collectives(const ReaderAnswers& answers, int first_rank,
                                               int local_ranks);

/// Answers our own user, one connection at a time.
class CollectivesServer {
 public:
  using Reply = std::function<void(const std::vector<CollectiveGroup>&)>;

  /// `describe` must call its argument once.
  CollectivesServer(os::EventLoop& loop, std::function<void(Reply)> describe);

 private:
  void accept();

  std::function<void(Reply)> describe_;
  std::optional<os::ReadWatch> watch_;
  os::Timer retry_;
};

/// By the pid of each launcher whose ranks have started.
std::map<int, std::vector<CollectiveGroup>> query_collectives();

}  // namespace ddprun
