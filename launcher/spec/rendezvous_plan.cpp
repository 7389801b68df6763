#include "launcher/spec/rendezvous_plan.h"

#include <algorithm>
#include <boost/algorithm/string/join.hpp>
#include <boost/algorithm/string/replace.hpp>
#include <utility>

#include "launcher/spec/rendezvous_options.h"
#include "rendezvous/protocol/identity.h"
#include "rendezvous/protocol/names.h"
#include "supervisor/base/strings.h"
#include "supervisor/base/text.h"
#include "supervisor/diagnosis/model/cause_ids.h"
#include "supervisor/os/random.h"

namespace ddprun {
namespace {

constexpr uint16_t kStaticPort = 29500;
constexpr uint16_t kC10dPort = 29400;

bool has_text(const std::optional<std::string>& flag) { return flag && !flag->empty(); }

bool gives_address(const RendezvousFlags& flags) {
  return has_text(flags.endpoint) || flags.master_addr;
}

/// Whether the step's tasks form one job: there are no rendezvous flags, or they ask for several
/// nodes without saying where to meet. Every other command line means what it does to torchrun.
bool slurm_decides(const RendezvousFlags& flags, const rdzv::Config& config) {
  if (flags.standalone || gives_address(flags) || config.backend == rdzv::Backend::etcd)
    return false;
  if (flags.nnodes) return config.max_nodes > 1;
  return !flags.backend && !flags.master_port && !flags.node_rank;
}

void meet_nobody(rdzv::Config& config) {
  config.backend = rdzv::Backend::c10d;
  config.endpoints.clear();
  config.min_nodes = config.max_nodes = 1;
}

/// One rank per GPU, however the step's tasks divide the node.
void share_out_ranks(const SlurmStep& step, const RendezvousFlags& flags, RendezvousPlan& plan) {
  const int tasks_here = step.tasks[step.node_index];
  if (flags.nproc_given) {
    const bool overlap =
        step.gpus_may_overlap && step.visible_gpus * tasks_here > step.gpus_on_node;
    if (tasks_here == 1 || (step.own_gpus && !overlap) || step.local_task > 0) return;
    plan.findings.push_back(
        {.id = "slurm-tasks-share-gpus",
         .summary = "srun started " + std::to_string(tasks_here) +
                    " launchers on this node, and each numbers its local ranks from 0",
         .fixes = {"leave --nproc-per-node out, or use srun --ntasks-per-node=1"},
         .host = plan.config.host_name});
    return;
  }
  if (tasks_here > 1 && step.visible_gpus > 0) plan.gpu_step = step;
  if (step.own_gpus) {
    // LOCAL_RANK has to index the task's own GPUs, so each task counts as a node.
    plan.default_ranks = step.visible_gpus;
    return;
  }
  const bool divides = step.visible_gpus % tasks_here == 0;
  if (!divides && step.local_task == 0) {
    plan.findings.push_back(
        {.id = "slurm-tasks-share-gpus",
         .summary = "srun started " + counted(tasks_here, "task") + " for this node's " +
                    counted(step.visible_gpus, "GPU") + ", and each starts one rank",
         .fixes = {"use srun --ntasks-per-node=1, or as many tasks per node as it has GPUs"},
         .host = plan.config.host_name});
  }
  const int ranks = divides ? std::max(step.visible_gpus / tasks_here, 1) : 1;
  plan.default_ranks = ranks;
  if (step.task_count() == std::ssize(step.nodes) || plan.config.min_nodes != step.task_count())
    return;
  plan.share = NodeShare{.first_local_rank = step.local_task * ranks,
                         .local_world_size = tasks_here * ranks,
                         .node_rank = step.node_index,
                         .node_count = static_cast<int>(step.nodes.size())};
}

std::optional<Error> follow_slurm(const SlurmStep& step, const RendezvousFlags& flags,
                                  RendezvousPlan& plan) {
  rdzv::Config& config = plan.config;
  const int tasks = step.task_count();
  if (!flags.nnodes ||
      (config.min_nodes == config.max_nodes && config.max_nodes == std::ssize(step.nodes))) {
    config.min_nodes = config.max_nodes = tasks;
  }
  if (config.min_nodes > tasks) {
    return Error{"--nnodes " + *flags.nnodes + " asks for more than the " + counted(tasks, "task") +
                 " that srun started, and no address is given for others"};
  }
  // Spares and a changing size need dynamic rendezvous, in which node 0 still coordinates.
  if (config.min_nodes != tasks) config.backend = rdzv::Backend::c10d;
  config.max_nodes = std::min(config.max_nodes, tasks);
  config.node_rank = flags.node_rank.value_or(step.task_index());
  config.is_host = config.node_rank == 0;
  config.step_only = true;
  plan.followed_step = step;
  if (!flags.id) config.run_id = step.name;
  for (const uint16_t port : step.ports) config.endpoints.push_back({step.nodes.front(), port});
  if (flags.master_port)
    config.endpoints = {{step.nodes.front(), static_cast<uint16_t>(*flags.master_port)}};
  if (step.nodes.size() == 1) {
    for (rdzv::Endpoint& endpoint : config.endpoints) endpoint.host = "127.0.0.1";
  }
  share_out_ranks(step, flags, plan);
  if (tasks == 1) meet_nobody(config);
  return std::nullopt;
}

std::optional<Error> follow_static_flags(const RendezvousFlags& flags, rdzv::Config& config) {
  if (config.min_nodes < config.max_nodes)
    config.waiting_hint =
        "a static rendezvous waits for MAX nodes; a range needs --rdzv-backend c10d or etcd";
  config.min_nodes = config.max_nodes;
  config.node_rank = flags.node_rank.value_or(0);
  std::string address = flags.endpoint.value_or("");
  if (address.empty()) {
    std::string host = flags.master_addr.value_or("127.0.0.1");
    if (host.find(':') != std::string::npos && !host.starts_with('[')) host = "[" + host + "]";
    address = host + ":" + std::to_string(flags.master_port.value_or(kStaticPort));
  }
  const auto endpoint = parse_endpoint(address, std::nullopt);
  if (!endpoint) return endpoint.error();
  config.endpoints = {*endpoint};
  return std::nullopt;
}

std::optional<Error> follow_c10d_flags(const RendezvousFlags& flags, rdzv::Config& config) {
  const std::string address = has_text(flags.endpoint) ? *flags.endpoint : "localhost";
  if (config.max_nodes == 1 && address.find('/') != std::string::npos) {
    meet_nobody(config);  // the path of store_type=file
    return std::nullopt;
  }
  const auto endpoint = parse_endpoint(address, kC10dPort);
  if (!endpoint) return endpoint.error();
  config.endpoints = {*endpoint};
  const bool unreachable = endpoint->port == 0 && config.min_nodes == 1;
  const bool private_job =
      config.max_nodes == 1 && rdzv::is_loopback(endpoint->host) && config.is_host != false;
  if (!unreachable && !private_job) return std::nullopt;
  meet_nobody(config);
  // torchrun serves a store at the endpoint, and a script may have set MASTER_PORT to it.
  config.preferred_store_port = endpoint->port;
  return std::nullopt;
}

std::optional<Error> follow_flags(const RendezvousFlags& flags, RendezvousPlan& plan) {
  rdzv::Config& config = plan.config;
  plan.implied_standalone = !flags.standalone && config.backend == rdzv::Backend::fixed &&
                            config.max_nodes == 1 && !flags.master_port &&
                            !has_text(flags.endpoint);
  if (flags.standalone || plan.implied_standalone) {
    if (config.min_nodes > 1)
      return Error{"--standalone is for one node, but --nnodes is " + *flags.nnodes};
    config.run_id = os::random_uuid();
    meet_nobody(config);
    return std::nullopt;
  }
  if (config.backend == rdzv::Backend::fixed) return follow_static_flags(flags, config);
  if (config.backend == rdzv::Backend::c10d) return follow_c10d_flags(flags, config);
  return apply_etcd_endpoints(has_text(flags.endpoint) ? *flags.endpoint : "localhost", config);
}

/// Both are right for launchers on one machine, so neither is a refusal.
void notice_local_endpoint(const RendezvousFlags& flags, RendezvousPlan& plan) {
  rdzv::Config& config = plan.config;
  if (config.max_nodes == 1 || config.backend == rdzv::Backend::etcd) return;
  const std::string& host = config.endpoints.front().host;
  if (!rdzv::is_loopback(host)) return;
  if (config.waiting_hint.empty()) {
    config.waiting_hint = host +
                          " is loopback, so each node looks for the others on itself; on several "
                          "machines, give all of them the first one's address";
  }
  if (config.backend == rdzv::Backend::fixed || has_text(flags.endpoint) || !flags.master_addr ||
      rdzv::is_loopback(*flags.master_addr))
    return;
  const std::string meant = rdzv::to_text(
      {*flags.master_addr, static_cast<uint16_t>(flags.master_port.value_or(kC10dPort))});
  plan.findings.push_back(
      {.id = cause_id::kBadUsage,
       .summary = "--rdzv-backend c10d ignores --master-addr, and with no --rdzv-endpoint this "
                  "node meets only launchers on its own machine",
       .fixes = {"give --rdzv-endpoint " + printable(shell_word(meant)) +
                 ", or leave --rdzv-backend out"},
       .host = config.host_name});
}

/// The other nodes may yet be started by hand or over ssh, so this is never a refusal.
void notice_missing_srun(const RendezvousFlags& flags, int job_nodes, RendezvousPlan& plan) {
  if (job_nodes < 2) return;
  const std::string fact = "this Slurm job has " + std::to_string(job_nodes) +
                           " nodes, but ddprun was not started by srun";
  const bool waits = plan.config.min_nodes > 1;
  if (waits) plan.config.waiting_hint = fact + ", which would start it on each";
  // A node rank, or a request for one node, shows that this is meant.
  if (flags.node_rank || (!waits && (flags.standalone || flags.nnodes))) return;
  const bool hopeless =
      waits && !gives_address(flags) && plan.config.backend == rdzv::Backend::fixed;
  plan.findings.push_back({.id = "slurm-no-srun",
                           .severity = hopeless ? Severity::error : Severity::warning,
                           .summary = fact + (waits ? ", so no other node has been told to join"
                                                    : ", so only this node trains"),
                           .fixes = {"put srun in front: srun ddprun ..."},
                           .host = plan.config.host_name});
}

std::optional<Error> check_plan(const rdzv::Config& config) {
  if (config.run_id.size() > rdzv::kMaxNameBytes ||
      config.local_addr.size() > rdzv::kMaxNameBytes) {
    return Error{"--rdzv-id and --local-addr take at most " + std::to_string(rdzv::kMaxNameBytes) +
                 " bytes"};
  }
  if (config.backend == rdzv::Backend::fixed &&
      (config.node_rank < 0 || config.node_rank >= config.max_nodes)) {
    return Error{"--node-rank " + std::to_string(*config.node_rank) + " is outside 0 to " +
                 std::to_string(config.max_nodes - 1) + ", the range that --nnodes allows"};
  }
  if (config.min_nodes > 1 && config.endpoints.front().port == 0) {
    return Error{"port 0 means any free port, which other nodes cannot know; give a port"};
  }
  return std::nullopt;
}

}  // namespace

Result<RendezvousPlan> plan_rendezvous(const RendezvousFlags& flags, const Environment& environment,
                                       const std::string& host_name,
                                       const SlurmAncestry& ancestry) {
  const auto range = parse_node_range(flags.nnodes.value_or("1"));
  if (!range) return range.error();
  const auto backend = parse_backend(flags.standalone ? "c10d" : flags.backend.value_or("static"));
  if (!backend) return backend.error();

  RendezvousPlan plan;
  rdzv::Config& config = plan.config;
  config.backend = *backend;
  config.min_nodes = range->min;
  config.max_nodes = range->max;
  config.node_rank = flags.node_rank;
  config.run_id = flags.id.value_or("none");
  if (config.run_id.empty()) config.run_id = std::to_string(rdzv::stable_hash(os::random_uuid()));
  config.host_name = host_name;
  config.local_addr = flags.local_addr.value_or("");
  config.token = trim(lookup(environment, "DDPRUN_TOKEN").value_or(""));
  config.share_store = lookup(environment, "TORCH_DISABLE_SHARE_RDZV_TCP_STORE") != "1";
  if (const auto error = apply_rendezvous_conf(flags.conf.value_or(""), config)) return *error;

  std::optional<Error> error;
  const bool in_step = in_slurm_step(environment, ancestry);
  const auto step = in_step ? read_slurm_step(environment) : Error{};
  if (step) config.scheduler_step = step->name;
  if (in_step && slurm_decides(flags, config)) {
    if (!step) return Error{step.error().message + "; give the rendezvous flags, or --standalone"};
    if (flags.master_port && (*flags.master_port < 0 || *flags.master_port > UINT16_MAX)) {
      return Error{"--master-port must be from 0 to 65535"};
    }
    error = follow_slurm(*step, flags, plan);
  } else {
    if (step && !config.node_rank) config.node_rank = step->task_index();
    error = follow_flags(flags, plan);
    if (!error) notice_local_endpoint(flags, plan);
    // A smaller step is part of a job that takes one srun for each node, or nodes outside Slurm.
    config.step_only = step && config.max_nodes > 1 && std::ssize(step->nodes) >= config.max_nodes;
  }
  if (!error) error = check_plan(config);
  if (error) return *error;
  const auto job_nodes = to_integer(lookup(environment, "SLURM_JOB_NUM_NODES").value_or(""));
  if (job_nodes && !in_step) notice_missing_srun(flags, *job_nodes, plan);
  return plan;
}

rdzv::Command digest_command(const std::vector<std::string>& line, const std::string& origin,
                             const rdzv::Config& config) {
  const std::string short_name = config.host_name.substr(0, config.host_name.find('.'));
  const auto digest = [&](std::string text) {
    const uint64_t exact = rdzv::stable_hash(text);
    for (const std::string& name : {config.host_name, short_name, config.local_addr}) {
      boost::replace_all(text, name, "");
    }
    return rdzv::Command::Digest{exact, rdzv::stable_hash(text)};
  };
  const std::string words = boost::join(line, std::string(1, '\0'));
  return {.line = digest(words),
          .mark = digest(words + '\0' + (rdzv::has_own_id(config) ? "" : origin)),
          .program = ~rdzv::stable_hash(line.front())};
}

void fit_to_torch(RendezvousPlan& plan, int major, int minor) {
  const std::pair release(major, minor);
  plan.config.torch_1_store = release < std::pair(2, 1);
  if (plan.implied_standalone) {
    // Older releases used port 29500 here, and scripts name it in MASTER_PORT or a tcp:// address.
    if (release < std::pair(2, 14)) plan.config.preferred_store_port = kStaticPort;
  } else if (plan.config.backend != rdzv::Backend::fixed && release < std::pair(2, 4)) {
    // Rank 0 served the store, so a script was free to choose its own port.
    plan.config.share_store = false;
  }
}

}  // namespace ddprun
