#include "launcher/commands/doctor_nodes.h"

#include <boost/algorithm/hex.hpp>
#include <boost/asio/io_context.hpp>

#include "launcher/job/network_survey.h"
#include "launcher/job/peer_codec.h"
#include "launcher/job/rendezvous_probes.h"
#include "launcher/job/rendezvous_words.h"
#include "launcher/preflight/checks/checks.h"
#include "launcher/preflight/network/node_pairs.h"
#include "launcher/preflight/network/traits.h"
#include "launcher/preflight/preflight.h"
#include "launcher/preflight/self_test/self_test.h"
#include "supervisor/os/child_task.h"

namespace ddprun {

using namespace preflight;
using rdzv::Subject;

namespace {

constexpr size_t kMostRows = 1024;
constexpr size_t kMostFindingsOfNodes = 64;
constexpr size_t kMostNodesThatAllPrint = 16;

/// For the pairs' test. Each node gets the one addressed to it.
struct Letter {
  int to = -1;
  std::string text;
};
BOOST_DESCRIBE_STRUCT(Letter, (), (to, text))

struct NodeAccount {
  NodeRow row;
  std::string traits;
  std::vector<Finding> findings;
  std::vector<PairResult> pairs;
};
BOOST_DESCRIBE_STRUCT(NodeAccount, (), (row, traits, findings, pairs))

std::vector<std::string> deliver_letters(const rdzv::Gathered& gathered) {
  std::vector<std::string> texts(gathered.payloads.size());
  for (const rdzv::NodePayload& node : gathered.payloads) {
    const Letter letter = decode_from_peer<Letter>(node.payload).value_or(Letter{});
    if (letter.to >= 0 && letter.to < std::ssize(texts)) texts[letter.to] = letter.text;
  }
  return texts;
}

/// Under srun all nodes print to one console, so there only node 0 gets the table.
std::vector<std::string> sum_up(const rdzv::Gathered& gathered, bool one_console) {
  NodesExamined all;
  std::vector<TraitGroup> traits;
  std::vector<std::string> hosts;
  std::vector<std::vector<PairResult>> pairs;
  for (const rdzv::NodePayload& node : gathered.payloads) {
    NodeAccount account = decode_from_peer<NodeAccount>(node.payload).value_or(NodeAccount{});
    account.row.host = hosts.emplace_back(node.host);
    if (all.rows.size() < kMostRows) all.rows.push_back(account.row);
    traits.push_back({account.traits, {node.host}, 1});
    pairs.push_back(account.pairs);
    for (Finding& finding : account.findings) {
      finding.summary = fmt::format("on {}, {}", printable(node.host), finding.summary);
      finding.host = node.host;
      all.findings.push_back(finding);
    }
  }
  std::ranges::copy(compare_traits(traits), std::back_inserter(all.findings));
  if (std::ranges::any_of(pairs, [](const auto& each) { return !each.empty(); })) {
    all.findings.insert(all.findings.begin(), judge_pairs(hosts, pairs));
  }
  std::ranges::stable_sort(all.findings, std::greater(), &Finding::severity);
  all.findings.resize(std::min(all.findings.size(), kMostFindingsOfNodes));
  const std::string whole = encode_for_peer(all);
  if (!one_console && hosts.size() <= kMostNodesThatAllPrint) return {whole};
  std::vector<std::string> answers(hosts.size(),
                                   encode_for_peer(NodesExamined{{}, all.findings, one_console}));
  answers[0] = whole;
  return answers;
}

/// Each step runs the loop until its answer has come, or the meeting is over.
class Meeting {
 public:
  Meeting(const rdzv::Config& config, const HostFacts& host, const JobShape& job)
      : host_(host),
        job_(job),
        one_console_(!config.scheduler_step.empty()),
        session_(loop_.io(), config, std::bind_front(&Meeting::hear, this),
                 make_rendezvous_probes(config, job.environment)),
        survey_(loop_, session_, [this](auto findings) { network_ = std::move(findings); }) {}

