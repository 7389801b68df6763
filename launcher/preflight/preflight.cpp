#include "launcher/preflight/preflight.h"

#include <algorithm>
#include <thread>

#include "launcher/preflight/checks/checks.h"
#include "launcher/preflight/gpu_release.h"
#include "launcher/preflight/network/traits.h"
#include "launcher/preflight/probes/host_probe.h"
#include "launcher/preflight/self_test/self_test.h"
#include "supervisor/base/json.h"

namespace ddprun {

using namespace preflight;

namespace {

HostFacts gather_once_gpus_are_free(const JobShape& job, const Say& say) {
  const auto give_up_at = Clock::now() + kGpuReleaseWait;
  HostFacts host = gather_facts(job, say);
  const uint64_t held = unreleased_gpu_bytes(host, job);
  if (held == 0) return host;
  say(fmt::format("waiting up to {} s for {} of the last attempt's GPU memory to be freed",
                  kGpuReleaseWait.count(), format_bytes(held)));
  while (unreleased_gpu_bytes(host, job) > 0) {
    if (Clock::now() >= give_up_at) {
      say("the GPU memory is still in use; restarting all the same");
      break;
    }
    std::this_thread::sleep_for(std::chrono::seconds(1));
    host = gather_facts(job, say);
  }
  return host;
}

}  // namespace

std::vector<Finding> examine(const HostFacts& host, const JobShape& job, const Say& say) {
  std::vector<Finding> findings = run_checks(host, job);
  if (job.nccl_self_test) add_finding(findings, run_self_test(host, job, say), host);
  return findings;
}

LibraryUse libraries_of(const HostFacts& host, const JobShape& job) {
  return {host.python.torch.has_value(), uses_nccl(host, job)};
}

PreflightResult run_preflight(const JobShape& job, const Say& say) {
  const HostFacts host = gather_once_gpus_are_free(job, say);
  Versions software;
  if (!host.python.version.empty()) software.python = host.python.version;
  if (host.python.torch) software.torch = printable(host.python.torch->version);
  if (!host.driver.version.empty()) software.driver = printable(host.driver.version);
  if (host.nccl.version) software.nccl = format_nccl_version(*host.nccl.version);
  std::vector<std::string> bus_ids;
  for (const Gpu& gpu : host.visible.gpus) bus_ids.push_back(gpu.bus_id);
  if (std::ranges::count(bus_ids, "") > 0) bus_ids.clear();
  return {examine(host, job, say),
          host.visible.count,
          job.max_nodes > 1 ? describe_traits(host, job) : "",
          bus_ids,
          software,
          libraries_of(host, job),
          unclaimed_gpu_bytes(host, job)};
}

std::chrono::milliseconds checks_deadline(const JobShape& job) {
  using namespace std::chrono_literals;
  const auto start_up = driver_start_patience(job);
  auto deadline = start_up + std::max<Clock::duration>(60s, 6 * driver_timeout(job.environment));
  if (!job.unclaimed_gpu_bytes.empty()) deadline += kGpuReleaseWait;
  if (job.nccl_self_test) deadline += self_test_budget(start_up) + 60s;
  return std::chrono::ceil<std::chrono::milliseconds>(deadline);
}

std::string encode_preflight(const PreflightResult& result) { return codec::pack(result); }

std::optional<PreflightResult> decode_preflight(std::string_view encoded) {
  return codec::unpack<PreflightResult>(encoded);
}

}  // namespace ddprun
