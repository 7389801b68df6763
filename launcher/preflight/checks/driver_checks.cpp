// The GPU driver, and torch's fit with it.
#include "launcher/preflight/checks/checks.h"

namespace ddprun::preflight {
namespace {

constexpr const char* kStartFabricManager =
    "on a machine with NVSwitch, start nvidia-fabricmanager of the driver's version";

std::string how_to_get_gpus(Platform platform) {
  return fix_on(platform,
                {.docker = "start the container with --gpus all",
                 .kubernetes = "add nvidia.com/gpu to the container's resources.limits",
                 .slurm = "ask Slurm for GPUs, for example with --gpus-per-node",
                 .other = "install or load the NVIDIA driver, until nvidia-smi lists the GPUs"});
}

/// Machine code serves later minors of its major, PTX any later GPU, and "90a" only itself.
bool architecture_serves(std::string_view architecture, int capability) {
  const bool is_ptx = architecture.starts_with("compute_");
  architecture.remove_prefix(architecture.find('_') + 1);
  const size_t digits = architecture.find_first_not_of("0123456789");
  const int built_for = to_integer(architecture.substr(0, digits)).value_or(0);
  if (architecture.ends_with('a')) return built_for == capability;
  return built_for <= capability && (is_ptx || built_for / 10 == capability / 10);
}

/// Of cuInit: one that no other check tells of, and that the ranks would meet too.
bool is_unexplained_failure(int status, const JobShape& job) {
  // The probe had the whole list, which may repeat GPUs. A rank gets one entry of it.
  const bool about_the_list = status == cuda::kNoDevice || status == cuda::kInvalidDevice;
  return status != 0 && status != cuda::kStubLibrary && status != cuda::kNotLicensed &&
         !(about_the_list && job.virtual_local_rank);
}

}  // namespace

MaybeFinding check_probe(const HostFacts& host, const JobShape&) {
  if (!host.driver.trouble.empty()) {
    return Finding{
        .id = cause_id::kGpuProbeFailed,
        .summary =
            "the GPUs were not checked: the process asking the driver " + host.driver.trouble,
        .fixes = {"see whether nvidia-smi answers, and look for Xid lines in dmesg",
                  "if the driver is only slow, raise DDPRUN_DRIVER_TIMEOUT or turn on persistence "
                  "mode with nvidia-smi -pm 1"}};
  }
  if (host.nccl.trouble.empty()) return std::nullopt;
  return Finding{
      .id = cause_id::kGpuProbeFailed,
      .severity = host.nccl.only_slow ? Severity::note : Severity::warning,
      .summary = "NCCL's version is unknown: the process asking for it " + host.nccl.trouble,
      .fixes = {host.nccl.only_slow ? "if its filesystem is only slow, raise DDPRUN_DRIVER_TIMEOUT"
                                    : "if the job fails in NCCL too, reinstall it"}};
}

MaybeFinding check_driver_present(const HostFacts& host, const JobShape& job) {
  const DriverFacts& driver = host.driver;
  if (driver.source != GpuSource::none || !host.visible.count) return std::nullopt;
  if (driver.nvml_status == nvml::kVersionMismatch) return std::nullopt;
  if (host.python.torch && !host.python.torch->hip.empty()) return std::nullopt;
  if (driver.cuda_status == cuda::kNoDevice && !driver.nvml_status) return std::nullopt;
  const bool wanted = host.script.needs_nccl && !job.one_rank_per_gpu;
  if (!driver.nvml_status && !host.nvidia_hardware && !wanted) return std::nullopt;

  std::string reason = "libnvidia-ml.so.1 was not found";
  if (driver.nvml_status == nvml::kDriverNotLoaded) {
    reason = "the NVIDIA driver is not loaded";
  } else if (driver.nvml_status == nvml::kNoPermission ||
             driver.nvml_status == nvml::kBlockedBySystem) {
    reason = "this process may not open the NVIDIA driver";
  } else if (driver.nvml_status) {
    reason = fmt::format("NVML failed with error {}", *driver.nvml_status);
  }
  // The CPU nodes of a cluster often have the libraries, and a container sees its host's bus.
  const bool broken = host.nvidia_hardware && driver.nvml_status == nvml::kDriverNotLoaded;
  const bool loud = wanted || broken || job.for_doctor;
  Finding finding{.id = cause_id::kGpuDriverMissing,
                  .severity = loud ? Severity::warning : Severity::note,
                  .summary = "no GPU can be used: " + reason,
                  .fixes = {how_to_get_gpus(host.platform)}};
  if (wanted) finding.evidence.push_back(job.target + " asks for the nccl backend");
  if (host.nvidia_hardware) finding.evidence.emplace_back("the PCI bus has an NVIDIA GPU");
  return finding;
}

MaybeFinding check_driver_mismatch(const HostFacts& host, const JobShape& job) {
  const DriverFacts& driver = host.driver;
  const auto gpus = gpus_in_use(host, job);
  const auto outsider = std::ranges::find_if(gpus, &Gpu::outside_fabric);
  Finding finding{cause_id::kCudaDriverMismatch, severity_if_gpus_unusable(host, job)};
  if (driver.nvml_status == nvml::kVersionMismatch || driver.cuda_status == cuda::kDriverMismatch) {
    finding.summary = "the NVIDIA kernel driver and its libraries are of different versions";
    finding.evidence = {driver.nvml_status == nvml::kVersionMismatch
                            ? "NVML: driver/library version mismatch (error 18)"
                            : fmt::format("cuInit of {} gave error 803", driver.cuda_path)};
    finding.fixes = {
        "after a driver upgrade, reboot; in a container, remove the image's own copy "
        "of the driver's libraries"};
    if (driver.cuda_status == 0) finding.severity = Severity::warning;  // only NVML is affected
  } else if (driver.cuda_status == cuda::kCompatUnsupported) {
    finding.summary = "CUDA's forward compatibility package does not support this GPU";
    finding.evidence = {fmt::format("cuInit of {} gave error 804", driver.cuda_path)};
    finding.fixes = {"take the compat folder off the library path, or upgrade the driver"};
  } else if (driver.cuda_status == cuda::kSystemNotReady) {
    finding.summary = "CUDA cannot start: system not yet initialized (error 802)";
    finding.fixes = {kStartFabricManager};
  } else if (outsider != gpus.end() && !driver.cuda_status) {
    finding.severity = Severity::warning;  // it may be just about to join
    finding.summary = gpu_label(*outsider) +
                      " has not joined the NVSwitch fabric, so CUDA may fail with error 802";
    finding.fixes = {kStartFabricManager};
  } else if (host.visible.count > 0 &&
             is_unexplained_failure(driver.cuda_status.value_or(0), job)) {
    return Finding{.id = cause_id::kCudaError,
                   .summary = fmt::format("NVML lists {}, but cuInit gave error {}",
                                          counted(*host.visible.count, "GPU"), *driver.cuda_status),
                   .fixes = {"check that /dev/nvidia-uvm exists, and look for Xid lines in dmesg"}};
  } else {
    return std::nullopt;
  }
  return finding;
}

MaybeFinding check_stub_library(const HostFacts& host, const JobShape& job) {
  if (host.driver.cuda_status != cuda::kStubLibrary) return std::nullopt;
  const bool loud = uses_gpus(host, job) || host.script.needs_nccl || job.for_doctor;
  return Finding{
      .id = cause_id::kCudaStubLibrary,
      .severity = loud ? Severity::warning : Severity::note,
      .summary = "libcuda.so.1 is the CUDA toolkit's stub, which cannot run anything (error 34)",
      .evidence = {"the loader finds it at " + host.driver.cuda_path},
      .fixes = {"take that folder off LD_LIBRARY_PATH; it is meant for linking only"}};
}

MaybeFinding check_torch_cuda_version(const HostFacts& host, const JobShape&) {
  const auto& torch = host.python.torch;
  if (!torch || !host.driver.cuda_version || (host.visible.count == 0 && !host.hami))
    return std::nullopt;
  // Within a major, any driver serves any build.
  const int needed = to_integer(split(torch->cuda, '.').front()).value_or(0);
  const int offered = *host.driver.cuda_version / 1000;
  if (needed <= offered) return std::nullopt;
  return Finding{
      .id = cause_id::kCudaDriverMismatch,
      .summary =
          fmt::format("torch {} is built for CUDA {}, but the driver supports only CUDA {}",
                      torch->version, torch->cuda, format_cuda_version(*host.driver.cuda_version)),
      .evidence = {fmt::format("driver {}; torch in {}", host.driver.version, torch->folder)},
      .fixes = {fmt::format("install a torch built for CUDA {}, or a driver for CUDA {}", offered,
                            needed)}};
}

MaybeFinding check_torch_architectures(const HostFacts& host, const JobShape& job) {
  const auto& torch = host.python.torch;
  if (!torch || torch->architectures.empty()) return std::nullopt;
  for (const Gpu& gpu : gpus_in_use(host, job)) {
    const auto serves = [&](const std::string& one) {
      return architecture_serves(one, *gpu.capability);
    };
    if (!gpu.capability || std::ranges::any_of(torch->architectures, serves)) continue;
    return Finding{
        .id = cause_id::kCudaArchMismatch,
        .summary = fmt::format("{} is sm_{}, for which torch {} has no code", gpu_label(gpu),
                               *gpu.capability, torch->version),
        .evidence = {"it is built for " + join(torch->architectures, " ")},
        .fixes = {fmt::format(
            "install a torch built for sm_{}, or leave this GPU out of CUDA_VISIBLE_DEVICES",
            *gpu.capability)}};
  }
  return std::nullopt;
}

MaybeFinding check_torch_backend(const HostFacts& host, const JobShape& job) {
  const auto& torch = host.python.torch;
  if (!torch || host.visible.count.value_or(0) == 0) return std::nullopt;
  const bool rocm = host.driver.source == GpuSource::rocm;
  const std::string& other_vendor = rocm ? torch->cuda : torch->hip;
  if (!torch->cpu_only && other_vendor.empty()) return std::nullopt;
  const bool wanted = host.script.needs_nccl || job.one_rank_per_gpu || job.for_doctor;
  const bool loud = wanted || (!rocm && !host.script.gloo_only);
  const char* build = torch->cpu_only ? "CPU-only" : rocm ? "CUDA" : "ROCm";
  return Finding{
      .id = cause_id::kBackendUnavailable,
      .severity = loud ? Severity::warning : Severity::note,
      .summary = fmt::format("torch {} is a {} build, and cannot use the {} here", torch->version,
                             build, counted(*host.visible.count, rocm ? "AMD GPU" : "GPU")),
      .evidence = {"it is in " + torch->folder},
      .fixes = {fmt::format("install a {} build of torch, or use the gloo backend on the CPU",
                            rocm ? "ROCm" : "CUDA")}};
}

}  // namespace ddprun::preflight
