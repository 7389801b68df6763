// Verdicts for jobs in which the rank at fault says nothing.
#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "supervisor/base/text.h"
#include "supervisor/diagnosis/blame/inquiry.h"
#include "supervisor/diagnosis/blame/stacks.h"
#include "supervisor/diagnosis/model/signals.h"
#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

using StackGroups = std::vector<StackGroup>;

bool left_cleanly(const Witness& witness) {
  return witness.outcome->exit_code == 0 && !witness.outcome->stopped_by_launcher;
}

Witnesses witnesses_with_ranks(const Inquiry& inquiry, std::vector<int> ranks) {
  std::sort(ranks.begin(), ranks.end());
  return inquiry.select([&](const Witness& witness) {
    return witness.outcome->rank &&
           std::binary_search(ranks.begin(), ranks.end(), *witness.outcome->rank);
  });
}

/// The largest group and the smallest ones, since the odd ones out matter most.
void describe_groups(Verdict& verdict, const StackGroups& groups) {
  constexpr size_t kShownGroups = 5;
  const size_t hidden = groups.size() - std::min(groups.size(), kShownGroups);
  for (size_t i = 0; i < groups.size(); ++i) {
    if (i == 0 || i > hidden) verdict.evidence.push_back(groups[i].description);
  }
  if (hidden > 0)
    verdict.notes.push_back("other ranks stand in " + std::to_string(hidden) + " more places");
}

bool is_mismatch(const StackGroups& groups) {
  std::set<std::string_view> names;
  for (const StackGroup& group : groups) {
    if (group.collective.empty()) return false;
    // Stages of a pipeline rightly differ, and these two hide which collective they run.
    if (!group.collective.starts_with("send") && !group.collective.starts_with("recv") &&
        !scan::is_one_of(group.collective, {"backward", "DistributedDataParallel"})) {
      names.insert(group.collective);
    }
  }
  return names.size() > 1;
}

/// The ranks outside the largest group, if that holds more than half.
std::vector<int> minority_of(const StackGroups& groups) {
  std::vector<int> rest;
  for (size_t i = 1; i < groups.size(); ++i)
    rest.insert(rest.end(), groups[i].ranks.begin(), groups[i].ranks.end());
  return !groups.empty() && rest.size() < groups[0].ranks.size() ? rest : std::vector<int>();
}

struct Suspects {
  std::vector<int> ranks;
  const StackGroup* group = nullptr;  // set if they all stand in one place
  bool certain = false;
};

/// `victims` are known to be waiting, wherever they stand.
Suspects find_suspects(const StackGroups& groups, const std::vector<int>& victims) {
  const auto gather = [&](auto is_suspect) {
    Suspects suspects;
    for (const StackGroup& group : groups) {
      const size_t before = suspects.ranks.size();
      if (!is_suspect(group)) continue;
      std::set_difference(group.ranks.begin(), group.ranks.end(), victims.begin(), victims.end(),
                          std::back_inserter(suspects.ranks));
      if (suspects.ranks.size() > before) suspects.group = before == 0 ? &group : nullptr;
    }
    return suspects;
  };
  if (groups.size() < 2 && victims.empty()) return {};
  Suspects suspects = gather([](const StackGroup& group) { return group.stopped; });
  suspects.certain = true;
  if (!suspects.ranks.empty()) return suspects;

  const bool some_wait =
      !victims.empty() || std::any_of(groups.begin(), groups.end(), [](const StackGroup& group) {
        return !group.collective.empty();
      });
  // With NCCL a rank waits wherever it next reads from the GPU, so a crowd outside any
  // collective is waiting too.
  const bool has_crowd =
      !minority_of(groups).empty() && groups[0].collective.empty() && !groups[0].waits_for_loader;
  if (some_wait) {
    suspects = gather([&](const StackGroup& group) {
      return group.collective.empty() && !(has_crowd && &group == &groups[0]);
    });
    suspects.certain = suspects.group && !suspects.group->stack.empty() && !has_crowd;
    if (suspects.ranks.empty())
      suspects = gather([](const StackGroup& group) { return group.collective.empty(); });
    return suspects;
  }
  suspects = gather([](const StackGroup& group) { return group.waits_for_loader; });
  if (!suspects.ranks.empty() || !has_crowd) return suspects;
  return gather([&](const StackGroup& group) { return &group != &groups[0]; });
}

