#include "launcher/watch/watch_policy.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "supervisor/base/text.h"
#include "supervisor/diagnosis/blame/diagnosis.h"
#include "supervisor/diagnosis/model/cause_ids.h"
#include "supervisor/diagnosis/model/exchange.h"
#include "supervisor/diagnosis/report/standoff_wording.h"

namespace ddprun {
namespace {

constexpr double kAnswerPatienceSeconds = 30;
constexpr double kNearTimeout = 0.8;
constexpr double kLongestPaceInterval = 60;
constexpr double kJudgeSecondsPerRank = 0.02;  // of rest between samples, for the judge's own sake
constexpr size_t kClockReadings = 8;
constexpr size_t kStacksOfEachSort = 4;
constexpr size_t kMaxSlowRanksNamed = 4;
constexpr int kMaxRanksOnNode = 1 << 16;
constexpr double kNotableWait = 0.05;

std::vector<int> ranks_to_locate(const Standoff& standoff) {
  std::set<int> ranks;
  const auto& sides = standoff.sides;
  for (size_t i = 0; i < kStacksOfEachSort; ++i) {
    if (i < standoff.culprits.size()) ranks.insert(standoff.culprits[i]);
    if (i < sides.size()) ranks.insert({sides[i].ranks[0], sides[sides.size() - 1 - i].ranks[0]});
  }
  return {ranks.begin(), ranks.end()};
}

std::string what_the_machine_shows(const SlowRank& slow) {
  const PaceSample& sample = slow.sample;
  std::string text;
  const auto add = [&](const std::string& part) { text += (text.empty() ? "" : "; ") + part; };
  if (sample.gpu && slow.usual_gpu) {
    const GpuLoad& gpu = *sample.gpu;
    add(fmt::format("its GPU is {}% busy at {} MHz{}, and the others {}% at {} MHz",
                    gpu.busy_percent, gpu.megahertz,
                    gpu.slowdown.empty() ? "" : " (" + gpu.slowdown + ")",
                    slow.usual_gpu->busy_percent, slow.usual_gpu->megahertz));
  }
  if (sample.cpu_wait >= kNotableWait)
    add(fmt::format("it waits for a free CPU {:.0f}% of the time", 100 * *sample.cpu_wait));
  if (sample.io_wait >= kNotableWait)
    add(fmt::format("it waits for I/O about {:.0f}% of the time", 100 * *sample.io_wait));
  if (text.empty()) {
    add(sample.cpu_wait ? "it waits neither for a CPU nor for a disk"
                        : "the kernel does not show its waits for a CPU");
  }
  if (!sample.gpu) add("no GPU's load or clock could be seen");
  return text;
}

Finding slow_rank_finding(const SlowRank& slow) {
  const std::string who = fmt::format("rank {} on {}", slow.sample.rank, slow.sample.host);
  return {
      .id = cause_id::kSlowRank,
      .summary = slow.share ? fmt::format("{} keeps the others waiting for {:.0f}% of each step",
                                          who, 100 * *slow.share)
                            : who + " has a slow GPU; for how long the others wait cannot be seen",
      .evidence = {what_the_machine_shows(slow)},
      .fixes = {slow.share ? "compare its data, its extra work and its machine with the others'"
                           : "check that GPU's cooling and power: `nvidia-smi -q -d PERFORMANCE`"},
      .host = slow.sample.host,
      .rank = slow.sample.rank};
}

}  // namespace

WatchCall WatchPolicy::step(const Turn& turn) {
  now_ = turn.now;
  hear(turn);
  call_ = {.turn = ++turn_};
  double still_for = HUGE_VAL;
  for (const auto& [rank, node] : round_.nodes) {
    if (node.is_running) still_for = std::min(still_for, node.look.still_for);
  }
  if (still_for == HUGE_VAL) return call_;

  const double before = std::exchange(round_.still_for, still_for);
  if (still_for < before && round_.phase != Phase::moving) {
    if (round_.phase == Phase::announced) call_.stall_lasted = before;
    round_.phase = Phase::moving;
    round_.question.reset();
  }
  if (round_.question && !is_answered() && now_ < round_.asked_at + kAnswerPatienceSeconds) {
    call_.question = round_.question;  // again, in case a node has missed it
  } else if (const auto question = std::exchange(round_.question, std::nullopt)) {
    if (question->topic == WatchTopic::records) judge_records();
    if (question->topic == WatchTopic::stacks) announce_stall();
    if (question->topic == WatchTopic::pace) judge_pace();
  } else if ((round_.phase == Phase::moving && still_for >= spec_.patience) ||
             (round_.phase == Phase::holding && still_for >= round_.hold_until)) {
    round_.phase = Phase::reading;
    ask(WatchTopic::records);
  } else if (round_.phase == Phase::moving) {
    const double interval = std::min(spec_.patience, kLongestPaceInterval);
    if (!round_.next_pace) round_.next_pace = now_ + interval;
    if (now_ >= *round_.next_pace && still_for < interval) ask(WatchTopic::pace);
  }
  return call_;
}

void WatchPolicy::hear(const Turn& turn) {
  std::vector<std::pair<const rdzv::NodePayload*, NodeLook>> looks;
  for (const rdzv::NodePayload& each : turn.looks) {
    if (auto look = decode_look(each.payload)) looks.emplace_back(&each, std::move(*look));
  }
  if (std::ranges::none_of(looks, [](const auto& each) { return each.second.has_heard; }))
    round_ = {};
  for (auto& [from, look] : looks) {
    Node& node = round_.nodes[from->node_rank];
    // No two looks are alike, so one that comes again is a finished node's last.
    node.is_running = std::exchange(node.payload, from->payload) != from->payload;
    if (!node.is_running) continue;
    node.host = from->host;
    if (look.answer && round_.question && look.answer->number == round_.question->number)
      node.answer = std::move(look.answer);
    if (look.turn == turn_ && turn_ > 0 && turn.gathered_at >= turn.called_at) {
      const double error = (turn.gathered_at - turn.called_at) / 2;
      node.offsets.emplace_back(error, look.clock - turn.called_at - error);
      if (node.offsets.size() > kClockReadings) node.offsets.pop_front();
    }
    node.look = std::move(look);
  }
}

void WatchPolicy::ask(WatchTopic topic, std::vector<int> ranks) {
  for (auto& [rank, node] : round_.nodes) node.answer.reset();
  call_.question = round_.question = {++questions_, topic, std::move(ranks)};
  round_.asked_at = now_;
}

bool WatchPolicy::is_answered() const {
  return std::ranges::all_of(
      round_.nodes, [](const auto& each) { return each.second.answer || !each.second.is_running; });
}

void WatchPolicy::judge_records() {
  auto& records = round_.records;
  round_.standoff.reset();
  records.clear();
  for (auto& [rank, node] : round_.nodes) {
    if (node.answer && !node.answer->records.empty()) {
      std::ranges::move(node.answer->records, std::back_inserter(records));
      continue;
    }
    const int count = std::min(
        {node.look.rank_count, kMaxRanksOnNode, INT32_MAX - std::max(node.look.first_rank, 0)});
    for (int i = 0; i < count; ++i)
      records.push_back({.rank = node.look.first_rank + i, .has_left = !node.is_running});
  }
  std::vector<Party> parties;
  parties.reserve(records.size());
  for (const RankReply& each : records)
    parties.push_back({each.rank, each.record ? &*each.record : nullptr, false, each.has_left});
  round_.standoff = find_standoff(parties);
  if (!round_.standoff) {
    round_.phase = Phase::quiet;
    return;
  }

  const Standoff& standoff = *round_.standoff;
  const auto works = [&](const RankReply& each) {
    // With no culprit, an open call may be all that a healthy pause has left behind.
    const bool matters = standoff.shape == Standoff::Shape::all_issued ||
                         std::ranges::binary_search(standoff.culprits, each.rank);
    return each.is_working && matters;
  };
  const double near_timeout = kNearTimeout * standoff.sides.back().group->timeout_seconds;
  if (standoff.shape != Standoff::Shape::mismatch && round_.still_for < near_timeout &&
      std::ranges::any_of(records, works)) {
    round_.phase = Phase::holding;
    round_.hold_until = std::min(near_timeout, round_.still_for + spec_.patience / 2);
    return;
  }
  round_.phase = Phase::locating;
  ask(WatchTopic::stacks, ranks_to_locate(standoff));
}

void WatchPolicy::announce_stall() {
  Evidence evidence;
  for (const auto& [rank, node] : round_.nodes) {
    if (!node.answer || node.answer->stacks.empty()) continue;
    if (auto part = decode_evidence(node.answer->stacks))
      merge_evidence(evidence, std::move(*part));
  }
  for (RankOutcome& rank : evidence.ranks) {
    const auto reply = std::ranges::find(round_.records, rank.rank, &RankReply::rank);
    if (reply != round_.records.end()) rank.collectives = reply->record;
  }
  const Analysis analysis(evidence, catalogue_);
  const Standoff& standoff = *round_.standoff;
  const StandoffWords words = word_standoff(standoff, analysis.all());
  Finding finding{.id = cause_id::kStall,
                  .summary = fmt::format("no collective has moved for {:.0f} s: {}",
                                         round_.still_for, words.summary)};
  const Ranks culprits = analysis.select([&](const RankAnalysis& each) {
    return std::ranges::binary_search(standoff.culprits, each.outcome->rank.value_or(-1));
  });
  if (!standoff.culprits.empty()) finding.rank = standoff.culprits[0];
  if (!culprits.empty()) finding.host = culprits[0]->outcome->host;
  if (!culprits.empty() && culprits[0]->left_cleanly()) {
    finding.evidence.push_back(
        fmt::format("rank {} has exited with code 0", *culprits[0]->outcome->rank));
  } else {
    for (const StackGroup& group : group_ranks(culprits))
      finding.evidence.push_back(group.description);
  }
  finding.evidence.insert(finding.evidence.end(), words.evidence.begin(), words.evidence.end());
  if (!words.usual_reason.empty()) finding.fixes.push_back(words.usual_reason);
  finding.fixes.emplace_back(
      "nothing is stopped: `ddprun status --stacks` shows more, and --hang-timeout ends such a "
      "job");
  call_.findings.push_back(std::move(finding));
  round_.phase = Phase::announced;
}

void WatchPolicy::judge_pace() {
  std::vector<PaceSample> samples;
  double rest = std::min(spec_.patience, kLongestPaceInterval);
  for (auto& [rank, node] : round_.nodes) {
    if (!node.answer || node.offsets.empty()) continue;
    rest = std::max(rest, node.answer->rest_seconds);
    const auto [error, offset] = std::ranges::min(node.offsets);
    for (PaceSample& sample : node.answer->pace) {
      sample.host = node.host;
      sample.clock_offset = offset;
      sample.clock_error = error;
      samples.push_back(std::move(sample));
    }
  }
  round_.next_pace =
      round_.asked_at + std::max(rest, kJudgeSecondsPerRank * static_cast<double>(samples.size()));
  for (const SlowRank& slow : round_.pace.add(samples)) {
    if (call_.findings.size() < kMaxSlowRanksNamed)
      call_.findings.push_back(slow_rank_finding(slow));
  }
}

}  // namespace ddprun
