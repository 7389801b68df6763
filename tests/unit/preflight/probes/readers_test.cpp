// The probes that read files, against declared trees.
#include <gmock/gmock.h>

#include "launcher/preflight/probes/driver_probe.h"
#include "launcher/preflight/probes/hami.h"
#include "launcher/preflight/probes/host_probe.h"
#include "launcher/preflight/probes/numa.h"
#include "launcher/preflight/probes/torch_install.h"
#include "tests/unit/file_tree.h"

namespace ddprun::preflight {
namespace {

class Pythons : public testing::Test {
 protected:
  Pythons() {
    tree.write("/base/lib/python3.12/os.py");
    tree.write("/base/bin/python3.12");
    base = tree.link("/base/bin/python", "python3.12");
    venv = tree.link("/venv/bin/python", base);
    tree.write("/venv/lib/python3.12/site-packages/README");
    share_base_packages(false);
  }
  void share_base_packages(bool share) {
    tree.write("/venv/pyvenv.cfg",
               "home = " + tree.root() +
                   "/base/bin\ninclude-system-site-packages = " + (share ? "true\n" : "false\n"));
  }
  void install(const std::string& folder, const std::string& version) {
    tree.write(folder + "/torch/version.py", "__version__ = '" + version + "'\n");
  }
  std::string found_by(const std::string& interpreter) {
    const PythonFacts python = inspect_python(interpreter, environment);
    return python.torch ? python.torch->version : python.search_complete ? "none" : "unknown";
  }