  NodesExamined run(std::vector<Finding> own) {
    session_.join("");
    NodesExamined all{.findings = own};
    if (await([&] { return place_.has_value(); })) {
      survey_.start(job_.environment, libraries_of(host_, job_));
      await([&] { return network_.has_value(); });
      NodeAccount account{.traits = describe_traits(host_, job_), .findings = std::move(own)};
      if (job_.nccl_self_test) account.pairs = test_pairs();
      account.row = describe_row(account);
      all = decode_from_peer<NodesExamined>(exchange(Subject::accounts, encode_for_peer(account)))
                .value_or(all);
      session_.finish({.succeeded = true});
      await([] { return false; });
    }
    for (PathFinding& found : network_.value_or(std::vector<PathFinding>())) {
      if (!found.expected) found.finding.severity = Severity::note;
      all.findings.push_back(found.finding);
    }
    if (trouble_) all.findings.push_back(*trouble_);
    bool closed = false;
    session_.close([&] { closed = true; });
    while (!closed) loop_.io().run_one();
    return all;
  }

 private:
  bool await(const std::function<bool()>& condition) {
    while (!over_ && !condition()) loop_.io().run_one();
    return !over_;
  }

  void hear(const rdzv::Notice& notice) {
    if (survey_.hear(notice)) return;
    if (const auto* started = std::get_if<rdzv::Started>(&notice)) place_ = started->assignment;
    if (const auto* say = std::get_if<rdzv::Say>(&notice)) say_on_stderr(printable(describe(*say)));
    if (const auto* published = std::get_if<rdzv::Published>(&notice)) answer_ = published->payload;
    if (const auto* gathered = std::get_if<rdzv::Gathered>(&notice)) {
      session_.publish(gathered->subject, gathered->subject == Subject::pairs
                                              ? deliver_letters(*gathered)
                                              : sum_up(*gathered, one_console_));
    }
    if (std::holds_alternative<rdzv::Judge>(notice)) session_.decide("", false);
    if (const auto* failed = std::get_if<rdzv::Failed>(&notice))
      trouble_ = finding_from(failed->problem);
    if (std::holds_alternative<rdzv::Stop>(notice)) {
      trouble_ =
          Finding{cause_id::kNodeLost, Severity::error, "a node left before the checks were done"};
    }
    over_ = over_ || trouble_ || std::holds_alternative<rdzv::Decided>(notice);
  }

  std::string exchange(Subject subject, std::string payload) {
    answer_.reset();
    session_.share(subject, std::move(payload));
    await([&] { return answer_.has_value(); });
    return answer_.value_or("");
  }

  /// Every node makes the same exchanges in each round, whether or not it has a partner.
  std::vector<PairResult> test_pairs() {
    std::vector<PairResult> results;
    const bool able = why_self_test_cannot_run(host_).empty();
    for (int round = 0; round < count_pair_rounds(place_->node_count) && !over_; ++round) {
      const int partner =
          partner_in_round(place_->node_rank, place_->node_count, round).value_or(-1);
      const auto tell_partner = [&](const std::string& text) {
        return exchange(Subject::pairs, encode_for_peer(Letter{partner, text}));
      };
      const bool both_able = !tell_partner(able ? "able" : "").empty() && able;
      const bool leads = both_able && place_->node_rank < partner;
      if (leads) start_trial(0, "");
      await([&] { return !leads || !unique_id_.empty() || trial_result_; });
      const std::string partners_id = tell_partner(std::exchange(unique_id_, ""));
      if (!leads && partners_id.empty()) continue;
      if (!leads) start_trial(1, partners_id);
      if (!await([&] { return trial_result_.has_value(); })) break;
      results.push_back(*std::exchange(trial_result_, std::nullopt));
      results.back().partner = partner;
    }
    return results;
  }

  /// In a child, so that the loop goes on answering the other nodes. The id travels in hexadecimal.
  void start_trial(int rank, const std::string& unique_id) {
    const auto patience = pair_trial_patience(host_, job_);
    const auto work = [&](const os::ChildTask::Say& say) {
      const Trial trial{
          .ordinals = {job_.first_local_rank},
          .remote = {{rank, boost::algorithm::unhex(unique_id),
                      [&](const std::string& id) { say(boost::algorithm::hex(id)); }}}};
      const TrialResult result = run_trials({trial}, host_.nccl.path, patience).front();
      return codec::pack(PairResult{0, result.failure, result.bytes_per_second});
    };
    trial_.emplace(
        loop_, reaper_, 2 * patience, work, [this](const std::string& id) { unique_id_ = id; },
        [this](const std::optional<std::string>& packed) {
          trial_result_ = codec::unpack<PairResult>(packed.value_or(""))
                              .value_or(PairResult{.failure = "the test's process gave no result"});
        });
  }

