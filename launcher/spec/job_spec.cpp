#include "launcher/spec/job_spec.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "launcher/preflight/probes/host_probe.h"
#include "launcher/preflight/probes/numa.h"
#include "launcher/spec/lightning.h"
#include "launcher/spec/rank_count.h"
#include "launcher/spec/slips.h"
#include "launcher/spec/slurm_gpus.h"
#include "launcher/spec/slurm_job.h"
#include "supervisor/base/secrets.h"
#include "supervisor/base/strings.h"
#include "supervisor/base/text.h"
#include "supervisor/diagnosis/model/cause_ids.h"
#include "supervisor/os/files.h"
#include "supervisor/os/signals.h"

namespace ddprun {
namespace {

constexpr double kLongestTimeoutSeconds = 365.0 * 24 * 3600;
constexpr std::string_view kNoPlugins = "ddprun does not support Python plug-ins";

using Step = std::optional<UsageError> (*)(const CommandLine&, JobSpec&);

os::Clock::duration timeout_of(double seconds) {
  return std::chrono::ceil<os::Clock::duration>(
      std::chrono::duration<double>(std::min(seconds, kLongestTimeoutSeconds)));
}

std::optional<UsageError> read_compatibility(const CommandLine& line, JobSpec& spec) {
  if (line.number(Flag::monitor_interval).value_or(1) <= 0) {
    return line.bad_value(Flag::monitor_interval, "it must be above 0");
  }
  if (line.number(Flag::exit_barrier_timeout).value_or(0) < 0) {
    return line.bad_value(Flag::exit_barrier_timeout, "it must be 0 or more");
  }
  if (line.text(Flag::logs_specs).value_or("default") != "default") {
    return line.bad_value(Flag::logs_specs, kNoPlugins);
  }
  const std::string handler = line.text(Flag::event_log_handler).value_or("null");
  spec.log_events = handler == "console";
  if (!spec.log_events && handler != "null" && handler != "dynamic_rendezvous") {
    return line.bad_value(Flag::event_log_handler, kNoPlugins);
  }
  return std::nullopt;
}

std::optional<UsageError> read_stopping(const CommandLine& line, JobSpec& spec) {
  spec.signals_text = line.text(Flag::signals_to_handle).value_or("SIGTERM,SIGINT,SIGHUP,SIGQUIT");
  for (const auto entry : split(spec.signals_text, ',')) {
    if (const auto number = os::catchable_signal(trim(entry))) {
      spec.stop_signals.push_back(*number);
    } else if (!trim(entry).empty()) {
      spec.findings.push_back(
          {.id = cause_id::kBadUsage,
           .summary = fmt::format("--signals-to-handle: '{}' cannot be handled", entry),
           .fixes = {"use full names, such as SIGUSR1"}});
    }
  }
  const auto inherited = lookup(spec.environment, "TORCH_ELASTIC_SHUTDOWN_TIMEOUT");
  const bool given = line.flags.contains(Flag::shutdown_timeout);
  const auto seconds =
      given ? line.integer(Flag::shutdown_timeout) : to_integer(inherited.value_or("30"));
  if (seconds.value_or(-1) < 0) {
    if (given) return line.bad_value(Flag::shutdown_timeout, "it must be 0 or more");
    return UsageError{
        fmt::format("TORCH_ELASTIC_SHUTDOWN_TIMEOUT '{}': give whole seconds, 0 or more",
                    printable(*inherited)),
        1};
  }
  spec.shutdown_timeout = std::chrono::seconds(*seconds);
  const auto stuck = lookup(spec.environment, "TORCHELASTIC_UNINTERRUPTIBLE_STATE_TIMEOUT");
  if (const double limit = parse_number(stuck.value_or("")).value_or(0); limit > 0) {
    spec.uninterruptible_timeout = timeout_of(limit);
  }
  return std::nullopt;
}

std::optional<UsageError> read_requeue(const CommandLine& line, JobSpec& spec) {
  const double seconds = line.number(Flag::requeue).value_or(0);
  if (seconds < 0) return line.bad_value(Flag::requeue, "give a time, or 0 for off");
  if (seconds == 0) return std::nullopt;
  if (slurm_job_name(spec.environment).empty()) {
    spec.findings.push_back(
        {cause_id::kNoRequeue, Severity::warning, "--requeue has no effect outside a Slurm job"});
  } else {
    spec.requeue = std::min(seconds, kLongestTimeoutSeconds);
  }
  return std::nullopt;
}

std::optional<UsageError> read_watch(const CommandLine& line, JobSpec& spec) {
  spec.collective_reader =
      !line.is_on(Flag::no_collective_reader) && !line.is_on(Flag::no_crash_capture);
  const auto text = line.text(Flag::watch);
  if (!text) spec.watch.emplace();
  if (!text || text == "off") return std::nullopt;
  const double seconds = parse_time(*text).value_or(-1);
  if (seconds < 0)
    return line.bad_value(Flag::watch, "give a time such as 90, 90s, 10m or 1h, or off");
  if (seconds > 0) spec.watch = {std::min(seconds, kLongestTimeoutSeconds), false};
  return std::nullopt;
}

std::optional<UsageError> read_hang_detection(const CommandLine& line, JobSpec& spec) {
  const double seconds = line.number(Flag::hang_timeout).value_or(0);
  if (seconds < 0) return line.bad_value(Flag::hang_timeout, "give a time, or 0 for off");
  if (seconds > 0 && !spec.output.captured)
    return line.bad_value(Flag::hang_timeout, "it cannot hear the ranks with --no-output-capture");
  if (seconds > 0) spec.hang_timeout = timeout_of(seconds);
  const double start_up = line.number(Flag::startup_timeout).value_or(0);
  if (start_up < 0) return line.bad_value(Flag::startup_timeout, "give a time, or 0 for none");
  spec.startup_timeout = timeout_of(start_up);
  if (start_up > 0 && !line.flags.contains(Flag::hang_timeout)) {
    spec.findings.push_back({cause_id::kBadUsage, Severity::warning,
                             "--startup-timeout has no effect without --hang-timeout"});
  }
  const auto expression = line.text(Flag::progress_pattern);
  if (!expression) return std::nullopt;
  auto pattern = ProgressPattern::compile(*expression);
  if (!pattern) return line.bad_value(Flag::progress_pattern, pattern.error().message);
  spec.progress_pattern = *pattern;
  if (!line.flags.contains(Flag::hang_timeout)) {
    spec.findings.push_back({cause_id::kBadUsage, Severity::warning,
                             "--progress-pattern has no effect without --hang-timeout"});
  }
  return std::nullopt;
}

std::optional<UsageError> read_failing_lines(const CommandLine& line, JobSpec& spec) {
  spec.fail_on_nan = line.is_on(Flag::fail_on_nan);
  if (const std::string expression = line.text(Flag::fail_pattern).value_or("");
      !expression.empty()) {
    auto pattern = ProgressPattern::compile(expression);
    if (!pattern) return line.bad_value(Flag::fail_pattern, pattern.error().message);
    spec.fail_pattern = *pattern;
  }
  if (spec.output.captured || (!spec.fail_on_nan && !spec.fail_pattern)) return std::nullopt;
  return line.bad_value(spec.fail_pattern ? Flag::fail_pattern : Flag::fail_on_nan,
                        "it cannot hear the ranks with --no-output-capture");
}

std::optional<UsageError> read_checks_and_reports(const CommandLine& line, JobSpec& spec) {
  const auto mode = line.text(Flag::preflight);
  if (mode == "strict") spec.preflight = PreflightMode::strict;
  if (mode == "full") spec.preflight = PreflightMode::full;
  if (mode == "off") spec.preflight = PreflightMode::off;
  spec.crash_capture = !line.is_on(Flag::no_crash_capture);
  spec.report_path = line.text(Flag::report).value_or("");
  spec.termination_log = line.text(Flag::termination_log).value_or("");
  return std::nullopt;
}

std::vector<std::string> command_for_report(const std::vector<std::string>& words) {
  constexpr size_t kMaxBytes = 8 << 10;
  std::vector<std::string> command = {"ddprun"};
  size_t bytes = 0;
  for (const std::string& word : words) {
    // A value is known for a secret by the flag before it.
    const std::string flag = command.back().starts_with('-') ? command.back() + " " : "";
    const std::string masked = mask_secrets(flag + word);
    command.push_back(masked.starts_with(flag) ? masked.substr(flag.size()) : mask_secrets(word));
    bytes += command.back().size() + 1;
    if (bytes <= kMaxBytes) continue;
    command.back() = "...";
    break;
  }
  return command;
}

std::optional<UsageError> read_record(const CommandLine& line, JobSpec& spec) {
  spec.command = command_for_report(line.words);
  spec.name = line.text(Flag::rdzv_id).value_or("");
  if (spec.name.empty()) spec.name = spec.rendezvous.run_id;
  spec.on_event = line.text(Flag::on_event).value_or("");
  spec.metrics_file = line.text(Flag::metrics_file).value_or("");
  spec.program_exit_code = line.integer(Flag::program_exit_code);
  if (const int code = spec.program_exit_code.value_or(3); code < 3 || code > 125) {
    return line.bad_value(Flag::program_exit_code,
                          "give 3 to 125; the other statuses have meanings already");
  }
  spec.stop_on_repeat = line.integer(Flag::stop_on_repeat);
  if (spec.stop_on_repeat.value_or(2) < 2)
    return line.bad_value(Flag::stop_on_repeat, "it must be 2 or more");
  return std::nullopt;
}

std::optional<UsageError> read_preload(const CommandLine& line, JobSpec& spec) {
  spec.preload = line.text(Flag::preload).value_or("");
  std::erase(spec.preload, ' ');
  const auto fits = [](unsigned char each) {
    return std::isalnum(each) != 0 || each == '_' || each == '.' || each == ',' || each >= 0x80;
  };
  if (std::ranges::all_of(spec.preload, fits)) return std::nullopt;
  return line.bad_value(Flag::preload, "give auto, or module names like torch,transformers");
}

void share_gpus_with_other_tasks(const SlurmStep& step, JobSpec& spec) {
  const int own = keep_own_gpus(step, spec.environment);
  if (!step.own_gpus) return;
  spec.local_ranks = std::max(own, 1);
  spec.gpus_of_all_tasks = step.gpus_on_node;
  if (own > 0) return;
  spec.findings.push_back(
      {.id = cause_id::kSlurmTasksShareGpus,
       .summary =
           fmt::format("srun bound more tasks than GPUs to GPUs {}, so this task's rank shares one",
                       step.gpu_list),
       .fixes = {"use srun --gpu-bind=none, or --ntasks-per-node=1"}});
}

void make_room_for_lightning(const RendezvousPlan& plan, JobSpec& spec) {
  // Under these names Lightning takes a job for an interactive one.
  const std::string name = lookup(spec.environment, "SLURM_JOB_NAME").value_or("");
  if ((!plan.followed_step && !spec.requeue) || name == "bash" || name == "interactive") return;
  std::string path = spec.entry.target;
  if (spec.entry.kind == JobShape::Entry::module) {
    std::ranges::replace(path, '.', '/');
    path += os::is_folder(path) ? "/__main__.py" : ".py";
  }
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored) ||
      !is_lightning_script(os::read_file(path).value_or("")))
    return;
  spec.ranks_are_slurm_tasks = fits_lightnings_tasks(plan);
  if (spec.ranks_are_slurm_tasks || plan.config.node_rank.value_or(0) != 0) return;
  spec.findings.push_back(
      {.id = cause_id::kLightningRequeue,
       .summary = "in this layout Lightning will not save and requeue on SIGUSR1",
       .fixes = {"use a fixed number of nodes, with --ntasks-per-node=1 --gres=gpu:N"}});
}

