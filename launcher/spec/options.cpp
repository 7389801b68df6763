#include "launcher/spec/options.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string.hpp>

namespace ddprun {
namespace {
namespace option_table {

using enum Option::Kind;
using enum Option::Origin;

// clang-format off
constexpr Option kOptions[] = {
  {Flag::nproc_per_node, "nproc", 0, word, ours, "N",
   "Ranks on this node: a number, gpu, cpu, xpu or auto (default 1)", "The job"},
  {Flag::nproc_per_node, "nproc-per-node", 0, word, torchrun, "N",
   "The same as --nproc"},
  {Flag::nnodes, "nnodes", 0, word, torchrun, "N|MIN:MAX",
   "Nodes in the job (default 1)"},
  {Flag::standalone, "standalone", 0, on_off, torchrun, "",
   "One node on a free port, whatever the rendezvous flags say"},
  {Flag::max_restarts, "max-restarts", 0, integer, torchrun, "N",
   "How often to restart all ranks after a failure (default 0)"},
  {Flag::role, "role", 0, text, torchrun, "NAME",
   "The role of this node's ranks (default: default)"},

  {Flag::module, "module", 'm', on_off, torchrun, "",
   "SCRIPT is a module, as in python -m", "Starting ranks"},
  {Flag::no_python, "no-python", 0, on_off, torchrun, "",
   "SCRIPT is a program to run as it is"},
  {Flag::run_path, "run-path", 0, on_off, torchrun, "",
   "SCRIPT is a Python file, despite -m or --no-python"},
  {Flag::legacy_launch, "legacy-launch", 0, on_off, ours, "",
   "Pass --local-rank, as python -m torch.distributed.launch does"},
  {Flag::use_env, "use-env", 0, on_off, ours, "",
   "With --legacy-launch: do not pass --local-rank"},
  {Flag::preload, "preload", 0, word, ours, "auto|MODULES",
   "Make the script's imports, or these, once and fork the ranks"},
  {Flag::virtual_local_rank, "virtual-local-rank", 0, on_off, torchrun, "",
   "Show each rank its own GPU only, with LOCAL_RANK=0"},
  {Flag::numa_binding, "numa-binding", 0, choice, torchrun_without_variable,
   "node|socket|exclusive|core-complex", "Keep each rank on the CPUs near its GPU"},

  {Flag::hostfile, "hostfile", 0, path, ours, "FILE",
   "Start the job through ssh on every host in the file", "Several nodes"},
  {Flag::export_variables, "export", 0, word, ours, "NAMES",
   "With --hostfile: more variables to carry over, as in HF_HOME,WANDB_*"},
  {Flag::rdzv_backend, "rdzv-backend", 0, word, torchrun, "NAME",
   "static (the default), c10d, etcd or etcd-v2"},
  {Flag::rdzv_endpoint, "rdzv-endpoint", 0, word, torchrun, "HOST[:PORT]",
   "Where the nodes meet"},
  {Flag::rdzv_id, "rdzv-id", 0, text, torchrun, "ID",
   "The job's name, the same on every node"},
  {Flag::rdzv_conf, "rdzv-conf", 0, word, torchrun, "KEY=VALUE,...",
   "Timeouts and other rendezvous settings"},
  {Flag::node_rank, "node-rank", 0, integer, torchrun, "N",
   "This node's place among the nodes"},
  {Flag::master_addr, "master-addr", 0, word, torchrun, "HOST",
   "Node 0, for a static rendezvous (default 127.0.0.1)"},
  {Flag::master_port, "master-port", 0, integer, torchrun, "PORT",
   "Its port (default 29500; a free one for one node)"},
  {Flag::local_addr, "local-addr", 0, word, torchrun, "HOST",
   "The address at which the other nodes reach this one"},

  {Flag::log_dir, "log-dir", 0, path, torchrun, "FOLDER",
   "Where log folders go (default: a temporary folder)", "Output"},
  {Flag::redirects, "redirects", 'r', word, torchrun, "STREAMS",
   "To log files: 1 stdout, 2 stderr, 3 both, or 0:1,1:3 by rank"},
  {Flag::tee, "tee", 't', word, torchrun, "STREAMS",
   "To log files and, with a prefix, to the console"},
  {Flag::local_ranks_filter, "local-ranks-filter", 0, word, torchrun, "RANKS",
   "Show only these local ranks on the console"},
  {Flag::log_line_prefix_template, "log-line-prefix-template", 0, text, torchrun, "TEXT",
   "The prefix, from $role_name, $local_rank, $rank and $hostname"},
  {Flag::duplicate_stdout_filters, "duplicate-stdout-filters", 0, text, torchrun, "WORDS",
   "Copy tee'd lines with any of these to filtered_stdout.log"},
  {Flag::duplicate_stderr_filters, "duplicate-stderr-filters", 0, text, torchrun, "WORDS",
   "Copy tee'd lines with any of these to filtered_stderr.log"},
  {Flag::no_output_capture, "no-output-capture", 0, on_off, ours, "",
   "Let ranks write straight to the console, unseen by the diagnosis"},

  {Flag::preflight, "preflight", 0, choice, ours, "on|strict|full|off",
   "The checks: strict refuses on warnings, full adds an NCCL test", "Checks and reports"},
  {Flag::report, "report", 0, path, ours, "FILE",
   "Write the report there as JSON, whatever the outcome"},
  {Flag::termination_log, "termination-log", 0, path, ours, "FILE",
   "For the verdict in 4 KB (default /dev/termination-log)"},
  {Flag::no_crash_capture, "no-crash-capture", 0, on_off, ours, "",
   "Load nothing into the ranks to record fatal signals"},
  {Flag::hang_timeout, "hang-timeout", 0, duration, ours, "TIME",
   "Treat a job with no output or collective for this long as hung"},
  {Flag::startup_timeout, "startup-timeout", 0, duration, ours, "TIME",
   "With --hang-timeout: give an attempt this long to start training"},
  {Flag::progress_pattern, "progress-pattern", 0, text, ours, "REGEX",
   "With --hang-timeout: count only lines that match"},
  {Flag::fail_on_nan, "fail-on-nan", 0, on_off, ours, "",
   "End the attempt when the loss that it prints stays NaN"},
  {Flag::fail_pattern, "fail-pattern", 0, text, ours, "REGEX",
   "End the attempt when a rank prints a line that matches"},
  {Flag::watch, "watch", 0, word, ours, "TIME|off",
   "Warn when collectives stand still for this long (default 5m)"},
  {Flag::no_collective_reader, "no-collective-reader", 0, on_off, ours, "",
   "Do not read the ranks' records of their collectives"},

  {Flag::on_event, "on-event", 0, text, ours, "COMMAND",
   "Run it for each event of the job, with JSON on its input", "Acting on a run"},
  {Flag::metrics_file, "metrics-file", 0, path, ours, "FILE",
   "Keep Prometheus metrics there"},
  {Flag::program_exit_code, "program-exit-code", 0, integer, ours, "N",
   "Exit with N if, and only if, the program is at fault"},
  {Flag::stop_on_repeat, "stop-on-repeat", 0, integer, ours, "N",
   "Restart no more once the same failure has come N times in a row"},

  {Flag::signals_to_handle, "signals-to-handle", 0, text, torchrun, "NAMES",
   "Signals that stop the job, besides TERM, INT, HUP and QUIT", "Stopping"},
  {Flag::shutdown_timeout, "shutdown-timeout", 0, integer, torchrun, "SECONDS",
   "How long ranks get to stop before SIGKILL (default 30)"},
  {Flag::requeue, "requeue", 0, duration, ours, "TIME",
   "Warn the ranks this long before Slurm's limit; requeue once they leave"},

  {Flag::json, "json", 0, on_off, doctor, "",
   "Print the findings as JSON", "For ddprun doctor"},
  {Flag::nccl, "nccl", 0, on_off, doctor, "",
   "Run an all-reduce across the GPUs"},

  {Flag::monitor_interval, "monitor-interval", 0, number, torchrun, "SECONDS",
   "No effect: ddprun does not poll", "Accepted for torchrun's sake"},
  {Flag::exit_barrier_timeout, "exit-barrier-timeout", 0, number, torchrun, "SECONDS",
   "No effect: a node waits for the others while they are alive"},
  {Flag::start_method, "start-method", 0, choice, torchrun, "spawn|fork|forkserver",
   "No effect; see --preload"},
  {Flag::event_log_handler, "event-log-handler", 0, word, torchrun, "NAME",
   "null, or console to log each step as LOGLEVEL=INFO does"},
  {Flag::logs_specs, "logs-specs", 0, word, torchrun_without_variable, "NAME",
   "Only default; Python plug-ins are not supported"},

  {Flag::print_completion, "print-completion", 0, choice, torchrun_without_variable,
   "bash|zsh|fish|tcsh", "Print a completion script", "About ddprun"},
  {Flag::version, "version", 0, on_off, ours_without_variable, "",
   "Print the version"},
  {Flag::help, "help", 'h', on_off, torchrun_without_variable, "",
   "Print this text"},
};
// clang-format on

}  // namespace option_table

std::string with_underscores(std::string_view name) {
  return boost::replace_all_copy(std::string(name), "-", "_");
}

constexpr std::string_view kCommonFlags[] = {"nproc",        "nnodes",  "hostfile",
                                             "max-restarts", "preload", "hang-timeout",
                                             "log-dir",      "tee",     "module"};

std::string help_line(const Option& option) {
  constexpr size_t kHelpColumn = 30;
  const std::string letter = option.letter != 0 ? fmt::format("-{}, ", option.letter) : "";
  std::string usage = fmt::format("{} {}--{} {}", option.origin == Option::Origin::ours ? '*' : ' ',
                                  letter, option.name, option.value);
  if (usage.size() >= kHelpColumn) usage += "\n" + std::string(kHelpColumn, ' ');
  return fmt::format("{:<{}}{}\n", usage, kHelpColumn, option.help);
}

}  // namespace

std::vector<std::string> Option::spellings() const {
  std::vector<std::string> all = {"--" + std::string(name)};
  if (name.find('-') != std::string_view::npos) all.push_back("--" + with_underscores(name));
  return all;
}

std::string Option::variable() const {
  if (origin == Origin::torchrun_without_variable || origin == Origin::ours_without_variable)
    return "";
  return (origin == Origin::torchrun ? "PET_" : "DDPRUN_") +
         boost::to_upper_copy(with_underscores(name));
}

std::span<const Option> all_options() { return option_table::kOptions; }

const Option* option_named_by(std::string_view word) {
  std::string name(word.substr(0, word.find('=')));
  std::ranges::replace(name, '_', '-');
  for (const Option& option : all_options()) {
    const bool by_letter = name.size() == 2 && name[0] == '-' && name[1] == option.letter;
    if (by_letter || (name.starts_with("--") && std::string_view(name).substr(2) == option.name))
      return &option;
  }
  return nullptr;
}

std::string help_text() {
  std::string text = R"(Runs a distributed PyTorch job as torchrun does, and says why it failed.

Usage:
  ddprun [flags] SCRIPT [args]        run a job
  ddprun doctor [flags] [SCRIPT]      check this machine
  ddprun explain [--json] FILE...     diagnose logs, show a report, or describe a cause id
  ddprun status [--json] [--stacks]   show your running jobs
  ddprun runs [--by-host] [--json]    list your past runs

Examples:
  ddprun --nproc 8 main.py --lr 0.1
  ddprun --nproc gpu --max-restarts 3 --hang-timeout 10m main.py
  ddprun --hostfile hosts main.py
  srun ddprun main.py

Common flags:
)";
  for (const std::string_view name : kCommonFlags)
    text += help_line(*std::ranges::find(all_options(), name, &Option::name));
  for (const Option& option : all_options()) {
    if (!option.heading.empty()) text += fmt::format("\n{}:\n", option.heading);
    if (std::ranges::count(kCommonFlags, option.name) == 0) text += help_line(option);
  }
  return text + R"(
A TIME is seconds, or has units, as in 90s, 10m or 1h30m. Flags may be spelled with underscores.
torchrun's also come from PET_<FLAG>, and ddprun's own, marked *, from DDPRUN_<FLAG>. See ddprun(1).
)";
}

}  // namespace ddprun
