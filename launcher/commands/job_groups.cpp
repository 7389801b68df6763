#include "launcher/commands/job_groups.h"

#include <algorithm>
#include <filesystem>

namespace ddprun {
namespace {

// Beyond this many, files are told apart by their names alone, and so are read only once.
constexpr size_t kMaxFilesCompared = 256;

struct Group {
  JobFiles job;
  JobMarks marks;
  std::optional<std::string> slurm_job;
  std::optional<std::string> run_id;
  std::optional<int> first_rank;  // of the node whose log folder this is
  std::set<std::string> stems;

  bool has_default_id() const { return run_id && run_id->starts_with("none_"); }
  bool is_of_another_launcher() const { return !marks.pids.empty() && !marks.verdict; }
  bool is_unmarked() const {
    return !slurm_job && !run_id && !marks.record_id && !marks.verdict && marks.pids.empty();
  }
};

/// A launcher's log folder, for a file that lies in one.
std::optional<std::filesystem::path> run_folder_of(const std::filesystem::path& file) {
  if (file.filename() == "ddprun-report.json") return file.parent_path();
  const auto attempt = file.parent_path().parent_path();
  if (!attempt.filename().string().starts_with("attempt_")) return std::nullopt;
  return attempt.parent_path();
}

/// It is named "<run id>_<random>", and the nodes of one job share an id that was given.
std::string run_id_of(const std::filesystem::path& folder) {
  const std::string name = folder.filename();
  const std::string id = name.substr(0, name.rfind('_'));
  return id == "none" ? name : id;
}

/// From "slurm-4711.out", or "slurm-4711_3.out" for a task of an array.
std::optional<std::string> slurm_job_of(const std::filesystem::path& file) {
  const std::string name = file.filename();
  if (!name.starts_with("slurm-")) return std::nullopt;
  std::string id = name.substr(6, name.find_first_not_of("0123456789_", 6) - 6);
  if (id.ends_with('_')) id.pop_back();
  return id.empty() ? std::nullopt : std::optional(id);
}

bool contradict(const Group& a, const Group& b) {
  const auto differ = [](const auto& one, const auto& other) {
    return one && other && one != other;
  };
  if (a.marks.record_id && b.marks.record_id) return a.marks.record_id != b.marks.record_id;
  if (a.slurm_job && b.slurm_job) {
    // After the "_" stands a task of an array, or one of the job's own, which then share a verdict.
    const auto number = [](const std::string& id) { return id.substr(0, id.find('_')); };
    const bool agree = a.marks.verdict && a.marks.verdict == b.marks.verdict;
    return a.slurm_job != b.slurm_job && !(agree && number(*a.slurm_job) == number(*b.slurm_job));
  }
  if ((a.is_of_another_launcher() && b.marks.verdict) ||
      (b.is_of_another_launcher() && a.marks.verdict))
    return true;
  // One node has one launcher, which reports on one set of processes.
  const bool two_launchers = std::ranges::any_of(a.marks.pids, [&](const auto& node) {
    const auto other = b.marks.pids.find(node.first);
    return other != b.marks.pids.end() &&
           std::ranges::find_first_of(node.second, other->second) == node.second.end();
  });
  return two_launchers || differ(a.run_id, b.run_id) || differ(a.marks.verdict, b.marks.verdict);
}

void absorb(Group& into, Group from) {
  const auto fill = [](auto& known, const auto& more) { known = known ? known : more; };
  fill(into.slurm_job, from.slurm_job);
  fill(into.run_id, from.run_id);
  fill(into.marks.record_id, from.marks.record_id);
  fill(into.marks.verdict, from.marks.verdict);
  into.marks.pids.merge(from.marks.pids);
  into.stems.merge(from.stems);
  std::ranges::move(from.job.names, std::back_inserter(into.job.names));
  std::ranges::move(from.job.files, std::back_inserter(into.job.files));
}

/// A file each, but for a launcher's log folder, which stays together.
std::vector<Group> units_of(const std::vector<LogFile>& files) {
  std::vector<Group> units;
  std::map<std::filesystem::path, size_t> folders;
  for (const LogFile& file : files) {
    const auto folder = run_folder_of(file.path);
    const size_t index =
        folder ? folders.emplace(*folder, units.size()).first->second : units.size();
    if (index == units.size()) {
      Group& unit = units.emplace_back();
      unit.job.names = {folder && !folder->empty() ? folder->string() : file.path};
      unit.slurm_job = slurm_job_of(file.path);
      unit.stems = {std::filesystem::path(unit.job.names[0]).replace_extension()};
      if (folder) unit.run_id = run_id_of(*folder);
    }
    units[index].job.files.push_back(file);
  }
  return units;
}

void mark(Group& unit, const std::function<JobMarks(const LogFile&)>& read) {
  for (const LogFile& file : unit.job.files) {
    std::error_code ignored;
    if (file.path == "-" || !std::filesystem::is_regular_file(file.path, ignored)) continue;
    if (!file.local_rank) {
      unit.marks = read(file);
    } else if (unit.has_default_id() && !unit.first_rank) {
      if (const auto rank = read(file).rank) unit.first_rank = *rank - *file.local_rank;
    }
  }
}

/// torchrun's default id names no job, but folders that each hold other ranks are one job's nodes.
void join_nodes_without_id(std::vector<Group>& units) {
  std::vector<Group*> nodes;
  std::set<int> first_ranks;
  for (Group& unit : units) {
    if (!unit.has_default_id()) continue;
    if (!unit.first_rank || !first_ranks.insert(*unit.first_rank).second) return;
    nodes.push_back(&unit);
  }
  for (Group* node : nodes) node->run_id = "none";
}

}  // namespace

JobMarks::JobMarks(const Report& saved) {
  if (saved.run) record_id = saved.run->record_id;
  verdict = saved.root_cause ? saved.root_cause->id + saved.root_cause->summary : "";
}

JobMarks::JobMarks(const Evidence& log) {
  if (!log.saved_log) return;
  if (log.ranks.size() == 1) rank = log.ranks[0].rank;
  if (const auto& printed = log.saved_log->printed_verdict)
    verdict = printed->id + printed->summary;
  if (!log.saved_log->shows_launcher || log.saved_log->counts_per_node) return;
  for (const RankOutcome& each : log.ranks) {
    if (each.rank && each.local_rank && each.pid)
      pids[*each.rank - *each.local_rank].insert(*each.pid);
  }
}

std::vector<JobFiles> group_by_job(const std::vector<LogFile>& files,
                                   const std::function<JobMarks(const LogFile&)>& read) {
  std::vector<Group> units = units_of(files);
  std::vector<Group> groups;
  std::vector<Group> unmarked;
  if (units.size() > 1 && units.size() <= kMaxFilesCompared) {
    for (Group& unit : units) mark(unit, read);
  }
  join_nodes_without_id(units);
  for (Group& unit : units) {
    const auto same = std::ranges::find_if_not(
        groups, [&](const Group& group) { return contradict(group, unit); });
    if (unit.is_unmarked()) {
      unmarked.push_back(std::move(unit));
    } else if (same == groups.end()) {
      groups.push_back(std::move(unit));
    } else {
      absorb(*same, std::move(unit));
    }
  }
  if (groups.size() < 2) return {{{}, files}};

  // Among several jobs, a file that shows nothing goes with its namesake, as "a.out" with "a.err".
  std::map<std::string, size_t> by_stem;
  for (size_t i = 0; i < groups.size(); ++i) {
    for (const std::string& stem : groups[i].stems) by_stem.emplace(stem, i);
  }
  for (Group& unit : unmarked) {
    const auto [found, is_new] = by_stem.emplace(*unit.stems.begin(), groups.size());
    is_new ? groups.push_back(std::move(unit)) : absorb(groups[found->second], std::move(unit));
  }
  std::vector<JobFiles> jobs;
  for (Group& group : groups) jobs.push_back(std::move(group.job));
  return jobs;
}

}  // namespace ddprun
