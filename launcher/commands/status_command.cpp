#include <fmt/format.h>

#include <algorithm>

#include "launcher/commands/commands.h"
#include "launcher/commands/usage_sample.h"
#include "launcher/record/status_link.h"
#include "launcher/watch/collectives_link.h"
#include "supervisor/base/json.h"
#include "supervisor/base/text.h"
#include "supervisor/diagnosis/blame/stacks.h"
#include "supervisor/evidence/inspection.h"

namespace ddprun {
namespace {

constexpr size_t kFramesShown = 8;
constexpr std::string_view kStatusUsage =
    R"(Usage: ddprun status [--json] [--stacks] [--collectives]

Lists your ddprun jobs on this machine, with each rank's state and last line.
  --json     Print them as JSON
  --stacks   Show where the ranks stand, grouped; this does not disturb them
  --collectives
             Show the collective that each rank waits in or issued last, grouped
)";

struct JobStacks {
  std::vector<StackGroup> groups;
  std::string hint;  // how to see more
};

JobStacks look_into(const JobStatus& job, const UsageSample& sample,
                    const Environment& environment) {
  std::vector<RankOutcome> ranks;
  for (const RankStatus& rank : job.ranks) {
    if (!rank.alive || rank.pid == 0) continue;
    ranks.push_back({.rank = rank.rank,
                     .pid = rank.pid,
                     .snapshots = snapshot_rank(rank.pid, sample.processes())});
  }
  const auto py_spy = find_py_spy(job.interpreter, environment);
  if (py_spy) add_stacks(ranks, *py_spy, environment);
  JobStacks stacks{group_stacks(ranks, built_in_catalogue())};
  if (std::ranges::all_of(stacks.groups, [](const auto& group) { return !group.stack.empty(); })) {
    return stacks;
  }
  stacks.hint = py_spy ? "py-spy could not read every rank; it needs permission to trace (root, "
                         "or --cap-add SYS_PTRACE in Docker) and a Python release that it knows"
                       : "for Python stacks, install py-spy: pip install py-spy";
  return stacks;
}

codec::Json job_to_json(const JobStatus& job, const UsageSample& sample,
                        const std::optional<JobStacks>& stacks) {
  codec::Json json = {
      {"pid", job.pid},
      {"id", job.id},
      {"command", job.command},
      {"slurm_job", job.slurm_job.empty() ? codec::Json() : codec::Json(job.slurm_job)},
      {"state", job.state},
      {"attempt", job.attempt},
      {"max_restarts", job.max_restarts},
      {"nodes", job.nodes},
      {"node_rank", job.node_rank},
      {"world_size", job.world_size},
      {"running_seconds", job.running_seconds},
      {"ranks", codec::Json::array()}};
  for (const char* key : {"id", "command", "max_restarts", "running_seconds"}) {
    if (job.state == "unresponsive") json[key] = nullptr;
  }
  for (const char* key : {"attempt", "nodes", "node_rank", "world_size"}) {
    if (job.nodes == 0) json[key] = nullptr;
  }
  for (const RankStatus& rank : job.ranks) {
    const RankUsage usage = sample.of(rank);
    const auto& line = rank.last_line;
    json["ranks"].push_back(
        {{"rank", rank.rank},
         {"local_rank", rank.local_rank},
         {"pid", rank.pid},
         {"state", usage.state},
         {"cpu_percent", codec::write(usage.cpu_percent)},
         {"memory_bytes", codec::write(usage.memory_bytes)},
         {"gpu_memory_bytes", codec::write(usage.gpu_bytes)},
         {"last_line", line ? codec::Json(line->text) : codec::Json()},
         {"last_line_age_seconds", line ? codec::Json(line->age_seconds) : codec::Json()}});
  }
  if (!stacks) return json;
  json["stacks"] = codec::Json::array();
  for (const StackGroup& group : stacks->groups) {
    codec::Json frames = codec::Json::array();
    for (const PythonFrame& frame : group.stack) {
      frames.push_back({{"function", frame.function}, {"file", frame.file}, {"line", frame.line}});
    }
    json["stacks"].push_back(
        {{"ranks", group.ranks}, {"description", group.description}, {"frames", frames}});
  }
  if (!stacks->hint.empty()) json["stacks_hint"] = stacks->hint;
  return json;
}

std::string job_to_text(const JobStatus& job, const UsageSample& sample,
                        const std::optional<JobStacks>& stacks) {
  if (job.state == "unresponsive")
    return fmt::format("job {}: the launcher does not answer\n", job.pid);
  std::string text =
      fmt::format("job {}: {}\n  {}; started {} ago; attempt {} ({} restarts allowed)", job.pid,
                  printable(job.command), printable(job.state),
                  format_duration(job.running_seconds), job.attempt, job.max_restarts);
  if (job.nodes > 0) {
    text +=
        fmt::format("; node {} of {}; {} ranks in all", job.node_rank, job.nodes, job.world_size);
  }
  if (!job.slurm_job.empty()) text += "; Slurm job " + printable(job.slurm_job);
  text += '\n';
  constexpr std::string_view kRow = "  {:>4} {:>8}  {:<9} {:>5} {:>9} {:>10} {:>7}  {}\n";
  if (!job.ranks.empty()) {
    text += fmt::format(kRow, "RANK", "PID", "STATE", "CPU", "MEMORY", "GPU MEMORY", "AGE",
                        "LAST LINE");
  }
  const auto bytes = [](std::optional<uint64_t> count) {
    return count ? format_bytes(*count) : "-";
  };
  for (const RankStatus& rank : job.ranks) {
    const RankUsage usage = sample.of(rank);
    const auto& line = rank.last_line;
    text += fmt::format(kRow, rank.rank, rank.pid, usage.state,
                        usage.cpu_percent ? fmt::format("{:.0f}%", *usage.cpu_percent) : "-",
                        bytes(usage.memory_bytes), bytes(usage.gpu_bytes),
                        line ? format_duration(line->age_seconds) : "-",
                        line ? printable(line->text, 80) : "-");
  }
  if (!stacks) return text;
  for (const StackGroup& group : stacks->groups) {
    text += fmt::format("\n  {}\n", printable(group.description));
    for (size_t i = 0; i < std::min(kFramesShown, group.stack.size()); ++i) {
      const PythonFrame& frame = group.stack[i];
      text += fmt::format("      {} ({}:{})\n", printable(frame.function), printable(frame.file),
                          frame.line);
    }
  }
  return stacks->hint.empty() ? text : fmt::format("{}\n  help: {}\n", text, stacks->hint);
}

}  // namespace

