#include "supervisor/diagnosis/report/wording.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "supervisor/base/text.h"
#include "supervisor/diagnosis/model/exit_status.h"
#include "supervisor/diagnosis/report/farewell_wording.h"
#include "supervisor/diagnosis/report/history_wording.h"
#include "supervisor/diagnosis/report/report.h"
#include "supervisor/diagnosis/report/standoff_wording.h"
#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

constexpr size_t kQuotedBytes = 200;  // in a summary

/// "train.py:88 in step: loss.backward()".
std::string place_of(const Raised& raised) {
  return format_frame(*raised.frame) + (raised.source.empty() ? "" : ": " + raised.source);
}

std::string describe(const Raised& raised) {
  constexpr size_t kMessageBytes = 400;
  std::string message = raised.message;
  std::ranges::replace(message, '\n', ' ');
  return printable(message, kMessageBytes) +
         (raised.frame ? " (at " + format_frame(*raised.frame) + ")" : "");
}

bool is_workers(const Clue& clue) { return clue.traceback && clue.traceback->in_worker; }

/// "rank 1 on gpu-07", "ranks 0-7", "local rank 2" or "a rank".
std::string name_ranks(const Ranks& ranks) {
  if (ranks.empty()) return "a rank";
  std::string host = ranks[0]->outcome->host;
  std::vector<int> local_ranks;
  for (const RankAnalysis* each : ranks) {
    if (each->outcome->host != host) host.clear();
    if (each->outcome->local_rank) local_ranks.push_back(*each->outcome->local_rank);
  }
  const std::string where = host.empty() ? "" : " on " + host;
  if (const std::vector<int> numbers = numbers_of(ranks); !numbers.empty())
    return format_ranks(numbers) + where;
  return (local_ranks.empty() ? "a rank" : "local " + format_ranks(local_ranks)) + where;
}

void make_printable(Verdict& verdict) {
  verdict.host = printable(verdict.host);
  verdict.summary = printable(verdict.summary, kMaxSummaryBytes);
  for (auto* lines : {&verdict.evidence, &verdict.ruled_out, &verdict.notes, &verdict.fixes,
                      &verdict.traceback}) {
    for (std::string& line : *lines) line = printable(line, kMaxLineBytes);
  }
}

class Writer {
 public:
  Writer(const Analysis& analysis, const Diagnosis& diagnosis)
      : analysis_(analysis), diagnosis_(diagnosis) {}

  Verdict write() && {
    std::visit([this](const auto& grounds) { add(grounds); }, diagnosis_.grounds);
    for (const Sign& sign : diagnosis_.signs) add_sign(sign);
    if (analysis_.evidence.saved_log) add_other_runs(*analysis_.evidence.saved_log);
    if (diagnosis_.cause) verdict_.id = diagnosis_.cause->id;
    if (diagnosis_.cause)
      verdict_.fault = fault_of(*diagnosis_.cause, diagnosis_.confidence, diagnosis_.detail);
    if (diagnosis_.detail) verdict_.detail = diagnosis_.detail->name;
    verdict_.confidence = diagnosis_.confidence;
    verdict_.rank = diagnosis_.rank;
    verdict_.ranks = diagnosis_.ranks;
    verdict_.host = diagnosis_.host;
    verdict_.exit_code = diagnosis_.exit_code;
    verdict_.interrupted = diagnosis_.interrupted;
    if (verdict_.id == cause_id::kGpuCountMismatch) add_gpus_seen();
    add_changed_variables();
    const bool advice_fits = add_history(analysis_, diagnosis_, verdict_);
    add_pointers();
    if (diagnosis_.cause && advice_fits) add_advice(*diagnosis_.cause);
    make_printable(verdict_);
    return std::move(verdict_);
  }

 private:
  void add(const Finding* finding) { verdict_ = verdict_from(*finding, analysis_.catalogue); }

  void add(const Unfinished& unfinished) {
    const bool unkillable = diagnosis_.cause->id == cause_id::kUnkillableRank;
    verdict_.summary =
        name_ranks(unfinished.ranks) +
        (unkillable ? " outlived SIGKILL" : " did not finish, and no failure was seen");
  }

  void add(const Stopped& stopped) {
    if (stopped.node) add_stop_signal(stopped);
    if (stopped.farewell) word_farewell(*stopped.farewell, diagnosis_, verdict_);
  }

