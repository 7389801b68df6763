#include "launcher/job/network_survey.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/regex.hpp>

#include "launcher/job/peer_codec.h"
#include "supervisor/base/strings.h"
#include "supervisor/base/text.h"
#include "supervisor/diagnosis/model/cause_ids.h"

namespace ddprun {

using namespace preflight;

namespace {

constexpr std::chrono::seconds kOwnNameLimit{30};
constexpr std::chrono::seconds kPathsLimit{60};
constexpr double kMostClockSkewSeconds = 10;
// gloo's timeout is the longest by default, at 30 minutes. Ranks that lasted longer did connect.
constexpr double kLatestFailureSeconds = 35 * 60;
// Ranks that cannot connect fall silent once they have imported.
constexpr double kLongestStartSeconds = 300;

struct Introduction {
  NodeNetwork network;
  double round_began = 0;  // by this node's clock, in seconds since 1970
};
BOOST_DESCRIBE_STRUCT(Introduction, (), (network, round_began))

/// All nodes hear of the start within moments, so their times for it show their clocks.
std::vector<PathFinding> compare_clocks(std::vector<std::pair<double, std::string>> times) {
  if (times.size() < 2) return {};
  std::ranges::sort(times);
  const auto& usual = times[times.size() / 2];
  const bool early = usual.first - times.front().first >= times.back().first - usual.first;
  const auto& odd = early ? times.front() : times.back();
  const double skew = std::abs(odd.first - usual.first);
  if (skew < kMostClockSkewSeconds) return {};
  return {{{.id = cause_id::kNodesDiffer,
            .summary = printable(fmt::format("the clock of {} seems to be {:.0f} s {} that of {}",
                                             odd.second, skew, early ? "behind" : "ahead of",
                                             usual.second)),
            .fixes = {"run a time service such as chrony on every node; logs and file times "
                      "mislead until then"}}}};
}

}  // namespace

void NetworkSurvey::start(const Environment& environment, LibraryUse use) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  listener_ = listen_for_path_tests();
  paths_.clear();
  worker_.run(
      kOwnNameLimit,
      [listener = listener_.get(), environment, use] {
        return describe_network(listener, environment, use);
      },
      [this, now](const auto& network) {
        network_ = network.value_or(NodeNetwork{os::host_name()});
        session_.share(rdzv::Subject::nodes, encode_for_peer(Introduction{network_, now.count()}));
      });
}

bool NetworkSurvey::hear(const rdzv::Notice& notice) {
  using rdzv::Subject;
  if (const auto* gathered = std::get_if<rdzv::Gathered>(&notice)) {
    if (gathered->subject == Subject::nodes) assign_peers(*gathered);
    if (gathered->subject == Subject::paths) judge(*gathered);
    return gathered->subject == Subject::nodes || gathered->subject == Subject::paths;
  }
  const auto* published = std::get_if<rdzv::Published>(&notice);
  if (published == nullptr) return false;
  if (published->subject == Subject::nodes) try_peers(published->payload);
  if (published->subject != Subject::paths) return published->subject == Subject::nodes;
  listener_.reset();
  on_findings_(decode_from_peer<std::vector<PathFinding>>(published->payload)
                   .value_or(std::vector<PathFinding>()));
  return true;
}

void NetworkSurvey::assign_peers(const rdzv::Gathered& gathered) {
  std::vector<NodeNetwork> nodes;
  std::vector<std::pair<double, std::string>> times;
  for (const rdzv::NodePayload& node : gathered.payloads) {
    auto introduction = decode_from_peer<Introduction>(node.payload);
    if (introduction) times.emplace_back(introduction->round_began, node.host);
    nodes.push_back(std::move(introduction).value_or(Introduction{}).network);
  }
  clock_findings_ = compare_clocks(std::move(times));
  std::vector<std::string> answers;
  for (const std::vector<int>& ranks : choose_peers(nodes)) {
    std::vector<Peer> peers;
    for (const int rank : ranks) peers.push_back({rank, nodes[rank]});
    answers.push_back(encode_for_peer(peers));
  }
  session_.publish(rdzv::Subject::nodes, std::move(answers));
}

