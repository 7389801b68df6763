#include "launcher/commands/saved_dumps.h"

#include <filesystem>
#include <set>

#include "supervisor/base/strings.h"
#include "supervisor/base/text.h"
#include "supervisor/diagnosis/collectives/dump.h"
#include "supervisor/diagnosis/collectives/standoff.h"
#include "supervisor/os/files.h"

namespace ddprun {
namespace {

constexpr size_t kDumpStartBytes = 4096;
constexpr size_t kMaxRanksInDumps = 1 << 17;

std::optional<int> rank_in_dump_name(std::string_view name) {
  for (const std::string_view extension : {".json", ".pkl", ".pickle"}) {
    if (name.ends_with(extension)) name.remove_suffix(extension.size());
  }
  return to_integer(name.substr(name.find_last_not_of("0123456789") + 1));
}

}  // namespace

Result<bool> SavedDumps::add(const std::string& path) {
  std::error_code ignored;  // reading it as a log gives the message
  if (path == "-" || !std::filesystem::is_regular_file(path, ignored) ||
      !looks_like_dump(os::read_file(path, kDumpStartBytes).value_or(""))) {
    return false;
  }
  const std::string name = printable(path);
  const auto rank = rank_in_dump_name(base_name(path));
  if (!rank) return Error{name + " is a flight recorder's dump, so its name must end in its rank"};
  if (records_.contains(*rank))
    return Error{name + " is a second dump of rank " + std::to_string(*rank) +
                 "; give those of one run"};
  if (std::filesystem::file_size(path, ignored) > kMaxDumpBytes)
    return Error{name + " is a dump of over " + format_bytes(kMaxDumpBytes)};
  auto contents = read_dumps({os::read_file(path, kMaxDumpBytes).value_or("")});
  if (!contents) return Error{"cannot read " + name + ": " + contents.error().message};
  records_[*rank] = std::move(contents->record);
  return true;
}

void SavedDumps::move_into(Evidence& evidence) {
  std::set<std::pair<std::string, int>> groups;
  std::set<int> members;
  for (const auto& [rank, record] : records_) {
    for (const GroupRecord& group : record.groups) {
      if (group.members.empty() || members.size() >= kMaxRanksInDumps ||
          !groups.emplace(group.name, group.members[0].first).second)
        continue;
      for (const int member : members_of(group)) {
        if (members.size() < kMaxRanksInDumps) members.insert(member);
      }
    }
  }
  for (const int rank : members) records_.try_emplace(rank, CollectiveRecord{.is_silent = true});
  for (RankOutcome& rank : evidence.ranks) {
    if (auto found = records_.extract(rank.rank.value_or(-1)))
      rank.collectives = std::move(found.mapped());
  }
  for (auto& [rank, record] : records_)
    evidence.ranks.push_back({.rank = rank, .collectives = std::move(record)});
  records_.clear();
}

}  // namespace ddprun
