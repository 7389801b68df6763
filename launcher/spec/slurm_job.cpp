#include "launcher/spec/slurm_job.h"

#include "supervisor/base/strings.h"
#include "supervisor/os/helper_process.h"

namespace ddprun {
namespace {

/// The job's name comes first and is the user's text, so fields are taken from after JobState.
std::string_view from_job_field(std::string_view description, const std::string& name) {
  const size_t start = description.find(" " + name + "=", description.find(" JobState="));
  return start == std::string_view::npos ? "" : description.substr(start + name.size() + 2);
}

}  // namespace

std::optional<SlurmJob> parse_slurm_job(std::string_view description,
                                        const Environment& environment) {
  const auto field = [&](const std::string& name) {
    const std::string_view rest = from_job_field(description, name);
    return std::string(rest.substr(0, rest.find_first_of(" \n")));
  };
  const std::string state = field("JobState");
  if (state.empty()) return std::nullopt;
  const std::string preempted_at = field("PreemptTime");
  const auto restarts_at_start =
      to_integer(lookup(environment, "SLURM_RESTART_COUNT").value_or("0"));
  // A path may hold blanks, so it ends where the next field begins.
  std::string_view output = from_job_field(description, "StdOut");
  for (size_t blank = output.find(' '); blank != std::string_view::npos;
       blank = output.find(' ', blank + 1)) {
    const size_t mark = output.find_first_of("=/ ", blank + 1);
    if (mark != std::string_view::npos && output[mark] == '=') output = output.substr(0, blank);
  }
  return SlurmJob{
      .state = state,
      .time_limit = field("TimeLimit"),
      .start_time = to_integer<int64_t>(field("StartTime")),
      .end_time = to_integer<int64_t>(field("EndTime")),
      .timed_out = state == "TIMEOUT" || (state == "COMPLETING" && field("Reason") == "TimeLimit"),
      .preempted = state == "PREEMPTED" || (!preempted_at.empty() && preempted_at != "None"),
      .requeued = restarts_at_start && to_integer(field("Restarts")) > restarts_at_start,
      .is_batch = to_integer(field("BatchFlag")) > 0,
      .allows_requeue = field("Requeue") == "1",
      .output = std::string(trim(output))};
}

std::string slurm_job_name(const Environment& environment) {
  const auto number = [&](std::string_view name) {
    return to_integer<uint32_t>(lookup(environment, name).value_or(""));
  };
  const auto job = number("SLURM_JOB_ID");
  const auto array = number("SLURM_ARRAY_JOB_ID");
  const auto task = number("SLURM_ARRAY_TASK_ID");
  if (!job) return "";
  // A job that an array's task submits inherits these, so they count only where the id is
  // ambiguous.
  if (array == job && task) return std::to_string(*job) + "_" + std::to_string(*task);
  return std::to_string(*job);
}

std::vector<std::string> ask_scontrol(const std::vector<std::vector<std::string>>& questions,
                                      const Environment& environment,
                                      std::chrono::milliseconds limit) {
  const auto program = os::find_program("scontrol", environment);
  if (!program) return std::vector<std::string>(questions.size());
  Environment with_unix_times = environment;
  with_unix_times["SLURM_TIME_FORMAT"] = "%s";
  std::vector<os::HelperCommand> commands;
  commands.reserve(questions.size());
  for (const std::vector<std::string>& arguments : questions) {
    // Slurm may be sending SIGTERM to everything in the step.
    commands.push_back({*program, arguments, with_unix_times, /*blocks_signals=*/true});
  }
  return os::run_helpers(commands, limit);
}

std::vector<std::string> job_question(const Environment& environment) {
  return {"--oneliner", "show", "job", slurm_job_name(environment)};
}

std::optional<SlurmJob> ask_slurm_job(const Environment& environment,
                                      std::chrono::milliseconds limit) {
  if (slurm_job_name(environment).empty()) return std::nullopt;
  return parse_slurm_job(ask_scontrol({job_question(environment)}, environment, limit)[0],
                         environment);
}

}  // namespace ddprun