  FileTree tree;
  Environment environment = {{"HOME", tree.root() + "/home"}};
  std::string base;
  std::string venv;
};

TEST_F(Pythons, PathBeatsUserSiteBeatsInstallation) {
  EXPECT_EQ(found_by(base), "none");
  install("/base/lib/python3.12/site-packages", "2.1.0");
  EXPECT_EQ(found_by(base), "2.1.0");
  install("/home/.local/lib/python3.12/site-packages", "2.2.0");
  EXPECT_EQ(found_by(base), "2.2.0");
  environment["PYTHONNOUSERSITE"] = "1";
  EXPECT_EQ(found_by(base), "2.1.0");
  install("/src", "2.10a0+git1");
  environment["PYTHONPATH"] = "/nowhere::" + tree.root() + "/src";
  EXPECT_EQ(find_torch_release(base, environment), (TorchRelease{2, 10}));
}

TEST_F(Pythons, AVenvSeesItsBaseOnlyIfItSaysSo) {
  install("/base/lib/python3/dist-packages", "1.13.1");
  EXPECT_EQ(found_by(venv), "none");
  share_base_packages(true);
  EXPECT_EQ(found_by(venv), "1.13.1");
  install("/venv/lib/python3.12/site-packages", "2.8.0");
  EXPECT_EQ(found_by(venv), "2.8.0");
}

TEST_F(Pythons, EditableInstallsAreFollowed) {
  const std::string site = "/venv/lib/python3.12/site-packages/";
  install("/old", "1.11.0");
  tree.write(site + "easy-install.pth", "# comment\n" + tree.root() + "/old\n");
  EXPECT_EQ(found_by(venv), "1.11.0");
  install("/new", "2.9.0");
  tree.write(site + "__editable__.torch-2.9.pth",
             "import __editable___torch_2_9_finder; install()");
  tree.write(site + "__editable___torch_2_9_finder.py",
             "MAPPING = {'torch': '" + tree.root() + "/new/torch'}");
  EXPECT_EQ(found_by(venv), "2.9.0");
}

TEST_F(Pythons, WrappersAndHooksLeaveItUnknown) {
  EXPECT_EQ(found_by(tree.write("/pyenv/shims/python", "#!/bin/sh")), "unknown");
  tree.write("/venv/lib/python3.12/site-packages/overlay.pth",
             "import site; site.addsitedir('/x')");
  EXPECT_EQ(found_by(venv), "unknown");
}

TEST_F(Pythons, AWrapperInsideAnInstallationLeavesItUnknown) {
  EXPECT_EQ(found_by(tree.write("/base/bin/python3", "#!/bin/sh\nexec apptainer")), "unknown");
}

TEST_F(Pythons, ASitecustomizeMayAddAnyFolder) {
  tree.write("/base/lib/python3.12/site-packages/sitecustomize.py");
  EXPECT_EQ(found_by(base), "unknown");
  EXPECT_EQ(found_by(venv), "none");
  tree.write("/easybuild/sitecustomize.py");
  environment["PYTHONPATH"] = tree.root() + "/easybuild";
  EXPECT_EQ(found_by(venv), "unknown");
}

TEST_F(Pythons, APyenvShimLeadsToTheChosenVersion) {
  const std::string shim = tree.write("/pyenv/shims/python", "#!/bin/sh");
  tree.link("/pyenv/versions/3.12.1", tree.root() + "/base");
  install("/base/lib/python3.12/site-packages", "2.1.0");
  environment["PYENV_VERSION"] = "3.12.1:system";
  EXPECT_EQ(found_by(shim), "2.1.0");
  environment["PYENV_VERSION"] = "system";
  EXPECT_EQ(found_by(shim), "unknown");
}

TEST_F(Pythons, NcclIsTheOneTorchWouldLoad) {
  install("/venv/lib/python3.12/site-packages", "2.8.0");
  const PythonFacts python = inspect_python(venv, environment);
  EXPECT_EQ(nccl_library_of(python, {}), "libnccl.so.2");
  const auto wheel = tree.write("/venv/lib/python3.12/site-packages/nvidia/nccl/lib/libnccl.so.2");
  EXPECT_EQ(nccl_library_of(python, {}), wheel);
  EXPECT_EQ(nccl_library_of(python, {{"LD_PRELOAD", "a.so:/x/libnccl.so.2.29"}}),
            "/x/libnccl.so.2.29");
}

/// Nodes 0 and 1 share a socket. Node 0 has five cores of two threads, in caches of two and three.
class TwoSockets : public testing::Test {
 protected:
  TwoSockets() {
    tree.write("/sys/devices/system/node/possible", "0-3\n");
    tree.write("/sys/devices/system/node/node0/cpulist", "0-4,10-14\n");
    tree.write("/sys/devices/system/node/node1/cpulist", "5,15\n");
    tree.write("/sys/devices/system/node/node2/cpulist", "6,16\n");
    for (const int cpu : allowed) {
      const int core = cpu % 10;
      const std::string folder = "/sys/devices/system/cpu/cpu" + std::to_string(cpu);
      tree.write(folder + "/topology/physical_package_id", core < 6 ? "0\n" : "1\n");
      tree.write(folder + "/topology/thread_siblings_list",
                 std::to_string(core) + "," + std::to_string(core + 10));
      tree.write(folder + "/cache/index0/level", "1\n");
      tree.write(folder + "/cache/index0/shared_cpu_list", std::to_string(cpu));
      tree.write(folder + "/cache/index3/level", "3\n");
      tree.write(folder + "/cache/index3/shared_cpu_list", core < 2   ? "0-1,10-11"
                                                           : core < 5 ? "2-4,12-14"
                                                                      : "5-6");
    }
    tree.write("/sys/bus/pci/devices/a/numa_node", "0\n");
    tree.write("/sys/bus/pci/devices/b/numa_node", "2\n");
    tree.write("/sys/bus/pci/devices/c/numa_node", "-1\n");
  }
  auto plan(std::string_view mode, int ranks = 3) {
    return plan_numa_binding(mode, ranks, {{.bus_id = "a"}, {.bus_id = "b"}, {.bus_id = "c"}},
                             allowed, tree.root());
  }

