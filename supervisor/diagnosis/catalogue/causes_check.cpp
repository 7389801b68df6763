#include "supervisor/diagnosis/catalogue/catalogue.h"

namespace ddprun {

CauseGroup check_causes() {
  std::vector<Cause> causes;

  causes.push_back({
      .id = "shm-small",
      .headline = "was refused by a check",
      .explanation = "/dev/shm is missing, or has less room than this many ranks may need for NCCL "
                     "and DataLoader workers.",
      .fixes = {{"enlarge it; `ddprun explain shm-exhausted` says how on each platform"}},
      .foretells = "shm-exhausted",
  });

  causes.push_back({
      .id = "memory-small",
      .headline = "was refused by a check",
      .explanation =
          "The cgroup's memory limit leaves less than this many ranks need just to start.",
      .fixes = {{"raise the limit, or start fewer ranks on the node"}},
      .foretells = "host-oom",
  });

  causes.push_back({
      .id = "process-limit",
      .headline = "was refused by a check",
      .explanation = "The limit on processes and threads leaves too few for this many ranks and "
                     "their workers.",
      .fixes = {{"raise `ulimit -u`, or the container's pids limit"}},
  });

  causes.push_back({
      .id = "memlock-low",
      .headline = "was refused by a check",
      .explanation = "Locked memory is limited, and NCCL over InfiniBand needs it unlimited.",
      .fixes = {{"set `ulimit -l unlimited`; in Docker, add --ulimit memlock=-1"}},
      .foretells = "nccl-network",
  });

  causes.push_back({
      .id = "log-dir-unwritable",
      .headline = "was refused by a check",
      .explanation = "The log folder cannot be made or written.",
      .fixes = {{"give --log-dir a folder that this user may write to"}},
  });

  causes.push_back({
      .id = "gpu-list-invalid",
      .headline = "was refused by a check",
      .explanation = "An entry of CUDA_VISIBLE_DEVICES is invalid or repeated, so the driver cuts "
                     "the list short or empties it.",
      .fixes = {{"list existing GPUs once each, with commas and no quotes"}},
      .foretells = "gpu-count-mismatch",
  });

  causes.push_back({
      .id = "gpu-driver-missing",
      .headline = "was refused by a check",
      .explanation = "No NVIDIA driver could be loaded, so no GPU can be used.",
      .fixes = {{"install the driver, or give the container or the job its GPUs"}},
      .foretells = "cuda-driver-mismatch",
  });

  causes.push_back({
      .id = "cuda-stub-library",
      .headline = "was refused by a check",
      .explanation = "The libcuda.so.1 that the loader finds is the toolkit's stub, which serves "
                     "only for linking.",
      .fixes = {{"take the stubs folder off LD_LIBRARY_PATH"}},
      .foretells = "cuda-driver-mismatch",
  });

  causes.push_back({
      .id = "gpu-memory-held",
      .headline = "was refused by a check",
      .explanation = "Another process already holds memory on a GPU of this job.",
      .fixes = {{"end that process if it is a leftover of yours, or choose other GPUs"}},
      .foretells = "cuda-oom",
  });

  causes.push_back({
      .id = "gpu-compute-mode",
      .headline = "was refused by a check",
      .explanation = "A GPU's compute mode forbids all processes, or allows only one.",
      .fixes = {{"use another GPU, or have root run `nvidia-smi -c DEFAULT`"}},
      .foretells = "cuda-error",
  });

  causes.push_back({
      .id = "gpu-mig",
      .headline = "was refused by a check",
      .explanation = "A GPU is split into MIG instances. None may be visible, and NCCL does not "
                     "join instances of one GPU.",
      .fixes = {{"use whole GPUs for jobs of several ranks"}},
      .foretells = "duplicate-gpu",
  });

  causes.push_back({
      .id = "gpu-probe-failed",
      .headline = "was refused by a check",
      .explanation = "The process that asks the driver about the GPUs hung or crashed, so they "
                     "were not checked.",
      .fixes = {{"see whether nvidia-smi answers, and look for Xid lines in `dmesg -T`"}},
  });

  causes.push_back({
      .id = "vgpu-quota",
      .headline = "was refused by a check",
      .explanation = "HAMi limits the GPU memory or compute share of this container.",
      .fixes = {{"if the job runs out of GPU memory, raise nvidia.com/gpumem in the pod's limits"}},
      .foretells = "cuda-oom",
  });

  causes.push_back({
      .id = "vgpu-unlicensed",
      .headline = "was refused by a check",
      .explanation = "An NVIDIA vGPU has no licence, so CUDA may be slowed or refused.",
      .fixes = {{"see `nvidia-smi -q` and the log of nvidia-gridd"}},
      .foretells = "cuda-error",
  });

  causes.push_back({
      .id = "nccl-self-test",
      .headline = "was refused by a check",
      .explanation = "The result of the trial all-reduce that `ddprun doctor --nccl` runs.",
      .fixes = {{"if it failed, follow the finding: it names the GPU or link, or says that "
                 "NCCL_P2P_DISABLE=1 helps"}},
  });

  causes.push_back({
      .id = "version-mismatch",
      .headline = "was refused by a check",
      .explanation = "The nodes of the job differ in their PyTorch, driver or NCCL version.",
      .fixes = {{"run every node from the same image or environment"}},
  });

  causes.push_back({
      .id = "carriage-return",
      .headline = "was refused by a check",
      .explanation =
          "An argument ends in a carriage return, as it does in a shell script saved on Windows.",
      .fixes = {{"convert the shell script's line endings, for example with dos2unix"}},
  });

  causes.push_back({
      .id = "slurm-no-srun",
      .headline = "was refused by a check",
      .explanation = "ddprun was started once in a batch script, though the job has several nodes.",
      .fixes = {{"start it with `srun ddprun ...`"}},
  });

  causes.push_back({
      .id = "slurm-tasks-share-gpus",
      .headline = "was refused by a check",
      .explanation =
          "srun started several launchers on one node, and each numbers its local ranks from 0.",
      .fixes = {{"leave --nproc-per-node out, or use srun --ntasks-per-node=1"}},
      .foretells = "duplicate-gpu",
  });

  causes.push_back({
      .id = "no-failure-found",
      .headline = "was refused by a check",
      .explanation = "`ddprun explain` found no sign of a failure in what it was given.",
      .fixes = {{"if the job failed or hung, give its stderr and the other nodes' logs too"}},
  });

  return {"Findings that only the checks report", std::move(causes)};
}

}  // namespace ddprun