void accuse(Verdict& verdict, const Inquiry& inquiry, const Suspects& suspects) {
  const Witnesses accused = witnesses_with_ranks(inquiry, suspects.ranks);
  point_at(verdict, accused);
  verdict.confidence = suspects.certain ? Confidence::confirmed : Confidence::likely;
  verdict.exit_code = 1;
  const RankOutcome& first = *accused[0]->outcome;
  if (suspects.group && suspects.group->waits_for_loader) {
    for (std::string& line : describe_busy_workers(first))
      verdict.evidence.push_back(std::move(line));
  }
  if (suspects.group && suspects.group->stopped) {
    verdict.fixes.emplace_back(
        "find who stopped it: a debugger, Ctrl-Z or `kill -STOP`; `kill -CONT` lets such a rank go "
        "on");
  }
  for (const CrashRecord& crash : first.crashes) {
    if (crash.pid == first.pid || !is_crash_signal(crash.signal)) continue;
    verdict.notes.push_back("its child, pid " + std::to_string(crash.pid) + ", had died of " +
                            signal_name(crash.signal));
    break;
  }
  if (const std::string& line = accused[0]->testimony.last_line; !line.empty())
    verdict.notes.push_back("its last line: " + line);
}

Verdict mismatch_verdict(const Inquiry& inquiry, const StackGroups& groups) {
  Verdict verdict{.id = "collective-mismatch",
                  .confidence = Confidence::likely,
                  .host = inquiry.witnesses[0].outcome->host,
                  .summary = "the ranks wait in different collectives"};
  describe_groups(verdict, groups);
  point_at(verdict, witnesses_with_ranks(inquiry, minority_of(groups)));
  if (groups.size() == 2)
    verdict.summary = groups[1].description + ", while " + groups[0].description;
  return verdict;
}

Verdict early_exit_verdict(const Witnesses& leavers, const Witnesses& waiting) {
  Verdict verdict{
      .id = "early-exit",
      .confidence = Confidence::likely,
      .summary = name_ranks(leavers) + " exited with code 0 while other ranks were still working"};
  point_at(verdict, leavers);
  add_stack_groups(verdict, waiting);
  const Testimony& said = leavers[0]->testimony;
  if (!said.clues.empty() && said.clues.back().episode != 0 &&
      said.clues.back().progress_after == 0) {
    verdict.evidence.push_back("before leaving it logged: " + said.clues.back().quote);
  } else if (!said.last_line.empty()) {
    verdict.evidence.push_back("its last line: " + said.last_line);
  }
  return verdict;
}

/// "SeqNum=7, OpType=ALLREDUCE, NumelIn=4" as its number and a description.
std::optional<std::pair<int, std::string>> timed_out_call(std::string_view quote) {
  const std::optional<int> number = scan::number_after(quote, "SeqNum=");
  std::string call(scan::leading(scan::after(quote, "OpType="), scan::is_word));
  if (!number || scan::is_one_of(call, {"", "SEND", "RECV", "COALESCED"})) return std::nullopt;
  const std::optional<int> elements = scan::number_after(quote, "NumelIn=");
  if (!elements && !scan::contains(quote, "Timeout(ms)")) return std::nullopt;  // cut short
  if (elements && (call == "ALLREDUCE" || call == "BROADCAST"))
    call += " of " + std::to_string(*elements) + " elements";
  return std::pair(*number, call);
}

}  // namespace

void add_stack_groups(Verdict& verdict, const Witnesses& witnesses) {
  StackGroups groups = group_witnesses(witnesses);
  std::erase_if(groups,
                [](const StackGroup& group) { return group.stack.empty() && !group.stopped; });
  describe_groups(verdict, groups);
}

void compare_timed_out_calls(const Inquiry& inquiry, Verdict& verdict) {
  std::map<int, std::string> calls;
  for (const Witness& witness : inquiry.witnesses) {
    for (const Clue& clue : witness.testimony.clues) {
      const auto call = clue.force == Force::timed_out ? timed_out_call(clue.quote) : std::nullopt;
      if (!call) continue;
      const std::string& first = calls.insert(*call).first->second;
      if (first == call->second) continue;
      verdict.id = "collective-mismatch";
      verdict.confidence = Confidence::likely;
      verdict.summary = "the ranks timed out in different collectives";
      verdict.evidence.insert(verdict.evidence.begin(),
                              "collective number " + std::to_string(call->first) + " was " + first +
                                  " on one rank and " + call->second + " on another");
      return;
    }
  }
}