void NetworkSurvey::try_peers(const std::string& payload) {
  const auto report = [this](std::optional<std::vector<Path>> paths) {
    paths_ = std::move(paths).value_or(std::vector<Path>());
    session_.share(rdzv::Subject::paths, encode_for_peer(NodePaths{network_.host, paths_}));
  };
  const auto peers = decode_from_peer<std::vector<Peer>>(payload);
  if (!peers || peers->empty()) return report(std::nullopt);
  worker_.run(kPathsLimit, [peers] { return try_paths(*peers); }, report);
}

void NetworkSurvey::judge(const rdzv::Gathered& gathered) {
  std::vector<std::optional<NodePaths>> nodes;
  for (const auto& node : gathered.payloads)
    nodes.push_back(decode_from_peer<NodePaths>(node.payload));
  std::vector<PathFinding> findings = judge_paths(nodes);
  findings.insert(findings.end(), clock_findings_.begin(), clock_findings_.end());
  session_.publish(rdzv::Subject::paths, {encode_for_peer(findings)});
}

std::optional<Finding> in_hindsight(const PathFinding& found, const Evidence& evidence) {
  if (found.library.empty()) return found.finding;
  const bool of_gloo = found.library == "gloo";
  const bool has_trained = std::ranges::any_of(evidence.ranks, [](const RankOutcome& rank) {
    return rank.history && rank.history->is_under_way;
  });
  const auto came_true = [&](const RankOutcome& rank) {
    const std::string& said = rank.stderr_tail;
    if (rank.ended_at > kLatestFailureSeconds) return false;
    const bool is_mtu = found.finding.id == cause_id::kNetworkMtu;
    if (!is_mtu && has_trained) return false;
    if (evidence.silent_for) {
      const double last_progress = rank.ended_at.value_or(0) - *evidence.silent_for;
      return found.expected && (is_mtu || last_progress < kLongestStartSeconds);
    }
    if (!(of_gloo ? contains_any(said, {"gloo", "Gloo"}) : contains_any(said, {"nccl", "NCCL"})))
      return false;
    // Small packets get the ranks connected. Any other trouble shows while they connect.
    return is_mtu || contains_any(said, {", in init_process_group", ", in new_group",
                                         "connectFullMesh", "socketStartConnect",
                                         "socketPollConnect", "ncclSystemError", "SeqNum=1,"});
  };
  if (std::ranges::any_of(evidence.ranks, came_true)) return found.finding;
  if (!found.expected) return std::nullopt;
  Finding harmless = found.finding;
  harmless.severity = Severity::note;
  return harmless;
}

std::optional<Finding> find_own_store_port(const Evidence& evidence,
                                           const rdzv::Assignment& place) {
  if (!place.launcher_serves_store) return std::nullopt;
  for (const RankOutcome& rank : evidence.ranks) {
    if (rank.exit_code == 0 || !contains(rank.stderr_tail, "init_process_group")) continue;
    static const boost::regex kTarget(R"(while trying to connect to \([^,\s]{1,255}, (\d{1,5})\))");
    boost::smatch match;
    if (!boost::regex_search(rank.stderr_tail, match, kTarget) ||
        to_integer(match.str(1)) == place.master_port)
      continue;
    return Finding{
        .id = cause_id::kScriptPicksPort,
        .summary =
            fmt::format("the ranks looked for the store on port {}, but it is served on port {}",
                        match.str(1), place.master_port),
        .fixes = {fmt::format("remove the line of the script that sets MASTER_PORT or a tcp:// "
                              "address, or give --master-port {} and no --standalone",
                              match.str(1))}};
  }
  return std::nullopt;
}

}  // namespace ddprun
