// `ddprun doctor`: the facts and the findings, as text or JSON.
#include "launcher/commands/commands.h"
#include "launcher/commands/doctor_nodes.h"
#include "launcher/job/site_rules.h"
#include "launcher/preflight/checks/checks.h"
#include "launcher/preflight/preflight.h"
#include "launcher/preflight/probes/host_probe.h"
#include "supervisor/base/json.h"
#include "supervisor/diagnosis/report/report.h"
#include "supervisor/os/fd.h"
#include "supervisor/os/terminal.h"

namespace ddprun {
namespace {

using namespace preflight;
using codec::Json;

const char* platform_name(const HostFacts& host) {
  return boost::describe::enum_to_string(host.platform, "");
}

std::string listed(std::vector<std::string> parts) {
  std::erase(parts, "");
  return parts.empty() ? "unknown" : join(parts, ", ");
}

std::string driver_row(const DriverFacts& driver) {
  if (driver.left_alone) return "not asked, because of HAMi's region file";
  if (!driver.trouble.empty()) return "unknown: the process asking " + driver.trouble;
  if (driver.source == GpuSource::rocm) return "ROCm (amdgpu)";
  if (!driver.nvml_status && driver.cuda_path.empty()) return "none found";
  std::vector<std::string> parts = {driver.version};
  if (driver.cuda_version) parts.push_back("CUDA " + format_cuda_version(*driver.cuda_version));
  if (!driver.nvml_status) parts.emplace_back("no NVML");
  if (driver.nvml_status > 0) parts.push_back(fmt::format("NVML error {}", *driver.nvml_status));
  if (driver.cuda_status == cuda::kStubLibrary) {
    parts.emplace_back("libcuda is a stub");
  } else if (driver.cuda_status > 0) {
    parts.push_back(fmt::format("cuInit error {}", *driver.cuda_status));
  }
  return listed(parts);
}

std::string gpu_count_row(const HostFacts& host) {
  if (!host.visible.count) return "unknown";
  std::string text = fmt::format("{} visible of {}", *host.visible.count, host.driver.gpus.size());
  if (host.driver.gpus.empty()) text = "none";
  if (host.visible.variable.empty()) return text;
  return fmt::format("{}, {}='{}'", text, host.visible.variable, host.visible.value);
}

std::string gpu_row(const Gpu& gpu, const Visibility& visible) {
  std::vector<std::string> parts = {gpu.name, gpu.bus_id};
  if (gpu.capability) parts.push_back(fmt::format("sm_{}", *gpu.capability));
  if (gpu.total_bytes && gpu.used_bytes) {
    parts.push_back(format_bytes(*gpu.used_bytes) + " of " + format_bytes(*gpu.total_bytes) +
                    " used");
  }
  if (gpu.fault != 0) parts.push_back(fmt::format("NVML error {}", gpu.fault));
  if (gpu.mig_enabled) parts.push_back(counted(gpu.mig_uuids.size(), "MIG instance"));
  if (gpu.compute_mode == nvml::kComputeExclusive) parts.emplace_back("exclusive");
  if (gpu.compute_mode == nvml::kComputeProhibited) parts.emplace_back("prohibited");
  if (gpu.licensed) parts.emplace_back(*gpu.licensed ? "licensed vGPU" : "unlicensed vGPU");
  const bool all_identified = std::cmp_equal(visible.gpus.size(), visible.count.value_or(0));
  if (all_identified && std::ranges::count(visible.gpus, gpu.index, &Gpu::index) == 0) {
    parts.emplace_back("hidden");
  }
  return listed(parts);
}

std::string torch_row(const PythonFacts& python) {
  if (!python.torch) return python.search_complete ? "not installed" : "not found in its files";
  const TorchInstall& torch = *python.torch;
  return listed({torch.version, torch.cuda.empty() ? "" : "CUDA " + torch.cuda,
                 torch.hip.empty() ? "" : "ROCm " + torch.hip, torch.cpu_only ? "CPU only" : "",
                 join(torch.architectures, " "), torch.folder});
}

std::string nccl_row(const NcclFacts& nccl) {
  if (!nccl.trouble.empty()) return "unknown: the process asking " + nccl.trouble;
  if (nccl.path.empty()) return "no libnccl.so.2 found";
  return listed({nccl.version ? format_nccl_version(*nccl.version) : "", nccl.path});
}

std::string vgpu_row(const std::optional<HamiFacts>& hami) {
  if (!hami) return "no HAMi";
  return fmt::format("HAMi {}, start-up lock {}, region lock {}, {}", describe(hami->generation),
                     describe(hami->start_lock.state), describe(hami->region_lock.state),
                     hami->library);
}

std::string shm_row(const HostFacts& host) {
  if (!host.shm) return host.shm_missing ? "/dev/shm is missing" : "unknown";
  if (host.shm->total_bytes == 0) return "/dev/shm has no limit";
  return fmt::format("/dev/shm has {} of {} free", format_bytes(host.shm->free_bytes),
                     format_bytes(host.shm->total_bytes));
}

std::string memory_row(const os::MemoryCgroup& memory) {
  if (!memory.limit_bytes) return "no cgroup limit seen";
  return listed({"limited to " + format_bytes(*memory.limit_bytes),
                 memory.room_bytes ? format_bytes(*memory.room_bytes) + " left" : ""});
}

std::string limits_row(const Limits& limits) {
  const auto shown = [](const char* name, std::optional<uint64_t> limit,
                        bool bytes) -> std::string {
    if (!limit) return "";
    if (*limit == kUnlimited) return fmt::format("{} unlimited", name);
    return fmt::format("{} {}", name, bytes ? format_bytes(*limit) : std::to_string(*limit));
  };
  return listed({shown("open files", limits.open_files, false),
                 shown("processes", limits.user_processes, false),
                 shown("tasks left in the cgroup", limits.cgroup_task_room, false),
                 shown("locked memory", limits.locked_bytes, true)});
}

std::string facts_as_text(const HostFacts& host, const JobShape& job) {
  std::vector<std::pair<std::string, std::string>> rows = {
      {"ddprun", DDPRUN_VERSION},
      {"host", fmt::format("{} (platform: {})", host.host, platform_name(host))},
      {"driver", driver_row(host.driver)},
      {"GPUs", gpu_count_row(host)}};
  for (const Gpu& gpu : host.driver.gpus) {
    std::string text = gpu_row(gpu, host.visible);
    if (host.hami && std::cmp_less(gpu.index, host.hami->quotas.size()) &&
        host.hami->quotas[gpu.index]) {
      text += ", quota " + format_bytes(*host.hami->quotas[gpu.index]);
    }
    rows.push_back({fmt::format("GPU {}", gpu.index), text});
  }
  const std::string interfaces = listed(host.interfaces.value_or(std::vector<std::string>()));
  rows.insert(rows.end(), {{"vGPU", vgpu_row(host.hami)},
                           {"python", job.interpreter.empty() ? "none" : job.interpreter},
                           {"torch", torch_row(host.python)},
                           {"NCCL", nccl_row(host.nccl)},
                           {"shared memory", shm_row(host)},
                           {"memory", memory_row(host.memory)},
                           {"limits", limits_row(host.limits)},
                           {"network", interfaces + (host.infiniband ? "; InfiniBand" : "")}});
  std::string text;
  for (const auto& [label, value] : rows)
    text += fmt::format("{:<15}{}\n", label, printable(value));
  return text;
}

Json null_if_empty(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json limit_as_json(std::optional<uint64_t> limit) {
  return limit == kUnlimited ? Json("unlimited") : codec::write(limit);
}

Json gpus_as_json(const HostFacts& host) {
  Json gpus = Json::array();
  for (const Gpu& gpu : host.driver.gpus) {
    gpus.push_back({{"index", gpu.index},
                    {"name", null_if_empty(gpu.name)},
                    {"uuid", null_if_empty(gpu.uuid)},
                    {"bus_id", null_if_empty(gpu.bus_id)},
                    {"capability", codec::write(gpu.capability)},
                    {"total_bytes", codec::write(gpu.total_bytes)},
                    {"used_bytes", codec::write(gpu.used_bytes)},
                    {"mig_instances", gpu.mig_uuids}});
  }
  return gpus;
}

Json hami_as_json(const HostFacts& host) {
  if (!host.hami) return nullptr;
  const HamiFacts& hami = *host.hami;
  return {{"library", hami.library},
          {"version", describe(hami.generation)},
          {"start_lock", describe(hami.start_lock.state)},
          {"region_lock", describe(hami.region_lock.state)},
          {"quota_bytes", codec::write(hami.quotas)}};
}

Json facts_as_json(const HostFacts& host, const JobShape& job) {
  Json driver, torch, nccl, shm;
  if (const auto& cuda = host.driver.cuda_version; cuda || !host.driver.version.empty()) {
    driver = {{"version", null_if_empty(host.driver.version)},
              {"cuda", null_if_empty(cuda ? format_cuda_version(*cuda) : "")}};
  }
  if (const auto& found = host.python.torch) {
    torch = {{"version", found->version},
             {"cuda", null_if_empty(found->cuda)},
             {"hip", null_if_empty(found->hip)},
             {"architectures", found->architectures},
             {"folder", found->folder}};
  }
  if (const auto& version = host.nccl.version; !host.nccl.path.empty()) {
    nccl = {{"version", null_if_empty(version ? format_nccl_version(*version) : "")},
            {"path", host.nccl.path}};
  }
  if (host.shm)
    shm = {{"total_bytes", host.shm->total_bytes}, {"free_bytes", host.shm->free_bytes}};
  return {{"ddprun", DDPRUN_VERSION},
          {"host", host.host},
          {"platform", platform_name(host)},
          {"driver", driver},
          {"gpus", gpus_as_json(host)},
          {"visible_gpus", codec::write(host.visible.count)},
          {"vgpu", hami_as_json(host)},
          {"python", null_if_empty(job.interpreter)},
          {"torch", torch},
          {"nccl", nccl},
          {"shm", shm},
          {"limits",
           {{"memory_bytes", codec::write(host.memory.limit_bytes)},
            {"open_files", limit_as_json(host.limits.open_files)},
            {"processes", limit_as_json(host.limits.user_processes)},
            {"cgroup_tasks_left", codec::write(host.limits.cgroup_task_room)},
            {"locked_bytes", limit_as_json(host.limits.locked_bytes)}}},
          {"interfaces", codec::write(host.interfaces)}};
}

std::string doctor_json(const Report& report, const HostFacts& host, const JobShape& job,
                        const std::vector<NodeRow>& rows) {
  Json json = Json::parse(report_to_json(report));
  json["facts"] = facts_as_json(host, job);
  if (!rows.empty()) json["nodes"] = codec::write(rows);
  return codec::dump(json, 2) + "\n";
}

std::string doctor_text(const Report& report, const HostFacts& host, const JobShape& job,
                        const std::vector<NodeRow>& rows) {
  std::string text = (rows.empty() ? facts_as_text(host, job) : nodes_as_table(rows)) + "\n";
  const bool colour = os::wants_colour(STDOUT_FILENO, job.environment);
  for (const Finding& finding : report.findings) text += finding_to_text(finding, colour);
  const auto count = [&](Severity severity) {
    return std::ranges::count(report.findings, severity, &Finding::severity);
  };
  if (count(Severity::error) + count(Severity::warning) == 0) return text + "no problems found\n";
  return text + fmt::format("{}, {}\n", counted(count(Severity::error), "error"),
                            counted(count(Severity::warning), "warning"));
}

}  // namespace

int doctor_command(const DoctorRequest& request) {
  const JobShape& job = request.job;
  const HostFacts host = gather_facts(job, say_on_stderr);

  Report report{.findings = request.findings};
  for (Finding& finding : examine(host, job, say_on_stderr))
    report.findings.push_back(std::move(finding));
  for (Finding& finding : check_site_rules(read_site_rules(job.environment)))
    report.findings.push_back(std::move(finding));
  NodesExamined nodes;
  if (request.rendezvous) {
    nodes = examine_nodes(*request.rendezvous, host, job, report.findings);
    report.findings = nodes.findings;
  }
  std::ranges::stable_sort(report.findings, std::greater(), &Finding::severity);
  const Severity fails_at = job.strict ? Severity::warning : Severity::error;
  if (!report.findings.empty() && report.findings.front().severity >= fails_at) {
    report.outcome = Outcome::refused;
    report.exit_code = 1;
    report.root_cause = verdict_from(report.findings.front(), built_in_catalogue());
  }

  if (nodes.is_printed_elsewhere && !request.json) return report.exit_code;
  const std::string output = request.json ? doctor_json(report, host, job, nodes.rows)
                                          : doctor_text(report, host, job, nodes.rows);
  if (os::write_all(STDOUT_FILENO, output)) return report.exit_code;
  say_on_stderr(os::errno_error("cannot write to standard output").message);
  return 1;
}

}  // namespace ddprun
