// One rank's failure in words: its message or status, its crash record, its node's counters.
#include <fmt/ranges.h>

#include <algorithm>

#include "supervisor/base/text.h"
#include "supervisor/diagnosis/blame/machine.h"
#include "supervisor/diagnosis/model/exit_status.h"
#include "supervisor/diagnosis/report/wording.h"
#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

std::string describe_space(std::string_view path, const Space& space) {
  return fmt::format("{} had {} of {} free", path, format_bytes(space.free_bytes),
                     format_bytes(space.total_bytes));
}

std::string describe_native_frame(const NativeFrame& frame) {
  constexpr size_t kFunctionBytes = 80;
  const std::string library(scan::file_name(frame.library));
  return frame.function.empty() ? library
                                : printable(frame.function, kFunctionBytes) + " (" + library + ")";
}

void word_message(Verdict& verdict, const Failure& failure) {
  constexpr size_t kHeadlineBytes = 200;
  constexpr size_t kShownLines = 10;
  const Clue& clue = *failure.clue;
  const std::vector<std::string_view> lines = split(clue.message(), '\n');
  const bool is_exception = failure.cause->id == cause_id::kPythonException;
  if (is_exception) verdict.summary = "raised " + printable(lines[0], kHeadlineBytes);
  const size_t first = is_exception && lines[0].size() <= kHeadlineBytes ? 1 : 0;
  const size_t end = std::min(lines.size(), kShownLines);
  verdict.evidence.assign(lines.begin() + first, lines.begin() + end);
  if (end < lines.size())
    add_line(verdict.evidence, "(the JSON report's traceback has more of this message)");
  const auto has_quote = [&](std::string_view line) { return contains(line, clue.quote); };
  if (std::none_of(lines.begin(), lines.begin() + end, has_quote))
    verdict.evidence.push_back(clue.quote);
}

void word_status(Verdict& verdict, const RankOutcome& rank) {
  const int signal = rank.signal ? *rank.signal : signal_in_status(rank.exit_code.value_or(0));
  if (signal == 0) return;
  if (!is_crash_signal(signal) && signal != SIGKILL)
    verdict.summary = "died of " + signal_name(signal);
  verdict.evidence.push_back(rank.signal ? fmt::format("killed by {}{}", signal_name(signal),
                                                       rank.core_dumped ? " (core dumped)" : "")
                                         : fmt::format("exit code {} is how a wrapper reports {}",
                                                       *rank.exit_code, signal_name(signal)));
}

void word_bus_error(Verdict& verdict, const Failure& failure) {
  const CrashRecord& crash = *failure.crash;
  if (!crash.mapping || crash.mapping->path.empty())
    return add_line(verdict.evidence, "SIGBUS at {:#x}, in no file that could be named",
                    crash.address);
  const FaultMapping& mapping = *crash.mapping;
  const std::string where =
      fmt::format("SIGBUS at offset {} of ", format_bytes(mapping.file_offset));
  if (failure.cause->id == cause_id::kShmExhausted) {
    verdict.evidence.push_back(where + mapping.path);
    if (crash.shm)
      add_line(verdict.evidence, "{} at that instant", describe_space("/dev/shm", *crash.shm));
    return;
  }
  const bool past_end = is_past_the_end(mapping);
  verdict.summary =
      (past_end ? "read past the end of " : "hit a bus error in the mapped file ") + mapping.path;
  if (failure.cause->id == cause_id::kDiskFull)
    verdict.summary = "ran out of disk space in the mapped file " + mapping.path;
  // PyTorch's guess about shared memory would only mislead.
  verdict.evidence = {
      where + "the mapping" +
      (mapping.file_size ? "; the file is now " + format_bytes(*mapping.file_size) + " long" : "") +
      (mapping.deleted ? "; the file was deleted or replaced" : "")};
  if (!past_end && mapping.filesystem)
    verdict.evidence.push_back(describe_space("its filesystem", *mapping.filesystem));
  if (crash.shm && !is_nearly_full(*crash.shm))
    add_line(verdict.ruled_out, "shared memory ({})", describe_space("/dev/shm", *crash.shm));
}

void word_segfault(Verdict& verdict, const CrashRecord& crash) {
  constexpr uint64_t kNullPageBytes = 4096;
  constexpr uint64_t kStackGuardBytes = 64 << 10;
  const auto [low, high] = std::minmax(crash.address, crash.stack_pointer);
  std::string fault = fmt::format("SIGSEGV at address {:#x}", crash.address);
  if (crash.code == SI_KERNEL) {  // a general protection fault has no address
    fault = "SIGSEGV through a wild pointer";
  } else if (crash.address < kNullPageBytes) {
    fault += ", a null pointer";
  } else if (high - low < kStackGuardBytes) {
    verdict.summary = "crashed with a stack overflow";
    fault += ", next to the stack pointer: runaway recursion, or `ulimit -s` is too low";
  }
  verdict.evidence.push_back(fault);
}

void word_crash(Verdict& verdict, const Failure& failure, const Catalogue& catalogue) {
  constexpr size_t kShownFrames = 4;
  const CrashRecord& crash = *failure.crash;
  verdict.summary = failure.cause->headline;
  if (was_sent_by_another(crash)) {
    verdict.summary = fmt::format("died of {} sent by {}", signal_name(crash.signal),
                                  describe_sender(*crash.sender));
    return add_line(verdict.ruled_out, "a crash (another process sent the signal)");
  }
  if (crash.signal == SIGBUS) return word_bus_error(verdict, failure);
  verdict.summary = catalogue.of_signal(crash.signal).headline;
  if (crash.signal == SIGSEGV && crash.code > 0) word_segfault(verdict, crash);
  const NativeFrame* blamed = blamed_frame(crash);
  if (blamed) {
    verdict.summary += " in " + describe_native_frame(*blamed);
    add_line(verdict.evidence, "the library is {}", blamed->library);
  }
  std::vector<std::string> stack;
  for (const NativeFrame& frame : crash.backtrace) {
    if (&frame == blamed) stack.clear();  // or the frames of abort() would take all the room
    std::string name = describe_native_frame(frame);
    if (!name.empty() && !is_our_own(frame) && stack.size() < kShownFrames &&
        (stack.empty() || stack.back() != name))
      stack.push_back(std::move(name));
  }
  if (stack.size() > 1) add_line(verdict.evidence, "native stack: {}", fmt::join(stack, " < "));
}

