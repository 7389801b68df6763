// What Slurm's controller says about the job that this launcher runs in.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "supervisor/os/environment.h"

namespace ddprun {

/// How long scontrol gets: after a stop signal, and when a busy controller can be waited for.
inline constexpr std::chrono::milliseconds kScontrolHurried{1800};
inline constexpr std::chrono::milliseconds kScontrolPatient{10'000};

struct SlurmJob {
  std::string state;
  std::string time_limit;             // as Slurm words it
  std::optional<int64_t> start_time;  // these two in Unix time
  std::optional<int64_t> end_time;    // unset without a limit; preemption brings it forward
  bool timed_out = false;
  bool preempted = false;
  bool requeued = false;  // since this launcher was started
  bool is_batch = false;
  bool allows_requeue = false;
  std::string output;  // the batch script's file

  bool is_running() const { return state == "RUNNING"; }
};

/// From one line of `scontrol --oneliner show job`.
std::optional<SlurmJob> parse_slurm_job(std::string_view description,
                                        const Environment& environment);

/// "12", or "12_2" for the task of an array whose id stands for all of them. Empty outside Slurm.
std::string slurm_job_name(const Environment& environment);

/// Runs scontrol once for each list of arguments, side by side, and gives what each printed.
/// Blocks.
std::vector<std::string> ask_scontrol(const std::vector<std::vector<std::string>>& questions,
                                      const Environment& environment,
                                      std::chrono::milliseconds limit);

/// The arguments that `parse_slurm_job` reads the answer to.
std::vector<std::string> job_question(const Environment& environment);

std::optional<SlurmJob> ask_slurm_job(const Environment& environment,
                                      std::chrono::milliseconds limit);

}  // namespace ddprun
