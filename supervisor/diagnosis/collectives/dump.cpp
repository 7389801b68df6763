#include "supervisor/diagnosis/collectives/dump.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <map>

#include "supervisor/base/json.h"
#include "supervisor/base/text.h"
#include "supervisor/diagnosis/collectives/pickle.h"
#include "supervisor/diagnosis/scan/python_text.h"
#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

using codec::Json;

constexpr size_t kKeptCollectives = 3;
constexpr size_t kKeptTransfers = 8;
constexpr size_t kKeptIdleGroups = 16;
constexpr size_t kTimedGroups = 3;
constexpr size_t kTimedCollectives = 128;
constexpr size_t kMaxDumpNameBytes = 80;

const Json& field_of(const Json& object, const char* key) {
  static const Json missing;
  const auto found = object.find(key);
  return found == object.end() ? missing : *found;
}

/// The counters are numbers in a pickle, and strings in JSON. Never negative.
int64_t count_in(const Json& value) {
  const int64_t count = value.is_string()
                            ? to_integer<int64_t>(value.get<std::string>()).value_or(0)
                        : value.is_number_integer() ? value.get<int64_t>()
                                                    : 0;
  return std::max<int64_t>(count, 0);
}

std::string name_in(const Json& value) {
  return value.is_string() ? printable(value.get_ref<const std::string&>(), kMaxDumpNameBytes) : "";
}

/// "[0, 2, 4]".
std::vector<RankSpan> spans_in(const Json& ranks) {
  std::vector<RankSpan> spans;
  if (!ranks.is_string()) return spans;
  std::string_view list = ranks.get_ref<const std::string&>();
  scan::take(list, "[");
  int previous = 0;
  while (const auto rank = scan::take_number(list)) {
    if (!spans.empty() && (spans.back().count == 1 || spans.back().step == *rank - previous)) {
      spans.back().step = *rank - previous;
      ++spans.back().count;
    } else {
      spans.push_back({*rank});
    }
    previous = *rank;
    scan::take(list, ", ");
  }
  return spans;
}

/// In other operations the ranks may rightly give different amounts.
std::string data_of(const std::string& operation, const Json& entry) {
  if (!scan::is_one_of(operation, {"all_reduce", "broadcast", "reduce", "all_gather_base",
                                   "allgather_base", "reduce_scatter_base"})) {
    return "";
  }
  const Json& sizes = field_of(entry, "input_sizes");
  const Json& types = field_of(entry, "input_dtypes");
  if (!sizes.is_array() || sizes.size() != 1 || !types.is_array() || types.size() != 1) return "";
  uint64_t elements = 1;
  for (const Json& length : sizes[0]) elements *= count_in(length);
  return fmt::format("{} x {}", elements, name_in(types[0]));
}

std::string place_of(const Json& entry) {
  std::vector<PythonFrame> stack;
  for (const Json& frame : field_of(entry, "frames")) {
    const Json& file = field_of(frame, "filename");
    if (!file.is_string() || !file.get_ref<const std::string&>().ends_with(".py")) continue;
    stack.push_back({"", file, static_cast<int>(count_in(field_of(frame, "line")))});
  }
  const PythonFrame* frame = user_frame(stack);
  return frame ? printable(format_place(*frame), kMaxDumpNameBytes) : "";
}

/// Its name is such as "gloo:all_reduce", "nccl:send 0->1" or "nccl:recv 0<-1".
Call call_of(const Json& entry, bool is_transfer, bool waits) {
  const std::string name = name_in(field_of(entry, "profiling_name"));
  std::string_view operation = scan::after(name, ":");
  scan::take(operation, "_");
  Call call{.number = count_in(field_of(entry, is_transfer ? "p2p_seq_id" : "collective_seq_id")),
            .operation = std::string(operation.substr(0, operation.find(' '))),
            .waits = waits,
            .place = place_of(entry)};
  if (call.operation == "all_reduce_barrier") call.operation = "barrier";
  call.data = data_of(call.operation, entry);
  if (is_transfer) call.peer = scan::number_after(name, call.operation == "send" ? "->" : "<-");
  return call;
}

/// One group's entries, in the order of issue.
struct History {
  int64_t local_id = 0;
  const Json* dump = nullptr;
  GroupRecord group;
  std::vector<const Json*> entries;
};

bool is_transfer(const Json& entry) {
  return field_of(entry, "is_p2p") == true ||
         contains_any(name_in(field_of(entry, "profiling_name")), {":send", ":recv"});
}

bool is_over(const Json& entry) {
  return field_of(entry, "retired") == true || field_of(entry, "state") == "completed";
}

int64_t issued_at(const Json& entry) { return count_in(field_of(entry, "time_created_ns")) / 1000; }

void add_histories(const Json& dump, std::vector<History>& histories) {
  std::map<std::pair<std::string, std::string>, History> by_name;
  for (const Json& entry : field_of(dump, "entries")) {
    const Json& names = field_of(entry, "process_group");
    if (!names.is_array() || names.size() != 2) continue;
    const std::string operation = name_in(field_of(entry, "profiling_name"));
    const std::pair key(operation.substr(0, operation.find(':')), name_in(names[0]));
    History& history = by_name[key];
    // A name comes back after destroy_process_group, and its numbers start again.
    const int64_t id = count_in(field_of(entry, "pg_id"));
    if (history.entries.empty() || id != history.local_id)
      history = {id, &dump, {key.first, key.second, name_in(names[1])}};
    history.entries.push_back(&entry);
  }
  for (auto& [key, history] : by_name) histories.push_back(std::move(history));
}

