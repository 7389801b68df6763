#include "supervisor/evidence/inspection.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "supervisor/base/strings.h"
#include "supervisor/os/helper_process.h"

namespace ddprun {
namespace {

constexpr size_t kMaxProcessesPerRank = 16;
constexpr size_t kMaxStackFrames = 100;

const nlohmann::json* main_thread_of(const nlohmann::json& threads) {
  for (const auto& thread : threads) {
    if (thread.at("os_thread_id") == thread.at("pid") || thread.at("thread_name") == "MainThread") {
      return &thread;
    }
  }
  return threads.empty() ? nullptr : &threads.back();  // Python lists the oldest thread last
}

}  // namespace

std::vector<ProcessSnapshot> snapshot_rank(pid_t rank, const std::vector<os::ProcessInfo>& all) {
  auto family = os::with_descendants(all, [&](const auto& process) { return process.pid == rank; });
  if (family.size() > kMaxProcessesPerRank) family.resize(kMaxProcessesPerRank);
  const auto python =
      std::ranges::find_if(family, [](const auto& process) { return os::is_python(process.pid); });
  if (python != family.end()) family.erase(family.begin(), python);
  std::vector<ProcessSnapshot> snapshots;
  for (const os::ProcessInfo& process : family) {
    const os::BlockedCall call = os::read_blocked_call(process.pid);
    snapshots.push_back({process.pid, process.name, process.state, call.name, call.file});
  }
  return snapshots;
}

std::optional<std::string> find_py_spy(const std::string& interpreter,
                                       const Environment& environment) {
  if (const size_t slash = interpreter.rfind('/'); slash != std::string::npos) {
    if (auto beside = os::find_program(interpreter.substr(0, slash) + "/py-spy", environment)) {
      return beside;
    }
  }
  return os::find_program("py-spy", environment);
}

void add_stacks(std::vector<RankOutcome>& ranks, const std::string& py_spy,
                const Environment& environment, std::chrono::seconds deadline) {
  const auto end = os::Clock::now() + deadline;
  // The ranks themselves first, in case time runs out before their workers' turn.
  std::vector<ProcessSnapshot*> missing;
  for (size_t index = 0; index < kMaxProcessesPerRank; ++index) {
    for (RankOutcome& rank : ranks) {
      if (index < rank.snapshots.size() && os::is_python(rank.snapshots[index].pid)) {
        missing.push_back(&rank.snapshots[index]);
      }
    }
  }
  // Not pausing the rank can never disturb it, but may catch a busy one mid-change; so try again.
  for (int tries = 0; tries < 3; ++tries) {
    std::vector<os::HelperCommand> commands;
    for (const ProcessSnapshot* process : missing) {
      commands.push_back(
          {py_spy,
           {"dump", "--nonblocking", "--json", "--pid", std::to_string(process->pid)},
           environment});
    }
    const auto dumps = os::run_helpers(commands, end - os::Clock::now());
    for (size_t i = 0; i < missing.size(); ++i) missing[i]->stack = parse_stack_dump(dumps[i]);
    std::erase_if(missing, [](const ProcessSnapshot* process) { return !process->stack.empty(); });
  }
}

std::vector<PythonFrame> parse_stack_dump(std::string_view dump) {
  std::vector<PythonFrame> stack;
  try {
    const auto threads = nlohmann::json::parse(dump);
    const auto* thread = main_thread_of(threads);
    if (thread == nullptr) return stack;
    for (const auto& frame : thread->at("frames")) {
      if (stack.size() == kMaxStackFrames) break;
      // From Python 3.11 py-spy gives "Class.method", where tracebacks give "method".
      const std::string name = frame.at("name");
      stack.push_back({name.substr(name.rfind('.') + 1), frame.at("filename"), frame.at("line")});
    }
  } catch (const nlohmann::json::exception&) {
    stack.clear();
  }
  return stack;
}

std::vector<PythonFrame> parse_faulthandler_dump(std::string_view dump) {
  constexpr std::string_view kFile = "  File \"";
  constexpr std::string_view kLine = "\", line ";
  constexpr std::string_view kFunction = " in ";
  std::vector<PythonFrame> stack;
  for (const std::string_view text : split(dump, '\n')) {
    if (text.ends_with("(most recent call first):")) stack.clear();  // the oldest thread comes last
    const size_t line = text.rfind(kLine);
    const size_t function = text.find(kFunction, line);
    if (!text.starts_with(kFile) || function == text.npos || line < kFile.size() ||
        stack.size() == kMaxStackFrames)
      continue;
    const auto between = [&](size_t from, size_t to) { return text.substr(from, to - from); };
    stack.push_back({std::string(text.substr(function + kFunction.size())),
                     std::string(between(kFile.size(), line)),
                     to_integer(between(line + kLine.size(), function)).value_or(0)});
  }
  return stack;
}

}  // namespace ddprun