  void add_stop_signal(const Stopped& stopped) {
    const Interruption& stop = *stopped.node->interruption;
    const std::string signal = signal_name(stop.signal);
    if (diagnosis_.cause->id == stop.cause_id) {
      verdict_.summary = fmt::format("the job {}", diagnosis_.cause->headline);
    } else if (stop.signal == SIGHUP) {
      verdict_.summary = "the job was ended by SIGHUP, the signal that a closing terminal sends";
    } else if (diagnosis_.cause->id == cause_id::kInterrupted) {
      verdict_.summary = "the job was interrupted by " +
                         (stop.from_terminal && stop.signal == SIGINT ? "Ctrl-C" : signal);
    } else {
      verdict_.summary = "the job was told to stop with " + signal;
    }
    const std::string source = stop.from_terminal ? " from its terminal"
                               : stop.sender      ? " from " + describe_sender(*stop.sender)
                                                  : "";
    verdict_.evidence = stop.evidence;
    lead_with(fmt::format("the launcher on {} got {}{}", stopped.node->host, signal, source));
    add_known_stacks(analysis_.all());
  }

  void add(const RankFailed& failed) {
    const RankAnalysis& root = *failed.root;
    const Failure& failure = *root.failure;
    verdict_ = word_failure(root, analysis_.catalogue);
    if (const Detail* detail = diagnosis_.detail; detail && !detail->headline.empty()) {
      verdict_.summary = detail->headline;
      if (failure.cause->id == cause_id::kNonzeroExit)
        verdict_.summary += ": " + printable(diagnosis_.clue->quote, kQuotedBytes);
    }
    const char* child = failure.child == Child::loader_worker ? "a DataLoader worker of "
                        : failure.child == Child::process     ? "a child process of "
                                                              : "";
    const std::string subject = failed.whole_job       ? "the job"
                                : failed.named.empty() ? name_ranks(failed.blamed)
                                                       : format_ranks(failed.named);
    verdict_.summary = failed.late.empty() ? child + subject + " " + verdict_.summary
                                           : format_ranks(failed.late) +
                                                 " did not reach a monitored barrier in time";
    if (failed.silent)
      verdict_.summary =
          fmt::format("rank {} is the only one that did not time out, so the others waited for it",
                      *failed.silent);
    if (failed.is_guessed) {
      add_line(verdict_.notes,
               "these are the ranks that the launcher lists as failed; the log does not say which "
               "printed this");
    }
    add_final_lines(root);
    add_other_ranks(failed);
    if (failed.lost_node) verdict_.notes.push_back(failed.lost_node->summary);

    const auto& log = analysis_.evidence.saved_log;
    if (!log) return;
    if (diagnosis_.rank && log->counts_per_node && root.is_anonymous())
      add_line(verdict_.notes, "on several nodes, that number may be the local rank");
    if (failure.cause->id == cause_id::kInterrupted) add_known_stacks(analysis_.all());
    if (failure.cause->id == cause_id::kCollectiveTimeout && !failed.silent)
      add_line(verdict_.notes,
               "the ranks that report a timeout were waiting; look at one that does not");
  }

  void add_final_lines(const RankAnalysis& root) {
    const Failure& failure = *root.failure;
    const OutputClues& output = root.output;
    const bool crashed = is_crash_signal(failure.signal) || failure.cause->id == cause_id::kAbort;
    if (crashed && failure.signal != SIGBUS && !output.native_message.empty() &&
        (!failure.clue || failure.clue->quote != output.native_message)) {
      lead_with(output.native_message);
    }
    if (const PythonFrame* frame = user_frame(output.stack);
        crashed && output.stack_is_dump && frame) {
      add_line(verdict_.evidence, "at {}", format_frame(*frame));
    } else if (failure.clue && failure.clue->frame &&
               // That traceback is the parent's, waiting in mp.spawn.
               !contains(failure.clue->quote, "terminated with signal")) {
      add_line(verdict_.evidence, "at {}",
               place_of(failure.clue->traceback->exceptions[failure.clue->link]));
    }
    if (failure.clue) add_surroundings(*failure.clue, output);
    if (analysis_.evidence.saved_log) return;
    add_earlier_worker_error(root);
    if (failure.cause->id != cause_id::kNonzeroExit) return;
    for (const std::string& line : output.lines_before_last)
      add_line(verdict_.evidence, "near its end: {}", line);
    if (!output.last_line.empty()) {
      add_line(verdict_.evidence, "its last line: {}", output.last_line);
    } else if (!failure.hint) {
      add_line(verdict_.evidence, "it ended without an uncaught exception or a message");
    }
    // That is how sys.exit("why") ends.
    if (failure.exit_code == 1 && !failure.hint && !output.last_line.empty())
      verdict_.summary += " after printing: " + printable(output.last_line, kQuotedBytes);
    if (!failure.hint && !output.clues.empty() &&
        output.clues.back().handling != Handling::handled && !is_workers(output.clues.back()))
      add_line(verdict_.notes, "earlier it printed: {}", output.clues.back().quote);
  }