int status_command(const std::vector<std::string>& arguments, const Environment& environment) {
  bool as_json = lookup(environment, "DDPRUN_JSON") == "1";
  bool with_stacks = lookup(environment, "DDPRUN_STACKS") == "1";
  bool with_collectives = lookup(environment, "DDPRUN_COLLECTIVES") == "1";
  for (const std::string& argument : arguments) {
    if (argument == "--json") {
      as_json = true;
    } else if (argument == "--stacks") {
      with_stacks = true;
    } else if (argument == "--collectives") {
      with_collectives = true;
    } else if (argument == "--help" || argument == "-h") {
      return os::write_all(STDOUT_FILENO, kStatusUsage) ? 0 : 1;
    } else {
      os::write_all(STDERR_FILENO, fmt::format("ddprun status: unknown argument {}\n{}",
                                               printable(argument), kStatusUsage));
      return 2;
    }
  }
  const auto jobs = query_launchers();
  std::optional<UsageSample> sample;
  if (!jobs.empty()) sample.emplace(environment);
  codec::Json json = {{"schema", 1}, {"jobs", codec::Json::array()}};
  std::string text;
  auto collectives = with_collectives ? query_collectives() : decltype(query_collectives())();
  for (const JobStatus& job : jobs) {
    const auto stacks =
        with_stacks ? std::optional(look_into(job, *sample, environment)) : std::nullopt;
    json["jobs"].push_back(job_to_json(job, *sample, stacks));
    text += (text.empty() ? "" : "\n") + job_to_text(job, *sample, stacks);
    if (!with_collectives) continue;
    json["jobs"].back()["collectives"] = codec::write(collectives[job.pid]);
    text += collectives[job.pid].empty() ? "" : "\n";
    for (const CollectiveGroup& group : collectives[job.pid])
      text += "  " + printable(group.description) + "\n";
  }
  if (jobs.empty()) text = "no ddprun job of yours is running here\n";
  if (as_json) text = codec::dump(json, 2) + "\n";
  return os::write_all(STDOUT_FILENO, text) ? 0 : 1;
}

}  // namespace ddprun