std::optional<UsageError> read_placement(const CommandLine& line, JobSpec& spec) {
  const auto nproc = line.text(Flag::nproc_per_node);
  auto plan = plan_rendezvous(
      {.nnodes = line.text(Flag::nnodes),
       .backend = line.text(Flag::rdzv_backend),
       .endpoint = line.text(Flag::rdzv_endpoint),
       .id = line.text(Flag::rdzv_id),
       .conf = line.text(Flag::rdzv_conf),
       .node_rank = line.integer(Flag::node_rank),
       .master_addr = line.text(Flag::master_addr),
       .master_port = line.integer(Flag::master_port),
       .local_addr = line.text(Flag::local_addr),
       .standalone = line.is_on(Flag::standalone),
       .nproc_given = nproc.has_value()},
      spec.environment, os::host_name(),
      spec.environment.contains("SLURM_STEP_ID") ? read_slurm_ancestry() : SlurmAncestry{});
  if (!plan) return UsageError{printable(plan.error().message), 1};
  spec.local_ranks = plan->default_ranks.value_or(1);
  if (plan->gpu_step) share_gpus_with_other_tasks(*plan->gpu_step, spec);
  if (nproc) {
    const auto count = count_ranks(*nproc, spec.entry, spec.environment);
    if (!count) return line.bad_value(Flag::nproc_per_node, count.error().message);
    spec.local_ranks = *count;
  }
  spec.one_rank_per_gpu = nproc == "gpu";
  if (const auto torch = spec.entry.torch) fit_to_torch(*plan, torch->major, torch->minor);
  spec.share = plan->share;
  make_room_for_lightning(*plan, spec);
  spec.findings.insert(spec.findings.end(), plan->findings.begin(), plan->findings.end());
  spec.rendezvous = std::move(plan->config);
  spec.rendezvous.ranks = spec.local_ranks;
  std::vector<std::string> command = spec.entry.arguments;
  command.insert(command.begin(), spec.entry.target);
  const std::string folder = os::read_link("/proc/self/cwd").value_or("");
  spec.rendezvous.command =
      digest_command(command, fmt::format("{} {}", ::geteuid(), folder), spec.rendezvous);
  spec.rendezvous.role = line.text(Flag::role).value_or("default");
  if (spec.rendezvous.role.size() > rdzv::kMaxNameBytes)
    return line.bad_value(Flag::role, fmt::format("it may have {} bytes", rdzv::kMaxNameBytes));
  spec.rendezvous.max_restarts = line.integer(Flag::max_restarts).value_or(0);
  if (spec.rendezvous.max_restarts < 0)
    return line.bad_value(Flag::max_restarts, "it must be 0 or more");
  return std::nullopt;
}

