#include "launcher/preflight/self_test/self_test.h"

#include <numeric>

#include "launcher/preflight/checks/checks.h"

namespace ddprun::preflight {
namespace {

constexpr auto kLongestTrial = std::chrono::seconds(240);
constexpr const char* kHowToCheckLinks =
    "unless the error names another cause, such as /dev/shm, have the links checked: "
    "nvidia-smi topo -m, nvidia-smi nvlink -s";

std::string describe_failure(const TrialResult& result) {
  if (result.ordinal < 0) return result.failure;
  return fmt::format("on GPU {}, {}", result.ordinal, result.failure);
}

std::string how_to_avoid(int gpu) {
  return fmt::format("leave GPU {} (as CUDA numbers them here) out, and have it checked", gpu);
}

Finding self_test_passed(int gpus, const TrialResult& result) {
  std::string summary = fmt::format("an all-reduce of {} over {} gave the right sums",
                                    format_bytes(kTrialBytes), counted(gpus, "GPU"));
  if (gpus > 1) {
    // As nccl-tests reports it, so that the figure can be held against the links' speed.
    const double bus_factor = 2.0 * (gpus - 1) / gpus;
    summary += fmt::format(", at a bus bandwidth of {:.1f} GB/s",
                           result.bytes_per_second * bus_factor / 1e9);
  }
  return {cause_id::kNcclSelfTest, Severity::note, summary};
}

struct PairSurvey {
  std::vector<std::string> failed_pairs;
  std::vector<int> failures;  // by GPU
  size_t passed = 0;
  bool complete = true;
};

PairSurvey survey_pairs(int gpus, const TrialRunner& run) {
  PairSurvey survey{.failures = std::vector<int>(gpus)};
  for (const std::vector<Trial>& round : pair_rounds(gpus)) {
    const auto results = run(round);
    survey.complete = survey.complete && results.size() == round.size();
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i].passed()) {
        ++survey.passed;
        continue;
      }
      const auto& pair = round[i].ordinals;
      survey.failed_pairs.push_back(fmt::format("{} and {}", pair[0], pair[1]));
      for (const int gpu : pair) ++survey.failures[gpu];
    }
  }
  std::ranges::sort(survey.failed_pairs);
  return survey;
}

/// Adds what the pairs show to the summary, and its fix if they single something out.
void blame_from_pairs(const PairSurvey& survey, Finding& finding) {
  const int gpus = static_cast<int>(survey.failures.size());
  const size_t failed = survey.failed_pairs.size();
  const auto worst = std::ranges::max_element(survey.failures);
  finding.evidence.push_back(fmt::format("{} passed and {} failed{}",
                                         counted(survey.passed, "pair"), failed,
                                         survey.complete ? "" : " before time ran out"));
  if (!survey.complete) {
    if (failed > 0) finding.evidence.push_back("failed pairs: " + join(survey.failed_pairs, ", "));
  } else if (failed == 0) {
    finding.summary += "; every pair works on its own";
  } else if (survey.passed == 0) {
    finding.summary += "; so does every pair";
  } else if (*worst == gpus - 1 && std::cmp_equal(failed, *worst)) {
    const auto gpu = worst - survey.failures.begin();
    finding.summary +=
        fmt::format("; GPU {} fails with every partner, and all other pairs work", gpu);
    finding.fixes.push_back(how_to_avoid(gpu));
  } else {
    finding.summary += fmt::format("; it fails between GPUs {}", join(survey.failed_pairs, ", "));
    finding.fixes.emplace_back(kHowToCheckLinks);
  }
}

/// With two GPUs there is only one pair, so each is tried alone instead.
void blame_from_singles(const TrialRunner& run, Finding& finding) {
  const auto alone = run({{{0}}, {{1}}});
  if (alone.size() != 2) return;
  if (alone[0].passed() && alone[1].passed()) {
    finding.summary += "; each works alone";
    finding.fixes.emplace_back(kHowToCheckLinks);
  } else if (alone[0].passed() != alone[1].passed()) {
    const int gpu = alone[0].passed() ? 1 : 0;
    finding.summary += fmt::format("; GPU {} fails even alone", gpu);
    finding.fixes.push_back(how_to_avoid(gpu));
  }
}

}  // namespace

std::vector<std::vector<Trial>> pair_rounds(int gpus) {
  // A round-robin tournament: one GPU stays in place and the others rotate.
  // With an odd number, one GPU rests in each round.
  const int turning = gpus % 2 == 0 ? gpus - 1 : gpus;
  std::vector<std::vector<Trial>> rounds(turning);
  for (int round = 0; round < turning; ++round) {
    if (turning < gpus) rounds[round].push_back({{round, turning}});
    for (int distance = 1; distance <= turning / 2; ++distance) {
      const int one = (round + distance) % turning;
      const int other = (round + turning - distance) % turning;
      rounds[round].push_back({{std::min(one, other), std::max(one, other)}});
    }
  }
  return rounds;
}

