#include "supervisor/diagnosis/catalogue/catalogue.h"

namespace ddprun {

CauseGroup check_causes() {
  using namespace cause_id;
  std::vector<Cause> causes = {
      {.id = kShmSmall,
       .explanation =
           "/dev/shm is missing, or has less room than this many ranks may need for NCCL "
           "and DataLoader workers.",
       .fixes = {{"enlarge it; `ddprun explain shm-exhausted` says how on each platform"}},
       .warns_of = kShmExhausted},

      {.id = kMemorySmall,
       .explanation =
           "The cgroup's memory limit leaves less than this many ranks need just to start.",
       .fixes = {{"raise the limit, or start fewer ranks on the node"}},
       .warns_of = kHostOom},

      {.id = kMemlockLow,
       .explanation = "Locked memory is limited, and NCCL over InfiniBand needs it unlimited.",
       .fixes = {{"set `ulimit -l unlimited`; in Docker, add --ulimit memlock=-1"}},
       .warns_of = kNcclNetwork},

      {.id = kLogDirUnwritable,
       .explanation = "The log folder cannot be made or written.",
       .fixes = {{"give --log-dir a folder that this user may write to"}}},

      {.id = kStall,
       .explanation =
           "Ranks wait in a collective, and none has moved for as long as --watch allows; "
           "or a rank has raised an exception and cannot exit. Nothing is stopped.",
       .fixes = {{"look at where the named rank stands; --hang-timeout ends such a job"}}},

      {.id = kSlowRank,
       .explanation = "One rank steadily reaches its collectives after the others, or its GPU runs "
                      "well below their clock. The whole job goes at its pace.",
       .fixes = {{"compare its data, its extra work and its machine with the others'"}}},

      {.id = kRunningOut,
       .explanation =
           "Host or GPU memory, open files, disk space or shared memory has been growing "
           "steadily, and at that pace will soon reach its limit. Nothing is stopped.",
       .fixes = {{"find what the script keeps from step to step, or raise the limit"}}},

      {.id = kScriptChanged,
       .explanation = "The script's file was changed while the job ran, so a restart runs other "
                      "code than the attempt before it.",
       .fixes = {{"if that was not meant, run long jobs from a copy of the code"}}},

      {.id = kOutputLost,
       .explanation = "Some of the ranks' output could not be written, as on a full disk. The job "
                      "went on without it.",
       .fixes = {{"free space where the output goes, or send it elsewhere"}}},

      {.id = kGpuListInvalid,
       .explanation = "An entry of CUDA_VISIBLE_DEVICES is invalid or repeated, so the driver cuts "
                      "the list short or empties it.",
       .fixes = {{"list existing GPUs once each, with commas and no quotes"}},
       .warns_of = kGpuCountMismatch},

      {.id = kGpuDriverMissing,
       .explanation = "No NVIDIA driver could be loaded, so no GPU can be used.",
       .fixes = {{"install the driver, or give the container or the job its GPUs"}},
       .warns_of = kCudaDriverMismatch},

      {.id = kCudaStubLibrary,
       .explanation = "The libcuda.so.1 that the loader finds is the toolkit's stub, which serves "
                      "only for linking.",
       .fixes = {{"take the stubs folder off LD_LIBRARY_PATH"}},
       .warns_of = kCudaDriverMismatch},

      {.id = kGpuMemoryHeld,
       .explanation = "Another process already holds memory on a GPU of this job.",
       .fixes = {{"end that process if it is a leftover of yours, or choose other GPUs"}},
       .warns_of = "cuda-oom"},

      {.id = kGpuMig,
       .explanation = "A GPU is split into MIG instances. None may be visible, and NCCL does not "
                      "join instances of one GPU.",
       .fixes = {{"use whole GPUs for jobs of several ranks"}},
       .warns_of = "duplicate-gpu"},

      {.id = kGpuProbeFailed,
       .explanation = "The process that asks the driver about the GPUs hung or crashed, so they "
                      "were not checked.",
       .fixes = {{"see whether nvidia-smi answers, and look for Xid lines in `dmesg -T`"}}},

      {.id = kVgpuQuota,
       .explanation = "HAMi limits the GPU memory or compute share of this container.",
       .fixes =
           {{"if the job runs out of GPU memory, raise nvidia.com/gpumem in the pod's limits"}},
       .warns_of = "cuda-oom"},

      {.id = kVgpuUnlicensed,
       .explanation = "An NVIDIA vGPU has no licence, so CUDA may be slowed or refused.",
       .fixes = {{"see `nvidia-smi -q` and the log of nvidia-gridd"}},
       .warns_of = kCudaError},

      {.id = kNcclSelfTest,
       .explanation = "The result of the trial all-reduce that `ddprun doctor --nccl` runs.",
       .fixes = {{"if it failed, follow the finding: it names the GPU or link, or says that "
                  "NCCL_P2P_DISABLE=1 helps"}}},

      {.id = kNetworkPath,
       .headline = "could not reach another node",
       .explanation = "The launchers met, but could not connect at the address that gloo or NCCL "
                      "uses. A firewall passes only the rendezvous port, the interface leads "
                      "nowhere, or the host name stands for loopback.",
       .alternative = "the script may choose another interface than the launcher tried",
       .fixes = {{"`ddprun doctor` on all nodes, with the job's rendezvous flags, tries the paths "
                  "again"}},
       .explains = {kCollectiveTimeout, kHang, kPeerLost, kPythonException, kRendezvousTimeout},
       .leads_to = {kNcclNetwork},
       .is_about_victims = true},

      {.id = kNetworkMtu,
       .headline = "lost its large packets on the way to another node",
       .explanation =
           "Small packets pass between two nodes and full-size ones vanish, so ranks connect and "
           "then hang. An interface has a larger MTU than the network behind it.",
       .alternative = "the ranks' data may take another network than the launcher tried",
       .fixes = {{"`ddprun doctor` on all nodes, with the job's rendezvous flags, tries the paths "
                  "again"}},
       .explains = {kCollectiveTimeout, kHang, kNcclNetwork, kPeerLost, kRendezvousTimeout},
       .is_about_victims = true},

      {.id = kScriptPicksPort,
       .headline = "looked for the store on a port of the script's own",
       .explanation = "The launcher serves the ranks' store, as torchrun does. A script that sets "
                      "MASTER_PORT itself sends its ranks to a port on which nothing listens.",
       .alternative = "the script may expect another server on that port",
       .fixes = {{"with TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1, rank 0 serves the store wherever the "
                  "script says"}},
       .leads_to = {kRendezvousTimeout},
       .is_about_victims = true},

      {.id = kNodesDiffer,
       .explanation = "The nodes of the job differ in their GPU model, NCCL settings, InfiniBand "
                      "ports, locked-memory limit, clock, --max-restarts or script.",
       .fixes = {{"`ddprun doctor` on all nodes, with the job's rendezvous flags, shows them side "
                  "by side"}}},

      {.id = kVersionMismatch,
       .explanation = "The nodes of the job differ in their PyTorch, driver or NCCL version.",
       .fixes = {{"run every node from the same image or environment"}}},

      {.id = kCarriageReturn,
       .explanation = "An argument or a #! line ends in a carriage return, as it does in a shell "
                      "script saved on Windows.",
       .fixes = {{"convert the shell script's line endings, for example with dos2unix"}}},

      {.id = kSuspectArgument,
       .explanation = "An argument of the script looks like a slip of the hand, which the script "
                      "may ignore in silence.",
       .fixes = {{"use the corrected command that the finding gives"}}},

      {.id = kNoRequeue,
       .explanation =
           "--requeue was given, but cannot work as asked: this is no Slurm batch job, Slurm "
           "forbids it, scontrol does not answer, or TIME is as long as the whole limit.",
       .fixes =
           {{"submit the job with `sbatch --requeue --time=LIMIT`, where scontrol is on PATH"}}},

      {.id = kLightningRequeue,
       .explanation =
           "Lightning saves and requeues on SIGUSR1 only if it takes its ranks for Slurm's "
           "tasks, and this layout of the step cannot be shown to it that way.",
       .fixes = {{"give every node as many ranks, and let each task see all of the node's GPUs"}}},

      {.id = kSlurmNoSrun,
       .explanation =
           "ddprun was started once in a batch script, though the job has several nodes.",
       .fixes = {{"start it with `srun ddprun ...`"}}},

      {.id = kSlurmTasksShareGpus,
       .explanation =
           "srun started several launchers on one node, and each numbers its local ranks from 0.",
       .fixes = {{"leave --nproc-per-node out, or use srun --ntasks-per-node=1"}},
       .warns_of = "duplicate-gpu"},

      {.id = kBadRules,
       .explanation = "A file that DDPRUN_RULES names cannot be used, or a rule's sample or near "
                      "miss does not do what it should.",
       .fixes = {{"correct the file at that line; a job runs without it meanwhile"}}},

      {.id = kNoFailureFound,
       .explanation = "`ddprun explain` found no sign of a failure in what it was given.",
       .fixes = {{"if the job failed or hung, give its stderr and the other nodes' logs too"}}}};
  return {"Findings that only the checks report", std::move(causes)};
}

}  // namespace ddprun