  using Plan = std::vector<std::vector<int>>;
  FileTree tree;
  CpuSet allowed = parse_cpu_list("0-6,10-16");
};

TEST_F(TwoSockets, EachModeChoosesAsTorchrunDoes) {
  EXPECT_EQ(*plan("node", 2), (Plan{{0, 1, 2, 3, 4, 10, 11, 12, 13, 14}, {6, 16}}));
  EXPECT_EQ(*plan("socket", 2), (Plan{{0, 1, 2, 3, 4, 5, 10, 11, 12, 13, 14, 15}, {6, 16}}));
  EXPECT_EQ(*plan("exclusive"), (Plan{{0, 1, 2, 10, 11, 12}, {6, 16}, {3, 4, 13, 14}}));
  EXPECT_EQ(*plan("core-complex"), (Plan{{2, 3, 4, 12, 13, 14}, {6, 16}, {0, 1, 10, 11}}));
}

TEST_F(TwoSockets, AnImpossibleBindingSaysWhy) {
  EXPECT_THAT(plan("node", 4).error().message, testing::HasSubstr("visible GPUs: 3"));
  allowed = {0, 10};
  EXPECT_THAT(plan("node").error().message, testing::HasSubstr("no CPU of NUMA node 2"));
  EXPECT_THAT(plan("exclusive").error().message, testing::HasSubstr("only 1 of its cores"));
}

TEST(Sysfs, RocmGpusAreThoseWithARenderNode) {
  const FileTree tree;
  const std::string nodes = "/sys/class/kfd/kfd/topology/nodes/";
  tree.write(nodes + "0/properties", "simd_count 0\n");
  tree.write(nodes + "2/properties", "simd_count 416\ndrm_render_minor 128\n");
  tree.write(nodes + "10/properties",
             "simd_count 416\ndrm_render_minor 129\ngfx_target_version 90010\nlocation_id 49408\n");
  tree.write("/dev/dri/renderD129");
  const auto gpus = read_rocm_gpus(tree.root());
  ASSERT_EQ(gpus.size(), 1U);
  EXPECT_EQ(gpus[0].name, "AMD gfx90a");
  EXPECT_EQ(gpus[0].bus_id, "0000:c1:00.0");
}

TEST(Sysfs, AnNvidiaBridgeIsNoGpu) {
  const FileTree tree;
  tree.write("/sys/bus/pci/devices/a/vendor", "0x10de\n");
  tree.write("/sys/bus/pci/devices/a/class", "0x060400\n");
  EXPECT_FALSE(has_nvidia_hardware(tree.root()));
  tree.write("/sys/bus/pci/devices/a/class", "0x030200\n");
  EXPECT_TRUE(has_nvidia_hardware(tree.root()));
}

TEST(HamiDetection, VariablesAloneProveNothingAndOverridesWin) {
  const FileTree tree;
  const Environment environment = {{"CUDA_DEVICE_MEMORY_LIMIT", "1g"},
                                   {"CUDA_DEVICE_MEMORY_LIMIT_1", "2g"}};
  const std::string library = tree.write("/vgpu/libvgpu.so", "unified_lock locked");
  tree.write("/etc/ld.so.preload", "# " + library + "\n/gone/libvgpu.so\n");
  EXPECT_FALSE(find_hami(environment, tree.root()));
  tree.write("/etc/ld.so.preload", library + "\n");
  tree.write("/overrideEnv", "CUDA_DEVICE_MEMORY_LIMIT_1=3k\n");
  const auto hami = find_hami(environment, tree.root());
  ASSERT_TRUE(hami);
  EXPECT_EQ(hami->generation, HamiGeneration::endless_file);
  EXPECT_EQ(hami->quotas[0], 1U << 30);
  EXPECT_EQ(hami->quotas[1], 3072U);
}

TEST(Platforms, TheSchedulerDecidesBeforeTheContainer) {
  EXPECT_EQ(detect_platform({{"KUBERNETES_SERVICE_HOST", "x"}}), Platform::kubernetes);
  EXPECT_EQ(detect_platform({{"KUBERNETES_SERVICE_HOST", "x"}, {"SLURM_JOB_ID", "1"}}),
            Platform::slurm);
}

}  // namespace
}  // namespace ddprun::preflight
