#include "launcher/preflight/probes/host_probe.h"

#include <fmt/core.h>
#include <ifaddrs.h>
#include <linux/capability.h>
#include <sys/resource.h>

#include <algorithm>

#include "launcher/preflight/probes/driver_probe.h"
#include "launcher/preflight/probes/file_search.h"
#include "launcher/preflight/probes/hami.h"
#include "launcher/preflight/probes/script_hints.h"
#include "launcher/preflight/probes/torch_install.h"
#include "launcher/preflight/probes/visibility.h"
#include "supervisor/base/json.h"
#include "supervisor/base/strings.h"

namespace ddprun::preflight {

namespace {

Limits read_limits(bool with_capabilities) {
  const auto read = [](auto resource) {
    rlimit limit{};
    ::getrlimit(resource, &limit);
    return limit;
  };
  static_assert(RLIM_INFINITY == kUnlimited);
  Limits limits{.open_files = read(RLIMIT_NOFILE).rlim_cur,
                .open_files_hard = read(RLIMIT_NOFILE).rlim_max,
                .locked_bytes = read(RLIMIT_MEMLOCK).rlim_cur};
  if (::getuid() != 0) limits.user_processes = read(RLIMIT_NPROC).rlim_cur;
  limits.cgroup_task_room = os::read_cgroup_task_room();
  if (!with_capabilities) return limits;
  const std::string status = os::read_file("/proc/self/status").value_or("");
  for (const auto line : split(status, '\n')) {
    if (!line.starts_with("CapEff:")) continue;
    const uint64_t held = to_integer<uint64_t>(line.substr(7), 16).value_or(0);
    limits.may_lock_any_amount = (held >> CAP_IPC_LOCK & 1) != 0;
  }
  return limits;
}

std::optional<std::vector<std::string>> read_interfaces() {
  ifaddrs* list = nullptr;
  if (::getifaddrs(&list) != 0) return std::nullopt;
  std::vector<std::string> names;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (std::ranges::count(names, entry->ifa_name) == 0) names.emplace_back(entry->ifa_name);
  }
  ::freeifaddrs(list);
  return names;
}

LogFolderFacts inspect_log_folder(std::string path) {
  if (path.empty() || path == "/dev/null") return {};
  while (!os::exists(path) && path != parent_folder(path)) path = parent_folder(path);
  if (!os::is_folder(path)) return {path + " is not a folder"};
  // Not faccessat: the seccomp filter of older container runtimes denies the call behind it.
  if (::access(path.c_str(), W_OK | X_OK) != 0) return {os::errno_error(path).message};
  return {.space = os::filesystem_space(path)};
}

void inspect_script(const JobShape& job, HostFacts& host) {
  std::string path = job.target;
  if (job.entry == JobShape::Entry::module) {
    std::ranges::replace(path, '.', '/');
    path += os::is_folder(path) ? "/__main__.py" : ".py";
  } else if (job.entry != JobShape::Entry::script) {
    return;
  }
  host.script = read_script_hints(MappedFile(path).bytes());
  if (host.python.torch) return;
  const std::string first_on_path =
      job.entry == JobShape::Entry::module ? "." : parent_folder(real_path(path));
  host.torch_beside_script =
      os::exists(first_on_path + "/torch") || os::exists(first_on_path + "/torch.py");
}

std::string find_python_with_torch(const Environment& environment) {
  std::vector<std::string> folders;
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    if (const auto prefix = lookup(environment, variable)) folders.push_back(*prefix + "/bin");
  }
  const std::string path = lookup(environment, "PATH").value_or("");
  for (const auto folder : split(path, ':')) folders.emplace_back(folder);
  for (const std::string& folder : folders) {
    for (const char* name : {"/python", "/python3"}) {
      if (os::exists(folder + name) && inspect_python(folder + name, environment).torch) {
        return folder + name;
      }
    }
  }
  return "";
}

void probe_nccl(const ProbeChannel& channel, const std::string& name) {
  NcclFacts nccl;
  if (const GpuLibrary library(name, channel); library) {
    nccl.path = library.path();
    if (int version = 0; library.call(nccl::kVersion, &version) == 0) nccl.version = version;
  }
  channel.answer(codec::pack(nccl));
}

/// These read large files, so they are left out where no GPU makes them matter.
void inspect_gpu_software(const JobShape& job, const Say& say, HostFacts& host) {
  if (host.driver.source == GpuSource::rocm) return;
  const std::string name = nccl_library_of(host.python, job.environment);
  ProbeChild child([&](const ProbeChannel& channel) { probe_nccl(channel, name); });
  if (auto& torch = host.python.torch; torch && !torch->cuda.empty()) {
    const MappedFile bindings(torch->folder + "/lib/libtorch_python.so");
    torch->architectures = find_architectures(bindings.bytes());
  }
  const auto patience = driver_timeout(job.environment);
  const auto announce = [&] {
    say(fmt::format("waiting up to {} for NCCL to load", format_seconds(patience)));
  };
  if (child.await_answer(patience, patience, announce)) {
    host.nccl = codec::unpack<NcclFacts>(child.answers().front()).value_or(NcclFacts{});
    child.await_end(Clock::now() + std::chrono::milliseconds(100));
  } else {
    host.nccl.only_slow = !child.ended();
    host.nccl.trouble = child.trouble();
  }
}

/// NVML under HAMi takes the region lock, and dies if it cannot open the region file.
bool hami_would_stop_nvml(const std::optional<HamiFacts>& hami) {
  return hami && hami->region_lock.state != LockState::free &&
         hami->region_lock.state != LockState::unknown;
}

