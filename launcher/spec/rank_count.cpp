#include "launcher/spec/rank_count.h"

#include <fmt/format.h>

#include <algorithm>

#include "launcher/preflight/probes/host_probe.h"
#include "launcher/preflight/probes/numa.h"
#include "supervisor/base/strings.h"
#include "supervisor/os/files.h"
#include "supervisor/os/helper_process.h"

namespace ddprun {
namespace {

constexpr std::chrono::minutes kTorchImportDeadline{2};

int usable_cpus() { return std::max<int>(1, preflight::allowed_cpus().size()); }

/// Only torch can count devices that neither NVML nor sysfs shows.
int count_through_torch(std::string_view module, const std::string& interpreter,
                        const Environment& environment) {
  const std::string code = fmt::format("import torch; print(torch.{}.device_count())", module);
  const std::string output =
      os::run_helpers({{interpreter, {"-c", code}, environment}}, kTorchImportDeadline)[0];
  return to_integer(split(trim(output), '\n').back()).value_or(0);
}

/// A program or a wrapper may run any torch, so nothing is known of theirs.
bool torch_lacks_gpu_support(const EntryPoint& entry, const Environment& environment) {
  if (entry.kind == JobShape::Entry::program || entry.is_wrapped) return false;
  const auto torch = preflight::inspect_python(entry.interpreter, environment).torch;
  return torch && !torch->version.empty() && torch->cuda.empty() && torch->hip.empty();
}

bool may_have_other_accelerators() {
  return std::ranges::any_of(
      std::initializer_list<const char*>{"/dev/accel", "/dev/davinci_manager",
                                         "/dev/dri/renderD128", "/dev/dxg"},
      os::exists);
}

}  // namespace

Result<int> count_ranks(const std::string& value, const EntryPoint& entry,
                        const Environment& environment) {
  const std::string& interpreter = entry.interpreter;
  if (const auto number = to_integer<long long>(value)) {
    if (*number >= 1 && *number <= kMaxRanksPerNode) return static_cast<int>(*number);
    return Error{fmt::format("a node can have 1 to {} ranks", kMaxRanksPerNode)};
  }
  if (value == "cpu") return usable_cpus();
  if (value == "xpu") {
    const int devices = count_through_torch("xpu", interpreter, environment);
    if (devices > 0) return devices;
    return Error{"torch sees no XPU"};
  }
  if (value != "gpu" && value != "auto") return Error{"give a number, gpu, cpu, xpu or auto"};
  if (value == "gpu" || !torch_lacks_gpu_support(entry, environment)) {
    const auto gpus = preflight::find_visible_gpus(environment, interpreter);
    if (!gpus) return gpus.error();
    if (gpus->count > 0) return *gpus->count;
  }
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
