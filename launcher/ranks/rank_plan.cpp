#include "launcher/ranks/rank_plan.h"

#include <fmt/format.h>

#include "launcher/spec/lightning.h"
#include "launcher/spec/template.h"
#include "supervisor/base/strings.h"
#include "supervisor/capture/reader_link.h"
#include "supervisor/capture/record.h"

namespace ddprun {
namespace {

void place_rank(Environment& environment, const JobSpec& spec, const rdzv::Assignment& assignment,
                int index) {
  const NodeShare node = spec.share.value_or(
      NodeShare{0, spec.local_ranks, assignment.node_rank, assignment.node_count});
  const int local_rank = node.first_local_rank + index;
  for (const auto& [name, value] : std::initializer_list<std::pair<const char*, int>>{
           {"LOCAL_RANK", spec.virtual_local_rank ? 0 : local_rank},
           {"LOCAL_WORLD_SIZE", node.local_world_size},
           {"GROUP_RANK", node.node_rank},
           {"GROUP_WORLD_SIZE", node.node_count},
           {"RANK", assignment.first_rank + index},
           {"WORLD_SIZE", assignment.world_size},
           {"ROLE_RANK", assignment.first_role_rank + index},
           {"ROLE_WORLD_SIZE", assignment.role_world_size},
           {"MASTER_PORT", assignment.master_port},
           {"TORCHELASTIC_RESTART_COUNT", assignment.restart_count}}) {
    environment[name] = std::to_string(value);
  }
  environment["MASTER_ADDR"] = assignment.master_addr;
  environment["TORCHELASTIC_USE_AGENT_STORE"] = assignment.launcher_serves_store ? "True" : "False";
  if (environment.contains(capture::kSocketVariable)) {
    environment[capture::kRankVariable] = std::to_string(index);
  }
  if (spec.ranks_are_slurm_tasks) show_rank_as_slurm_task(environment);
  if (spec.virtual_local_rank) {
    const auto devices = lookup(spec.environment, spec.gpu_list_variable);
    environment["CUDA_VISIBLE_DEVICES"] = environment[spec.gpu_list_variable] =
        devices ? std::string(trim(split(*devices, ',').at(local_rank)))
                : std::to_string(local_rank);
  }
}

StreamSpec plan_stream(const OutputSpec& output, int local_rank, int stream,
                       const std::string& log_path) {
  const bool tee = output.tee.has(local_rank, stream);
  const bool redirected = output.redirects.has(local_rank, stream);
  const bool shown = output.shown_ranks.empty() || output.shown_ranks.contains(local_rank);
  if (log_path.empty() || !(tee || redirected)) return {"", shown, shown && !output.captured};
  return {log_path, shown && tee};
}

/// These releases keep no record unless told to, and warn of the old name from 2.8.
void turn_on_flight_recorder(Environment& environment, const preflight::TorchRelease& torch) {
  using preflight::TorchRelease;
  if (torch < TorchRelease{2, 6} || !(torch < TorchRelease{2, 14})) return;
  environment[capture::kRecorderSizeVariable] = torch < TorchRelease{2, 8}
                                                    ? "TORCH_NCCL_TRACE_BUFFER_SIZE=2000"
                                                    : "TORCH_FR_BUFFER_SIZE=2000";
}

}  // namespace

Environment common_environment(const JobSpec& spec) {
  Environment environment = spec.environment;
  for (const char* own : kLauncherOnlyVariables) environment.erase(own);
  for (const char* outer : {capture::kSocketVariable, capture::kRankVariable,
                            capture::kReaderVariable, capture::kRecorderSizeVariable})
    environment.erase(outer);
  environment["ROLE_NAME"] = spec.rendezvous.role;
  environment["TORCHELASTIC_RUN_ID"] = spec.rendezvous.run_id;
  environment["TORCHELASTIC_MAX_RESTARTS"] = std::to_string(spec.rendezvous.max_restarts);
  environment["TORCHELASTIC_SIGNALS_TO_HANDLE"] = spec.signals_text;
  const bool old_name = spec.entry.torch && *spec.entry.torch < preflight::TorchRelease{2, 2};
  environment.emplace(old_name ? "NCCL_ASYNC_ERROR_HANDLING" : "TORCH_NCCL_ASYNC_ERROR_HANDLING",
                      "1");
  if (spec.collective_reader && spec.entry.torch)
    turn_on_flight_recorder(environment, *spec.entry.torch);
  if ((spec.share ? spec.share->local_world_size : spec.local_ranks) > 1) {
    environment.emplace("OMP_NUM_THREADS", "1");
  }
  return environment;
}

AttemptSpec plan_ranks(const JobSpec& spec, const Environment& common,
                       const rdzv::Assignment& assignment, const std::string& attempt_folder) {
  const auto in_folder = [&](const std::string& name) {
    return attempt_folder.empty() ? "" : attempt_folder + "/" + name;
  };
  AttemptSpec attempt{.filtered_out = {in_folder("filtered_stdout.log"), spec.output.out_filters},
                      .filtered_err = {in_folder("filtered_stderr.log"), spec.output.err_filters}};
  for (int index = 0; index < spec.local_ranks; ++index) {
    const auto own_file = [&](const char* name) {
      return in_folder(fmt::format("{}/{}", index, name));
    };
    const int local_rank = index + (spec.share ? spec.share->first_local_rank : 0);
    RankSpec rank{.rank = assignment.first_rank + index,
                  .local_rank = index,
                  .command = {spec.entry.program, spec.entry.argv(local_rank), common},
                  .streams = {plan_stream(spec.output, local_rank, StreamChoice::kOut,
                                          own_file("stdout.log")),
                              plan_stream(spec.output, local_rank, StreamChoice::kErr,
                                          own_file("stderr.log"))},
                  .error_file = own_file("error.json")};
    rank.streams.prefix =
        fill_template(spec.output.prefix_template, {{"role_name", spec.rendezvous.role},
                                                    {"local_rank", std::to_string(local_rank)},
                                                    {"rank", std::to_string(rank.rank)},
                                                    {"hostname", spec.rendezvous.host_name}});
    place_rank(rank.command.environment, spec, assignment, index);
    rank.command.environment["TORCHELASTIC_ERROR_FILE"] = rank.error_file;
    if (!spec.cpus.empty()) rank.command.cpus = spec.cpus[index];
    attempt.ranks.push_back(std::move(rank));
  }
  return attempt;
}

}  // namespace ddprun
