#include "launcher/preflight/preflight.h"

#include "launcher/preflight/checks/checks.h"
#include "launcher/preflight/numa.h"
#include "launcher/preflight/probes/wire.h"
#include "launcher/preflight/text_search.h"
#include "supervisor/base/strings.h"
#include "supervisor/base/text.h"
#include "supervisor/os/files.h"

namespace ddprun {

template <typename Archive>
void fields(Archive& archive, Finding& finding) {
  archive(finding.id, finding.severity, finding.summary, finding.evidence, finding.fixes,
          finding.host);
}

template <typename Archive>
void fields(Archive& archive, PreflightResult& result) {
  archive(result.findings, result.visible_gpus, result.versions);
}

PreflightResult run_preflight(const JobShape& job, const preflight::Say& say) {
  const preflight::HostFacts host = preflight::gather_facts(job, say);
  std::vector<std::string> versions;
  if (host.python.torch) versions.push_back("torch " + host.python.torch->version);
  if (!host.driver.version.empty()) versions.push_back("driver " + host.driver.version);
  if (host.nccl.version) {
    versions.push_back("NCCL " + preflight::format_nccl_version(*host.nccl.version));
  }
  return {preflight::examine(host, job, say), host.visible.count,
          printable(preflight::join(versions, ", "))};
}

std::string encode_preflight(const PreflightResult& result) { return preflight::to_wire(result); }

std::optional<PreflightResult> decode_preflight(std::string_view encoded) {
  auto result = preflight::from_wire<PreflightResult>(encoded);
  if (!result) return std::nullopt;
  for (const Finding& finding : result->findings) {
    if (finding.severity < Severity::note || finding.severity > Severity::error)
      return std::nullopt;
  }
  return result;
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

Result<int> count_visible_gpus(const Environment& environment, const std::string& interpreter) {
  const auto visible = preflight::find_visible_gpus(environment, interpreter);
  if (!visible) return visible.error();
  return visible->count.value_or(0);
}

std::optional<TorchRelease> find_torch_release(const std::string& interpreter,
                                               const Environment& environment) {
  const auto torch = preflight::inspect_python(interpreter, environment).torch;
  if (!torch) return std::nullopt;
  const auto parts = split(torch->version, '.');
  if (parts.size() < 2) return std::nullopt;
  const auto major = to_integer(parts[0]);
  const auto minor = to_integer(parts[1].substr(0, parts[1].find_first_not_of("0123456789")));
  if (!major || !minor) return std::nullopt;
  return TorchRelease{*major, *minor};
}

Result<std::vector<std::vector<int>>> numa_cpus(std::string_view mode, int local_ranks,
                                                const Environment& environment) {
  const auto visible = preflight::find_visible_gpus(environment, "");
  if (!visible) return visible.error();
  std::vector<std::string> bus_ids;
  for (const preflight::Gpu& gpu : visible->gpus) bus_ids.push_back(gpu.bus_id);
  return preflight::plan_numa_binding(mode, local_ranks, bus_ids, preflight::allowed_cpus());
}

}  // namespace ddprun