GroupRecord summarise(const History& history) {
  GroupRecord group = history.group;
  const Json& config = field_of(field_of(*history.dump, "pg_config"), group.name.c_str());
  if (!group.name.empty()) group.members = spans_in(field_of(config, "ranks"));
  group.timeout_seconds =
      static_cast<double>(count_in(field_of(*history.entries.back(), "timeout_ms"))) / 1000;
  const Json* first_waiting = nullptr;
  // NCCL never retires the parts of a batch, but it finishes a group's work in order.
  bool is_passed = false;
  for (auto next = history.entries.rbegin(); next != history.entries.rend(); ++next) {
    const Json& entry = **next;
    const bool waits = !is_over(entry) && !is_passed;
    is_passed = is_passed || (is_over(entry) && group.backend != "gloo");
    if (is_transfer(entry)) {
      if (!waits || group.transfers.size() == kKeptTransfers) continue;
      if (Call call = call_of(entry, true, true); call.peer) group.transfers.push_back(call);
    } else if (group.collectives.empty() ||
               count_in(field_of(entry, "collective_seq_id")) < group.collectives.back().number) {
      if (group.collectives.size() < kKeptCollectives) {
        group.collectives.push_back(call_of(entry, false, waits));
      } else if (waits) {
        first_waiting = &entry;
      }
    }
  }
  if (first_waiting) group.collectives.push_back(call_of(*first_waiting, false, true));
  std::ranges::reverse(group.collectives);
  std::ranges::reverse(group.transfers);
  return group;
}

IssueTimes times_of(const History& history, const GroupRecord& group) {
  IssueTimes times{.group = fmt::format("{} {} {}", group.backend, group.name,
                                        group.members.empty() ? 0 : group.members[0].first),
                   .on_gpu = group.backend != "gloo"};
  std::optional<int64_t> later;
  for (auto next = history.entries.rbegin();
       next != history.entries.rend() && times.gaps.size() < kTimedCollectives; ++next) {
    if (is_transfer(**next)) continue;
    const int64_t number = count_in(field_of(**next, "collective_seq_id"));
    const int64_t time = issued_at(**next);
    if (!later) {
      times.last_number = number;
      times.last_microseconds = time;
    } else if (number == times.last_number - std::ssize(times.gaps) - 1) {
      times.gaps.push_back(*later - time);
    } else {
      continue;
    }
    later = time;
  }
  return times;
}

/// Up to torch 2.14 gloo records no send, but its counter runs ahead by them.
int64_t transfers_of(const History& history) {
  const Json& last = *history.entries.back();
  const Json& status =
      field_of(field_of(*history.dump, "pg_status"), std::to_string(history.local_id).c_str());
  return std::max(count_in(field_of(last, "p2p_seq_id")),
                  count_in(field_of(status, "last_enqueued_collective")) -
                      count_in(field_of(last, "collective_seq_id")));
}

}  // namespace

Result<RecorderContents> read_dumps(const std::vector<std::string>& dumps) {
  RecorderContents contents;
  std::deque<Json> parsed;
  std::vector<History> histories;
  for (const std::string& bytes : dumps) {
    Result<Json> dump = bytes.starts_with('\x80') ? read_pickle(bytes) : codec::parse(bytes);
    if (!dump) return dump.error();
    if (!dump->is_object() || !(dump->contains("pg_config") || dump->contains("entries")))
      return Error{"it is cut short, or is no dump of PyTorch's flight recorder"};
    const Json& entries = field_of(parsed.emplace_back(std::move(*dump)), "entries");
    if (entries.is_array() && !entries.empty() && count_in(field_of(entries[0], "record_id")) > 0)
      contents.record.is_cut = true;
    add_histories(parsed.back(), histories);
  }
  std::ranges::stable_sort(histories, std::greater(),
                           [](const History& each) { return issued_at(*each.entries.back()); });
  for (const History& history : histories) {
    GroupRecord group = summarise(history);
    contents.transfers += std::min<int64_t>(transfers_of(history), INT32_MAX);
    if (contents.times.size() < kTimedGroups) contents.times.push_back(times_of(history, group));
    const bool waits =
        !group.transfers.empty() || std::ranges::any_of(group.collectives, &Call::waits);
    // Only a group that waits, or whose last call may have timed out, needs its earlier calls.
    if (!waits && !contents.record.groups.empty() && !group.collectives.empty())
      group.collectives = {Call(group.collectives.back())};
    if (waits || contents.record.groups.size() < kKeptIdleGroups) {
      contents.record.groups.push_back(std::move(group));
    } else {
      contents.record.is_cut = true;
    }
  }
  std::ranges::reverse(contents.record.groups);
  return contents;
}

bool looks_like_dump(std::string_view start) {
  if (start.starts_with('\x80')) return contains(start, "pg_config") || contains(start, "entries");
  return trim(start).starts_with('{') && !contains(start, "\n{") &&
         contains_any(start, {"\"collective_seq_id\":", "\"pg_config\":"});
}

}  // namespace ddprun
