#include <algorithm>

#include "supervisor/base/text.h"
#include "supervisor/diagnosis/blame/rank_failure.h"
#include "supervisor/diagnosis/model/signals.h"
#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

void recast(Failure& failure, std::string_view id, Confidence confidence) {
  failure.cause = find_cause(id);
  failure.confidence = confidence;
  failure.headline.clear();
}

std::string count_kills(uint64_t kills) {
  return std::to_string(kills) + (kills == 1 ? " OOM kill" : " OOM kills");
}

void add_memory_evidence(Failure& failure, const NodeEvidence& node) {
  if (node.cgroup_oom_kills > 0u) {
    failure.evidence.push_back("the job's cgroup counted " + count_kills(*node.cgroup_oom_kills));
  }
  std::string use;
  if (node.memory_limit_bytes)
    use = "the memory limit is " + format_bytes(*node.memory_limit_bytes);
  if (node.memory_peak_bytes)
    use += (use.empty() ? "" : "; ") +
           ("the cgroup's use peaked at " + format_bytes(*node.memory_peak_bytes));
  if (!use.empty()) failure.evidence.push_back(std::move(use));
}

void explain_sigkill(Failure& failure, const RankOutcome& rank, const NodeEvidence& node) {
  const std::string killed = "Killed process " + std::to_string(rank.pid.value_or(0)) + " ";
  const auto named =
      std::find_if(node.kernel_log.begin(), node.kernel_log.end(),
                   [&](const std::string& line) { return scan::contains(line, killed); });
  if (named != node.kernel_log.end() || node.cgroup_oom_kills > 0u) {
    recast(failure, "host-oom", Confidence::confirmed);
    failure.weight = Weight::decisive;
    if (named != node.kernel_log.end()) failure.evidence.push_back("kernel log: " + *named);
  } else if (node.machine_oom_kills > 0u && !node.cgroup_oom_kills) {
    recast(failure, "host-oom", Confidence::likely);
    failure.evidence.push_back("the machine counted " + count_kills(*node.machine_oom_kills) +
                               " during this attempt");
  } else if (node.cgroup_oom_kills || node.machine_oom_kills) {
    // Nothing names the sender of SIGKILL, so it can only be inferred.
    recast(failure, "killed-externally", Confidence::likely);
    failure.headline = "died of SIGKILL, probably sent by another process";
    failure.ruled_out.push_back(std::string("the kernel's OOM killer (") +
                                (node.cgroup_oom_kills ? "the job's cgroup" : "the machine") +
                                " counted no kill)");
  } else {
    failure.evidence.emplace_back("the kernel's OOM counters could not be read");
  }
}

void explain_failed_write(Failure& failure, const NodeEvidence& node) {
  constexpr int kShownVolumes = 3;
  int full = 0;
  for (const Volume& volume : node.volumes) {
    const bool no_inodes = volume.free_inodes == 0u;
    if (volume.path == "/dev/shm" || !(no_inodes || is_nearly_full(volume.space)) ||
        ++full > kShownVolumes)
      continue;
    failure.evidence.push_back(describe_space(volume.path, volume.space) +
                               (no_inodes ? ", and no free inodes" : ""));
  }
  if (full > 0) return;
  if (node.shm_at_peak && is_nearly_full(*node.shm_at_peak)) {
    recast(failure, "shm-exhausted", Confidence::likely);
  } else if (!node.volumes.empty()) {
    failure.evidence.emplace_back(
        "no filesystem was full afterwards: a quota, or a partial file was removed");
  }
}

void add_shm_evidence(Failure& failure, const NodeEvidence& node) {
  const bool measured =
      std::any_of(failure.evidence.begin(), failure.evidence.end(),
                  [](const std::string& line) { return line.starts_with("/dev/shm had"); });
  if (node.shm_at_peak && !measured) {
    failure.evidence.push_back(describe_space("/dev/shm", *node.shm_at_peak) +
                               " in the fullest sample taken");
  }
}

}  // namespace

std::string describe_space(std::string_view path, const Space& space) {
  return std::string(path) + " had " + format_bytes(space.free_bytes) + " of " +
         format_bytes(space.total_bytes) + " free";
}

bool is_nearly_full(const Space& space) {
  constexpr uint64_t kAmpleBytes = 64 << 20;
  return space.total_bytes > 0 && space.free_bytes <= std::min(space.total_bytes / 20, kAmpleBytes);
}

std::string describe_sender(const Sender& sender) {
  if (sender.pid == 0) return "a process outside this container";
  return "pid " + std::to_string(sender.pid) +
         (sender.command.empty() ? "" : " (" + printable(sender.command, 80) + ")") +
         (sender.uid ? ", uid " + std::to_string(*sender.uid) : "");
}

void consult_machine(Witness& witness) {
  const NodeEvidence& node = *witness.node;
  Failure& failure = *witness.failure;
  const auto is = [&](std::string_view id) { return failure.cause->id == id; };

  if (is("unexplained-sigkill")) {
    explain_sigkill(failure, *witness.outcome, node);
  } else if (is("python-exception") && failure.weight <= Weight::vague_exception &&
             node.cgroup_oom_kills > 0u) {
    recast(failure, "host-oom", Confidence::likely);
    failure.evidence = {failure.clue->quote};
    failure.child = "child process";
  } else if (is("unexplained-sigbus") && node.shm_at_peak && is_nearly_full(*node.shm_at_peak)) {
    recast(failure, "shm-exhausted", Confidence::likely);
  } else if (is("disk-full")) {
    explain_failed_write(failure, node);
  }

  if (is("host-oom")) add_memory_evidence(failure, node);
  if (is("shm-exhausted") || is("unexplained-sigbus")) add_shm_evidence(failure, node);
  if (is("fd-limit") && node.descriptor_limit) {
    failure.evidence.push_back("the limit at launch was " + std::to_string(*node.descriptor_limit) +
                               " open files a process");
  }
  if (is("missing-module") && !node.interpreter.empty())
    failure.evidence.push_back("the interpreter was " + node.interpreter);
}

}  // namespace ddprun
