#include "launcher/spec/command_line.h"

#include <gmock/gmock.h>

#include <random>

#include "launcher/spec/output_spec.h"
#include "launcher/spec/template.h"
#include "supervisor/base/strings.h"

namespace ddprun {
namespace {

using testing::HasSubstr;
using Words = std::vector<std::string>;

CommandLine parsed(const Words& words, const Environment& environment = {}) {
  auto line = parse_command_line(words, environment, Purpose::run);
  EXPECT_TRUE(line) << line.error().message;
  return line ? *line : CommandLine{};
}

UsageError rejected(const Words& words, const Environment& environment = {}) {
  auto line = parse_command_line(words, environment, Purpose::run);
  EXPECT_FALSE(line);
  return line ? UsageError{} : line.error();
}

TEST(CommandLine, EveryOptionWorksInEverySpellingAndAsAVariable) {
  for (const Option& option : all_options()) {
    const bool is_switch = option.kind == Option::Kind::on_off;
    const bool is_choice = option.kind == Option::Kind::choice;
    const std::string value(is_choice ? option.value.substr(0, option.value.find('|')) : "1");
    const auto value_after = [&](const Words& words, const Environment& environment) {
      return parse_command_line(words, environment, Purpose::doctor)->text(option.flag);
    };
    for (const std::string& flag : option.spellings()) {
      EXPECT_EQ(value_after(is_switch ? Words{flag} : Words{flag, value}, {}), value) << flag;
      EXPECT_EQ(value_after({is_switch ? flag : flag + "=" + value}, {}), value) << flag;
    }
    if (option.variable().empty()) continue;
    EXPECT_EQ(value_after({}, {{option.variable(), value}}), value) << option.variable();
  }
}

TEST(CommandLine, OwnFlagsNeverSpoilAPrefixOfTorchruns) {
  EXPECT_TRUE(parsed({"--h"}).is_on(Flag::help));
  EXPECT_TRUE(parsed({"--no-", "x"}).is_on(Flag::no_python));
  EXPECT_EQ(parsed({"--re", "2", "x"}).text(Flag::redirects), "2");
  EXPECT_EQ(parsed({"--te", "2", "x"}).text(Flag::tee), "2");
  EXPECT_THAT(rejected({"--hang", "5", "x"}).message, HasSubstr("did you mean --hang-timeout?"));
  EXPECT_THAT(rejected({"--master", "1", "x"}).message, HasSubstr("ambiguous"));
}

TEST(CommandLine, MistypedFlagSuggestsTheNearest) {
  for (const char* flag :
       {"--nproc-per-nod3", "--nproc_per-node", "-nproc_per_node=2", "--nprocs_per_node"}) {
    EXPECT_THAT(rejected({flag, "x"}).message, HasSubstr("did you mean --nproc-per-node?")) << flag;
  }
  EXPECT_EQ(rejected({"--zzzzzzzz\x1b", "x"}).message, "unknown flag --zzzzzzzz\\x1b");
}

TEST(CommandLine, ValueThatLooksLikeAFlagIsAnErrorButANegativeNumberIsNot) {
  EXPECT_THAT(rejected({"--role", "--standalone", "x"}).message, HasSubstr("--role needs a value"));
  EXPECT_EQ(parsed({"--node-rank", "-1", "x"}).integer(Flag::node_rank), -1);
  EXPECT_EQ(parsed({"--role", "-a b", "x"}).text(Flag::role), "-a b");
}

TEST(CommandLine, OneDoubleDashAroundTheScriptIsDropped) {
  EXPECT_EQ(parsed({"x", "--", "a", "--"}).arguments, (Words{"a", "--"}));
  EXPECT_EQ(parsed({"--", "-x", "a"}).script, "-x");
  EXPECT_EQ(parsed({"x", "a", "--", "-h"}).arguments, (Words{"a", "--", "-h"}));
}

TEST(CommandLine, WindowsLineEndsAndBlanksAreForgiven) {
  const auto line =
      parsed({"--nproc", " 3\r", "--standalone\r", "--role=a b\r", "x"},
             {{"PET_MASTER_PORT", "29500\r"}, {"PET_MODULE", " 1\r"}, {"PET_NODE_RANK", ""}});
  EXPECT_EQ(line.text(Flag::nproc_per_node), "3");
  EXPECT_EQ(line.text(Flag::role), "a b");
  EXPECT_EQ(line.integer(Flag::master_port), 29500);
  EXPECT_TRUE(line.is_on(Flag::standalone) && line.is_on(Flag::module));
}

TEST(CommandLine, BadVariableIsNamedUnlessAFlagReplacesIt) {
  const Environment environment = {{"PET_MAX_RESTARTS", "many"}};
  EXPECT_EQ(rejected({"x"}, environment).message,
            "PET_MAX_RESTARTS needs a whole number, not 'many'");
  EXPECT_EQ(parsed({"--max-r=2", "x"}, environment).integer(Flag::max_restarts), 2);
  EXPECT_EQ(rejected({"x"}, {{"PET_STANDALONE", "true"}}).exit_code, 1);
}

TEST(CommandLine, AnyWordsGiveAResultAndTheScriptsOwnAreUntouched) {
  const Words pieces = {"-",     "--", "m", "t",  "r",    "=",   "1",
                        "nproc", "_",  " ", "\r", "role", "x.py"};
  for (unsigned seed = 0; seed < 3000; ++seed) {
    std::mt19937 random(seed);
    Words words(random() % 6);
    for (std::string& word : words) {
      for (size_t count = random() % 4; count > 0; --count)
        word += pieces[random() % pieces.size()];
    }
    const auto line = parse_command_line(words, {}, Purpose::run);
    if (line) {
      ASSERT_TRUE(std::equal(line->arguments.rbegin(), line->arguments.rend(), words.rbegin()));
    } else {
      ASSERT_EQ(line.error().message.find('\r'), std::string::npos) << "seed " << seed;
    }
  }
}

TEST(CommandLine, TimesTakeUnits) {
  for (const auto& [text, seconds] :
       std::vector<std::pair<std::string, double>>{{"90", 90},
                                                   {"1e3", 1000},
                                                   {"90s", 90},
                                                   {"500ms", 0.5},
                                                   {"10m", 600},
                                                   {" 10 min", 600},
                                                   {"1.5h", 5400},
                                                   {"1h30m", 5400},
                                                   {"1h 30m 1s", 5401},
                                                   {"2d", 172800}}) {
    EXPECT_EQ(parsed({"--hang-timeout", text, "x"}).number(Flag::hang_timeout), seconds) << text;
  }
  for (const char* bad : {"", "m", "10x", "1h30", "1..2s", "1:30", "10M", "1h-5m", "infs", "1e999"})
    EXPECT_EQ(parse_time(bad), std::nullopt) << bad;
  EXPECT_EQ(rejected({"x"}, {{"DDPRUN_HANG_TIMEOUT", "soon"}}).message,
            "DDPRUN_HANG_TIMEOUT needs a time such as 90, 90s, 10m or 1h30m, not 'soon'");
}

TEST(CommandLine, HelpListsEachFlagOnceWithTheCommonOnesFirst) {
  const std::string help = help_text();
  const std::string flags = help.substr(help.find("Common flags:"));
  for (const Option& option : all_options()) {
    const std::string usage = " --" + std::string(option.name) + " " + std::string(option.value);
    int lines = 0;
    for (const auto line : split(flags, '\n')) lines += line.find(usage) < 6 ? 1 : 0;
    EXPECT_EQ(lines, 1) << option.name;
  }
  EXPECT_LT(flags.find("--max-restarts"), flags.find("The job:"));
}

TEST(OutputSpec, MapsTakeRanksOfAnyLength) {
  const auto spec = read_output_spec(parsed({"--tee", "0:1, 12:3", "x"}), {});
  ASSERT_TRUE(spec);
  EXPECT_TRUE(spec->tee.has(12, StreamChoice::kErr));
  EXPECT_FALSE(spec->tee.has(0, StreamChoice::kErr) || spec->tee.has(1, StreamChoice::kOut));
  for (const char* bad : {"4", "0:4", "0:", "a:1", "0:1:2", ""}) {
    EXPECT_FALSE(read_output_spec(parsed({"--tee", bad, "x"}), {})) << bad;
  }
}

TEST(Template, FollowsPythonsSafeSubstitute) {
  const TemplateValues values = {{"rank", "3"}};
  EXPECT_EQ(fill_template("$rank ${rank}s $ranks $$rank $$$rank", values), "3 3s $ranks $rank $3");
  EXPECT_EQ(fill_template("${rank ${} ${other} 5$ ${", values), "${rank ${} ${other} 5$ ${");
}

}  // namespace
}  // namespace ddprun
