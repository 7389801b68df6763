#include "launcher/preflight/checks/checks.h"

namespace ddprun::preflight {
namespace {

/// These give only notes for a job that keeps to the CPU.
constexpr Check* kGpuChecks[] = {
    check_probe,
    check_driver_present,
    check_driver_mismatch,
    check_stub_library,
    check_gpu_health,
    check_gpu_count,
    check_device_list,
    check_hidden_peers,
    check_gpu_memory,
    check_compute_mode,
    check_mig,
    check_vgpu_licence,
    check_torch_cuda_version,
    check_torch_architectures,
    check_hami_start_lock,
    check_hami_region,
    check_hami_nccl_crash,
    check_hami_quota,
};

constexpr Check* kOtherChecks[] = {
    check_torch_backend,       check_shm,         check_memory,         check_open_files,
    check_processes,           check_memlock,     check_log_folder,     check_nested_launch,
    check_local_rank_argument, check_interpreter, check_nccl_interface, check_gloo_interface,
};

bool is_about_the_machine(const JobShape& job) {
  return job.for_doctor && job.entry == JobShape::Entry::none;
}

bool keeps_to_cpu(const HostFacts& host, const JobShape& job) {
  if (job.one_rank_per_gpu || host.script.needs_nccl || is_about_the_machine(job)) return false;
  const auto list = lookup(job.environment, "CUDA_VISIBLE_DEVICES");
  const bool all_hidden = list && ends_list_on_purpose(*list) && host.visible.gpus.empty();
  return host.script.gloo_only || (all_hidden && !host.script.picks_gpus);
}

}  // namespace

void add_finding(std::vector<Finding>& findings, Finding finding, const HostFacts& host) {
  finding.host = host.host;
  finding.summary = printable(finding.summary);
  for (std::string& line : finding.evidence) line = printable(line);
  for (std::string& line : finding.fixes) line = printable(line);
  const auto is_milder = [&](const Finding& other) { return other.severity < finding.severity; };
  const auto place = std::ranges::find_if(findings, is_milder);
  findings.insert(place, std::move(finding));
}

std::vector<Finding> run_checks(const HostFacts& host, const JobShape& job) {
  std::vector<Finding> findings;
  for (Check* check : kGpuChecks) {
    auto finding = check(host, job);
    if (!finding) continue;
    if (keeps_to_cpu(host, job)) finding->severity = Severity::note;
    add_finding(findings, std::move(*finding), host);
  }
  for (Check* check : kOtherChecks) {
    if (auto finding = check(host, job)) add_finding(findings, std::move(*finding), host);
  }
  return findings;
}

Severity severity_if_gpus_unusable(const HostFacts& host, const JobShape& job) {
  const bool sure = job.one_rank_per_gpu && !host.script.gloo_only && !host.script.picks_gpus;
  return sure || is_about_the_machine(job) ? Severity::error : Severity::warning;
}

bool uses_gpus(const HostFacts& host, const JobShape& job) {
  // The graphics in an AMD processor also counts as a ROCm device.
  const bool torch_cannot_use_them =
      host.driver.source == GpuSource::rocm && host.python.torch && host.python.torch->hip.empty();
  const bool has_gpus = host.hami || (host.visible.count > 0 && !torch_cannot_use_them);
  return has_gpus && !keeps_to_cpu(host, job);
}

bool uses_nccl(const HostFacts& host, const JobShape& job) {
  return uses_gpus(host, job) && !host.script.avoids_nccl;
}

std::span<const Gpu> gpus_in_use(const HostFacts& host, const JobShape& job) {
  std::span<const Gpu> gpus = host.visible.gpus;
  if (job.for_doctor && job.local_ranks == 1) return gpus;
  gpus = gpus.subspan(std::min<size_t>(gpus.size(), job.first_local_rank));
  return gpus.first(std::min<size_t>(gpus.size(), job.local_ranks));
}

bool ends_list_on_purpose(std::string_view entry) {
  entry = trim(entry);
  return entry.empty() || entry == "-1" || entry == "NoDevFiles";
}

std::string fix_on(Platform platform, const PlatformFixes& fixes) {
  if (platform == Platform::docker && !fixes.docker.empty()) return fixes.docker;
  if (platform == Platform::kubernetes && !fixes.kubernetes.empty()) return fixes.kubernetes;
  return platform == Platform::slurm && !fixes.slurm.empty() ? fixes.slurm : fixes.other;
}

std::string gpu_label(const Gpu& gpu) {
  std::vector<std::string> details = {gpu.name, gpu.bus_id};
  std::erase(details, "");
  if (details.empty()) return fmt::format("GPU {}", gpu.index);
  return fmt::format("GPU {} ({})", gpu.index, join(details, ", "));
}

}  // namespace ddprun::preflight