  /// The rest of its chain or group, and what NCCL had to say.
  void add_surroundings(const Clue& clue, const OutputClues& output) {
    if (scan::mentions_any(clue.message(), {"nccl"}) && !output.nccl_warning.empty() &&
        !contains(clue.message(), trim(scan::after(output.nccl_warning, "WARN"))))
      verdict_.evidence.push_back(output.nccl_warning);
    if (!clue.traceback) return;
    verdict_.traceback = clue.traceback->lines;
    const std::vector<Raised>& all = clue.traceback->exceptions;
    for (size_t i = 0; i < all.size(); ++i) {
      const bool is_telling = kind_of_exception(all[i].message) != ExceptionKind::wrapper &&
                              !contains(all[i].message, " in DataLoader worker process") &&
                              all[i].message != all[clue.link].message;
      if (!is_telling || !(clue.traceback->is_group || i == 0 || i + 1 == all.size())) continue;
      add_line(verdict_.evidence, "{}: {}",
               clue.traceback->is_group ? "in the same group"
               : i < clue.link          ? "raised before it"
                                        : "raised after it",
               describe(all[i]));
    }
  }

  void add_earlier_worker_error(const RankAnalysis& root) {
    const auto& own = root.failure->clue;
    for (const Clue& clue : root.output.clues | std::views::reverse) {
      if (!is_workers(clue) || (own && own->traceback == clue.traceback)) continue;
      return add_line(verdict_.evidence, "earlier, a thread or worker of it raised {}",
                      describe(clue.traceback->exceptions[clue.link]));
    }
  }

  void add_other_ranks(const RankFailed& failed) {
    const auto is_other = [&](const RankAnalysis& each) {
      return &each != failed.root && !each.is_anonymous() &&
             !std::ranges::binary_search(failed.blamed, &each);
    };
    const Ranks victims = analysis_.select(
        [&](const RankAnalysis& each) { return each.is_victim() && is_other(each); });
    if (!victims.empty() && failed.root->is_culprit())
      add_line(verdict_.notes, "{} failed only as a result, having lost or waited for a peer",
               name_ranks(victims));
    const Ranks others = analysis_.select([&](const RankAnalysis& each) {
      return each.is_culprit() && is_other(each) && is_as_good_as_status(each.failure->precedence);
    });
    if (others.empty()) return;
    add_line(verdict_.notes, "{} failed in another way{} {}", name_ranks(others),
             others.size() > 1 ? "; the first" : ": it",
             word_failure(*others[0], analysis_.catalogue).summary);
  }

