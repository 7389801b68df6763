#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "launcher/commands/commands.h"
#include "launcher/commands/torchrun_command.h"
#include "launcher/hosts/agent.h"
#include "launcher/hosts/frames.h"
#include "launcher/hosts/front.h"
#include "launcher/job/job.h"
#include "launcher/job/job_verdict.h"
#include "launcher/record/report_files.h"
#include "launcher/spec/entry_point.h"
#include "launcher/spec/slips.h"
#include "supervisor/base/text.h"
#include "supervisor/diagnosis/model/cause_ids.h"
#include "supervisor/os/files.h"
#include "supervisor/os/signals.h"

namespace ddprun {
namespace {

using Words = std::vector<std::string>;

int reject(const UsageError& error, const Words& words, const std::string& report_path) {
  Finding finding{cause_id::kBadUsage, Severity::error, error.message, {}, {"see `ddprun --help`"}};
  std::string advice = "See `ddprun --help`.";
  if (const auto slip = find_slip(words)) {
    finding.evidence = {slip->cause};
    finding.fixes = {slip->fix};
    advice = fmt::format("  cause: {}\n  help: {}", slip->cause, printable(slip->fix, 4096));
  }
  os::write_all(STDERR_FILENO, fmt::format("ddprun: error: {}\n{}\n", error.message, advice));
  if (!report_path.empty()) {
    Report report = report_from_finding(finding, Outcome::refused, built_in_catalogue());
    report.exit_code = report.root_cause->exit_code = error.exit_code;
    ReportFile{ReportFile::Kind::json, report_path, report_to_json(report)}.write();
  }
  return error.exit_code;
}

std::optional<std::string> text_asked_for(const CommandLine& line) {
  if (line.is_on(Flag::help)) return help_text();
  if (line.is_on(Flag::version)) return "ddprun " DDPRUN_VERSION "\n";
  if (const auto shell = line.text(Flag::print_completion)) return completion_script(*shell);
  return std::nullopt;
}

int run_doctor(const CommandLine& line, const JobSpec& spec) {
  os::restore_signals();
  DoctorRequest request{spec.shape(), spec.findings, line.is_on(Flag::json)};
  request.job.for_doctor = true;
  request.job.nccl_self_test = request.job.nccl_self_test || line.is_on(Flag::nccl);
  // --nnodes alone only says what to check this machine for.
  const bool has_address =
      std::ranges::any_of(std::array{Flag::rdzv_endpoint, Flag::master_addr, Flag::master_port},
                          [&](Flag flag) { return line.flags.contains(flag); });
  if (spec.rendezvous.max_nodes > 1 && (has_address || spec.rendezvous.step_only))
    request.rendezvous = spec.rendezvous;
  return doctor_command(request);
}

// Never destroyed, as that would wait for a name look-up that may not end.
os::EventLoop& the_loop() {
  static auto* const loop = new os::EventLoop;
  return *loop;
}

// A file system or a driver may hang.
auto interruptibly(const auto& read) {
  const os::ExitOnStopSignal interruptible;
  return read();
}

int run_job(JobSpec spec, const Uplink& uplink = {}) {
  JobProcesses processes;
  const int status = Job(the_loop(), processes, std::move(spec)).run(uplink);
  processes.dismiss_guard();
  return status;
}

int run_hosts(const CommandLine& line, const Environment& environment) {
  auto plan = interruptibly([&] { return hosts::plan_hosts(line, environment, find_own_paths()); });
  if (!plan) return reject(plan.error(), line.words, line.text(Flag::report).value_or(""));
  return hosts::run_front(the_loop(), std::move(*plan));
}

int run_for_agent(const Words& words, const Environment& environment) {
  const Uplink uplink = hosts::uplink_to_agent();
  auto spec = interruptibly([&] { return hosts::read_spec_from_agent(words, environment); });
  if (spec) return run_job(std::move(*spec), uplink);
  uplink.report(report_from_finding({cause_id::kBadUsage, Severity::error, spec.error().message},
                                    Outcome::refused, built_in_catalogue()));
  return spec.error().exit_code;
}

/// `ddprun runs` and `ddprun help` have always started a script of that name.
bool names_a_script(const std::string& word) {
  return os::is_folder(word) ? os::exists(word + "/__main__.py") : os::exists(word);
}

/// `ddprun help explain` is `ddprun explain --help`.
Words with_words_as_flags(Words words) {
  if (words.empty() || (words[0] != "help" && words[0] != "version") || names_a_script(words[0]))
    return words;
  const bool has_own_help = words[0] == "help" && words.size() > 1 &&
                            (words[1] == "explain" || words[1] == "status" || words[1] == "runs");
  return has_own_help ? Words{words[1], "--help"} : Words{"--" + words[0]};
}

int dispatch(Words words) {
  const Environment environment = os::current_environment();
  words = with_words_as_flags(std::move(words));
  const std::string first = words.empty() ? "" : words[0];
  if (first == "runs" && !names_a_script(first)) {
    os::restore_signals();
    return runs_command({words.begin() + 1, words.end()}, environment);
  }
  const bool is_command = first == "explain" || first == "status" || first == "doctor";
  if (is_command) {
    words.erase(words.begin());
  } else {
    os::become_supervisor();
  }
  if (first == "explain" || first == "status") os::restore_signals();
  if (first == "explain") return explain_command(words, environment);
  if (first == "status") return status_command(words, environment);
  if (first == hosts::kAgentWord) return hosts::run_agent(the_loop());
  if (first == hosts::kLauncherWord)
    return run_for_agent({words.begin() + 1, words.end()}, environment);
  if (first == kTorchrunWord) {
    if (const auto status = torchrun_command(the_loop(), words, environment)) return *status;
  }

  const Words typed = is_command ? Words{} : words;  // a corrected command would lack its word
  const auto line =
      parse_command_line(words, environment, is_command ? Purpose::doctor : Purpose::run);
  if (!line)
    return reject(line.error(), typed,
                  is_command ? "" : lookup(environment, "DDPRUN_REPORT").value_or(""));
  if (const auto text = text_asked_for(*line)) return os::write_all(STDOUT_FILENO, *text) ? 0 : 1;
  if (line->flags.contains(Flag::hostfile)) {
    if (!is_command) return run_hosts(*line, environment);
    return reject(line->bad_value(Flag::hostfile, "ddprun doctor does not start other hosts"), {},
                  "");
  }
  auto spec = interruptibly([&] { return read_job_spec(*line, environment, find_own_paths()); });
  if (!spec)
    return reject(spec.error(), typed, is_command ? "" : line->text(Flag::report).value_or(""));
  return is_command ? run_doctor(*line, *spec) : run_job(std::move(*spec));
}

}  // namespace
}  // namespace ddprun

int main(int argc, char** argv) {
  ddprun::os::hold_signals();
  int status = 1;
  try {
    status = ddprun::dispatch({argv + std::min(argc, 1), argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "ddprun: internal error: %s\n", ddprun::printable(error.what()).c_str());
  }
  std::fflush(nullptr);
  std::_Exit(status);  // a thread may still be blocked on a reader that has stalled
}
