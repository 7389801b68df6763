#include "supervisor/os/processes.h"

#include <gtest/gtest.h>

#include <csignal>

#include "supervisor/os/child_task.h"
#include "supervisor/os/helper_process.h"
#include "supervisor/os/spawn.h"

namespace ddprun::os {
namespace {

using namespace std::chrono_literals;

TEST(ProcessStat, NameMayHoldBracketsAndBlanks) {
  const auto process =
      parse_process_stat("42 (a) b (c) D 1 40 41 0 -1 0 0 0 0 0 7 3 0 0 20 0 2 0 999 0 55 0\n");
  ASSERT_TRUE(process);
  EXPECT_EQ(process->name, "a) b (c");
  EXPECT_EQ(process->state, 'D');
  EXPECT_EQ(process->session, 41);
  EXPECT_EQ(process->cpu_ticks, 10U);
  EXPECT_EQ(process->resident_pages, 55U);
  for (const char* stat : {"", "42", ") (", "42 (a) S 1"}) EXPECT_FALSE(parse_process_stat(stat));
}

TEST(ProcessTree, ListsParentsBeforeChildren) {
  const std::vector<ProcessInfo> all = {{4, 3}, {3, 2}, {2, 1}, {5, 1}};
  std::vector<pid_t> pids;
  for (const auto& each : with_descendants(all, [](const auto& p) { return p.pid == 2; })) {
    pids.push_back(each.pid);
  }
  EXPECT_EQ(pids, (std::vector<pid_t>{2, 3, 4}));
}

TEST(Spawn, NamesTheStepThatFailed) {
  const auto pid = spawn({"/proc/absent", {"x"}}, {});
  ASSERT_FALSE(pid);
  EXPECT_EQ(pid.error().message, "cannot execute /proc/absent: No such file or directory");
}

TEST(RunHelpers, CollectsEachOutputAndKillsAtTheDeadline) {
  const auto shell = [](const char* script) { return HelperCommand{"/bin/sh", {"-c", script}}; };
  EXPECT_EQ(run_helpers({shell("echo a"), shell("echo b; echo c >&2")}, 60s),
            (std::vector<std::string>{"a\n", "b\n"}));
  EXPECT_EQ(run_helpers({shell("exec sleep 600")}, 50ms), std::vector<std::string>{""});
}

TEST(RunHelpers, PassesTheEnvironmentAndSurvivesAMissingProgram) {
  const HelperCommand echo{"/bin/sh", {"-c", "echo $WORD"}, {{"WORD", "a b"}}};
  std::vector<HelperCommand> commands(40, echo);
  commands[1] = {"/proc/absent"};
  std::vector<std::string> expected(40, "a b\n");
  expected[1] = "";
  EXPECT_EQ(run_helpers(commands, 60s), expected);
}

TEST(RunHelpers, CutsOffAProgramThatNeverStopsWriting) {
  EXPECT_EQ(run_helpers({{"/usr/bin/yes"}}, 60s)[0].size(), 4U << 20);
}

std::optional<std::string> result_of(const ChildTask::Work& work, Clock::duration deadline,
                                     std::string* said = nullptr) {
  EventLoop loop;
  Reaper reaper;
  std::optional<std::string> result;
  const ChildTask task(
      loop, reaper, deadline, work, [&](const std::string& line) { *said += line; },
      [&](std::optional<std::string> value) {
        result = std::move(value);
        loop.stop();
      });
  loop.run();
  return result;
}

TEST(ChildTask, PassesOnLinesAndALargeResult) {
  std::string said;
  const auto work = [](const ChildTask::Say& say) {
    say("one");
    say("two");
    return std::string(300'000, '\0');
  };
  EXPECT_EQ(result_of(work, 60s, &said), std::string(300'000, '\0'));
  EXPECT_EQ(said, "onetwo");
}

TEST(ChildTask, SurvivesWorkThatDiesOrHangs) {
  EXPECT_FALSE(result_of([](const auto&) { return std::to_string(::raise(SIGKILL)); }, 60s));
  EXPECT_FALSE(result_of([](const auto&) { return std::to_string(::pause()); }, 50ms));
}

}  // namespace
}  // namespace ddprun::os
