#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace ddprun::rdzv {

using Duration = std::chrono::milliseconds;
using Instant = std::chrono::time_point<std::chrono::steady_clock, Duration>;

/// The deadline of something that waits for nothing.
inline constexpr Instant kNever = Instant::max();

inline constexpr int kMaxNodes = 100'000;
/// The longest run id, role, host name or address that launchers exchange.
inline constexpr size_t kMaxNameBytes = 1024;

enum class Backend { fixed, c10d, etcd };  // `fixed` is torchrun's "static"

struct Endpoint {
  std::string host;   // without brackets
  uint16_t port = 0;  // 0 is any free port

  bool operator==(const Endpoint&) const = default;
};

struct Timeouts {
  Duration join = std::chrono::seconds(600);
  Duration last_call = std::chrono::seconds(30);
  Duration heartbeat = std::chrono::seconds(5);
  Duration silence_warning = std::chrono::seconds(15);
  Duration silence_limit = std::chrono::seconds(60);
  Duration reconnect = std::chrono::seconds(2);
  Duration store_stall = std::chrono::seconds(60);

  /// How long a node that the job cannot do without may be out of sight while no rank in sight
  /// makes progress.
  Duration idle_limit() const { return 4 * silence_limit; }
};

struct EtcdOptions {
  std::string prefix = "/torchelastic/p2p";
  bool tls = false;
  std::string ca_file;  // empty for the system's authorities
  std::string cert_file;
  std::string key_file;
};

/// What a launcher runs, as digests, since arguments may hold secrets.
struct Command {
  struct Digest {
    uint64_t exact = 0;
    uint64_t on_any_host = 0;  // with the node's own name left out
  };
  Digest line;
  Digest mark;           // without a job id, the user and the working folder count too
  uint64_t program = 0;  // without its arguments
};

/// How this launcher meets the others.
struct Config {
  Backend backend = Backend::fixed;
  /// etcd's servers, or the coordinator. Several for a coordinator are ports it may have taken.
  /// None means that this node is the whole job and meets nobody.
  std::vector<Endpoint> endpoints;
  std::string run_id;
  int min_nodes = 1;
  int max_nodes = 1;
  std::optional<int> node_rank;  // a place under `fixed`, otherwise only an order
  int max_restarts = 0;

  std::string host_name;
  std::string role;
  int ranks = 1;
  Command command;
  std::string job_label;  // opaque; if this node coordinates, every node gets it with its place

  bool share_store = true;            // off under TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1
  bool torch_1_store = false;         // clients that send no greeting use torch 1.x's op codes
  uint16_t preferred_store_port = 0;  // without endpoints: taken if it is free

  std::string local_addr;
  std::optional<bool> is_host;
  std::string token;
  std::string scheduler_step;  // equal on launchers that a scheduler started together
  bool step_only = false;      // the step can fill the job, so no other launcher belongs to it
  std::string waiting_hint;    // a likely reason why other nodes do not come
  Timeouts timeouts;
  EtcdOptions etcd;
};

}  // namespace ddprun::rdzv
