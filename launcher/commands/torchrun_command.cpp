#include "launcher/commands/torchrun_command.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

#include "launcher/job/job.h"
#include "supervisor/base/strings.h"
#include "supervisor/base/text.h"
#include "supervisor/os/fd.h"
#include "supervisor/os/signals.h"

namespace ddprun {
namespace {

constexpr size_t kMaxReportForCallerBytes = 1 << 20;

int decline_call(const UsageError& error) {
  os::write_all(STDERR_FILENO, error.message + "\n");
  return error.exit_code;
}

/// The ranks do not see `python` as PYTHON_EXEC, which a launcher that they start would obey.
Result<JobSpec, UsageError> read_spec_for_python(const CommandLine& line, Environment environment,
                                                 const std::string& python) {
  const os::ExitOnStopSignal interruptible;
  const bool is_added = environment.emplace("PYTHON_EXEC", python).second;
  auto spec = read_job_spec(line, environment, find_own_paths());
  if (spec && is_added) spec->environment.erase("PYTHON_EXEC");
  return spec;
}

}  // namespace

std::optional<int> torchrun_command(os::EventLoop& loop, std::vector<std::string>& words,
                                    const Environment& environment) {
  if (words.size() < 3) return decline_call({"--as-torchrun is for ddprun's Python package"});
  const bool only_asks = words[1] == "ask";
  const std::optional<int> caller = to_integer(words[1]);
  const std::string python = words[2];
  words.erase(words.begin(), words.begin() + 3);
  if (caller) {
    ::fcntl(*caller, F_SETFD, FD_CLOEXEC);
    ::prctl(PR_SET_PDEATHSIG, SIGTERM);
  }

  const auto line = parse_command_line(words, environment, Purpose::run);
  if (!line) return decline_call(line.error());
  const bool starts_ranks = line->script && !line->is_on(Flag::help) &&
                            !line->is_on(Flag::version) && !line->flags.contains(Flag::hostfile) &&
                            !line->flags.contains(Flag::print_completion);
  if (!starts_ranks) return only_asks ? std::optional(0) : std::nullopt;
  auto spec = read_spec_for_python(*line, environment, python);
  if (!spec) return decline_call(spec.error());
  if (only_asks) return 0;

  JobProcesses processes;
  Job job(loop, processes, std::move(*spec));
  const int status = job.run({});
  processes.dismiss_guard();
  if (caller) os::write_all(*caller, report_to_json_line(job.report(), kMaxReportForCallerBytes));
  return status;
}

}  // namespace ddprun
