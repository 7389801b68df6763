// The GPUs themselves: how many, how healthy, and who else is on them.
#include "launcher/preflight/checks/checks.h"

namespace ddprun::preflight {
namespace {

using ListStop = Visibility::Stop;

bool list_ends_by_mistake(const Visibility& visible) {
  if (visible.stop == ListStop::none) return false;
  if (!ends_list_on_purpose(visible.stop_entry)) return true;
  const std::string_view value = trim(visible.value);
  const bool has_gap = contains(value, ",,") || (value.size() > 1 && value.front() == ',');
  return has_gap && trim(visible.stop_entry).empty();
}

std::string explain_device_list(const HostFacts& host) {
  const Visibility& visible = host.visible;
  const std::string list = fmt::format("{}='{}'", visible.variable, printable(visible.value, 160));
  const std::string entry = printable(visible.stop_entry, 60);
  const std::string present = counted(host.driver.gpus.size(), "GPU");
  if (!list_ends_by_mistake(visible)) {
    return host.driver.source == GpuSource::cuda ? list
                                                 : fmt::format("{}, of {} here", list, present);
  }
  switch (visible.stop) {
    case ListStop::repeated:
      return fmt::format("{} repeats '{}', which {}", list, entry,
                         visible.count > 0 ? "ends the list" : "hides every GPU");
    case ListStop::ambiguous:
      return fmt::format("{} ends at '{}', which matches several GPUs", list, entry);
    case ListStop::no_such_device:
      return fmt::format("{} ends at '{}', which is none of the {} here", list, entry, present);
    default:
      return fmt::format("{} ends at '{}', which does not name a GPU", list, entry);
  }
}

std::string fix_device_list(const HostFacts& host) {
  const size_t present = host.driver.gpus.size();
  if (present <= 1) return fmt::format("unset {}, or set it to 0", host.visible.variable);
  return fmt::format("set {} to distinct numbers from 0 to {}, separated by commas",
                     host.visible.variable, present - 1);
}

bool uses_mps(const HostFacts& host, const JobShape& job) {
  const auto has_server = [](const Gpu& gpu) {
    return std::ranges::any_of(gpu.processes, [](const GpuProcess& process) {
      return process.name.starts_with("nvidia-cuda-mps");
    });
  };
  return job.environment.contains("CUDA_MPS_PIPE_DIRECTORY") || host.mps_running ||
         std::ranges::any_of(host.driver.gpus, has_server);
}

/// The launcher refuses this itself, even with the checks off.
bool lacks_entry_per_rank(const JobShape& job) {
  const auto list = lookup(job.environment, "CUDA_VISIBLE_DEVICES");
  return job.virtual_local_rank && list && std::ssize(split(*list, ',')) < job.local_ranks;
}

/// Whether the ranks can do with fewer visible GPUs than one each.
bool can_do_with_fewer_gpus(const HostFacts& host, const JobShape& job) {
  size_t devices = 0;
  for (const Gpu& gpu : host.driver.gpus) devices += std::max<size_t>(gpu.mig_uuids.size(), 1);
  return (host.script.picks_gpus && std::cmp_less_equal(job.local_ranks, devices)) ||
         host.script.avoids_nccl || uses_mps(host, job) ||
         lookup(job.environment, "NCCL_MULTI_RANK_GPU_ENABLE") == "1";
}

/// What is wrong with this GPU; empty if nothing is.
std::string gpu_ailment(const Gpu& gpu) {
  if (gpu.fault == nvml::kGpuLost) return "is lost: it has fallen off the bus or stopped answering";
  if (gpu.fault == nvml::kResetRequired) return "needs a reset before it can be used";
  if (gpu.fault != 0) return fmt::format("cannot be opened (NVML error {})", gpu.fault);
  if (gpu.remap_failed) return "has faulty memory that it failed to remap";
  switch (gpu.recovery_action) {
    case 0:
      return gpu.repair_pending ? "has faulty memory that it will repair at its next reset" : "";
    case nvml::kRecoverByReset:
    case nvml::kRecoverByReboot:
      return "is waiting for a reset to recover from an error";
    case nvml::kRecoverByDrainingP2p:
      return "needs all peer-to-peer traffic stopped to recover from an error";
    case nvml::kRecoverByDrainAndReset:
      return "is waiting to be drained and reset after an error";
    case nvml::kRecoverImexDomain:
      return "needs its IMEX domain recovered after an error";
    default:
      return fmt::format("needs to recover from an error (NVML's action {})", gpu.recovery_action);
  }
}

std::string process_label(const GpuProcess& process) {
  std::string label = fmt::format("pid {}", process.pid);
  if (!process.name.empty()) label += " (" + process.name + ")";
  return label;
}

/// Where the operating system manages the memory, it keeps pages that no process uses any more.
uint64_t held_bytes(const Gpu& gpu) {
  if (!gpu.is_numa_node) return *gpu.used_bytes;
  uint64_t held = 0;
  for (const GpuProcess& process : gpu.processes) held += process.used_bytes.value_or(0);
  return held;
}

/// The driver reserves some memory itself, so more must be in use when no holder can be seen.
bool is_occupied(const Gpu& gpu) {
  if (!gpu.total_bytes || !gpu.used_bytes || gpu.mig_enabled) return false;
  const uint64_t enough = gpu.processes.empty() ? std::max(2 * kGiB, *gpu.total_bytes / 4)
                                                : std::max(kGiB, *gpu.total_bytes / 10);
  return held_bytes(gpu) >= enough;
}

std::string describe_holders(const Gpu& gpu) {
  if (gpu.processes.empty()) return "its holder cannot be seen from here, as in another container";
  std::vector<GpuProcess> holders = gpu.processes;
  std::ranges::stable_sort(holders, std::greater(), &GpuProcess::used_bytes);
  holders.resize(std::min<size_t>(holders.size(), 3));
  std::vector<std::string> parts;
  for (const GpuProcess& holder : holders) {
    parts.push_back(process_label(holder) + " holds " +
                    (holder.used_bytes ? format_bytes(*holder.used_bytes) : "some"));
  }
  return join(parts, ", ") + (holders[0].name.empty() ? " (perhaps the host's numbering)" : "");
}

}  // namespace

MaybeFinding check_gpu_count(const HostFacts& host, const JobShape& job) {
  const Visibility& visible = host.visible;
  if (!visible.count || job.local_ranks <= *visible.count || lacks_entry_per_rank(job))
    return std::nullopt;
  const bool driver_works = host.driver.source != GpuSource::none;
  // Any other count is from sysfs, or misses devices that only torch knows.
  const bool nvidias_count = host.driver.nvml_status || host.driver.source == GpuSource::cuda;
  const bool certain = job.one_rank_per_gpu && nvidias_count;
  const bool wanted = certain || (driver_works && (job.one_rank_per_gpu || host.script.needs_nccl));
  if (host.driver.gpus.empty() && !wanted) return std::nullopt;

  const bool mistake = list_ends_by_mistake(visible);
  const bool loud = mistake || (uses_gpus(host, job) ? !can_do_with_fewer_gpus(host, job) : wanted);
  Finding finding{cause_id::kGpuCountMismatch, loud ? Severity::warning : Severity::note,
                  fmt::format("{} on this node, but {} visible", counted(job.local_ranks, "rank"),
                              counted(*visible.count, "GPU"))};
  if (certain) finding.severity = severity_if_gpus_unusable(host, job);
  if (!visible.variable.empty()) finding.evidence.push_back(explain_device_list(host));
  if (mistake) {
    finding.fixes.push_back(fix_device_list(host));
  } else if (*visible.count > 0) {
    finding.fixes.push_back(fmt::format(
        "use --nproc-per-node {}, since NCCL needs a GPU for each rank; a gloo job may ignore this",
        *visible.count));
  } else {
    finding.fixes.emplace_back("give the job a GPU for each rank, or use the gloo backend");
  }
  return finding;
}

MaybeFinding check_device_list(const HostFacts& host, const JobShape& job) {
  const Visibility& visible = host.visible;
  // With too few GPUs left, the count's finding tells of the list.
  if (!list_ends_by_mistake(visible) || job.local_ranks > visible.count) return std::nullopt;
  return Finding{.id = cause_id::kGpuListInvalid,
                 .summary = explain_device_list(host),
                 .evidence = {counted(*visible.count, "GPU") + " left visible"},
                 .fixes = {fix_device_list(host)}};
}

MaybeFinding check_hidden_peers(const HostFacts& host, const JobShape& job) {
  const size_t open = host.driver.gpus.size();
  if (open == 0 || std::cmp_greater_equal(open, job.gpus_of_all_tasks) ||
      host.driver.source != GpuSource::nvml)
    return std::nullopt;
  // Many versions of NCCL cope, so it is no warning.
  return Finding{
      .id = cause_id::kGpuPeerHidden,
      .severity = Severity::note,
      .summary = fmt::format("Slurm lets this task open only {} of the step's {} on this node",
                             open, counted(job.gpus_of_all_tasks, "GPU"))};
}

MaybeFinding check_gpu_health(const HostFacts& host, const JobShape& job) {
  MaybeFinding worst;
  std::vector<std::string> ailments;
  for (const Gpu& gpu : host.driver.gpus) {
    const std::string ailment = gpu_ailment(gpu);
    if (ailment.empty()) continue;
    Severity severity = Severity::note;
    const auto is_among = [&](std::span<const Gpu> gpus) {
      return std::ranges::count(gpus, gpu.index, &Gpu::index) > 0;
    };
    // One that does not answer can stop CUDA from starting on the others.
    const bool in_the_way = is_among(gpu.fault != 0 ? host.visible.gpus : gpus_in_use(host, job));
    // A pending repair is what one ECC error leaves, and alone it keeps no job from running.
    if (in_the_way && (gpu.fault != 0 || gpu.remap_failed || gpu.recovery_action != 0)) {
      const bool unusable = gpu.fault == nvml::kGpuLost || gpu.fault == nvml::kResetRequired;
      severity = unusable ? severity_if_gpus_unusable(host, job) : Severity::warning;
    }
    ailments.push_back(gpu_label(gpu) + " " + ailment);
    if (worst && worst->severity >= severity) continue;
    worst = Finding{cause_id::kGpuHardwareFault, severity, ailments.back()};
    worst->fixes = {
        fmt::format("avoid this GPU until it is reset (nvidia-smi -r -i {}) or the "
                    "machine is rebooted; dmesg should have an Xid line for it",
                    gpu.index)};
  }
  if (!worst) return std::nullopt;
  std::erase(ailments, worst->summary);
  worst->evidence = std::move(ailments);
  return worst;
}

MaybeFinding check_gpu_memory(const HostFacts& host, const JobShape& job) {
  MaybeFinding finding;
  for (const Gpu& gpu : gpus_in_use(host, job)) {
    if (!is_occupied(gpu)) continue;
    const std::string use =
        fmt::format("{} has {} of {} in use already", gpu_label(gpu), format_bytes(held_bytes(gpu)),
                    format_bytes(*gpu.total_bytes));
    if (finding) {
      finding->evidence.push_back(use + ": " + describe_holders(gpu));
      continue;
    }
    const bool expected = host.script.picks_gpus || uses_mps(host, job);
    finding = Finding{
        .id = cause_id::kGpuMemoryHeld,
        .severity = expected ? Severity::note : Severity::warning,
        .summary = use,
        .evidence = {describe_holders(gpu)},
        .fixes = {"end that process if it is left over from a job of yours, or choose other "
                  "GPUs with CUDA_VISIBLE_DEVICES"}};
  }
  if (finding && finding->evidence.size() > 1) {
    finding->summary += fmt::format("; {} GPUs are occupied", finding->evidence.size());
  }
  return finding;
}

MaybeFinding check_compute_mode(const HostFacts& host, const JobShape& job) {
  for (const Gpu& gpu : gpus_in_use(host, job)) {
    Finding finding{cause_id::kGpuComputeMode, Severity::warning, gpu_label(gpu)};
    finding.fixes = {
        fmt::format("use another GPU, or have root run nvidia-smi -i {} -c DEFAULT", gpu.index)};
    if (gpu.compute_mode == nvml::kComputeProhibited) {
      finding.severity = severity_if_gpus_unusable(host, job);
      finding.summary += " is in compute mode PROHIBITED, so no process may use it";
      return finding;
    }
    if (gpu.compute_mode != nvml::kComputeExclusive || uses_mps(host, job)) continue;
    finding.summary += " admits only one process (compute mode EXCLUSIVE_PROCESS), and ";
    if (!gpu.processes.empty()) {
      finding.summary += process_label(gpu.processes.front()) + " is on it";
      return finding;
    }
    if (job.local_ranks > host.visible.count) {
      finding.summary += "there are more ranks than GPUs";
      return finding;
    }
  }
  return std::nullopt;
}

MaybeFinding check_mig(const HostFacts& host, const JobShape& job) {
  const bool names_instances = host.visible.value.starts_with("MIG-");
  for (const Gpu& gpu : gpus_in_use(host, job)) {
    if (!gpu.mig_enabled) continue;
    if (gpu.mig_uuids.empty() && !names_instances) {
      return Finding{
          .id = cause_id::kGpuMig,
          .summary = gpu_label(gpu) + " is in MIG mode, and no instance of it can be seen",
          .fixes = {"create an instance with nvidia-smi mig -cgi PROFILE -C, or turn MIG off"}};
    }
    if (job.local_ranks == 1) continue;
    return Finding{
        .id = cause_id::kGpuMig,
        .severity = host.script.avoids_nccl ? Severity::note : Severity::warning,
        .summary =
            fmt::format("{} would run on MIG instances, which NCCL does not generally support",
                        counted(job.local_ranks, "rank")),
        .evidence = {gpu_label(gpu) + " is split into " +
                     counted(gpu.mig_uuids.size(), "instance")},
        .fixes = {"use whole GPUs; or gloo, with one MIG-... entry of CUDA_VISIBLE_DEVICES for "
                  "each rank (--virtual-local-rank)"}};
  }
  return std::nullopt;
}

MaybeFinding check_vgpu_licence(const HostFacts& host, const JobShape& job) {
  const auto gpus = gpus_in_use(host, job);
  const auto found = std::ranges::find(gpus, std::optional(false), &Gpu::licensed);
  if (found == gpus.end() && host.driver.cuda_status != cuda::kNotLicensed) return std::nullopt;
  return Finding{
      .id = cause_id::kVgpuUnlicensed,
      .summary = (found != gpus.end() ? gpu_label(*found) : "the GPU") +
                 " is an NVIDIA vGPU without a licence, so CUDA may be slowed or refused",
      .fixes = {"see nvidia-smi -q | grep -i license, and the log of nvidia-gridd"}};
}

}  // namespace ddprun::preflight