std::optional<UsageError> read_devices(const CommandLine& line, JobSpec& spec) {
  const int first = spec.share ? spec.share->first_local_rank : 0;
  spec.virtual_local_rank = line.is_on(Flag::virtual_local_rank);
  const bool torchrun_reads_hip =
      !spec.entry.torch || *spec.entry.torch >= preflight::TorchRelease{2, 15};
  if (torchrun_reads_hip && !lookup(spec.environment, "HIP_VISIBLE_DEVICES").value_or("").empty())
    spec.gpu_list_variable = "HIP_VISIBLE_DEVICES";
  const auto devices = lookup(spec.environment, spec.gpu_list_variable);
  if (spec.virtual_local_rank && devices &&
      std::ssize(split(*devices, ',')) < first + spec.local_ranks) {
    spec.findings.push_back(
        {.id = cause_id::kGpuCountMismatch,
         .severity = Severity::error,
         .summary = fmt::format("--virtual-local-rank needs {} GPUs, but {} is '{}'",
                                first + spec.local_ranks, spec.gpu_list_variable, *devices),
         .fixes = {"start fewer ranks, or list more GPUs"}});
  }
  if (const auto mode = line.text(Flag::numa_binding)) {
    const auto visible = preflight::find_visible_gpus(spec.environment, "", /*in_order=*/true);
    if (!visible) return line.bad_value(Flag::numa_binding, visible.error().message);
    const auto cpus = preflight::plan_numa_binding(*mode, first + spec.local_ranks, visible->gpus,
                                                   preflight::allowed_cpus());
    if (!cpus) return line.bad_value(Flag::numa_binding, cpus.error().message);
    spec.cpus.assign(cpus->begin() + first, cpus->end());
  }
  return std::nullopt;
}