void add_rocm_gpus(DriverFacts& driver, bool torch_is_for_rocm) {
  if (!torch_is_for_rocm && (!driver.gpus.empty() || !driver.trouble.empty())) return;
  auto gpus = read_rocm_gpus();
  // The graphics in an AMD processor must not hide that NVIDIA's driver is broken.
  if (gpus.empty() || (!torch_is_for_rocm && has_nvidia_hardware())) return;
  driver = {GpuSource::rocm, std::move(gpus)};
}

void inspect_system(const JobShape& job, HostFacts& host) {
  host.host = os::host_name();
  host.platform = detect_platform(job.environment);
  host.shm = os::filesystem_space("/dev/shm");
  host.shm_missing = !host.shm && errno == ENOENT;
  host.memory = os::read_memory_cgroup();
  host.infiniband = !os::list_folder("/dev/infiniband").empty();
  host.limits = read_limits(host.infiniband);
  host.log_folder = inspect_log_folder(job.log_dir);
  if (job.for_doctor || job.environment.contains("NCCL_SOCKET_IFNAME") ||
      job.environment.contains("GLOO_SOCKET_IFNAME")) {
    host.interfaces = read_interfaces();
  }
}

}  // namespace

Clock::duration driver_start_patience(const JobShape& job) {
  // These would refuse a job, or leave out its test, for a driver that is merely slow.
  return job.strict || job.nccl_self_test ? driver_start_timeout(job.environment)
                                          : Clock::duration();
}

HostFacts gather_facts(const JobShape& job, const Say& say) {
  const auto patience = driver_timeout(job.environment);
  HostFacts host;
  host.hami = find_hami(job.environment);
  if (host.hami) {
    await_hami_locks(*host.hami, std::min<Clock::duration>(patience, std::chrono::seconds(5)), say);
  }
  std::optional<DriverProbe> probe;
  if (!hami_would_stop_nvml(host.hami)) {
    const CudaUse cuda_use =
        job.for_doctor || job.nccl_self_test ? CudaUse::always : CudaUse::if_nvml_cannot_tell;
    probe.emplace(job.environment, host.hami ? CudaUse::never : cuda_use);
  }

  inspect_system(job, host);
  host.python = inspect_python(job.interpreter, job.environment);
  inspect_script(job, host);
  const bool lacks_torch = !host.python.torch && host.python.search_complete;
  if (lacks_torch && (host.script.imports_torch || job.for_doctor)) {
    host.other_python_with_torch = find_python_with_torch(job.environment);
  }

  host.driver = probe ? probe->finish(patience, say, driver_start_patience(job))
                      : DriverFacts{.left_alone = true};
  const bool torch_is_for_rocm = host.python.torch && !host.python.torch->hip.empty();
  add_rocm_gpus(host.driver, torch_is_for_rocm);
  // Under WSL, sysfs shows none of AMD's GPUs.
  if (!torch_is_for_rocm || host.driver.source != GpuSource::none || !os::exists("/dev/dxg")) {
    host.visible = resolve_visibility(host.driver, job.environment, job.virtual_local_rank);
  }
  if (host.hami)
    host.hami->quotas.resize(
        std::clamp<size_t>(host.driver.gpus.size(), 1, host.hami->quotas.size()));
  host.mps_running = !host.driver.gpus.empty() && os::exists("/tmp/nvidia-mps/control");
  const bool gpus_matter = job.for_doctor || job.nccl_self_test || host.hami;
  if (host.driver.gpus.empty() &&
      (gpus_matter || host.driver.nvml_status || host.script.needs_nccl)) {
    host.nvidia_hardware = has_nvidia_hardware();
  }
  if (gpus_matter || !host.driver.gpus.empty()) inspect_gpu_software(job, say, host);
  return host;
}

Result<Visibility> find_visible_gpus(const Environment& environment, const std::string& interpreter,
                                     bool in_order) {
  const bool avoid_cuda = !in_order && find_hami(environment);
  DriverProbe probe(environment, avoid_cuda ? CudaUse::never : CudaUse::if_nvml_cannot_tell,
                    GpuDetail::identity);
  // Giving up fails the job, so a slow driver gets longer than in the checks.
  DriverFacts driver = probe.finish(3 * driver_timeout(environment), say_on_stderr,
                                    3 * driver_start_timeout(environment));
  if (!driver.trouble.empty()) return Error{"the process asking the GPU driver " + driver.trouble};
  const auto torch = inspect_python(interpreter, environment).torch;
  const bool torch_is_for_rocm = torch && !torch->hip.empty();
  if (torch_is_for_rocm) driver = {};  // it cannot use NVIDIA's
  if (!torch || torch_is_for_rocm) add_rocm_gpus(driver, torch_is_for_rocm);
  return resolve_visibility(driver, environment);
}

Platform detect_platform(const Environment& environment) {
  // Slurm comes first: inside a container that it started, the limits are still Slurm's.
  if (environment.contains("SLURM_JOB_ID") || environment.contains("SLURM_JOBID")) {
    return Platform::slurm;
  }
  if (environment.contains("KUBERNETES_SERVICE_HOST")) return Platform::kubernetes;
  if (os::exists("/.dockerenv") || os::exists("/run/.containerenv")) return Platform::docker;
  const std::string cgroups = os::read_file("/proc/self/cgroup").value_or("");
  if (contains(cgroups, "kubepods")) return Platform::kubernetes;
  if (contains_any(cgroups, {"/docker/", "/docker-", "/libpod-"})) return Platform::docker;
  const bool other_container = environment.contains("container") ||
                               environment.contains("APPTAINER_CONTAINER") ||
                               environment.contains("SINGULARITY_CONTAINER");
  return other_container || cgroups.empty() ? Platform::unknown : Platform::bare;
}

}  // namespace ddprun::preflight