  void add(const Stall& stall) {
    const auto seconds =
        std::llround(std::clamp(analysis_.evidence.silent_for.value_or(0), 0.0, 1e9));
    const RankAnalysis* waiter = stall.waiter ? stall.waiter->root : nullptr;
    const std::string symptom =
        waiter ? name_ranks({waiter}) + " said: " + waiter->failure->clue->quote
               : fmt::format("no rank made progress for {} s", seconds);
    if (stall.shape == Stall::Shape::early_exit) {
      add_early_exit(stall);
      return waiter ? lead_with(symptom) : verdict_.evidence.push_back(symptom);
    }
    if (stall.shape == Stall::Shape::as_recorded) return add_as_recorded(stall, symptom);
    if (stall.shape == Stall::Shape::mismatch) {
      add_missing_records(stall);
      verdict_.summary = stall.groups.size() == 2 ? stall.groups[1].description + ", while " +
                                                        stall.groups[0].description
                                                  : "the ranks wait in different collectives";
      add_stacks(stall.groups);
      return verdict_.evidence.push_back(symptom);
    }
    if (waiter) {
      add(*stall.waiter);
      verdict_.evidence = {symptom};
    }
    if (stall.standoff) {
      const std::string finding = add_standoff(*stall.standoff);
      verdict_.evidence.insert(verdict_.evidence.begin() + (waiter ? 1 : 0), finding);
    } else {
      add_missing_records(stall);
    }
    add_stacks(stall.groups);
    if (stall.shape == Stall::Shape::straggler) add_straggler(stall);
    if (!waiter) {
      verdict_.summary = symptom + hang_finding(stall);
    } else if (stall.shape == Stall::Shape::straggler) {
      verdict_.summary =
          fmt::format("{} kept {} waiting until the timeout", name_ranks(stall.suspects),
                      format_ranks(numbers_of(analysis_.select(&RankAnalysis::timed_out))));
    } else {
      add_line(verdict_.notes, "every rank was waiting, so none is to blame");
    }
  }

  /// Returns its summary.
  std::string add_standoff(const Standoff& standoff) {
    StandoffWords words = word_standoff(standoff, analysis_.all());
    std::ranges::move(words.evidence, std::back_inserter(verdict_.evidence));
    if (!words.usual_reason.empty()) verdict_.fixes.push_back(words.usual_reason);
    return words.summary;
  }

  void add_as_recorded(const Stall& stall, const std::string& symptom) {
    verdict_.summary = add_standoff(*stall.standoff);
    if (!analysis_.evidence.saved_log) verdict_.evidence.push_back(symptom);
  }

  void add_missing_records(const Stall& stall) {
    if (std::string note = describe_missing_records(stall.present); !note.empty())
      verdict_.notes.push_back(std::move(note));
  }

  /// Those of a blamed rank, or of any where none is blamed.
  void add_changed_variables() {
    const auto rank = std::ranges::find_if(analysis_.ranks, [&](const RankAnalysis& each) {
      return !each.outcome->changed_variables.empty() &&
             (!diagnosis_.rank || std::ranges::binary_search(diagnosis_.ranks, each.outcome->rank));
    });
    if (rank == analysis_.ranks.end() || diagnosis_.interrupted) return;
    std::ranges::move(describe_changed_variables(*rank->outcome),
                      std::back_inserter(verdict_.evidence));
  }

  /// The end of a hang's summary.
  std::string hang_finding(const Stall& stall) {
    if (stall.suspects_group) return "; " + stall.suspects_group->description;
    if (!stall.suspects.empty())
      return "; the others wait for " + format_ranks(numbers_of(stall.suspects));
    if (stall.groups.size() != 1 || stall.groups[0].stack.empty())
      return ", and no rank stands out";
    if (stall.groups[0].waits_for_loader) {
      for (const std::string& line : describe_busy_workers(*stall.present[0]->outcome))
        add_line(verdict_.evidence, "{}: {}", name_ranks({stall.present[0]}), line);
    }
    return stall.present.size() > 1 ? "; all ranks stand in the same place, so none is to blame"
                                    : "";
  }

  void add_early_exit(const Stall& stall) {
    verdict_.summary =
        name_ranks(stall.suspects) + " exited with code 0 while other ranks were still working";
    add_known_stacks(stall.present);
    const OutputClues& output = stall.suspects[0]->output;
    if (!output.clues.empty() && output.clues.back().chain != 0 &&
        output.clues.back().progress_after == 0) {
      add_line(verdict_.evidence, "before leaving it logged: {}", output.clues.back().quote);
    } else if (!output.last_line.empty()) {
      add_line(verdict_.evidence, "its last line: {}", output.last_line);
    }
  }

  void add_straggler(const Stall& stall) {
    const RankOutcome& first = *stall.suspects[0]->outcome;
    if (stall.suspects_group && stall.suspects_group->waits_for_loader)
      std::ranges::move(describe_busy_workers(first), std::back_inserter(verdict_.evidence));
    if (stall.suspects_group && stall.suspects_group->stopped) {
      add_line(verdict_.fixes,
               "find who stopped it: a debugger, Ctrl-Z or `kill -STOP`; `kill -CONT` lets such a "
               "rank go on");
    }
    for (const CrashRecord& crash : first.crashes) {
      if (crash.pid == first.pid || !is_crash_signal(crash.signal)) continue;
      add_line(verdict_.notes, "its child, pid {}, had died of {}", crash.pid,
               signal_name(crash.signal));
      break;
    }
    if (const std::string& line = stall.suspects[0]->output.last_line; !line.empty())
      add_line(verdict_.notes, "its last line: {}", line);
  }

