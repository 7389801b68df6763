#pragma once

#include <gmock/gmock.h>

#include "launcher/preflight/checks/checks.h"
#include "launcher/preflight/facts/nvidia_api.h"
#include "launcher/preflight/probes/script_hints.h"
#include "launcher/preflight/probes/visibility.h"

namespace ddprun::preflight {

inline DriverFacts driver_with(int gpus) {
  DriverFacts driver{
      .source = GpuSource::nvml, .nvml_status = 0, .version = "570.86", .cuda_version = 12080};
  for (int index = 0; index < gpus; ++index) {
    driver.gpus.push_back({.index = index,
                           .name = "H100",
                           .uuid = "GPU-ab" + std::to_string(index) + "f",
                           .total_bytes = 80 * kGiB,
                           .used_bytes = 600 * kMiB,
                           .capability = 90,
                           .compute_mode = 0});
  }
  return driver;
}

/// Starts as a healthy job of 8 ranks on 8 GPUs under Docker, which a test then spoils.
class Machine : public testing::Test {
 protected:
  Machine() {
    host.platform = Platform::docker;
    host.driver = driver_with(8);
    host.nccl = {"/nccl/libnccl.so.2", 22809};
    host.python = {
        "/env", TorchInstall{"/env/torch", "2.8.0", "12.8", "", false, {"sm_80", "sm_90"}}, true};
    host.shm = {16 * kGiB, 16 * kGiB};
    host.limits = {.open_files = 1024, .open_files_hard = 4096, .locked_bytes = 8 * kMiB};
    host.interfaces = {"lo", "eth0", "ib0"};
  }

  void remove_gpus() { host.driver = {}; }

  std::vector<Finding> findings() {
    host.visible = resolve_visibility(host.driver, job.environment, job.virtual_local_rank);
    return run_checks(host, job);
  }

  /// A line for each finding: "warning[id] summary | evidence | fix". Empty if there is none.
  std::string said(Severity least = Severity::note) {
    constexpr const char* kNames[] = {"note", "warning", "error"};
    std::string text;
    for (const Finding& finding : findings()) {
      if (finding.severity < least) continue;
      text +=
          kNames[static_cast<int>(finding.severity)] + ("[" + finding.id + "] ") + finding.summary;
      for (const std::string& line : finding.evidence) text += " | " + line;
      for (const std::string& line : finding.fixes) text += " | " + line;
      text += "\n";
    }
    return text;
  }

  /// What a run would print.
  std::string printed() { return said(Severity::warning); }

  HostFacts host;
  JobShape job{.entry = JobShape::Entry::script,
               .target = "train.py",
               .interpreter = "/env/bin/python",
               .local_ranks = 8};
};

/// Matches text that starts with `head` and has each of `parts`.
template <typename... Parts>
auto Says(const char* head, Parts... parts) {
  return testing::AllOf(testing::StartsWith(head), testing::HasSubstr(parts)...);
}

}  // namespace ddprun::preflight
