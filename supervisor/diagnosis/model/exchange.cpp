#include "supervisor/diagnosis/model/exchange.h"

#include <algorithm>
#include <iterator>

#include "supervisor/base/json.h"
#include "supervisor/base/secrets.h"

namespace ddprun {

BOOST_DESCRIBE_STRUCT(Sender, (), (pid, uid, command))
BOOST_DESCRIBE_STRUCT(NativeFrame, (), (library, function))
BOOST_DESCRIBE_STRUCT(FaultMapping, (), (path, deleted, file_offset, file_size, filesystem))
BOOST_DESCRIBE_STRUCT(CrashRecord, (),
                      (pid, process_name, at, signal, code, address, stack_pointer, sender, mapping,
                       location, backtrace, shm))
BOOST_DESCRIBE_STRUCT(PythonFrame, (), (function, file, line))
BOOST_DESCRIBE_STRUCT(ProcessSnapshot, (), (pid, name, state, system_call, waits_on, stack))
BOOST_DESCRIBE_STRUCT(Warning, (), (signal, handled, at, until, requeues, cause_id, is_the_stop))
BOOST_DESCRIBE_STRUCT(RankOutcome, (),
                      (rank, local_rank, host, pid, warning, handles_sigterm, exit_code, signal,
                       core_dumped, ended_at, unkillable, oom_kill_age, stopped_by_launcher,
                       snapshots, stdout_tail, stderr_tail, error_file, crashes, collectives,
                       changed_variables, history))
BOOST_DESCRIBE_STRUCT(Volume, (), (path, space, free_inodes))
BOOST_DESCRIBE_STRUCT(Interruption, (),
                      (signal, from_terminal, sender, cause_id, evidence, requeued))
BOOST_DESCRIBE_STRUCT(NodeEvidence, (),
                      (host, platform, cgroup_oom_kills, machine_oom_kills, memory_limit_bytes,
                       memory_peak_bytes, shm_at_peak, descriptor_limit, volumes, kernel_log,
                       visible_gpus, gpu_bus_ids, interpreter, crash_capture, log_folder,
                       interruption, flight_recorder_dumps, history, memory_bounds))
BOOST_DESCRIBE_STRUCT(Evidence, (), (ranks, nodes, findings, silent_for))

namespace {

/// Keeps the end, from the start of a line where there is one.
void keep_end(std::string& tail, size_t bytes) {
  if (tail.size() <= bytes) return;
  const size_t start = tail.size() - bytes;
  const size_t line = tail.find('\n', start);
  tail.erase(0, line != std::string::npos && line + 1 < tail.size() ? line + 1 : start);
}

template <typename T>
void keep_first(std::vector<T>& items, size_t count) {
  if (items.size() > count) items.resize(count);
}

void keep_last_groups(CollectiveRecord& record, size_t count) {
  if (record.groups.size() <= count) return;
  record.groups.erase(record.groups.begin(), record.groups.end() - static_cast<ptrdiff_t>(count));
  record.is_cut = true;
}

void shorten(Evidence& evidence, size_t tail_bytes) {
  const size_t items = tail_bytes / 128;
  for (RankOutcome& rank : evidence.ranks) {
    keep_end(rank.stderr_tail, tail_bytes);
    keep_end(rank.stdout_tail, tail_bytes / 2);
    if (rank.error_file.size() > tail_bytes) rank.error_file.clear();
    keep_first(rank.snapshots, items + 1);
    keep_first(rank.crashes, items + 1);
    keep_first(rank.changed_variables, items);
    if (rank.history && items < 4 && rank.stopped_by_launcher) rank.history->use.reset();
    if (rank.history && items == 0) rank.history->last_step.clear();
    if (rank.collectives) keep_last_groups(*rank.collectives, items / 2 + 1);
    for (ProcessSnapshot& process : rank.snapshots) keep_first(process.stack, items);
    for (CrashRecord& crash : rank.crashes) keep_first(crash.backtrace, items);
  }
  for (NodeEvidence& node : evidence.nodes) {
    keep_first(node.kernel_log, items);
    keep_first(node.history.saves, items / 2 + 1);
  }
}

void drop_empty_members(codec::Json& json) {
  if (!json.is_structured()) return;
  codec::Json kept = codec::Json::object();
  for (const auto& item : json.items()) {
    codec::Json& value = item.value();
    drop_empty_members(value);
    const bool is_empty = value.is_null() ||
                          (value.is_string() && value.get_ref<const std::string&>().empty()) ||
                          (value.is_array() && value.empty());
    if (json.is_object() && !is_empty) kept[item.key()] = std::move(value);
  }
  if (json.is_object()) json = std::move(kept);
}

/// A missing key is read as empty, and the judge of a large job has that much less to parse.
std::string compact_json(const Evidence& evidence) {
  codec::Json json = codec::write(evidence);
  drop_empty_members(json);
  return codec::dump(json, -1);
}

}  // namespace

std::string encode_evidence(const Evidence& evidence, size_t max_bytes) {
  Evidence shorter = evidence;
  for (RankOutcome& rank : shorter.ranks) {
    for (std::string* text : {&rank.stdout_tail, &rank.stderr_tail, &rank.error_file})
      *text = mask_secrets(*text);
  }
  std::string encoded = compact_json(shorter);
  if (encoded.size() <= max_bytes) return encoded;

  size_t tail_bytes =
      std::min<size_t>(64 << 10, max_bytes / std::max<size_t>(evidence.ranks.size(), 1));
  for (;; tail_bytes /= 2) {
    shorten(shorter, tail_bytes);
    encoded = compact_json(shorter);
    if (encoded.size() <= max_bytes) return encoded;
    if (tail_bytes == 0) break;
  }
  // Last, ranks go: first those that say least about the failure.
  std::stable_partition(shorter.ranks.begin(), shorter.ranks.end(), [](const RankOutcome& rank) {
    return !rank.stopped_by_launcher && rank.exit_code != 0;
  });
  while (encoded.size() > max_bytes && !shorter.ranks.empty()) {
    shorter.ranks.resize(shorter.ranks.size() / 2);
    encoded = compact_json(shorter);
  }
  return encoded.size() <= max_bytes ? encoded : "{}";
}

std::optional<Evidence> decode_evidence(std::string_view encoded) {
  try {
    Evidence evidence;
    // Unordered objects parse twice as fast, and need no limits, as they are never printed.
    codec::read(nlohmann::json::parse(encoded, nullptr, /*allow_exceptions=*/false), evidence, "");
    return evidence;
  } catch (const codec::BadField&) {
    return std::nullopt;
  }
}

void merge_evidence(Evidence& into, Evidence from) {
  std::ranges::move(from.ranks, std::back_inserter(into.ranks));
  std::ranges::move(from.nodes, std::back_inserter(into.nodes));
  std::ranges::move(from.findings, std::back_inserter(into.findings));
  into.silent_for = std::max(into.silent_for, from.silent_for);
}

}  // namespace ddprun