Verdict explain_victims(const Inquiry& inquiry, const Witness& first) {
  const Witnesses victims =
      inquiry.select([](const Witness& witness) { return witness.is_victim(); });
  const Witnesses present =
      inquiry.select([](const Witness& witness) { return !left_cleanly(witness); });
  // Once one rank has timed out and gone, the others lose it.
  const Witnesses timed_out = inquiry.select([](const Witness& witness) {
    return witness.failure && witness.failure->peer_error == PeerError::timed_out;
  });
  const Witness& speaker = timed_out.empty() ? first : *timed_out[0];
  const std::string complaint = name_ranks({&speaker}) + " said: " + speaker.failure->clue->quote;
  const StackGroups groups = group_witnesses(present);
  const Suspects suspects =
      timed_out.empty() ? Suspects() : find_suspects(groups, ranks_of(victims));

  if (const Witnesses leavers = inquiry.select(left_cleanly);
      !leavers.empty() && !suspects.certain) {
    Verdict verdict = early_exit_verdict(leavers, present);
    verdict.evidence.insert(verdict.evidence.begin(), complaint);
    if (speaker.failure->cause->id == "peer-lost" && leavers.size() <= present.size())
      verdict.confidence = Confidence::confirmed;
    return verdict;
  }
  Verdict verdict = blame(inquiry, speaker);
  if (timed_out.empty()) return verdict;

  verdict.evidence = {complaint};
  if (!suspects.ranks.empty()) {
    describe_groups(verdict, groups);
    accuse(verdict, inquiry, suspects);
    verdict.summary = name_ranks(witnesses_with_ranks(inquiry, suspects.ranks)) + " kept " +
                      format_ranks(ranks_of(timed_out)) + " waiting until the timeout";
  } else if (is_mismatch(groups)) {
    const int exit_code = verdict.exit_code;
    verdict = mismatch_verdict(inquiry, groups);
    verdict.evidence.push_back(complaint);
    verdict.exit_code = exit_code;
  } else {
    describe_groups(verdict, groups);
    verdict.notes.emplace_back("every rank was waiting, so none is to blame");
  }
  return verdict;
}

Verdict explain_hang(const Inquiry& inquiry) {
  const Witnesses present =
      inquiry.select([](const Witness& witness) { return !left_cleanly(witness); });
  const StackGroups groups = group_witnesses(present);
  const Suspects suspects = find_suspects(groups, {});
  const auto seconds = std::llround(std::clamp(*inquiry.evidence.silent_for, 0.0, 1e9));
  const std::string silence = "no rank made progress for " + std::to_string(seconds) + " s";
  const bool all_wait =
      !groups.empty() && std::all_of(groups.begin(), groups.end(), [](const StackGroup& group) {
        return !group.collective.empty();
      });

  if (const Witnesses leavers = inquiry.select(left_cleanly); all_wait && !leavers.empty()) {
    Verdict verdict = early_exit_verdict(leavers, present);
    verdict.evidence.push_back(silence);
    return verdict;
  }
  if (is_mismatch(groups)) {
    Verdict verdict = mismatch_verdict(inquiry, groups);
    verdict.evidence.push_back(silence);
    return verdict;
  }
  Verdict verdict{.id = "hang", .confidence = Confidence::likely, .summary = silence};
  if (!present.empty()) verdict.host = present[0]->outcome->host;
  describe_groups(verdict, groups);
  if (!suspects.ranks.empty()) {
    accuse(verdict, inquiry, suspects);
    verdict.summary +=
        "; " + (suspects.group ? suspects.group->description
                               : "the others wait for " + format_ranks(suspects.ranks));
  } else if (groups.size() == 1 && !groups[0].stack.empty()) {
    if (present.size() > 1)
      verdict.summary += "; all ranks stand in the same place, so none is to blame";
    if (groups[0].waits_for_loader) {
      for (std::string& line : describe_busy_workers(*present[0]->outcome)) {
        verdict.evidence.push_back(name_ranks({present[0]}) + ": " + line);
      }
    }
  } else {
    verdict.summary += ", and no rank stands out";
  }
  return verdict;
}

}  // namespace ddprun
