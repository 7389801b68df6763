#include "launcher/spec/other_launchers.h"

#include <gmock/gmock.h>

#include <random>

#include "supervisor/base/strings.h"

namespace ddprun {
namespace {

std::optional<Slip> habit_in(std::string_view command) {
  const auto typed = words(command);
  return find_habit({typed.begin(), typed.end()});
}

std::string respelled(std::string_view command) {
  const std::string fix = habit_in(command).value_or(Slip{"", ": nothing"}).fix;
  return fix.substr(fix.find(": ") + 2);
}

TEST(OtherLaunchers, TheWholeCommandIsRespelled) {
  const std::pair<const char*, const char*> cases[] = {
      {"--num_processes 2 a.py --num_processes 3", "ddprun --nproc 2 a.py --num_processes 3"},
      {"--num-processes=16 --num_machines 2 --machine_rank 1 --main_process_ip n0 a.py",
       "ddprun --nproc 8 --nnodes 2 --node-rank 1 --master-addr n0 a.py"},
      {"--num_processes 3 --nnodes 2 a.py", "ddprun --nproc RANKS_PER_NODE --nnodes 2 a.py"},
      {"--multi_gpu --mixed_precision bf16 --gpu_ids all -m a",
       "ACCELERATE_MIXED_PRECISION=bf16 ddprun --nproc gpu -m a"},
      {"--cpu --nproc 2 a.py", "ACCELERATE_USE_CPU=true ddprun --nproc 2 a.py"},
      {"--config_file c.yaml --hang-timeout 5m --nproc 2 a.py",
       "DDPRUN_HANG_TIMEOUT=5m DDPRUN_REPLACE_TORCHRUN=1 accelerate launch --config_file c.yaml "
       "--num_processes 2 a.py"},
      {"--num_gpus=8 --num_nodes=2 -H hosts --master_port 1 a.py",
       "ddprun --nproc 8 --nnodes 2 --hostfile hosts --master_port 1 a.py"},
      {"--include localhost:2,3 a.py", "CUDA_VISIBLE_DEVICES=2,3 ddprun --nproc gpu a.py"},
      {"--launcher pdsh --num_gpus 2 a.py", "ddprun --nproc 2 a.py"},
      {"--num_gpus a.py", "ddprun --nproc VALUE a.py"},
      {"--nproc 2 python3 -u a.py $x", "ddprun --nproc 2 a.py '$x'"},
      {"python3.12 -m a", "PYTHON_EXEC=python3.12 ddprun -m a"},
      {"python -m torch.distributed.launch --nproc 2 a.py",
       "ddprun --legacy-launch --nproc 2 a.py"},
      {"accelerate launch --num_processes 2 a.py", "ddprun --nproc 2 a.py"},
      {"torchrun --standalone a.py", "ddprun --standalone a.py"},
      {"run a.py", "ddprun a.py"}};
  for (const auto& [typed, ours] : cases) EXPECT_EQ(respelled(typed), ours);
}

TEST(OtherLaunchers, AFlagWithNoCounterpartIsNamed) {
  EXPECT_THAT(habit_in("--num_gpus 2 --exclude n1 a.py")->cause,
              testing::StartsWith("--exclude is a flag of DeepSpeed's launcher, with no"));
}

TEST(OtherLaunchers, OtherMistakesAreNoHabit) {
  for (const char* typed : {"a.py --num_gpus 2", "--bogus a.py", "python", "--role python a.py",
                            "pythonic a.py", "python -c x", "-- python a.py"})
    EXPECT_EQ(respelled(typed), "nothing") << typed;
}

TEST(OtherLaunchers, AnyWordsKeepTheScriptsArguments) {
  const std::vector<std::string> pieces = {
      "python", "-u", "-m",  "--num_gpus", "--num_machines=0", "--num_processes", "2", "",
      "-",      "--", "run", "--cpu"};
  for (unsigned seed = 0; seed < 2000; ++seed) {
    std::mt19937 random(seed);
    std::vector<std::string> typed(random() % 6);
    for (std::string& word : typed) word = pieces[random() % pieces.size()];
    (void)find_habit(typed);
    typed.insert(typed.end(), {"a.py", "--cpu"});
    if (const auto slip = find_habit(typed)) {
      ASSERT_THAT(slip->fix, testing::EndsWith(" a.py --cpu")) << "seed " << seed;
    }
  }
}

}  // namespace
}  // namespace ddprun