  /// The largest group and the smallest ones, since the odd ones out matter most.
  void add_stacks(const std::vector<StackGroup>& groups) {
    constexpr size_t kShownGroups = 5;
    const size_t hidden = groups.size() - std::min(groups.size(), kShownGroups);
    for (size_t i = 0; i < groups.size(); ++i) {
      if (i == 0 || i > hidden) verdict_.evidence.push_back(groups[i].description);
    }
    if (hidden > 0) add_line(verdict_.notes, "other ranks stand in {} more places", hidden);
  }

  void add_known_stacks(const Ranks& ranks) {
    std::vector<StackGroup> groups = group_ranks(ranks);
    std::erase_if(groups,
                  [](const StackGroup& group) { return group.stack.empty() && !group.stopped; });
    add_stacks(groups);
  }

  void add_sign(const Sign& sign) {
    if (const auto* calls = std::get_if<Sign::DifferentCalls>(&sign.seen)) {
      verdict_.summary = "the ranks timed out in different collectives";
      return lead_with(fmt::format("collective number {} was {} on one rank and {} on another",
                                   calls->number, calls->one, calls->other));
    }
    std::string summary = fmt::format("{} {}",
                                      sign.cause->whole_job      ? "the job"
                                      : diagnosis_.ranks.empty() ? "a rank"
                                                                 : format_ranks(diagnosis_.ranks),
                                      sign.cause->headline);
    std::string seen;
    if (const auto* clue = std::get_if<const Clue*>(&sign.seen)) {
      seen = (*clue)->quote;
    } else if (const auto* finding = std::get_if<const Finding*>(&sign.seen)) {
      const std::string& id = (*finding)->id;
      const bool came_later = id == cause_id::kStoreLimit || id == cause_id::kScriptPicksPort ||
                              id == cause_id::kNetworkPath || id == cause_id::kNetworkMtu;
      seen = (came_later ? "" : "seen before launch: ") + (*finding)->summary;
      if (!(*finding)->fixes.empty()) verdict_.fixes.push_back((*finding)->fixes[0]);
    } else if (const auto* kernel = std::get_if<Sign::KernelLine>(&sign.seen)) {
      seen = fmt::format("kernel log of {}: {}", kernel->host, kernel->line);
      summary = fmt::format("a GPU of {} reported a hardware fault", kernel->host);
    } else {
      seen = "the script calls mp.spawn, though a launcher had already started its ranks";
      if (sign.effect == Sign::Effect::none)
        seen += "; if those children are ranks too, use only one of the two";
    }
    if (sign.effect != Sign::Effect::replaces_cause)
      return (sign.effect == Sign::Effect::none ? verdict_.notes : verdict_.evidence)
          .push_back(seen);
    // The old summary stays as evidence, since it is how the cause showed.
    lead_with(std::exchange(verdict_.summary, summary));
    lead_with(seen);
  }

  void add_other_runs(const Evidence::SavedLog& log) {
    if (diagnosis_.later_error) {
      add_line(verdict_.notes, "this may be from an earlier run; much later the log has: {}",
               diagnosis_.later_error->quote);
    } else if (log.is_outlived) {
      add_line(verdict_.notes,
               "the log holds more than one launch; unless they are nodes of one job, explain the "
               "last one alone");
    } else if (log.replaces_earlier) {
      add_line(verdict_.notes,
               "the log holds more than one launch, and earlier ones were left out; if they are "
               "other nodes of this job, give each as a file of its own");
    }
  }

