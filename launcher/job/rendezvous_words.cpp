#include "launcher/job/rendezvous_words.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "supervisor/base/text.h"
#include "supervisor/os/sockets.h"

namespace ddprun {
namespace {

using rdzv::Note;
using rdzv::Topic;

/// `text` and `fixes` take the names that `fill_in` gives to a note's fields.
struct Wording {
  Topic topic;
  std::string_view text;
  std::string_view cause = "rendezvous-failed";
  std::array<std::string_view, 2> fixes;
};

constexpr std::string_view kTimedOut = "rendezvous-timeout";
constexpr std::string_view kNodeLost = "node-lost";
constexpr std::string_view kMismatch = "rendezvous-mismatch";
constexpr std::string_view kFailed = "rendezvous-failed";

constexpr std::string_view kCheckProgram =
    "check that the program on that port is this job's ddprun, and that it is not stopped";
constexpr std::string_view kCheckName = "check the spelling, or give the node's IP address";
constexpr std::string_view kOtherPort = "choose another port with --master-port or --rdzv-endpoint";
constexpr std::string_view kTokenOnAll = "set the same DDPRUN_TOKEN on every node, or on none";
constexpr std::string_view kRefusedText = "{host} refused the connection, so nothing listens there";

constexpr Wording kWordings[] = {
    {Topic::launcher_text, "{detail}"},

    {Topic::closed, "{host} closed the connection", kTimedOut, {kCheckProgram}},
    {Topic::deposed,
     "{host} closed the connection (etcd elected another coordinator)",
     kTimedOut,
     {kCheckProgram}},
    {Topic::refused,
     kRefusedText,
     kTimedOut,
     {"start a launcher on that host; if the name is an alias that the host does not know as its "
      "own, give that launcher --rdzv-conf is_host=1"}},
    {Topic::refused_by_node_0,
     kRefusedText,
     kTimedOut,
     {"start node rank 0 on that host, with the same port"}},
    {Topic::unreachable,
     "{host} is unreachable{aside}",
     kTimedOut,
     {"check the address, and that no firewall blocks the port between the nodes"}},
    {Topic::unresolvable, "the name in {host} does not resolve{aside}", kTimedOut, {kCheckName}},
    {Topic::name_server_silent,
     "the name in {host} does not resolve (the name server does not answer)",
     kTimedOut,
     {kCheckName}},
    {Topic::no_answer, "{host} has not answered", kTimedOut, {kCheckProgram}},
    {Topic::accepts_but_silent,
     "{host} has not answered (though it accepts connections)",
     kTimedOut,
     {kCheckProgram}},
    {Topic::port_is_foreign,
     "{host} has not answered (another program or job has that port)",
     kTimedOut,
     {kCheckProgram}},
    {Topic::etcd_unusable,
     "etcd at {host} cannot be used ({parts})",
     kTimedOut,
     {"check that etcd is healthy at --rdzv-endpoint, and the TLS keys in --rdzv-conf"}},
    {Topic::job_may_be_running,
     "etcd has a job with this id that may still be running, though its coordinator at {host} "
     "reaches neither etcd nor this node",
     kTimedOut,
     {"give this job another --rdzv-id",
      "if that job's machines are certainly down, remove its keys: etcdctl del --prefix {word}"}},
    {Topic::job_just_left,
     "etcd has a different job with this id, whose nodes may be about to elect a coordinator",
     kTimedOut,
     {"give this job another --rdzv-id"}},

    {Topic::no_v3_gateway,
     "it does not serve the v3 API over HTTP, which needs etcd 3.4 or newer with "
     "--enable-grpc-gateway"},
    {Topic::http_error, "HTTP {count}: {detail}"},
    {Topic::http_timeout, "no answer in {limit}"},
    {Topic::not_http, "its answer is not HTTP, or is too long"},
    {Topic::plain_http_closed, "it closed the connection; does it need protocol=https?"},
    {Topic::tls_closed, "it closed the connection; does it speak TLS, and accept our certificate?"},
    {Topic::tls_error, "TLS: {detail}"},
    {Topic::tls_unverified, "TLS: certificate verify failed: {detail}"},
    {Topic::tls_files_unread, "the TLS files have not been read yet; their file system may hang"},

    {Topic::joined, "{count} of {nodes} joined{aside}"},
    {Topic::joined_enough, "{count} of up to {nodes} joined{aside}"},
    {Topic::not_ready, "not ready yet: {hosts}"},
    {Topic::missing, "missing: {node_ranks}"},
    {Topic::round_unsaved, "the nodes are ready, but etcd has not recorded the round"},
    {Topic::store_unopened, "{host} has not opened the ranks' store"},

    {Topic::exited, "its launcher exited"},
    {Topic::told_to_stop, "its launcher was told to stop"},
    {Topic::replaced, "a new launcher has taken its place"},
    {Topic::disconnected, "its connection closed and did not come back within {limit}"},
    {Topic::silent, "it was silent for {limit}"},
    {Topic::no_word, "there was no word from it for {limit}"},
    {Topic::unreported, "it did not report to the new coordinator"},
    {Topic::out_of_touch, "it was out of touch for too long"},
    {Topic::was_frozen, "its launcher stood still for {span}, and the other nodes gave it up"},
    {Topic::hears_nobody,
     "{host} hears from no other node, so it may itself be the one that is cut off"},

    {Topic::unknown_operation, "operation {count}, which ddprun does not know"},
    {Topic::too_many_keys, "{detail} keys at once; the limit is {count}"},
    {Topic::key_too_long, "a key of {detail} bytes; the limit is {bytes}"},
    {Topic::value_too_long, "a value of {detail} bytes; the limit is {bytes} for a request"},
    {Topic::store_full, "more than the store holds, which is {bytes}"},
    {Topic::not_a_number, "an addition to a key that holds no number"},

    {Topic::store_refused_machine, "{host}, which is not a node of this job"},
    {Topic::store_refused_user, "a process of user {count}, which is not this job's user"},
    {Topic::store_refused_unknown,
     "a client on this machine whose user could not be told, as it had hung up or came through "
     "address translation"},

    {Topic::waiting_for_nodes, "waiting up to {limit} more: {parts}"},
    {Topic::waiting_for_coordinator, "waiting up to {limit} more for the coordinator: {parts}"},
    {Topic::waiting_for_ranks, "this node's ranks have ended; waiting for those on {hosts}"},
    {Topic::waiting_for_holder,
     "{host} already has {node_ranks}; waiting to learn whether it is still there"},
    {Topic::spare_job_full, "the job already has its {nodes}; waiting as a spare"},
    {Topic::spare_job_finishing, "some of the job's nodes have finished; waiting as a spare"},
    {Topic::growing, "restarting the ranks to add {nodes}"},
    {Topic::left_out, "{host} failed its checks and is left out; its own output says why"},
    {Topic::turned_away, "turned a launcher away (rendezvous-mismatch): {parts}"},
    {Topic::was_turned_away, "turned away: {parts}"},
    {Topic::nodes_quiet, "no word from {hosts} for {span}; a node is given up after {limit}"},
    {Topic::nodes_answering, "{hosts} {are} answering again"},
    {Topic::coordinator_quiet,
     "no word from the coordinator on {host} for {span}; it is given up after {limit}"},
    {Topic::coordinator_answering, "the coordinator on {host} is answering again"},
    {Topic::seeking_coordinator, "{parts}; looking for another"},
    {Topic::new_coordinator, "the coordinator is now on {host}"},
    {Topic::coordinator_was_gone, "when it came back, the coordinator on {host} was gone"},
    {Topic::given_up, "the job gave this node up, as {parts}; trying to join again"},
    {Topic::many_waiting, "{count} clients are waiting in the ranks' store, some for {span}"},
    {Topic::accept_delayed, "connections to port {port} have to wait: {detail}"},
    {Topic::out_of_descriptors,
     "connections to port {port} have to wait: {detail}; each rank and node needs one, so raise "
     "`ulimit -n`, which is {count}"},
    {Topic::store_refused,
     "the ranks' store turned away {parts}; if it is part of the job, set "
     "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1 to use PyTorch's own store, which serves anyone"},
    {Topic::store_disconnected,
     "the ranks' store disconnected a client at {host} that sent {parts}; if that was a rank, set "
     "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1 to use PyTorch's own store"},
    {Topic::nodes_held,
     "no word from {hosts} for {span}; the job cannot do without a node, so it goes on for as long "
     "as its ranks do"},
    {Topic::coordinator_held,
     "no word from the coordinator on {host} for {span}; the job cannot do without a node, so it "
     "goes on for as long as its ranks do"},
    {Topic::commands_differ, "the command on {hosts} differs from that on {peer}"},

    {Topic::gathering_timeout,
     "gave up after {span}: {parts}",
     kTimedOut,
     {"see whether the missing nodes were started, and what their output says",
      "if they are only slow to start, raise the limit with --rdzv-conf {detail}=SECONDS"}},
    {Topic::coordinator_timeout, "no coordinator was reached in {limit}: {parts}", kTimedOut},
    {Topic::node_lost,
     "node {host}{aside} was lost: {parts}",
     kNodeLost,
     {"look at the output and the system log of {host}",
      "to survive a lost node, give --nnodes MIN:MAX, a spare node or --max-restarts"}},
    {Topic::coordinator_lost,
     "the coordinator on {host} was lost: {parts}",
     kNodeLost,
     {"look at the output and the system log of {host}, and at the network between it and this "
      "node",
      "to survive the coordinator's node, use --rdzv-backend etcd"}},
    {Topic::too_few_nodes,
     "the job is down to {nodes} of the {count} it needs, with no restart left",
     kNodeLost,
     {"to wait for a replacement, raise --max-restarts"}},
    {Topic::port_in_use, "port {port} is already in use", "port-in-use", {kOtherPort}},
    {Topic::cannot_listen, "cannot listen on port {port}: {detail}", kFailed, {kOtherPort}},
    {Topic::cannot_listen_at_all,
     "cannot listen on any port: {detail}",
     kFailed,
     {"check that the network is up, loopback included"}},
    {Topic::bad_tls_file,
     "cannot use the TLS file {ours}: {detail}",
     kFailed,
     {"check the PEM files named in --rdzv-conf"}},
    {Topic::flag_differs,
     "{host} has {detail} {theirs}, but the coordinator on {peer} has {ours}",
     kMismatch,
     {"give every node of a job the same {detail}, and give different jobs different ports"}},
    {Topic::node_rank_outside,
     "{host} has --node-rank {count} in a job of {nodes}",
     kMismatch,
     {"number the nodes from 0"}},
    {Topic::node_rank_taken,
     "{node_ranks} is used twice, on {peer} and on {host}",
     kMismatch,
     {"give each node its own --node-rank; a variable such as $SLURM_NODEID has to be expanded on "
      "the node, not by the script that starts all of them"}},
    {Topic::torchrun_peer,
     "the peer at {host} is torchrun or a PyTorch store; a job cannot mix torchrun and ddprun "
     "nodes",
     kMismatch,
     {"run ddprun on every node, or use another port if that is a different job"}},
    {Topic::version_differs,
     "{parts} speaks version {theirs} of ddprun's protocol, and {peer} version {ours}",
     kMismatch,
     {"install the same release of ddprun on every node"}},
    {Topic::token_only_there,
     "{parts} has DDPRUN_TOKEN set, and {peer} has not",
     kMismatch,
     {kTokenOnAll}},
    {Topic::token_only_here,
     "{parts} has no DDPRUN_TOKEN, and {peer} has one",
     kMismatch,
     {kTokenOnAll}},
    {Topic::token_differs,
     "{parts} has a different DDPRUN_TOKEN from {peer}",
     kMismatch,
     {"set the same DDPRUN_TOKEN on every node"}},
    {Topic::another_job,
     "the job that {peer} coordinates is under way, and {host} has another {detail} than its nodes",
     kMismatch,
     {"give different jobs different ports, or under etcd different ids",
      "to add a node with a command of its own, give all of the job's nodes the same --rdzv-id and "
      "DDPRUN_TOKEN"}},
    {Topic::another_step,
     "the job that {peer} coordinates is a Slurm step, and {host} is not one of its tasks",
     kMismatch,
     {"give different jobs different ports",
      "start all of a job's nodes, spares included, with one srun"}},
    {Topic::command_never_ran,
     "the job ended while this node was a spare, and no node ran this node's command",
     kMismatch,
     {"if this is a job of its own, give it another port or --rdzv-id"}},

    {Topic::coordinator_at, "the coordinator at {host}"},
    {Topic::launcher_at, "the launcher at {host}"},
};
static_assert(std::size(kWordings) == static_cast<size_t>(rdzv::kLastTopic) + 1 &&
                  std::ranges::adjacent_find(kWordings, std::greater_equal(), &Wording::topic) ==
                      std::end(kWordings),
              "one row for each topic, in order");

const Wording& wording_of(const Note& note) { return kWordings[static_cast<size_t>(note.topic)]; }

/// Such as "90 s" or "0.5 s".
std::string brief_seconds(rdzv::Duration duration) {
  const auto tenths = (duration.count() + 50) / 100;
  if (tenths % 10 == 0 || tenths >= 30) return fmt::format("{} s", tenths / 10);
  return fmt::format("{}.{} s", tenths / 10, tenths % 10);
}

std::string fill_in(std::string_view text, const Note& note) {
  std::vector<std::string> parts;
  for (const Note& part : note.parts) parts.push_back(describe({part}));
  std::string hosts = fmt::to_string(fmt::join(note.hosts, ", "));
  if (!hosts.empty() && note.count > std::ssize(note.hosts)) {
    hosts += fmt::format(" and {} more", note.count - std::ssize(note.hosts));
  }
  const std::string ranks = note.node_ranks.empty() ? "" : "node " + format_ranks(note.node_ranks);
  const std::string aside = note.detail + hosts + ranks;  // a topic that uses it has one of them
  using fmt::arg;
  return fmt::format(
      fmt::runtime(text), arg("host", note.host), arg("detail", note.detail),
      arg("word", shell_word(note.detail)), arg("peer", note.peer), arg("theirs", note.theirs),
      arg("ours", note.ours), arg("count", note.count), arg("are", note.count == 1 ? "is" : "are"),
      arg("bytes", format_bytes(note.count)), arg("nodes", counted(note.nodes, "node")),
      arg("port", note.port), arg("span", brief_seconds(note.span)),
      arg("limit", brief_seconds(note.limit)), arg("hosts", hosts), arg("node_ranks", ranks),
      arg("parts", fmt::to_string(fmt::join(parts, "; "))),
      arg("aside", aside.empty() ? "" : " (" + aside + ")"));
}

}  // namespace

std::string describe(const rdzv::Say& say) { return fill_in(wording_of(say.note).text, say.note); }

Finding finding_from(const rdzv::Problem& problem) {
  const Note& what = problem.what;
  Finding finding{std::string(wording_of(what).cause), Severity::error, describe({what})};
  if (finding.id == kNodeLost) finding.host = what.host;
  for (const Note& note : problem.evidence) finding.evidence.push_back(describe({note}));
  finding.in_doubt = std::ranges::count(problem.evidence, Topic::hears_nobody, &Note::topic) > 0;
  // What to do about a timeout depends on why the coordinator was out of reach.
  const bool by_reason = what.topic == Topic::coordinator_timeout && !what.parts.empty();
  const Note& reason = by_reason ? what.parts.front() : what;
  for (const std::string_view fix : wording_of(reason).fixes) {
    if (!fix.empty()) finding.fixes.push_back(fill_in(fix, reason));
  }
  if (what.topic != Topic::port_in_use) return finding;
  if (const auto holder = os::find_listener(what.port)) {
    finding.evidence.push_back(
        fmt::format("port {} is held by pid {} ({})", what.port, holder->pid, holder->name));
  }
  return finding;
}

}  // namespace ddprun
