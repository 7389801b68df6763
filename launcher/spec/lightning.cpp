#include "launcher/spec/lightning.h"

#include <algorithm>
#include <utility>

#include "supervisor/base/strings.h"

namespace ddprun {

bool is_lightning_script(std::string_view source) {
  const auto imports_it = [](std::string_view line) {
    const auto parts = words(line);
    if (parts.size() < 2 || (parts[0] != "import" && parts[0] != "from")) return false;
    const std::string_view package = parts[1].substr(0, parts[1].find_first_of(".,;\r"));
    return package == "lightning" || package == "pytorch_lightning";
  };
  return contains_any(source, {"Trainer", "LightningCLI"}) &&
         !contains_any(source, {"TORCHELASTIC_RUN_ID", "is_torchelastic", "TorchElasticEnv"}) &&
         std::ranges::any_of(split(source, '\n'), imports_it);
}

bool fits_lightnings_tasks(const RendezvousPlan& plan) {
  if (plan.config.min_nodes != plan.config.max_nodes) return false;
  if (!plan.followed_step) return true;
  const auto [fewest, most] = std::ranges::minmax(plan.followed_step->tasks);
  return fewest == most && (most == 1 || plan.share);
}

void show_rank_as_slurm_task(Environment& environment) {
  constexpr std::pair<const char*, const char*> kSameAs[] = {
      {"SLURM_PROCID", "RANK"},        {"SLURM_NTASKS", "WORLD_SIZE"},
      {"SLURM_LOCALID", "LOCAL_RANK"}, {"SLURM_NTASKS_PER_NODE", "LOCAL_WORLD_SIZE"},
      {"SLURM_NODEID", "GROUP_RANK"},  {"SLURM_NNODES", "GROUP_WORLD_SIZE"}};
  for (const auto& [slurms, torchruns] : kSameAs) environment[slurms] = environment.at(torchruns);
  environment.erase("TORCHELASTIC_RUN_ID");
}

}  // namespace ddprun