void word_sigkill(Verdict& verdict, const RankAnalysis& rank) {
  const NodeEvidence& node = *rank.node;
  const Failure& failure = *rank.failure;
  if (const std::string* line = oom_kill_of(rank)) {
    add_line(verdict.evidence, "kernel log: {}", *line);
  } else if (failure.cause->id == cause_id::kKilledExternally) {
    verdict.summary = "died of SIGKILL, probably sent by another process";
    const uint64_t kills = node.cgroup_oom_kills.value_or(node.machine_oom_kills.value_or(0));
    add_line(verdict.ruled_out, "the kernel's OOM killer ({} counted {})",
             node.cgroup_oom_kills ? "the job's cgroup" : "the machine",
             kills == 0 ? "no kill" : counted(kills, "kill") + ", but at another time");
  } else if (failure.cause == failure.symptom) {
    add_line(verdict.evidence, "the kernel's OOM counters could not be read");
  } else if (!node.cgroup_oom_kills) {
    add_line(verdict.evidence, "the machine counted {} during this attempt",
             counted(node.machine_oom_kills.value_or(1), "OOM kill"));
  }
}

void word_memory(Verdict& verdict, const RankAnalysis& rank) {
  const NodeEvidence& node = *rank.node;
  if (node.cgroup_oom_kills > 0u && rank.failure->cause != rank.failure->symptom)
    add_line(verdict.evidence, "the job's cgroup counted {}",
             counted(*node.cgroup_oom_kills, "OOM kill"));
  std::vector<std::string> use;
  if (node.memory_limit_bytes)
    add_line(use, "the memory limit is {}", format_bytes(*node.memory_limit_bytes));
  if (node.memory_peak_bytes)
    add_line(use, "the cgroup's use peaked at {}", format_bytes(*node.memory_peak_bytes));
  if (!use.empty()) add_line(verdict.evidence, "{}", fmt::join(use, "; "));
}

void word_volumes(Verdict& verdict, const NodeEvidence& node) {
  constexpr size_t kShownVolumes = 3;
  const std::vector<Volume> full = full_volumes(node);
  for (size_t i = 0; i < std::min(full.size(), kShownVolumes); ++i) {
    add_line(verdict.evidence, "{}{}", describe_space(full[i].path, full[i].space),
             full[i].free_inodes == 0u ? ", and no free inodes" : "");
  }
  if (full.empty() && !node.volumes.empty())
    add_line(verdict.evidence,
             "no filesystem was full afterwards: a quota, or a partial file was removed");
}

void word_machine(Verdict& verdict, const RankAnalysis& rank) {
  using namespace cause_id;
  const NodeEvidence& node = *rank.node;
  const Failure& failure = *rank.failure;
  const std::string_view id = failure.cause->id;
  if (!failure.crash && is_crash_signal(failure.signal)) {
    verdict.evidence.emplace_back(
        node.crash_capture
            ? "crash capture left no record; it could not load, or had no stack to run on"
            : "crash capture was off, or no folder could hold its library, so the crashing library "
              "is not known");
  }
  if (failure.cause != failure.symptom) verdict.summary = failure.cause->headline;
  if (failure.symptom->id == kUnexplainedSigkill) word_sigkill(verdict, rank);
  if (id == kDiskFull && !failure.crash) word_volumes(verdict, node);
  if (id == kHostOom) word_memory(verdict, rank);
  const CrashRecord* crash = failure.crash;
  const bool measured_at_crash =
      crash && crash->shm && crash->mapping && !crash->mapping->path.empty();
  if ((id == kShmExhausted || id == kUnexplainedSigbus) && node.shm_at_peak && !measured_at_crash)
    add_line(verdict.evidence, "{} in the fullest sample taken",
             describe_space("/dev/shm", *node.shm_at_peak));
  if (id == kFdLimit && node.descriptor_limit)
    add_line(verdict.evidence, "the limit at launch was {} open files a process",
             *node.descriptor_limit);
  if (id == kMissingModule && !node.interpreter.empty())
    add_line(verdict.evidence, "the interpreter was {}", node.interpreter);
}

}  // namespace

std::string describe_sender(const Sender& sender) {
  if (sender.pid == 0) return "a process outside this container";
  return fmt::format("pid {}{}{}", sender.pid,
                     sender.command.empty() ? "" : " (" + printable(sender.command, 80) + ")",
                     sender.uid ? fmt::format(", uid {}", *sender.uid) : "");
}

Verdict word_failure(const RankAnalysis& rank, const Catalogue& catalogue) {
  const Failure& failure = *rank.failure;
  Verdict verdict{.summary = std::string(failure.cause->headline)};
  if (failure.exit_code != 0)
    verdict.summary = fmt::format("exited with code {}", failure.exit_code);
  failure.clue ? word_message(verdict, failure) : word_status(verdict, *rank.outcome);
  if (failure.crash) word_crash(verdict, failure, catalogue);
  if (failure.symptom) word_machine(verdict, rank);
  return verdict;
}

}  // namespace ddprun