  /// The lowest local rank to fail shows how many GPUs the script saw.
  void add_gpus_seen() {
    const Ranks failed = analysis_.select([&](const RankAnalysis& each) {
      const RankOutcome& rank = *each.outcome;
      return rank.local_rank &&
             (rank.rank ? std::ranges::binary_search(diagnosis_.ranks, *rank.rank)
                        : each.has_failed());
    });
    if (failed.empty()) return;
    const RankAnalysis& first = **std::ranges::min_element(
        failed, {}, [](const RankAnalysis* each) { return *each->outcome->local_rank; });
    const int lowest = *first.outcome->local_rank;
    if (lowest == 0 && diagnosis_.rank > 0)
      add_line(verdict_.notes,
               "even local rank 0 failed there, so the script may select its GPU by global rank");
    if (lowest <= 0) return;
    // A lower rank may have been stopped before it got as far.
    add_line(verdict_.evidence, "the lowest local rank to fail was {}, so the script saw {} {}",
             lowest, lowest == 1 ? "only" : "at most", counted(lowest, "GPU"));
    if (const std::optional<int> visible = first.node->visible_gpus; visible > lowest) {
      add_line(verdict_.evidence,
               "the launcher saw {}, so the script changed CUDA_VISIBLE_DEVICES itself or asks for "
               "the wrong device",
               *visible);
    } else if (!visible) {
      add_line(verdict_.notes,
               "if you gave the job more GPUs than that, the script overwrites "
               "CUDA_VISIBLE_DEVICES itself");
    }
  }

  void add_pointers() {
    const Ranks unkillable = analysis_.select(&RankAnalysis::is_unkillable);
    if (!unkillable.empty() && verdict_.id != cause_id::kUnkillableRank) {
      add_line(verdict_.notes, "{} outlived SIGKILL, stuck in the kernel, and may still hold a GPU",
               name_ranks(unkillable));
    }
    for (const NodeEvidence* node : analysis_.nodes) {
      if (node->flight_recorder_dumps.empty()) continue;
      const std::string& dump = node->flight_recorder_dumps[0];
      const std::string name(scan::file_name(dump));
      const std::string folder = name == dump ? "." : dump.substr(0, dump.size() - name.size());
      verdict_.fixes.insert(
          verdict_.fixes.begin(),
          fmt::format(
              "PyTorch's flight recorder left dumps on {}; gather those of all nodes, then run: "
              "torchfrtrace {} {}",
              node->host,
              shell_word("--prefix=" + name.substr(0, name.find_last_not_of("0123456789") + 1)),
              shell_word(folder.starts_with('-') ? "./" + folder : folder)));
      break;
    }
    if (const NodeEvidence* node = own_node();
        node && !node->log_folder.empty() && !diagnosis_.interrupted)
      add_line(verdict_.notes, "the ranks' output is in {}", node->log_folder);
  }

  void add_advice(const Cause& cause) {
    if (diagnosis_.confidence != Confidence::confirmed && !cause.alternative.empty())
      verdict_.notes.emplace(verdict_.notes.begin(), cause.alternative);
    const NodeEvidence* node = own_node();
    if (!node && !analysis_.nodes.empty()) node = analysis_.nodes[0];
    for (std::string& fix :
         fixes_for(cause, node ? node->platform : Platform::unknown, diagnosis_.detail)) {
      if (std::ranges::count(verdict_.fixes, fix) == 0) verdict_.fixes.push_back(std::move(fix));
    }
  }

  const NodeEvidence* own_node() const {
    const auto node = std::ranges::find(analysis_.nodes, diagnosis_.host, &NodeEvidence::host);
    return node == analysis_.nodes.end() ? nullptr : *node;
  }

  void lead_with(std::string evidence) {
    verdict_.evidence.insert(verdict_.evidence.begin(), std::move(evidence));
  }

  const Analysis& analysis_;
  const Diagnosis& diagnosis_;
  Verdict verdict_;
};

}  // namespace

Verdict word(const Analysis& analysis, const Diagnosis& diagnosis) {
  return Writer(analysis, diagnosis).write();
}

Verdict verdict_from(const Finding& finding, const Catalogue& catalogue) {
  Verdict verdict{.id = finding.id,
                  .confidence = finding.severity == Severity::error && !finding.in_doubt
                                    ? Confidence::confirmed
                                    : Confidence::likely,
                  .host = finding.host,
                  .summary = finding.summary,
                  .evidence = finding.evidence,
                  .fixes = finding.fixes};
  if (const Cause* cause = catalogue.find(finding.id)) {
    verdict.fault = fault_of(*cause, verdict.confidence);
    if (verdict.fixes.empty()) verdict.fixes = fixes_for(*cause, Platform::unknown);
  }
  make_printable(verdict);
  return verdict;
}

}  // namespace ddprun
