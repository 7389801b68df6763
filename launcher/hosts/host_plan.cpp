#include "launcher/hosts/host_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "rendezvous/protocol/names.h"
#include "supervisor/base/strings.h"
#include "supervisor/os/files.h"
#include "supervisor/os/random.h"

namespace ddprun::hosts {
namespace {

constexpr size_t kTokenLetters = 48;

/// A name that ends in `*` stands for all that begin so.
constexpr std::string_view kCarriedVariables =
    "NCCL_*,GLOO_*,UCX_*,FI_*,TORCH*,PYTORCH_*,CUDA_*,OMP_*,MKL_*,PYTHON*,PET_*,DDPRUN_*,"
    "PATH,LD_LIBRARY_PATH,VIRTUAL_ENV,CONDA_PREFIX,CONDA_DEFAULT_ENV,LOGLEVEL";

bool is_listed(std::string_view name, std::string_view list) {
  return std::ranges::any_of(split(list, ','), [&](std::string_view entry) {
    entry = trim(entry);
    return entry.ends_with('*') ? name.starts_with(entry.substr(0, entry.size() - 1))
                                : name == entry;
  });
}

/// It may be a pipe, as in `--hostfile <(scontrol show hostnames)`.
Result<std::vector<Host>> read_host_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text(kMaxHostFileBytes + 1, '\0');
  if (!file.read(text.data(), std::ssize(text)) && !file.eof()) return Error{std::strerror(errno)};
  text.resize(file.gcount());
  return parse_host_file(std::move(text));
}

std::optional<UsageError> check_flags(const CommandLine& line, size_t hosts) {
  for (const Flag flag : {Flag::node_rank, Flag::rdzv_endpoint, Flag::local_addr}) {
    if (line.text(flag).value_or("").empty()) continue;
    return line.bad_value(flag,
                          "--hostfile places the nodes; give node 0's address as --master-addr");
  }
  if (line.is_on(Flag::standalone))
    return UsageError{"--standalone and --hostfile cannot be used together", 1};
  if (line.text(Flag::rdzv_backend).value_or("static") != "static")
    return line.bad_value(Flag::rdzv_backend, "with --hostfile the rendezvous is static");
  const auto nodes = line.integer(Flag::nnodes);
  if (line.flags.contains(Flag::nnodes) && (nodes < 1 || *nodes > static_cast<int>(hosts)))
    return line.bad_value(Flag::nnodes,
                          fmt::format("with --hostfile, give a number from 1 to {}", hosts));
  return std::nullopt;
}

/// By the shell's name for it, which an automounter needs and a link may hide.
std::string folder_for_hosts(const Environment& environment) {
  std::string named = lookup(environment, "PWD").value_or("");
  std::error_code ignored;
  if (named.starts_with('/') && std::filesystem::equivalent(named, ".", ignored)) return named;
  return std::filesystem::current_path(ignored);
}

/// A host's copy of ddprun stands beside no Python, so PATH has to lead to the one found here.
void put_interpreter_on_path(const std::string& interpreter, Environment& carried) {
  if (interpreter.empty() || carried.contains("PYTHON_EXEC")) return;
  if (os::find_program(std::string(base_name(interpreter)), carried) == interpreter) return;
  const std::string folder = std::filesystem::absolute(interpreter).parent_path();
  carried["PATH"] = carried.contains("PATH") ? folder + ":" + carried["PATH"] : folder;
}

}  // namespace

Environment carried_variables(const Environment& environment, std::string_view exported) {
  Environment carried = environment;
  std::erase_if(carried, [&](const auto& variable) {
    const auto& [name, value] = variable;
    if (is_listed(name, exported)) return false;
    const bool names_own_gpus =
        name == "CUDA_VISIBLE_DEVICES" && contains_any(value, {"GPU-", "MIG-"});
    return names_own_gpus || !is_listed(name, kCarriedVariables);
  });
  return carried;
}

bool is_local(const Host& host, std::string_view own_name) {
  return !host.port &&
         (host.name == own_name || host.name == "localhost" || host.name == "127.0.0.1");
}

std::string choose_master_address(const std::vector<HostFacts>& hosts, std::string_view own_name) {
  const auto is_usable = [](const std::string& address) {
    return !address.empty() && !rdzv::is_loopback(address) && !contains(address, "%");
  };
  const HostFacts& first = hosts.front();
  if (is_usable(first.own_address)) return first.own_address;
  for (const HostFacts& other : hosts) {
    if (first.name == own_name && is_usable(other.front_address)) return other.front_address;
  }
  const bool one_machine =
      std::ranges::count(hosts, first.name, &HostFacts::name) == std::ssize(hosts);
  return one_machine ? "127.0.0.1" : first.name;
}

CommandLine line_for(CommandLine line, const Place& place) {
  const auto set = [&](Flag flag, const auto& value) {
    line.flags[flag] = {fmt::format("{}", value), "--hostfile"};
  };
  set(Flag::nnodes, place.nodes);
  set(Flag::node_rank, place.node_rank);
  set(Flag::master_addr, place.master_addr);
  set(Flag::master_port, place.master_port);
  if (place.slots > 0 && !line.flags.contains(Flag::nproc_per_node))
    set(Flag::nproc_per_node, place.slots);
  return line;
}

Result<HostPlan, UsageError> plan_hosts(const CommandLine& line, const Environment& environment,
                                        const std::vector<std::string>& own_paths) {
  auto hosts = read_host_file(*line.text(Flag::hostfile));
  if (!hosts) return line.bad_value(Flag::hostfile, hosts.error().message);
  if (auto error = check_flags(line, hosts->size())) return *error;
  if (const auto nodes = line.integer(Flag::nnodes)) hosts->resize(*nodes);

  // Bad values are refused before any login. What depends on a host's devices is left to it.
  CommandLine own = line_for(line, {.nodes = static_cast<int>(hosts->size()),
                                    .master_addr = line.text(Flag::master_addr).value_or("node0"),
                                    .master_port = line.integer(Flag::master_port).value_or(1)});
  own.flags.erase(Flag::numa_binding);
  if (is_listed(line.text(Flag::nproc_per_node).value_or(""), "gpu,xpu,auto"))
    own.flags.erase(Flag::nproc_per_node);
  auto spec = read_job_spec(own, environment, own_paths);
  if (!spec) return spec.error();

  Environment carried =
      carried_variables(environment, line.text(Flag::export_variables).value_or(""));
  put_interpreter_on_path(spec->entry.interpreter, carried);
  carried["DDPRUN_TOKEN"] = os::random_name(kTokenLetters);
  return HostPlan{.hosts = std::move(*hosts),
                  .spec = std::move(*spec),
                  .folder = folder_for_hosts(environment),
                  .carried = std::move(carried),
                  .master_addr = line.text(Flag::master_addr),
                  .master_port = line.integer(Flag::master_port)};
}

}  // namespace ddprun::hosts