  NodeRow describe_row(const NodeAccount& account) const {
    const auto trait = [&](const char* name) {
      return std::string(find_trait(account.traits, name));
    };
    NodeRow row{.torch = trait("torch"),
                .driver = trait("driver"),
                .nccl = trait("NCCL"),
                .infiniband = trait("InfiniBand ports"),
                .locked_memory = trait("the locked-memory limit")};
    if (host_.visible.count > 0)
      row.gpus = fmt::format("{} {}", *host_.visible.count, trait("GPU model"));
    for (const Offer& offer : survey_.own_network().offers) {
      std::string& cell = offer.library == "gloo" ? row.gloo_address : row.nccl_address;
      if (cell.empty()) cell = offer.interface.name + " " + offer.interface.address;
    }
    std::vector<std::string> paths;
    for (const Path& path : survey_.own_paths()) {
      std::string word = path.trouble == PathTrouble::none
                             ? "ok"
                             : boost::describe::enum_to_string(path.trouble, "");
      std::ranges::replace(word, '_', ' ');
      word = path.peer_host + " " + word;
      if (std::ranges::count(paths, word) == 0) paths.push_back(word);
    }
    row.paths = join(paths, ", ");
    std::vector<std::string> rates;
    for (const PairResult& pair : account.pairs) {
      rates.push_back(pair.failure.empty() ? fmt::format("{:.1f} GB/s", pair.bytes_per_second / 1e9)
                                           : "failed");
    }
    row.all_reduce = join(rates, ", ");
    return row;
  }

  const HostFacts& host_;
  const JobShape& job_;
  bool one_console_;
  os::EventLoop loop_;
  // The loop would otherwise stop while only a worker's thread is busy.
  boost::asio::executor_work_guard<boost::asio::io_context::executor_type> busy_{
      loop_.io().get_executor()};
  os::Reaper reaper_;
  rdzv::Session session_;
  NetworkSurvey survey_;
  std::optional<rdzv::Assignment> place_;
  std::optional<std::vector<PathFinding>> network_;
  std::optional<std::string> answer_;
  std::optional<os::ChildTask> trial_;
  std::string unique_id_;
  std::optional<PairResult> trial_result_;
  std::optional<Finding> trouble_;
  bool over_ = false;
};

}  // namespace

NodesExamined examine_nodes(rdzv::Config config, const HostFacts& host, const JobShape& job,
                            std::vector<Finding> own) {
  // A job that is gathering at the same endpoint must not take a doctor for one of its nodes.
  config.run_id = config.run_id.substr(0, rdzv::kMaxNameBytes - 16) + " (doctor)";
  config.share_store = false;
  config.max_restarts = 0;
  return Meeting(config, host, job).run(std::move(own));
}

std::string nodes_as_table(const std::vector<NodeRow>& rows) {
  constexpr std::pair<const char*, std::string NodeRow::*> kColumns[] = {
      {"NODE", &NodeRow::host},
      {"TORCH", &NodeRow::torch},
      {"DRIVER", &NodeRow::driver},
      {"NCCL", &NodeRow::nccl},
      {"GPUS", &NodeRow::gpus},
      {"INFINIBAND", &NodeRow::infiniband},
      {"MEMLOCK", &NodeRow::locked_memory},
      {"GLOO AT", &NodeRow::gloo_address},
      {"NCCL AT", &NodeRow::nccl_address},
      {"PATHS", &NodeRow::paths},
      {"ALL-REDUCE", &NodeRow::all_reduce}};
  std::vector<std::string> lines(rows.size() + 1);
  for (const auto& [heading, member] : kColumns) {
    if (std::ranges::all_of(rows, &std::string::empty, member)) continue;
    std::vector<std::string> cells = {heading};
    for (const NodeRow& row : rows)
      cells.push_back((row.*member).empty() ? "-" : printable(row.*member, 80));
    const size_t width = std::ranges::max(cells, {}, &std::string::size).size() + 2;
    for (size_t i = 0; i < cells.size(); ++i) lines[i] += fmt::format("{:<{}}", cells[i], width);
  }
  std::string table;
  for (const std::string& line : lines) table += fmt::format("{}\n", trim(line));
  return table;
}

}  // namespace ddprun
