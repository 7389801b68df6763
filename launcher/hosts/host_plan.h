// What --hostfile starts where, and what each host is told.
#pragma once

#include <boost/describe/class.hpp>
#include <string>
#include <vector>

#include "launcher/hosts/host_file.h"
#include "launcher/spec/job_spec.h"

namespace ddprun::hosts {

struct HostPlan {
  std::vector<Host> hosts;  // by node rank
  JobSpec spec;             // for the front's own use: its reports, signals and timeouts
  std::string folder;
  Environment carried;  // with the job's token
  std::optional<std::string> master_addr;
  std::optional<int> master_port;
};

/// Blocks on the file system.
Result<HostPlan, UsageError> plan_hosts(const CommandLine& line, const Environment& environment,
                                        const std::vector<std::string>& own_paths);

/// Those that the job needs on every host, and those that `exported` names.
Environment carried_variables(const Environment& environment, std::string_view exported);

/// Whether it is this machine and this user, for which no ssh is needed.
bool is_local(const Host& host, std::string_view own_name);

/// What an agent says of its host.
struct HostFacts {
  std::string name;
  std::string own_address;    // at which ssh reached it; empty without ssh
  std::string front_address;  // from which it did
  int free_port = 0;
};
BOOST_DESCRIBE_STRUCT(HostFacts, (), (name, own_address, front_address, free_port))

/// Where the others find node 0. Its name in the host file may be an alias that only ssh knows.
std::string choose_master_address(const std::vector<HostFacts>& hosts, std::string_view own_name);

/// A launcher's place in the job.
struct Place {
  int node_rank = 0;
  int nodes = 1;
  int slots = 0;  // 0 if the host file does not say
  std::string master_addr;
  int master_port = 0;
};
BOOST_DESCRIBE_STRUCT(Place, (), (node_rank, nodes, slots, master_addr, master_port))

/// The user's command line as it stands for one node.
CommandLine line_for(CommandLine line, const Place& place);

/// Sent once every host is ready.
struct Start {
  Place place;
  bool merges_streams = false;
  int64_t heartbeat_ms = 0;
  int64_t silence_limit_ms = 0;
};
BOOST_DESCRIBE_STRUCT(Start, (), (place, merges_streams, heartbeat_ms, silence_limit_ms))

}  // namespace ddprun::hosts
