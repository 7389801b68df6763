#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "launcher/commands/commands.h"
#include "launcher/preflight/checks/checks.h"
#include "launcher/preflight/overview.h"
#include "supervisor/base/json.h"
#include "supervisor/diagnosis/report/report.h"
#include "supervisor/os/fd.h"
#include "supervisor/os/terminal.h"

namespace ddprun {
namespace {

codec::Json null_if_empty(const std::string& text) {
  return text.empty() ? codec::Json() : codec::Json(text);
}

codec::Json limit_as_json(std::optional<uint64_t> limit) {
  return limit == preflight::kUnlimited ? codec::Json("unlimited") : codec::write(limit);
}

codec::Json gpus_as_json(const preflight::HostFacts& host) {
  codec::Json gpus = codec::Json::array();
  for (const preflight::Gpu& gpu : host.driver.gpus) {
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

codec::Json hami_as_json(const preflight::HostFacts& host) {
  if (!host.hami) return nullptr;
  const preflight::HamiFacts& hami = *host.hami;
  codec::Json quotas = codec::Json::array();
  const size_t devices = std::clamp<size_t>(host.driver.gpus.size(), 1, hami.quotas.size());
  for (size_t device = 0; device < devices; ++device)
    quotas.push_back(codec::write(hami.quotas[device]));
  return {{"library", hami.library},
          {"version", describe(hami.generation)},
          {"start_lock", describe(hami.start_lock.state)},
          {"region_lock", describe(hami.region_lock.state)},
          {"quota_bytes", quotas}};
}

codec::Json facts_as_json(const preflight::HostFacts& host, const JobShape& job) {
  codec::Json driver, torch, nccl, shm;
  if (const auto& cuda = host.driver.cuda_version; cuda || !host.driver.version.empty()) {
    driver = {{"version", null_if_empty(host.driver.version)},
              {"cuda", null_if_empty(cuda ? preflight::format_cuda_version(*cuda) : "")}};
  }
  if (const auto& found = host.python.torch) {
    torch = {{"version", found->version},
             {"cuda", null_if_empty(found->cuda)},
             {"hip", null_if_empty(found->hip)},
             {"architectures", found->architectures},
             {"folder", found->folder}};
  }
  if (const auto& version = host.nccl.version; !host.nccl.path.empty()) {
    nccl = {{"version", null_if_empty(version ? preflight::format_nccl_version(*version) : "")},
            {"path", host.nccl.path}};
  }
  if (host.shm)
    shm = {{"total_bytes", host.shm->total_bytes}, {"free_bytes", host.shm->free_bytes}};
  return {{"ddprun", DDPRUN_VERSION},
          {"host", host.host},
          {"platform", preflight::describe(host.platform)},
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

std::string doctor_json(const Report& report, const preflight::HostFacts& host,
                        const JobShape& job) {
  codec::Json json = codec::Json::parse(report_to_json(report));
  json["facts"] = facts_as_json(host, job);
  return codec::dump(json, 2) + "\n";
}

std::string doctor_text(const Report& report, const preflight::HostFacts& host,
                        const JobShape& job) {
  std::string text;
  for (const auto& [label, value] : preflight::overview(host, job)) {
    text += fmt::format("{:<15}{}\n", label, value);
  }
  text += "\n";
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
  JobShape job = request.job;
  job.for_doctor = true;
  const auto say = [](const std::string& line) {
    os::write_all(STDERR_FILENO, "ddprun: " + line + "\n");
  };
  const preflight::HostFacts host = preflight::gather_facts(job, say);

  Report report{.findings = request.findings};
  for (Finding& finding : preflight::examine(host, job, say))
    report.findings.push_back(std::move(finding));
  std::ranges::stable_sort(report.findings, std::greater(), &Finding::severity);
  const Severity fails_at = request.strict ? Severity::warning : Severity::error;
  if (!report.findings.empty() && report.findings.front().severity >= fails_at) {
    report.outcome = Outcome::refused;
    report.exit_code = 1;
    report.root_cause = verdict_from(report.findings.front(), built_in_catalogue());
  }

  const std::string output =
      request.json ? doctor_json(report, host, job) : doctor_text(report, host, job);
  if (os::write_all(STDOUT_FILENO, output)) return report.exit_code;
  say(os::errno_error("cannot write to standard output").message);
  return 1;
}

}  // namespace ddprun
