#include "launcher/spec/rank_count.h"

#include <fmt/format.h>
#include <sched.h>

#include <algorithm>

#include "launcher/preflight/preflight.h"
#include "supervisor/base/strings.h"
#include "supervisor/os/files.h"
#include "supervisor/os/run_program.h"
#include "supervisor/os/signals.h"

namespace ddprun {
namespace {

constexpr std::chrono::minutes kTorchImportDeadline{2};

int usable_cpus() {
  cpu_set_t masks[8];
  if (::sched_getaffinity(0, sizeof masks, masks) != 0) return 1;
  return CPU_COUNT_S(sizeof masks, masks);
}

/// Only torch can count devices that neither NVML nor sysfs shows.
int count_through_torch(std::string_view module, const std::string& interpreter,
                        const Environment& environment) {
  const std::string code = fmt::format("import torch; print(torch.{}.device_count())", module);
  const std::string output = os::run_programs(
      {{interpreter, {interpreter, "-c", code}, environment}}, kTorchImportDeadline)[0];
  return to_integer(split(trim(output), '\n').back()).value_or(0);
}

bool may_have_other_accelerators() {
  return std::ranges::any_of(
      std::initializer_list<const char*>{"/dev/accel", "/dev/davinci_manager",
                                         "/dev/dri/renderD128", "/dev/dxg"},
      os::exists);
}

}  // namespace

Result<int> count_ranks(const std::string& value, const std::string& interpreter,
                        const Environment& environment) {
  if (const auto number = to_integer<long long>(value)) {
    if (*number >= 1 && *number <= kMaxRanksPerNode) return static_cast<int>(*number);
    return Error{fmt::format("a node can have 1 to {} ranks", kMaxRanksPerNode)};
  }
  if (value == "cpu") return usable_cpus();
  const os::ExitOnStopSignal interruptible;  // a driver may hang
  if (value == "xpu") {
    const int devices = count_through_torch("xpu", interpreter, environment);
    if (devices > 0) return devices;
    return Error{"torch sees no XPU"};
  }
  if (value != "gpu" && value != "auto") return Error{"give a number, gpu, cpu, xpu or auto"};
  auto gpus = count_visible_gpus(environment, interpreter);
  if (!gpus || *gpus > 0) return gpus;
  if (value == "gpu") {  // as with ROCm under WSL, or another vendor's CUDA
    const int devices = count_through_torch("cuda", interpreter, environment);
    if (devices > 0) return devices;
    return Error{"no GPU is visible; `ddprun doctor` shows why"};
  }
  const int others = may_have_other_accelerators()
                         ? count_through_torch("accelerator", interpreter, environment)
                         : 0;
  return others > 0 ? others : usable_cpus();
}

}  // namespace ddprun
