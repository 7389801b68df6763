#include "supervisor/output/output_meter.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <random>

namespace ddprun {
namespace {

/// `format` has the step as {0} and the loss as {1}.
std::string steps_of(std::string_view format, int from, int count, std::string_view loss = "") {
  std::string text;
  for (int step = from; step < from + count; ++step) {
    text += fmt::format(fmt::runtime(format), step,
                        loss.empty() ? fmt::format("0.{}", 900 - step) : std::string(loss));
  }
  return text;
}

OutputMeter::Seen seen_in(std::string_view text, size_t piece = 50) {
  OutputMeter meter;
  for (size_t at = 0; at < text.size(); at += piece) meter.feed(text.substr(at, piece), 0);
  return meter.seen();
}

constexpr std::string_view kPlainStep = "step {0} loss {1}\n";
constexpr std::string_view kLightningBar =
    "\rEpoch 0:  10%|█ | {0}/500 [00:01<00:09, 30.1it/s, v_num=0, train_loss={1}, val_loss=0.4]";

TEST(OutputMeter, TheUsualTrainersDivergeOnlyIfNanStays) {
  const std::pair<std::string_view, std::string_view> trainers[] = {
      {kPlainStep, "nan"},
      {kLightningBar, "nan.0"},
      {"{{'loss': {1}, 'step': {0}}}\n", "nan"},
      {"{{\"step\": {0}, \"train/loss\": {1}}}\n", "NaN"},
      {"iter {0}: loss {1}, time 31.20ms, mfu 3.1%\n", "inf"},
      {" iteration {0}/ 500 | lm loss: {1} | loss scale: 1.0 | number of nan iterations: 0 |\n",
       "nan"},
      {"\x1b[31mstep: {0}  \x1b[32mloss:  {1}  \x1b[33mmemory: 1.2GiB\x1b[39m\n", "nan"},
      {"Train: 0 [ {0}/500]  Loss: {1} (nan)  Time: 0.3s\n", "nan"},
      {"batch {0} loss=tensor({1}, device='cuda:0')\n", "-nan"},
      {"\rEpoch 0/9 ━━━━━━ {0}/500 0:00:01 • 0:00:09 30.1it/s train_loss: {1}", "nan"}};
  for (const auto& [format, nan] : trainers) {
    const std::string start = steps_of(format, 0, 10);
    EXPECT_TRUE(seen_in(start + steps_of(format, 10, 12, nan)).divergence) << format;
    const auto passed = seen_in(start + steps_of(format, 10, 3, nan) + steps_of(format, 13, 30));
    EXPECT_FALSE(passed.divergence) << format;
    EXPECT_TRUE(passed.training_since) << format;
  }
}

TEST(OutputMeter, HuggingFaceHidesItsNanBehindALossOfZero) {
  constexpr std::string_view kFormat = "{{'loss': '{1}', 'grad_norm': 'nan', 'epoch': '{0}'}}\n";
  EXPECT_TRUE(seen_in(steps_of(kFormat, 0, 12, "0")).divergence);
  EXPECT_FALSE(seen_in(steps_of(kFormat, 0, 12)).divergence);  // fp16 still finding its scale
}

TEST(OutputMeter, OtherNansAreNoDivergence) {
  for (const std::string_view format :
       {"step {0} val_loss nan\n", "step {0} best_loss=inf\n", "step {0} loss info follows\n",
        "step {0} loss: nanoseconds\n", "step {0} loss: nan, skipping it\n", "{0} avg loss: nan\n",
        "[val] step {0} loss: nan\n", "step {0} loss NaN: False\n", "step {0} loss inf_count=0\n",
        "step {0} aux_loss=nan loss={1}\n", "step {0} loss_epoch=nan loss_step={1}\n"})
    EXPECT_FALSE(seen_in(steps_of(format, 0, 40)).divergence) << format;
}

TEST(OutputMeter, ABarMayShowNanUntilItsFirstValue) {
  EXPECT_FALSE(
      seen_in(steps_of(kLightningBar, 0, 16, "nan") + steps_of(kLightningBar, 16, 9)).divergence);
}

TEST(OutputMeter, ABannerIsNoTraining) {
  EXPECT_FALSE(
      seen_in("12:00 Gradient Accumulation steps = 4\n12:00 Total optimization steps = 750\n"
              "12:00 Continuing training from epoch 1\n12:00 Continuing from global step 500\n")
          .training_since);
  EXPECT_TRUE(seen_in("step 1\nstep 2\nstep 3\n").training_since);
}

TEST(OutputMeter, OneNanThatABarKeepsShowingPasses) {
  std::string redrawn = steps_of(kLightningBar, 0, 5);
  for (int i = 0; i < 50; ++i) redrawn += steps_of(kLightningBar, 5, 1, "nan");
  EXPECT_FALSE(seen_in(redrawn).divergence);
  const std::string seldom = steps_of(kLightningBar, 0, 50, "0.7") +
                             steps_of(kLightningBar, 50, 50, "0.6") +
                             steps_of(kLightningBar, 100, 50, "nan");
  EXPECT_FALSE(seen_in(seldom).divergence);
  EXPECT_TRUE(seen_in(seldom + steps_of(kLightningBar, 150, 110, "nan")).divergence);
}

TEST(OutputMeter, AWrappedBarCountsOnceForEachStep) {
  const std::string bar = "\rEpoch 0/9 ━━━ {0}/500 0:00:01 3it/s v_num: 0\n" +
                          std::string(50, ' ') + "train_loss: {1}\n";
  std::string text = steps_of(bar, 0, 5);
  for (int i = 0; i < 50; ++i) text += steps_of(bar, 5, 1, "nan");
  EXPECT_FALSE(seen_in(text).divergence);
  EXPECT_TRUE(seen_in(text + steps_of(bar, 6, 12, "nan")).divergence);
}

TEST(OutputMeter, ThreeNansDoWhereReportsAreMinutesApart) {
  OutputMeter meter;
  for (int step = 0; step < 3; ++step) {
    EXPECT_FALSE(meter.seen().divergence);
    meter.feed(steps_of(kPlainStep, step, 1, "nan"), 200.0 * step);
  }
  EXPECT_EQ(meter.seen().divergence->first_line, "step 0 loss nan");
}

TEST(OutputMeter, HowOutputIsCutIntoPiecesChangesNoEnding) {
  std::mt19937 random(18);
  for (int trial = 0; trial < 100; ++trial) {
    std::string text;
    int step = 0;
    for (; step < 60; step += 10)
      text += steps_of(kPlainStep, step, random() % 10, "nan") + "some loss of words\n" +
              steps_of(kPlainStep, step + 9, 1);
    const int last = random() % 20;
    text += steps_of(kPlainStep, step, last, "nan");
    const auto seen = seen_in(text, 1 + random() % 2000);
    EXPECT_EQ(seen.divergence.has_value(), last >= 10) << text;
    EXPECT_TRUE(seen.step_line.starts_with(fmt::format("step {} ", step + last - 1))) << text;
  }
}

TEST(OutputMeter, ChatterAndARepeatedStepAreNoProgress) {
  OutputMeter meter;
  meter.feed("step 4\n", 1);
  meter.feed("retrying\n", 2);
  meter.feed("step 4 failed, try 17\n", 3);
  EXPECT_EQ(meter.seen().step_at, 1);
  EXPECT_EQ(meter.seen().output_at, 3);
  meter.feed("\r 5%|# | 5/100 [00:01<00:19, 5it/s]", 4);
  EXPECT_EQ(meter.seen().step_at, 4);
  EXPECT_FALSE(meter.seen().training_since);
}

TEST(OutputMeter, FailPatternSeesWholeLinesWithoutColour) {
  OutputMeter meter(*ProgressPattern::compile("^bad$"));
  meter.feed("bad", 0);
  meter.feed("ger\n\x1b[31mb", 0);
  EXPECT_FALSE(meter.seen().failing_line);
  meter.feed("ad\x1b[0m\nfine\n", 0);
  EXPECT_EQ(meter.seen().failing_line, "bad");
}

}  // namespace
}  // namespace ddprun
