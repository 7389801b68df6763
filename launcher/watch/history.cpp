#include "launcher/watch/history.h"

#include <fmt/format.h>

#include <algorithm>

#include "supervisor/base/text.h"
#include "supervisor/diagnosis/model/cause_ids.h"

namespace ddprun {
namespace {

constexpr size_t kSavesOfARank = 4;
constexpr size_t kMaxVolumesFollowed = 8;
constexpr size_t kMaxSaveFolders = 4;
constexpr size_t kStepLineBytes = 160;
constexpr double kPausesOfAStall = 2;

std::string plain_count(uint64_t count) { return std::to_string(count); }

Finding running_out(const std::string& what, const Series::Forecast& forecast,
                    const std::string& limit, std::string fix,
                    std::string (*spell)(uint64_t) = format_bytes) {
  return {.id = cause_id::kRunningOut,
          .summary = fmt::format("{} grew from {} to {} in {}; at that pace {} in {}", what,
                                 spell(forecast.seen.from), spell(forecast.seen.to),
                                 format_duration(forecast.seen.seconds), limit,
                                 format_duration(forecast.seconds_left)),
          .fixes = {std::move(fix)}};
}

/// The folder above a numbered one, which the script may delete.
std::string lasting_folder_of(std::string path) {
  path.resize(path.rfind('/'));
  const size_t parent = path.rfind('/');
  if (parent != std::string::npos && path.find_first_of("0123456789", parent) != std::string::npos)
    path.resize(parent);
  return path.empty() ? "/" : path;
}

}  // namespace

History::History(Settings settings) : settings_(std::move(settings)), ranks_(settings_.ranks) {
  for (Rank& rank : ranks_) rank.meters.fill(OutputMeter(settings_.fail_pattern));
}

OutputMeter& History::meter(int local_rank, Source source) {
  return ranks_.at(local_rank).meters.at(static_cast<size_t>(source));
}

bool History::add(int local_rank, const RankSample& usage, double now) {
  Rank& rank = ranks_.at(local_rank);
  rank.memory.add(now, usage.memory);
  if (usage.tree) {
    rank.others_memory.add(now, usage.tree->others_memory);
    rank.descriptors.add(now, usage.tree->descriptors);
    rank.limits = usage.tree->limits;
    rank.tree_read_at = now;
    if (usage.tree->has_worked) rank.worked_at = now;
  }
  if (rank.limits.address_space) rank.address_space.add(now, usage.address_space);
  add_saves(local_rank, usage.saves, now);
  const bool is_at_work = std::ranges::any_of(usage.saves, &OpenSave::has_grown) ||
                          (usage.tree && usage.tree->has_compiled);
  if (is_at_work) rank.saved_or_compiled_at = now;
  return is_at_work;
}

void History::add_saves(int local_rank, const std::vector<OpenSave>& open, double now) {
  std::vector<Save>& saves = ranks_[local_rank].saves;
  for (Save& save : saves) save.is_open = std::ranges::count(open, save.path, &OpenSave::path) > 0;
  for (const OpenSave& file : open) {
    if (!file.has_grown) continue;
    std::erase_if(saves, [&](const Save& save) { return save.path == file.path; });
    if (saves.size() == kSavesOfARank) saves.erase(saves.begin());
    saves.push_back({file.path, local_rank, now, true, file.by_main});
    std::string folder = lasting_folder_of(file.path);
    if (save_folders_.size() < kMaxSaveFolders && std::ranges::count(save_folders_, folder) == 0)
      save_folders_.push_back(std::move(folder));
  }
}

bool History::has_prompted(int local_rank) const {
  return std::ranges::any_of(ranks_.at(local_rank).meters,
                             [](const OutputMeter& each) { return each.seen().has_prompted; });
}

// After `continue` the prompt may stay the last output, so the rank must also wait for input.
bool History::is_in_debugger(int local_rank, const RankSample::Tree& tree) const {
  const bool shows_prompt = std::ranges::any_of(
      ranks_.at(local_rank).meters, [](const auto& each) { return each.seen().ends_with_prompt; });
  return tree.is_traced || (tree.input == RankSample::Input::may_await && shows_prompt) ||
         (tree.input == RankSample::Input::awaits && has_prompted(local_rank));
}

void History::Gauge::add(const Space& space, double now) {
  limit = space.total_bytes;
  used.add(now, limit - std::min(limit, space.free_bytes));
}

void History::add(const NodeUsage& usage, double now) {
  if (usage.cgroup) cgroup_.add(*usage.cgroup, now);
  if (usage.machine) machine_.add(*usage.machine, now);
  cgroup_is_slurms_ = usage.cgroup_is_slurms;
  for (const Volume& volume : usage.volumes) {
    if (volumes_.size() < kMaxVolumesFollowed || volumes_.contains(volume.path))
      volumes_[volume.path].add(volume.space, now);
  }
}

void History::add_gpu(int local_rank, const Space& memory, double now) {
  Rank& rank = ranks_.at(local_rank);
  rank.gpu_bytes = memory.total_bytes;
  rank.gpu_memory.add(now, memory.total_bytes - memory.free_bytes);
}

std::optional<double> History::training_since() const {
  std::optional<double> first;
  for (const Rank& rank : ranks_) {
    for (const OutputMeter& each : rank.meters) {
      if (const auto since = each.seen().training_since)
        first = std::min(*since, first.value_or(*since));
    }
  }
  return first;
}

std::optional<Series::Forecast> History::forecast(const std::string& kind, const Series& series,
                                                  std::optional<uint64_t> limit) const {
  return limit && !warned_.contains(kind) ? series.forecast(*limit, training_since_) : std::nullopt;
}

std::vector<Finding> History::take_warnings() {
  training_since_ = training_since();
  std::vector<Finding> warnings;
  warn_of_ranks(warnings);
  warn_of_memory(warnings);
  warn_of_volumes(warnings);
  for (Finding& warning : warnings) warning.host = settings_.host;
  return warnings;
}

void History::warn_of_ranks(std::vector<Finding>& warnings) {
  for (size_t i = 0; i < ranks_.size(); ++i) {
    const Rank& rank = ranks_[i];
    const int number = settings_.first_rank + static_cast<int>(i);
    const auto check = [&](const std::string& kind, const Series& series,
                           std::optional<uint64_t> limit, const char* origin, const char* fix,
                           std::string (*spell)(uint64_t)) {
      const auto seen = forecast(kind, series, limit);
      if (!seen) return;
      warned_.insert(kind);
      warnings.push_back(running_out(
          fmt::format("the {} of rank {} on {}", kind, number, settings_.host), *seen,
          fmt::format("the limit of {} ({}) is reached", spell(*limit), origin), fix, spell));
      warnings.back().rank = number;
    };
    check("open files", rank.descriptors, rank.limits.descriptors, "ulimit -n",
          "close what the script opens, and keep no tensors that DataLoader workers sent",
          plain_count);
    check("address space", rank.address_space, rank.limits.address_space, "ulimit -v",
          "find what the script keeps from step to step, or raise that limit", format_bytes);
    check("memory", rank.memory, rank.limits.data, "ulimit -d",
          "find what the script keeps from step to step, or raise that limit", format_bytes);
    check("GPU memory", rank.gpu_memory, rank.gpu_bytes, "the GPU's size",
          "look for tensors that are kept with their graph, as by `total += loss`", format_bytes);
  }
}

void History::warn_of_memory(std::vector<Finding>& warnings) {
  const std::string kind = "host memory";
  const auto in_cgroup = forecast(kind, cgroup_.used, cgroup_.limit);
  const auto seen = in_cgroup ? in_cgroup : forecast(kind, machine_.used, machine_.limit);
  if (!seen) return;
  uint64_t most = 0;
  uint64_t all = 0;
  std::optional<int> culprit;
  for (size_t i = 0; i < ranks_.size(); ++i) {
    uint64_t rise = 0;
    for (const Series* series : {&ranks_[i].memory, &ranks_[i].others_memory}) {
      const Growth growth = series->last_rise().value_or(Growth{});
      rise += growth.to - growth.from;
    }
    all += rise;
    if (rise <= most) continue;
    most = rise;
    culprit = settings_.first_rank + static_cast<int>(i);
  }
  const uint64_t rise = seen->seen.to - seen->seen.from;
  if (!in_cgroup && all < rise / 4) return;  // other tenants come and go
  warned_.insert(kind);
  const std::string limit =
      !in_cgroup ? fmt::format("the machine's {} are used up", format_bytes(machine_.limit))
                 : fmt::format("the limit of {} ({}) is reached", format_bytes(cgroup_.limit),
                               cgroup_is_slurms_ ? "Slurm's --mem" : "the cgroup's");
  Finding& warning = warnings.emplace_back(
      running_out("the host memory in use on " + settings_.host, *seen, limit,
                  "find what the script keeps from step to step, and save a checkpoint in time"));
  if (most <= all / 4 * 3 || most < rise / 2) return;
  warning.rank = culprit;
  warning.evidence = {fmt::format("rank {} alone grew by {}", *culprit, format_bytes(most))};
}

void History::warn_of_volumes(std::vector<Finding>& warnings) {
  for (const auto& [path, gauge] : volumes_) {
    const bool is_shm = path.starts_with("/dev/shm");
    const std::string kind = is_shm ? "shared memory" : "disk space";
    const auto seen = forecast(kind, gauge.used, gauge.limit);
    if (!seen) continue;
    warned_.insert(kind);
    warnings.push_back(running_out(
        fmt::format("the {} in use at {} on {}", kind, path, settings_.host), *seen,
        fmt::format("its {} are full", format_bytes(gauge.limit)),
        is_shm ? "keep no tensors that DataLoader workers sent, or enlarge /dev/shm"
               : "free space there, or keep fewer checkpoints; other jobs may be filling it too"));
  }
}

RankHistory History::progress_of(int local_rank, double now) const {
  const Rank& rank = ranks_.at(local_rank);
  const auto age_of = [&](double at) { return std::max(0.0, now - at); };
  RankHistory history{.seconds = now, .patience = settings_.patience};
  std::optional<double> step_at;
  double output_at = 0;
  for (const OutputMeter& each : rank.meters) {
    const OutputMeter::Seen& seen = each.seen();
    output_at = std::max(output_at, seen.output_at.value_or(0));
    history.is_under_way = history.is_under_way || seen.training_since.has_value();
    // A pause that the job has come through before, as for validation, is no stall.
    if (history.patience)
      history.patience = std::max(*history.patience, kPausesOfAStall * seen.longest_pause);
    if (seen.step_at <= step_at) continue;
    step_at = seen.step_at;
    history.last_step = printable(seen.step_line, kStepLineBytes);
  }
  if (step_at) history.step_age = age_of(*step_at);
  if (const auto latest = std::max({step_at, progress_at_, rank.saved_or_compiled_at}))
    history.progress_age = age_of(*latest);
  history.output_age = age_of(output_at);
  if (rank.tree_read_at > rank.worked_at) history.idle_for = age_of(rank.worked_at);
  return history;
}

RankUse History::use_of(int local_rank) const {
  const Rank& rank = ranks_.at(local_rank);
  return {rank.memory.last_rise(),        rank.others_memory.last_rise(),
          rank.address_space.last_rise(), rank.gpu_memory.last_rise(),
          rank.descriptors.last_rise(),   rank.limits};
}

NodeHistory History::of_node() const {
  const bool has_cgroup = cgroup_.used.size() > 0;
  NodeHistory history{(has_cgroup ? cgroup_ : machine_).used.last_rise(), has_cgroup};
  for (const auto& [path, gauge] : volumes_)
    history.volumes.push_back({path, gauge.limit, gauge.used.last_rise().value_or(Growth{})});
  return history;
}

std::vector<History::Save> History::saves() const {
  std::vector<Save> all;
  for (const Rank& rank : ranks_) all.insert(all.end(), rank.saves.begin(), rank.saves.end());
  return all;
}

}  // namespace ddprun
