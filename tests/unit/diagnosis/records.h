// Records of collectives, written briefly.
#pragma once

#include <string>
#include <vector>

#include "supervisor/diagnosis/collectives/standoff.h"

namespace ddprun::records {

inline Call done(int64_t number, const std::string& operation = "all_reduce") {
  return {number, operation};
}
inline Call open(int64_t number, const std::string& operation = "all_reduce",
                 const std::string& data = "") {
  return {number, operation, data, true};
}
inline GroupRecord world(std::vector<Call> calls, std::vector<Call> transfers = {}) {
  return {"nccl", "0", "default_pg", {}, 600, std::move(calls), std::move(transfers)};
}
inline GroupRecord subgroup(const std::string& name, const std::vector<int>& members,
                            std::vector<Call> calls) {
  GroupRecord group{"nccl", name, "undefined", {}, 600, std::move(calls)};
  for (const int member : members) group.members.push_back({member});
  return group;
}
inline CollectiveRecord in(std::vector<GroupRecord> groups) { return {std::move(groups)}; }

inline std::vector<Party> parties_of(const std::vector<CollectiveRecord>& records) {
  std::vector<Party> parties;
  parties.reserve(records.size());
  for (const CollectiveRecord& record : records)
    parties.push_back({static_cast<int>(parties.size()), &record});
  return parties;
}

}  // namespace ddprun::records
