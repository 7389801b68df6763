#include <random>

#include "launcher/preflight/probes/hami.h"
#include "launcher/preflight/probes/numa.h"
#include "launcher/preflight/probes/torch_install.h"
#include "tests/unit/preflight/machine.h"

namespace ddprun::preflight {
namespace {

using testing::ElementsAre;

std::vector<int> visible_indices(const DriverFacts& driver, const Environment& environment) {
  std::vector<int> indices;
  for (const Gpu& gpu : resolve_visibility(driver, environment).gpus) indices.push_back(gpu.index);
  return indices;
}

std::string random_text(std::mt19937& random, const std::vector<std::string>& pieces) {
  std::string text;
  for (unsigned left = random() % 14; left > 0; --left) text += pieces[random() % pieces.size()];
  return text;
}

TEST(Visibility, TheListIsReadAsTheDriverReadsIt) {
  const std::vector<std::pair<std::string, std::vector<int>>> cases = {
      {"", {}},
      {"2,1", {2, 1}},
      {"0,2,-1,1", {0, 2}},
      {"0,7,1", {0}},
      {"all", {}},
      {"[0,1]", {}},
      {"\"0,1\"", {}},
      {"0,1,0", {}},
      {"0, 1", {0, 1}},
      {"+1", {1}},
      {"1gpu2,2x", {1, 2}},
      {"0 1", {0}},
      {"0-3", {0}},
      {"0,,1", {0}},
      {"0,1\r", {0, 1}},
      {"99999999999999999999999", {}},
      {"GPU-ab3,GPU-ab0f", {3, 0}},
      {"GPU-ab1,GPU-ab", {1}},
      {"GPU-ab1,GPU-ab1f", {}},
      {"GPU-ab1,GPU-zz,GPU-ab2", {1}},
      {"0,GPU-ab1", {0}},
      {"GPU-ab1,0", {1}},
      {"MIG-GPU-ab2f/1/0", {2}}};
  for (const auto& [value, expected] : cases) {
    EXPECT_EQ(visible_indices(driver_with(4), {{"CUDA_VISIBLE_DEVICES", value}}), expected)
        << value;
  }
}

TEST(Visibility, RocmsListsApplyOneAfterTheOther) {
  DriverFacts driver = driver_with(4);
  driver.source = GpuSource::rocm;
  Environment environment = {{"CUDA_VISIBLE_DEVICES", "0"}};
  EXPECT_THAT(visible_indices(driver, environment), ElementsAre(0));
  environment["ROCR_VISIBLE_DEVICES"] = "2,3";
  EXPECT_THAT(visible_indices(driver, environment), ElementsAre(2, 3));
  environment["HIP_VISIBLE_DEVICES"] = "1";
  EXPECT_THAT(visible_indices(driver, environment), ElementsAre(3));
}

TEST(Visibility, RocrMixesKindsIgnoresCaseAndStopsAtARepeat) {
  DriverFacts driver = driver_with(4);
  driver.source = GpuSource::rocm;
  EXPECT_THAT(visible_indices(driver, {{"ROCR_VISIBLE_DEVICES", "0, GPU-AB2F,3,0,1"}}),
              ElementsAre(0, 2, 3));
}

TEST(Visibility, AnyListGivesDistinctGpusThatExist) {
  std::mt19937 random(1);
  for (int round = 0; round < 3000; ++round) {
    const std::string value =
        random_text(random, {"0", "1", "3", ",", ",", ",", "-", "+", " ", "GPU-ab", "\xff"});
    const auto indices = visible_indices(driver_with(4), {{"CUDA_VISIBLE_DEVICES", value}});
    EXPECT_EQ(std::set(indices.begin(), indices.end()).size(), indices.size()) << value;
    EXPECT_LE(indices.size(), 1U + std::ranges::count(value, ',')) << value;
  }
}

TEST(ScriptHints, SpawnIsFoundUnderItsUsualNames) {
  for (const char* source :
       {"import x\nmp.spawn(f)", "x = 1\r\ntorch.multiprocessing.spawn(f)\r\n",
        "import torch.multiprocessing as tmp\ntmp.start_processes(f)",
        "from torch.multiprocessing import spawn\nspawn(f)",
        "if __name__ == '__main__':\n    mp.spawn(f, int(os.environ['WORLD_SIZE']))"}) {
    const ScriptHints hints = read_script_hints(source);
    EXPECT_EQ(hints.spawn_line, 2) << source;
    EXPECT_FALSE(hints.spawn_is_guarded) << source;
  }
}

TEST(ScriptHints, AMentionOfSpawnIsNoCall) {
  for (const char* source :
       {"# mp.spawn(f)", "'''\nmp.spawn(f)\n'''", "print(\"no \\\" mp.spawn(f)\")",
        "mp.set_start_method('spawn')", "pexpect.spawn('ls')", "xmp.spawn(f)",
        "def spawn(f): pass\nspawn(g)"}) {
    EXPECT_EQ(read_script_hints(source).spawn_call, "") << source;
  }
}

TEST(ScriptHints, AScriptMaySpawnOnlyWhenNoLauncherStartedIt) {
  for (const char* source :
       {"if 'RANK' in os.environ:\n    main()\nelse:\n    mp.spawn(f)",
        "if dist.is_torchelastic_launched():\n    sys.exit(main())\nmp.spawn(f)",
        "r = os.getenv('LOCAL_RANK')\nif args.spawn:\n\n    n = 2\n    mp.spawn(f)"}) {
    EXPECT_TRUE(read_script_hints(source).spawn_is_guarded) << source;
  }
}

TEST(ScriptHints, LocalRankIsReliedOnOnlyWithoutAnotherSource) {
  const std::string option = "p.add_argument(\n  '--local_rank', type=int, help='a (b')\n";
  const std::string use = "set_device(args.local_rank)\n";
  EXPECT_TRUE(read_script_hints(option + use).relies_on_local_rank);
  EXPECT_FALSE(read_script_hints(option).relies_on_local_rank);
  EXPECT_FALSE(read_script_hints(option + use + "os.environ['LOCAL_RANK']").relies_on_local_rank);
  EXPECT_FALSE(
      read_script_hints(option + use + "utils.init_distributed_mode(args)").relies_on_local_rank);
  EXPECT_FALSE(read_script_hints(option + "args.local_rank=rank % 8\n" + use).relies_on_local_rank);
  EXPECT_TRUE(read_script_hints(option + "if args.local_rank == 0: f()").relies_on_local_rank);
  EXPECT_FALSE(read_script_hints("print('--local_rank')\n" + use).relies_on_local_rank);
  EXPECT_FALSE(
      read_script_hints(option + "p.add_argument('--x', required=True)").requires_local_rank);
}

TEST(ScriptHints, NcclAndTorchAreNeededOnlyWithoutAWayRound) {
  EXPECT_TRUE(read_script_hints("dist.init_process_group(backend='nccl')").needs_nccl);
  EXPECT_FALSE(read_script_hints("init_process_group('nccl' if gpu else other)").needs_nccl);
  EXPECT_FALSE(
      read_script_hints("if cuda.is_available():\n init_process_group('nccl')").needs_nccl);
  EXPECT_TRUE(read_script_hints("from torch.nn import Linear").imports_torch);
  EXPECT_FALSE(read_script_hints("try:\n    import torch\nexcept ImportError: pass").imports_torch);
  EXPECT_FALSE(read_script_hints("import torchx").imports_torch);
  EXPECT_FALSE(
      read_script_hints("import torch\n" + std::string(kMaxScriptBytes, '\n')).imports_torch);
}

TEST(ScriptHints, AGlooGroupOnTheSideDoesNotMakeACpuJob) {
  const std::string side_group = "dist.new_group(backend='gloo')\n";
  EXPECT_FALSE(read_script_hints("trainer.fit()\n" + side_group).gloo_only);
  EXPECT_TRUE(read_script_hints("dist.init_process_group('gloo')\n" + side_group).gloo_only);
}

TEST(ScriptHints, AnyTextCommentedOutGivesNoHint) {
  std::mt19937 random(2);
  for (int round = 0; round < 2000; ++round) {
    const std::string source =
        random_text(random, {"'", "\"\"\"", "\\", "\n", " ", "#", "(", ")", "if ", "mp.spawn(",
                             "add_argument(", "import torch", "\xff"});
    EXPECT_LE(read_script_hints(source).spawn_line, 1 + std::ranges::count(source, '\n'));
    std::string commented = "#";
    for (const char letter : source) commented += letter == '\n' ? "\n#" : std::string(1, letter);
    const ScriptHints hints = read_script_hints(commented);
    EXPECT_TRUE(hints.spawn_call.empty() && !hints.imports_torch) << source;
  }
}

TEST(TorchFiles, VersionPyIsReadWithAndWithoutAnnotations) {
  const TorchInstall annotated = parse_torch_version(
      "__all__ = ['cuda']\n__version__ = '2.8.0+cu128'\ncuda: Optional[str] = '12.8'\nhip: "
      "Optional[str] = None\n");
  EXPECT_EQ(annotated.version, "2.8.0+cu128");
  EXPECT_EQ(annotated.cuda, "12.8");
  EXPECT_FALSE(annotated.cpu_only);
  EXPECT_TRUE(parse_torch_version("cuda = None\nhip = None\n").cpu_only);
  EXPECT_FALSE(parse_torch_version("cuda = None\nhip = None\nxpu = '20250101'\n").cpu_only);
  EXPECT_FALSE(parse_torch_version("").cpu_only);
}

TEST(TorchFiles, TheArchitectureListEndsAString) {
  using namespace std::string_literals;
  EXPECT_THAT(find_architectures(
                  "\0sm_75\0not sm_20 sm_30 sm_35 sm_37 here\0ipc_hsm_80 sm_90a compute_120\0"s),
              ElementsAre("sm_80", "sm_90a", "compute_120"));
  EXPECT_THAT(find_architectures("\0sm_count\0asm_90\0sm_"s), ElementsAre());
}

TEST(Numbers, QuotasCpuListsAndVersions) {
  EXPECT_EQ(parse_hami_quota("4096m"), 4 * kGiB);
  EXPECT_EQ(parse_hami_quota("2G"), 2 * kGiB);
  EXPECT_EQ(parse_hami_quota("512"), 512U);
  for (const char* text : {"", "0m", "m", "-1g", "99999999999999g"})
    EXPECT_FALSE(parse_hami_quota(text)) << text;
  EXPECT_THAT(parse_cpu_list("0-2,x,7,9-8,1-99999999\n"), ElementsAre(0, 1, 2, 7));
  EXPECT_EQ(format_nccl_version(22809), "2.28.9");
  EXPECT_EQ(format_nccl_version(2708), "2.7.8");
  EXPECT_EQ(format_cuda_version(12080), "12.8");
}

}  // namespace
}  // namespace ddprun::preflight
