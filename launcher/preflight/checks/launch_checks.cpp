// The launch itself: the script, its interpreter, and the interfaces it is told to use.
#include "launcher/preflight/checks/checks.h"

namespace ddprun::preflight {
namespace {

bool is_given_local_rank(const JobShape& job) {
  return std::ranges::any_of(job.arguments, [](const std::string& argument) {
    return argument.starts_with("--local_rank") || argument.starts_with("--local-rank");
  });
}

bool is_a_launcher(const JobShape& job) {
  if (job.entry == JobShape::Entry::module) {
    return job.target == "torch.distributed.run" || job.target == "torch.distributed.launch";
  }
  return job.entry == JobShape::Entry::program &&
         (base_name(job.target) == "torchrun" || base_name(job.target) == "ddprun");
}

MaybeFinding check_passed_local_rank(const HostFacts& host, const JobShape& job) {
  const ScriptHints& script = host.script;
  if (!script.rejects_other_options || !host.python.torch) return std::nullopt;
  const bool dash = !host.python.torch->version.starts_with("1.");  // the spelling changed in 2.0
  if (dash ? script.accepts_local_rank_dash : script.accepts_local_rank_underscore) {
    return std::nullopt;
  }
  const bool has_other = script.accepts_local_rank_dash || script.accepts_local_rank_underscore;
  const char* passed = dash ? "--local-rank" : "--local_rank";
  const char* other = dash ? "--local_rank" : "--local-rank";
  // With neither spelling in sight, another file may well add the option.
  return Finding{
      .id = cause_id::kLocalRankArgument,
      .severity = has_other ? Severity::warning : Severity::note,
      .summary = fmt::format("with torch {}, each rank is passed {}, but {} seems to accept {}",
                             host.python.torch->version, passed, job.target,
                             has_other ? fmt::format("only {}", other) : "no such option"),
      .fixes = {"accept both: add_argument('--local-rank', '--local_rank', type=int)"}};
}

Finding no_such_interface(const HostFacts& host, Severity severity, const char* variable,
                          std::string_view value) {
  return {.id = cause_id::kNcclNetwork,
          .severity = severity,
          .summary = fmt::format("{} names '{}', which is no network interface here", variable,
                                 printable(value, 100)),
          .evidence = {"this machine has " + join(*host.interfaces, ", ")},
          .fixes = {fmt::format("set {} to the interface that reaches the other ranks, or unset it",
                                variable)}};
}

}  // namespace

/// NCCL takes prefixes; a leading ^ excludes them, and a leading = asks for whole names.
bool nccl_selects(std::string_view setting, const std::string& interface) {
  const bool excludes = setting.starts_with('^');
  if (excludes) setting.remove_prefix(1);
  const bool exact = setting.starts_with('=');
  if (exact) setting.remove_prefix(1);
  auto names = split(setting, ',');
  std::erase(names, std::string_view());
  const bool listed = std::ranges::any_of(names, [&](std::string_view name) {
    name = name.substr(0, name.find(':'));
    return exact ? interface == name : interface.starts_with(name);
  });
  return (listed || names.empty()) != excludes;
}

MaybeFinding check_nested_launch(const HostFacts& host, const JobShape& job) {
  if (job.local_ranks < 2) return std::nullopt;
  const std::string ranks = counted(job.local_ranks, "rank");
  if (const ScriptHints& script = host.script; !script.spawn_call.empty()) {
    return Finding{
        .id = cause_id::kNestedLaunch,
        .severity = script.spawn_is_guarded ? Severity::note : Severity::warning,
        .summary = fmt::format("{}:{} calls {}, so each of the {} may start ranks of its own",
                               job.target, script.spawn_line, script.spawn_call, ranks),
        .fixes = {
            "call the worker directly with LOCAL_RANK from the environment, or run the script "
            "with plain python"}};
  }
  if (is_a_launcher(job)) {
    return Finding{
        .id = cause_id::kNestedLaunch,
        .summary = fmt::format("{} is a launcher, so each of the {} will start a job of its own",
                               job.target, ranks),
        .fixes = {"give ddprun the training script itself"}};
  }
  const auto siblings = to_integer(lookup(job.environment, "LOCAL_WORLD_SIZE").value_or(""));
  if (siblings < 2 || !job.environment.contains("TORCHELASTIC_RUN_ID")) return std::nullopt;
  return Finding{.id = cause_id::kNestedLaunch,
                 .summary = fmt::format(
                     "this launcher seems to be one of {} ranks of another, each starting {}",
                     *siblings, ranks),
                 .evidence = {"TORCHELASTIC_RUN_ID and LOCAL_WORLD_SIZE are set already"},
                 .fixes = {"start one launcher on each node"}};
}

MaybeFinding check_local_rank_argument(const HostFacts& host, const JobShape& job) {
  if (job.passes_local_rank) return check_passed_local_rank(host, job);
  const ScriptHints& script = host.script;
  const bool all_would_share = script.relies_on_local_rank && job.local_ranks > 1;
  if (is_given_local_rank(job) || !(script.requires_local_rank || all_would_share))
    return std::nullopt;
  return Finding{
      .id = cause_id::kLocalRankArgument,
      .summary =
          fmt::format("{} {} {}, which this launch does not pass", job.target,
                      script.requires_local_rank ? "requires" : "seems to take its local rank from",
                      script.accepts_local_rank_underscore ? "--local_rank" : "--local-rank"),
      .fixes = {
          "read int(os.environ['LOCAL_RANK']) in the script, or start it with --legacy-launch"}};
}

MaybeFinding check_interpreter(const HostFacts& host, const JobShape& job) {
  if (host.python.torch || !host.python.search_complete || host.torch_beside_script)
    return std::nullopt;
  const std::string& other = host.other_python_with_torch;
  if (!host.script.imports_torch && other.empty()) return std::nullopt;
  Finding finding{cause_id::kMissingModule, Severity::warning,
                  "no torch was found for " + job.interpreter};
  if (host.script.imports_torch) finding.summary += ", and " + job.target + " imports it";
  if (other.empty()) {
    finding.fixes = {"set PYTHON_EXEC to a python that has torch, or install torch for this one"};
  } else {
    finding.evidence = {other + " has torch"};
    // Activating it would not help where ddprun is installed in another environment.
    finding.fixes = {"set PYTHON_EXEC to that python, or install ddprun in its environment"};
  }
  return finding;
}

MaybeFinding check_nccl_interface(const HostFacts& host, const JobShape& job) {
  const std::string setting = lookup(job.environment, "NCCL_SOCKET_IFNAME").value_or("");
  if (!host.interfaces || setting.size() < 2) return std::nullopt;  // NCCL ignores one letter
  const auto selected = [&](const std::string& name) { return nccl_selects(setting, name); };
  if (std::ranges::any_of(*host.interfaces, selected)) return std::nullopt;
  const bool loud = uses_nccl(host, job) || job.for_doctor;
  Finding finding = no_such_interface(host, loud ? Severity::warning : Severity::note,
                                      "NCCL_SOCKET_IFNAME", setting);
  if (setting.starts_with('^')) {
    finding.summary = fmt::format("NCCL_SOCKET_IFNAME='{}' excludes every network interface here",
                                  printable(setting, 100));
  }
  return finding;
}

MaybeFinding check_gloo_interface(const HostFacts& host, const JobShape& job) {
  const std::string setting = lookup(job.environment, "GLOO_SOCKET_IFNAME").value_or("");
  if (!host.interfaces || setting.size() < 2) return std::nullopt;  // so does torch
  for (const auto name : split(setting, ',')) {
    if (name.empty() || std::ranges::count(*host.interfaces, name) > 0) continue;
    return no_such_interface(host, Severity::warning, "GLOO_SOCKET_IFNAME", name);
  }
  return std::nullopt;
}

}  // namespace ddprun::preflight
