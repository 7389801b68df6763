#include "launcher/preflight/network/node_pairs.h"

#include <map>

#include "launcher/preflight/checks/checks.h"

namespace ddprun::preflight {
namespace {

constexpr double kSlowShare = 0.5;  // of the fastest pair's rate
constexpr size_t kMostPairsNamed = 8;

using Pair = std::pair<int, int>;

/// Those that were in a bad pair and in no good one. A node that was bad with two partners accounts
/// for both of them.
std::vector<int> single_out(const std::vector<Pair>& bad, const std::map<Pair, PairResult>& all) {
  std::map<int, int> bad_count;
  std::map<int, int> good_count;
  for (const auto& [pair, result] : all) {
    auto& count = std::ranges::count(bad, pair) > 0 ? bad_count : good_count;
    ++count[pair.first];
    ++count[pair.second];
  }
  std::vector<int> nodes;
  for (const auto& [one, other] : bad) {
    for (const auto& [node, partner] : {Pair(one, other), Pair(other, one)}) {
      const bool partner_is_better =
          good_count[partner] > 0 || bad_count[partner] < bad_count[node];
      if (good_count[node] == 0 && partner_is_better && std::ranges::count(nodes, node) == 0)
        nodes.push_back(node);
    }
  }
  return nodes;
}

}  // namespace

std::optional<int> partner_in_round(int node, int nodes, int round) {
  const int partner = node % 2 == round % 2 ? node + 1 : node - 1;
  if (partner >= 0 && partner < nodes) return partner;
  return nodes % 2 == 0 ? std::optional((partner + nodes) % nodes) : std::nullopt;
}

Finding judge_pairs(const std::vector<std::string>& hosts,
                    const std::vector<std::vector<PairResult>>& results) {
  std::map<Pair, PairResult> pairs;
  for (int node = 0; node < std::ssize(results); ++node) {
    for (const PairResult& side : results[node]) {
      if (side.partner < 0 || side.partner >= std::ssize(hosts)) continue;
      PairResult& pair =
          pairs
              .try_emplace(std::minmax(node, side.partner), side.partner, "", side.bytes_per_second)
              .first->second;
      pair.bytes_per_second = std::min(pair.bytes_per_second, side.bytes_per_second);
      // The side that only hung says less than the one that it waited for.
      if (!side.failure.empty() && (pair.failure.empty() || contains(pair.failure, "it hung"))) {
        pair.failure = fmt::format("on {}, {}", hosts[node], side.failure);
      }
    }
  }
  double fastest = 0;
  std::vector<Pair> failed;
  for (const auto& [pair, result] : pairs) {
    if (!result.failure.empty()) failed.push_back(pair);
    fastest = std::max(fastest, result.bytes_per_second);
  }
  std::vector<Pair> bad = failed;
  for (const auto& [pair, result] : pairs) {
    if (failed.empty() && result.bytes_per_second < kSlowShare * fastest) bad.push_back(pair);
  }
  Finding finding{
      cause_id::kNcclSelfTest, Severity::note,
      fmt::format("an all-reduce gave the right sums in {} of nodes, at up to {:.1f} GB/s",
                  counted(pairs.size(), "pair"), fastest / 1e9)};
  if (bad.empty()) return finding;

  std::vector<std::string> culprits;
  for (const int node : single_out(bad, pairs)) culprits.push_back(hosts[node]);
  finding.severity = failed.empty() ? Severity::warning : Severity::error;
  finding.summary = printable(fmt::format(
      "an all-reduce between nodes {} {}", failed.empty() ? "is slow" : "fails",
      culprits.empty() ? fmt::format("in {} of {}", bad.size(), counted(pairs.size(), "pair"))
                       : "in every pair with " + join(culprits, ", ")));
  if (culprits.size() == 1) finding.host = culprits[0];
  for (size_t i = 0; i < std::min(bad.size(), kMostPairsNamed); ++i) {
    const PairResult& result = pairs[bad[i]];
    finding.evidence.push_back(printable(
        fmt::format("{} with {}: {}", hosts[bad[i].first], hosts[bad[i].second],
                    failed.empty() ? fmt::format("{:.1f} GB/s, against {:.1f} for the fastest pair",
                                                 result.bytes_per_second / 1e9, fastest / 1e9)
                                   : result.failure)));
  }
  if (!culprits.empty())
    finding.fixes = {printable("leave out " + join(culprits, ", ") +
                               ", and have its network card and cable checked")};
  finding.fixes.emplace_back(
      "for NCCL's own account, set NCCL_DEBUG=INFO and NCCL_DEBUG_FILE=nccl.%h.%p.log");
  return finding;
}

}  // namespace ddprun::preflight
