#include "supervisor/diagnosis/blame/stacks.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <map>

#include "supervisor/base/text.h"
#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

/// "all_reduce" for a stack inside torch.distributed.all_reduce, else empty.
std::string collective_in(const std::vector<PythonFrame>& stack) {
  std::string outermost;
  for (const PythonFrame& frame : stack) {
    const std::string_view name = frame.function;
    const bool communicates =
        name.starts_with("all_") || name.starts_with("broadcast") || name.starts_with("reduce") ||
        name.starts_with("gather") || name.starts_with("scatter") || name.starts_with("send") ||
        name.starts_with("recv") ||
        scan::is_one_of(name, {"barrier", "monitored_barrier", "init_process_group", "new_group",
                               "destroy_process_group"});
    if (communicates && frame.file.ends_with("distributed_c10d.py")) outermost = name;
  }
  if (!outermost.empty() || stack.empty()) return outermost;
  // DDP and FSDP exchange gradients in native code under these.
  if (stack[0].file.ends_with("autograd/graph.py") ||
      stack[0].file.ends_with("autograd/__init__.py"))
    return "backward";
  if (stack[0].file.ends_with("parallel/distributed.py") ||
      stack[0].file.ends_with("distributed/utils.py")) {
    return "DistributedDataParallel";
  }
  return "";
}

bool is_waiting_for_loader(const std::vector<PythonFrame>& stack) {
  return std::ranges::any_of(stack, [](const PythonFrame& frame) {
    return frame.file.ends_with("dataloader.py") &&
           scan::is_one_of(frame.function, {"_try_get_data", "_get_data"});
  });
}

bool is_stopped(const ProcessSnapshot& process) {
  return process.state == 'T' || process.state == 't';
}

/// Words that agree with one rank and with several.
struct Activity {
  std::string one;
  std::string several;
  std::string rest;
};

Activity activity_of(const ProcessSnapshot& process, const std::vector<PythonFrame>& stack) {
  const PythonFrame* frame = user_frame(stack);
  const std::string place = frame ? " at " + format_place(*frame) : "";
  const std::string function = frame && !frame->function.empty() ? " in " + frame->function : "";
  if (is_stopped(process))
    return {"is", "are", "stopped (SIGSTOP or a debugger)" + place + function};
  if (const std::string name = collective_in(stack); !name.empty())
    return {"waits", "wait", "in " + name + place};
  if (is_waiting_for_loader(stack)) return {"waits", "wait", "for a DataLoader worker" + place};

  std::string doing;
  if (process.state == 'R') {
    doing = "running";
  } else if (!process.system_call.empty()) {
    // The number of a pipe or socket differs from rank to rank.
    const std::string target = process.waits_on.substr(0, process.waits_on.find(":["));
    doing = "in " + process.system_call + "()" +
            (target.empty() ? "" : (target[0] == '/' ? " on " : " on a ") + target);
  } else if (process.state == 'S') {
    doing = "asleep";
  }
  if (process.state == 'D')
    doing = "blocked in the kernel (state D)" + (doing.empty() ? "" : " " + doing);
  if (!frame)
    return doing.empty() ? Activity{"has", "have", "no stack to show"}
                         : Activity{"is", "are", doing};
  const std::string inside = frame == &stack[0] ? "" : ", inside " + format_frame(stack[0]);
  return {"is", "are", doing + (doing.empty() ? place.substr(1) : place) + function + inside};
}

}  // namespace

std::vector<StackGroup> group_ranks(const Ranks& ranks) {
  struct Draft {
    StackGroup group;
    Activity activity;
    std::string host;  // empty if they differ
  };
  const ProcessSnapshot no_snapshot;
  const std::vector<PythonFrame> no_stack;
  std::map<std::string, Draft> drafts;
  for (const RankAnalysis* each : ranks) {
    const RankOutcome& rank = *each->outcome;
    if (!rank.rank) continue;
    const ProcessSnapshot& process = rank.snapshots.empty() ? no_snapshot : rank.snapshots[0];
    const OutputClues& said = each->output;
    // A rank that is still running printed its traceback some time ago, and has moved on.
    const bool has_ended = rank.exit_code || rank.signal || rank.output;
    const bool is_current =
        said.stack_is_last && has_ended && (said.stack_is_dump || said.stack_is_fatal);
    const auto& stack = !process.stack.empty() ? process.stack : is_current ? said.stack : no_stack;
    const Activity activity = activity_of(process, stack);
    const auto [entry, is_new] = drafts.try_emplace(activity.rest);
    Draft& draft = entry->second;
    if (is_new) {
      draft = {{.stack = stack,
                .collective = is_stopped(process) ? "" : collective_in(stack),
                .stopped = is_stopped(process),
                .waits_for_loader = is_waiting_for_loader(stack)},
               activity,
               rank.host};
    }
    if (draft.host != rank.host) draft.host.clear();
    draft.group.ranks.push_back(*rank.rank);
  }

  std::vector<StackGroup> groups;
  for (auto& [key, draft] : drafts) {
    StackGroup& group = groups.emplace_back(std::move(draft.group));
    std::sort(group.ranks.begin(), group.ranks.end());
    const bool alone = group.ranks.size() == 1;
    group.description = printable(
        format_ranks(group.ranks) + (alone && !draft.host.empty() ? " on " + draft.host : "") +
        " " + (alone ? draft.activity.one : draft.activity.several) + " " + draft.activity.rest);
  }
  std::ranges::stable_sort(groups, [](const StackGroup& a, const StackGroup& b) {
    return std::pair(b.ranks.size(), a.ranks[0]) < std::pair(a.ranks.size(), b.ranks[0]);
  });
  return groups;
}

std::vector<StackGroup> group_stacks(const std::vector<RankOutcome>& ranks,
                                     const Catalogue& catalogue) {
  const PhraseIndex index(catalogue);
  std::deque<RankAnalysis> read;
  Ranks all;
  for (const RankOutcome& rank : ranks) {
    all.push_back(&read.emplace_back(RankAnalysis{&rank}));
    if (rank.exit_code || rank.signal) read.back().output = clues_of(rank, index);
  }
  return group_ranks(all);
}

std::vector<std::string> describe_busy_workers(const RankOutcome& rank) {
  constexpr size_t kShownWorkers = 2;
  std::vector<std::string> lines;
  for (size_t i = 1; i < rank.snapshots.size() && lines.size() < kShownWorkers; ++i) {
    const ProcessSnapshot& worker = rank.snapshots[i];
    const bool is_helper =
        worker.name == "torch_shm_manag" || worker.state == 'Z' ||
        (!worker.stack.empty() && worker.stack[0].file.ends_with("resource_tracker.py"));
    // An idle worker polls its queue of indices.
    const bool idle = worker.stack.empty() ? worker.system_call.ends_with("poll")
                                           : worker.stack[0].file.ends_with("selectors.py");
    if (is_helper || (idle && !is_stopped(worker))) continue;
    const Activity activity = activity_of(worker, worker.stack);
    lines.push_back(
        fmt::format("its worker, pid {}, {} {}", worker.pid, activity.one, activity.rest));
  }
  return lines;
}

}  // namespace ddprun