std::optional<UsageError> read_slips(const CommandLine& line, JobSpec& spec) {
  const auto missing = std::ranges::find(spec.findings, cause_id::kScriptNotFound, &Finding::id);
  if (missing != spec.findings.end()) {
    if (const auto slip = find_slip(line.words)) {
      missing->evidence = {slip->cause};
      missing->fixes = {slip->fix};
    }
    return std::nullopt;
  }
  const auto evident = find_evident_slip(line, [&] {
    const bool is_script = spec.entry.kind == JobShape::Entry::script;
    return is_script ? os::read_file(spec.entry.target).value_or("") : "";
  });
  if (evident) {
    spec.findings.push_back(
        {.id = cause_id::kSuspectArgument, .summary = evident->cause, .fixes = {evident->fix}});
  }
  return std::nullopt;
}

}  // namespace

JobShape JobSpec::shape() const {
  return {.entry = entry.kind,
          .target = entry.target,
          .arguments = entry.arguments,
          .interpreter = entry.interpreter,
          .environment = environment,
          .local_ranks = local_ranks,
          .first_local_rank = share ? share->first_local_rank : 0,
          .ranks_of_all_tasks = share ? share->local_world_size : 0,
          .gpus_of_all_tasks = gpus_of_all_tasks,
          .max_nodes = rendezvous.max_nodes,
          .one_rank_per_gpu = one_rank_per_gpu,
          .virtual_local_rank = virtual_local_rank,
          .passes_local_rank = entry.passes_local_rank,
          .log_dir = output.log_dir.value_or(""),
          .logs_needed = output.needs_files(),
          .nccl_self_test = preflight == PreflightMode::full,
          .strict = preflight == PreflightMode::strict};
}

Result<JobSpec, UsageError> read_job_spec(const CommandLine& line, const Environment& environment,
                                          const std::vector<std::string>& own_paths) {
  auto entry = find_entry_point(line, environment, own_paths);
  if (!entry) return entry.error();
  auto output = read_output_spec(line, environment);
  if (!output) return output.error();
  JobSpec spec{.line = line,
               .environment = environment,
               .platform = preflight::detect_platform(environment),
               .entry = *entry,
               .output = std::move(*output),
               .findings = entry->findings};
  for (const Step step : {read_compatibility, read_stopping, read_requeue, read_hang_detection,
                          read_failing_lines, read_watch, read_checks_and_reports, read_preload,
                          read_placement, read_record, read_devices, read_slips}) {
    if (auto error = step(line, spec)) return *error;
  }
  return spec;
}

}  // namespace ddprun
