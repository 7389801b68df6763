// What the supervisor reads from ranks and from py-spy.
#include <gtest/gtest.h>

#include "supervisor/evidence/inspection.h"
#include "supervisor/output/silence_watch.h"
#include "supervisor/timer_file.h"

namespace ddprun {
namespace {

TEST(TimerRequest, ReadsWhatTorchWrites) {
  const auto timer = TimerFile::parse_request(
      R"({"version": 1, "pid": 7, "scope_id": "step", "expiration_time": 12.5, "signal": 9})");
  ASSERT_TRUE(timer);
  EXPECT_EQ(timer->pid, 7);
  EXPECT_EQ(timer->scope, "step");
  EXPECT_EQ(timer->expires, 12.5);
  EXPECT_EQ(timer->signal, 9);
}

TEST(TimerRequest, IgnoresAnythingElse) {
  for (const char* line : {"", "[]", "{", R"({"pid": "7", "scope_id": 1, "expiration_time": 1})"}) {
    EXPECT_FALSE(TimerFile::parse_request(line)) << line;
  }
}

TEST(StackDump, TakesTheMainThread) {
  const auto stack = parse_stack_dump(R"([
    {"pid": 5, "os_thread_id": 5, "thread_name": null,
     "frames": [{"name": "Trainer.step", "filename": "train.py", "line": 12}]},
    {"pid": 5, "os_thread_id": 6, "thread_name": "pin", "frames": []}])");
  EXPECT_EQ(stack, (std::vector<PythonFrame>{{"step", "train.py", 12}}));
  for (const char* dump : {"", "[]", "[1]", "Error: no such process"}) {
    EXPECT_TRUE(parse_stack_dump(dump).empty()) << dump;
  }
}

TEST(ProgressPattern, SearchesWithinALine) {
  const auto pattern = ProgressPattern::compile(R"(step \d+)");
  ASSERT_TRUE(pattern);
  EXPECT_TRUE(pattern->matches("epoch 1 step 20"));
  EXPECT_FALSE(pattern->matches("step none"));
  EXPECT_FALSE(ProgressPattern::compile("step ("));
}

TEST(FaulthandlerDump, GivesTheMainThreadAndSkipsWhatIsNoFrame) {
  const auto stack = parse_faulthandler_dump(
      "Thread 0x01 (most recent call first):\n  File \"/w/log.py\", line 3 in flush\n\n"
      "Current thread 0x02 (most recent call first):\n  Garbage-collecting\n"
      "  File \"/w/a in b.py\", line 7 in spin\n  File \", line 1 in x\n  File \"\n"
      "  File \"<string>\", line ??? in <module>\n");
  const std::vector<PythonFrame> expected = {{"spin", "/w/a in b.py", 7}, {"<module>", "<string>"}};
  EXPECT_EQ(stack, expected);
}

}  // namespace
}  // namespace ddprun