Finding judge_all_reduce(int gpus, const TrialRunner& run, const Say& say) {
  Trial all{std::vector<int>(gpus)};
  std::iota(all.ordinals.begin(), all.ordinals.end(), 0);
  const TrialResult result = run({all}).front();
  if (result.passed()) return self_test_passed(gpus, result);

  Finding finding{.id = cause_id::kNcclSelfTest,
                  .severity = Severity::error,
                  .summary = fmt::format("an all-reduce over {} fails", counted(gpus, "GPU")),
                  .evidence = {describe_failure(result)}};
  if (gpus > 1) {
    say("the all-reduce failed; trying it without P2P, and then by pairs");
    all.without_p2p = true;
    const auto retried = run({all});
    if (!retried.empty() && retried.front().passed()) {
      finding.summary += ", but works without P2P";
      finding.fixes.emplace_back(
          "set NCCL_P2P_DISABLE=1; the usual cause is PCIe ACS or the IOMMU");
    } else if (!retried.empty()) {
      finding.evidence.push_back("with NCCL_P2P_DISABLE=1: " + describe_failure(retried.front()));
    }
    if (gpus == 2) blame_from_singles(run, finding);
    if (gpus > 2) blame_from_pairs(survey_pairs(gpus, run), finding);
  }
  finding.fixes.emplace_back(
      "for NCCL's own account, set NCCL_DEBUG=INFO and NCCL_DEBUG_FILE=nccl.%p.log");
  return finding;
}

std::string why_self_test_cannot_run(const HostFacts& host) {
  if (host.driver.source == GpuSource::rocm) return "it does not support ROCm";
  if (!host.visible.count) return "the GPUs could not be listed";
  if (host.visible.count == 0) return "no GPU is visible";
  // The wait would pass for a hang, and a process killed in it can leave the lock behind.
  if (const auto lock = host.hami ? host.hami->start_lock.state : LockState::free;
      lock == LockState::stale || lock == LockState::unwritable) {
    return fmt::format("HAMi's start-up lock is {}", describe(lock));
  }
  for (const Gpu& gpu : host.visible.gpus) {
    if (std::ranges::count(host.visible.gpus, gpu.index, &Gpu::index) > 1) {
      return fmt::format("{} lists GPU {}, or a slice of it, more than once", host.visible.variable,
                         gpu.index);
    }
  }
  if (host.nccl.path.empty())
    return "libnccl.so.2 was not found beside torch or on the library path";
  return "";
}

Clock::duration pair_trial_patience(const HostFacts& host, const JobShape& job) {
  return std::min<Clock::duration>(6 * driver_timeout(job.environment), kLongestTrial) +
         2 * host.driver.time_taken;
}

Clock::duration self_test_budget(Clock::duration start_up) {
  return 2 * (kLongestTrial + start_up);
}

Finding run_self_test(const HostFacts& host, const JobShape& job, const Say& say) {
  // Trials side by side would test no link, and in exclusive mode deny each other the GPUs.
  if (job.first_local_rank > 0) {
    return {cause_id::kNcclSelfTest, Severity::note,
            "the NCCL self-test of this node's GPUs is left to its first task"};
  }
  if (const std::string reason = why_self_test_cannot_run(host); !reason.empty()) {
    return {cause_id::kNcclSelfTest,
            uses_gpus(host, job) || job.for_doctor ? Severity::warning : Severity::note,
            "the NCCL self-test did not run: " + reason};
  }
  const bool all_gpus = job.for_doctor && job.local_ranks == 1;
  int gpus = all_gpus
                 ? *host.visible.count
                 : std::min(*host.visible.count, std::max(job.local_ranks, job.ranks_of_all_tasks));
  // With MIG, or behind an MPS daemon's own list, CUDA offers fewer than NVML lists.
  if (host.driver.cuda_count > 0) gpus = std::min(gpus, *host.driver.cuda_count);
  const auto patience_for = [&](size_t size) {
    const auto limit = (std::cmp_equal(size, gpus) ? 6 : 3) * driver_timeout(job.environment);
    // Without persistence mode, each trial starts the driver anew.
    return std::min<Clock::duration>(limit, kLongestTrial) + 2 * host.driver.time_taken;
  };
  const auto give_up = Clock::now() + self_test_budget(host.driver.time_taken);
  const auto run = [&](const std::vector<Trial>& trials) {
    const auto patience = patience_for(trials.front().ordinals.size());
    if (Clock::now() + patience > give_up) return std::vector<TrialResult>();
    return run_trials(trials, host.nccl.path, patience);
  };
  say(fmt::format("testing NCCL on {}; a hang is given up after {}", counted(gpus, "GPU"),
                  format_seconds(patience_for(gpus))));
  Finding finding = judge_all_reduce(gpus, run, say);
  finding.evidence.push_back("the library is " + host.nccl.path);
  if (job.gpus_of_all_tasks > gpus)
    finding.evidence.emplace_back(
        "Slurm hides the other tasks' GPUs, so no link to them was tested");
  return finding;
}

}  // namespace ddprun::preflight
