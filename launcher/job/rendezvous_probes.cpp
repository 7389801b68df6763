#include "launcher/job/rendezvous_probes.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <set>
#include <thread>

#include "supervisor/base/strings.h"
#include "supervisor/os/files.h"
#include "supervisor/os/helper_process.h"
#include "supervisor/os/processes.h"
#include "supervisor/os/sockets.h"

namespace ddprun {
namespace {

constexpr std::chrono::seconds kAddressQuestionLimit{20};
constexpr std::chrono::seconds kIdleSample{3};
// Ranks that wait in gloo stay below this share of one core each; a rank that feeds a GPU does not.
constexpr double kIdleCpuShare = 0.02;
constexpr int kHopelessRetransmits = 5;

std::vector<os::ProcessInfo> launchers_descendants(const std::vector<os::ProcessInfo>& all) {
  return os::with_descendants(all, [](const auto& each) { return each.parent == ::getpid(); });
}

/// `docker run` leaves it to a daemon to start the rank, so that nothing ties it to us. But only
/// those who could become root can start a process in these cgroups.
bool is_in_container_that_root_started(pid_t pid, const std::string& own_cgroups) {
  const std::string cgroups = os::read_file(fmt::format("/proc/{}/cgroup", pid)).value_or("");
  return cgroups != own_cgroups &&
         contains_any(cgroups, {":/docker/", ":/system.slice/docker-", ":/machine.slice/libpod-"});
}

/// Another user's descriptors cannot be read, so this goes by network namespace and user.
std::vector<rdzv::Endpoint> find_job_sockets() {
  const auto all = os::list_processes();
  auto processes = launchers_descendants(all);
  const std::string own_cgroups = os::read_file("/proc/self/cgroup").value_or("");
  std::ranges::copy_if(all, std::back_inserter(processes), [&](const os::ProcessInfo& each) {
    return is_in_container_that_root_started(each.pid, own_cgroups);
  });
  std::vector<rdzv::Endpoint> ends;
  std::set<std::pair<ino_t, uid_t>> seen;
  for (const os::ProcessInfo& process : processes) {
    struct stat owner{};
    struct stat table{};  // each network namespace has its own inode
    if (::stat(fmt::format("/proc/{}", process.pid).c_str(), &owner) != 0 ||
        ::stat(fmt::format("/proc/{}/net/tcp", process.pid).c_str(), &table) != 0 ||
        !seen.emplace(table.st_ino, owner.st_uid).second) {
      continue;
    }
    for (const os::TcpSocket& socket : os::list_tcp_sockets(process.pid)) {
      const bool connected = !socket.listening && socket.inode != 0;
      if (connected && socket.user == owner.st_uid)
        ends.push_back({socket.local_host, socket.local_port});
    }
  }
  return ends;
}

/// Whether a rank has sent something that gets no answer, or blocks while connected to a node from
/// which nothing comes.
bool waits_on_the_network(const std::vector<os::ProcessInfo>& ranks,
                          const std::vector<std::string>& unheard, uint16_t store_port) {
  const auto unanswered = [&](const os::TcpSocket& socket) {
    return socket.remote_port != store_port && socket.retransmits >= kHopelessRetransmits;
  };
  const auto across_the_cut = [&](const os::TcpSocket& socket) {
    return socket.remote_port != store_port && socket.local_host != socket.remote_host &&
           std::ranges::count(unheard, socket.remote_host) > 0;
  };
  const auto blocks = [](pid_t pid) {
    const std::string call = os::read_blocked_call(pid).name;
    return call == "futex" || call == "recv";
  };
  return !os::find_holders(ranks, unanswered).empty() ||
         std::ranges::any_of(os::find_holders(ranks, across_the_cut), blocks);
}

/// The connections alone would mislead: beside training that goes on over InfiniBand, NCCL keeps
/// some over the network that was cut.
bool ranks_are_stuck(const std::vector<std::string>& unheard, uint16_t store_port) {
  const auto before = launchers_descendants(os::list_processes());
  if (!waits_on_the_network(before, unheard, store_port)) return false;
  std::this_thread::sleep_for(kIdleSample);
  const double most_ticks = kIdleCpuShare * kIdleSample.count() * ::sysconf(_SC_CLK_TCK);
  return std::ranges::all_of(before, [&](const os::ProcessInfo& process) {
    const auto now = os::read_process(process.pid);
    return now && now->cpu_ticks - process.cpu_ticks <= most_ticks;
  });
}

/// A Slurm node's name need not be a host name.
std::string ask_slurm_for_address(const Environment& environment, const std::string& node) {
  const auto program = os::find_program("scontrol", environment);
  if (!program) return "";
  const std::string answer = os::run_helpers(
      {{*program, {"--oneliner", "show", "node", node}, environment}}, kAddressQuestionLimit)[0];
  constexpr std::string_view kField = "NodeAddr=";
  for (const std::string_view word : words(answer)) {
    if (word.starts_with(kField)) return std::string(word.substr(kField.size()));
  }
  return "";
}

}  // namespace

rdzv::Probes make_rendezvous_probes(const rdzv::Config& config, const Environment& environment) {
  rdzv::Probes probes{.job_sockets = find_job_sockets, .ranks_are_stuck = ranks_are_stuck};
  if (!config.scheduler_step.empty()) {
    probes.address_of = std::bind_front(ask_slurm_for_address, environment);
  }
  return probes;
}

}  // namespace ddprun
