#include "supervisor/diagnosis/catalogue/catalogue.h"

namespace ddprun {

CauseGroup host_causes() {
  using enum ClueKind;
  using namespace cause_id;
  std::vector<Cause> causes = {
      {.id = kShmExhausted,
       .headline = "ran out of shared memory in /dev/shm",
       .explanation = "DataLoader workers hand over batches through /dev/shm, and NCCL keeps "
                      "buffers there. Containers get 64 MiB unless told otherwise. The space comes "
                      "back when the processes die, so it looks empty afterwards.",
       .alternative =
           "PyTorch blames shared memory for every bus error in a worker, and a truncated "
           "memory-mapped file gives one too; watch `df -h /dev/shm` while the job runs",
       .patterns = {{"Unexpected bus error encountered in worker", suggestive},
                    {"workers are out of shared memory", suggestive},
                    {"unable to write to file </torch_"},
                    {"unable to write to file : No space left on device", suggestive},
                    {"unable to allocate shared memory(shm)"},
                    {"unable to resize file </torch_", suggestive},
                    {"unable to mmap # bytes from file </torch_",
                     suggestive,
                     {"Cannot allocate memory"}},
                    {"failed to extend /dev/shm/nccl"},
                    {"posix_fallocate failed : No space left on device"},
                    {"No space left on device: '/dev/shm"},
                    {"Error while creating shared memory segment * No space left"},
                    {"Error while creating shared memory segment", transport, {"No space left"}},
                    {"unable to open shared memory object * No space left", suggestive},
                    {"libnccl.so.2", background, {"INFO", "Error"}},
                    {"ncclShmOpen", background},
                    {"Error while attaching to shared memory segment * No space left"},
                    {"ncclShmSetup", background}},
       .raised_as = {"OSError"},
       .printed_by = {"[Errno ", "os error"},
       .fixes = {{"in Docker, recreate the container with --shm-size=8g or --ipc=host",
                  Platform::docker},
                 {"on Kubernetes, mount an emptyDir with `medium: Memory` at /dev/shm",
                  Platform::kubernetes},
                 {"on a bare machine, delete what old jobs left in /dev/shm, or run `mount -o "
                  "remount,size=32G /dev/shm`",
                  Platform::bare},
                 {"under Slurm, delete what old jobs left in /dev/shm on that node, and ask for "
                  "more with --mem",
                  Platform::slurm},
                 {"use fewer DataLoader workers or a lower prefetch_factor; NCCL_SHM_DISABLE=1 "
                  "takes NCCL's buffers out"}},
       .explains = {kUnexplainedSigbus}},

      {.id = kMmapFileFault,
       .headline = "hit a bus error in a memory-mapped file",
       .explanation =
           "Touching a mapped page that the file no longer backs raises SIGBUS. The file "
           "was truncated, is being rewritten, or lies on a full or failing filesystem. "
           "LMDB, numpy.memmap, Arrow and safetensors all map their files.",
       .alternative =
           "a full /dev/shm gives the same signal; watch `df -h /dev/shm` while the job runs",
       .patterns = {{"lmdb/cpython", background},
                    {"mdb_get", background},
                    {"mdb_page_search", background},
                    {"mdb_cursor_get", background},
                    {"numpy/core/memmap.py", background},
                    {"numpy/_core/memmap.py", background},
                    {"libarrow.so", background},
                    {"_safetensors_rust", background}},
       .fixes = {{"copy or rebuild the file, check its filesystem for space, and let nothing "
                  "rewrite it while the job runs"}},
       .explains = {kUnexplainedSigbus}},

      {.id = kHostOom,
       .headline = "ran out of host memory",
       .explanation =
           "The machine or the job's cgroup ran out of RAM, and the kernel killed a process or "
           "refused an allocation. Every rank and every DataLoader worker holds its own copy of "
           "what it loads. Running out of GPU memory never causes SIGKILL.",
       .alternative = "the memory may have been taken by another job, or one request may have been "
                      "absurdly large; `dmesg -T` names what the kernel killed",
       .patterns = {{"Out of memory: Kill process", decisive},
                    {"Out of memory: Killed process", decisive},
                    {"oom-kill:constraint=", decisive},
                    {"invoked oom-killer", decisive},
                    {"Detected # oom-kill event", decisive},
                    {"task #: Out Of Memory", decisive},
                    {"tasks #-#: Out Of Memory", decisive},
                    {"Exceeded job memory limit", decisive},
                    {"exceeded memory limit (#", decisive},
                    {"Reason: OOMKilled", decisive},
                    {"OOMKilled", suggestive, {"false"}},
                    {"due to the node running low on memory"},
                    {"[Errno 12] Cannot allocate memory"},
                    {"DefaultCPUAllocator: can't allocate memory"},
                    {"DefaultCPUAllocator: not enough memory"},
                    {"unable to mmap * Cannot allocate memory", suggestive},
                    {"Cannot allocate memory (os error 12)", suggestive},
                    {"std::bad_alloc", suggestive},
                    {"ArrayMemoryError", suggestive},
                    {"^MemoryError", suggestive},
                    {"The paging file is too small", suggestive},
                    {"TERM_MEMLIMIT: job killed after reaching LSF", decisive},
                    {"job killed: mem # exceeded limit", decisive}},
       .raised_as = {"OSError"},
       .printed_by = {"[Errno ", "kernel: ", "slurmstepd", "srun: ", "LSF", "PBS: ", "Reason:"},
       .fixes = {{"use fewer DataLoader workers or ranks per node, or load weights straight onto "
                  "the GPU"},
                 {"in Docker, raise --memory", Platform::docker},
                 {"on Kubernetes, raise resources.limits.memory; files in a memory-backed /dev/shm "
                  "count against it",
                  Platform::kubernetes},
                 {"under Slurm, ask for more with --mem (--mem=0 takes all of the node's)",
                  Platform::slurm},
                 {"on a bare machine, end other large processes, or add RAM or swap",
                  Platform::bare}},
       .explains = {kUnexplainedSigkill}},

      {.id = kFdLimit,
       .headline = "ran out of file descriptors",
       .explanation =
           "A process reached its limit on open files. PyTorch passes every tensor from "
           "a DataLoader worker as a descriptor, so keeping many of them alive uses the "
           "limit up. The error may speak of shared memory, though /dev/shm is not full.",
       .alternative =
           "a DataLoader worker that died gives a similar error; compare `ls /proc/PID/fd | wc "
           "-l` with `ulimit -n`",
       .patterns = {{"Too many open files"},
                    {"received 0 items of ancdata", suggestive},
                    {"unable to open shared memory object * in read-write mode",
                     suggestive,
                     {"No such file", "Permission denied", "No space"}}},
       .raised_as = {"OSError"},
       .printed_by = {"[Errno ", "os error", "unable to open"},
       .fixes = {{"raise the limit with `ulimit -n 65536` before launching, and close the files "
                  "that the script opens"},
                 {"in Docker, add --ulimit nofile=65536:65536", Platform::docker},
                 {"if DataLoader tensors are the cause, call "
                  "torch.multiprocessing.set_sharing_strategy('file_system')"}}},

      {.id = kProcessLimit,
       .headline = "could not start another thread or process",
       .explanation = "The limit on processes and threads leaves too few for this many ranks, "
                      "their workers and each one's thread pools.",
       .alternative =
           "a thread also fails to start if there is no memory or address space for its stack",
       .patterns = {{"can't start new thread"},
                    {"pthread_create failed for thread #", suggestive},
                    {"libgomp: Thread creation failed", fatal},
                    {"thread constructor failed: Resource temporarily", suggestive},
                    {"fork: Resource temporarily unavailable", suggestive},
                    {"TERM_THREADLIMIT: job killed after reaching LSF", decisive},
                    {"TERM_PROCESSLIMIT: job killed after reaching LSF", decisive}},
       .printed_by = {"libgomp: ", "LSF"},
       .fixes =
           {{"raise `ulimit -u`, or the container's pids limit"},
            {"use fewer DataLoader workers, and lower OMP_NUM_THREADS and OPENBLAS_NUM_THREADS"}}},

      {.id = kDiskFull,
       .headline = "could not write a file for lack of space",
       .explanation =
           "A filesystem ran out of blocks or inodes, or a quota was reached. torch.save "
           "reports only that a write failed.",
       .alternative =
           "any failed write looks like this, also on a network filesystem that went away; "
           "check `df -h`, `df -i` and the quota where the script writes",
       .patterns = {{"No space left on device",
                     direct,
                     {"/dev/shm", "/torch_", "shared memory", "posix_fallocate",
                      "write to file :", "semlock"}},
                    {"Disk quota exceeded"},
                    {"kind: StorageFull"},
                    {"Not enough disk space"},
                    {"database or disk is full"},
                    {"PytorchStreamWriter failed writing file", suggestive},
                    {"unexpected pos # vs #", suggestive},
                    {"basic_ios::clear: iostream error", suggestive}},
       .raised_as = {"OSError"},
       .printed_by = {"[Errno ", "os error", "Os { code"},
       .fixes = {{"free space or write elsewhere, and keep fewer checkpoints; caches follow "
                  "HF_HOME, TORCH_HOME and TMPDIR"},
                 {"on Kubernetes, write to a volume and not to the container's own filesystem",
                  Platform::kubernetes}},
       .explains = {kNonzeroExit}}};
  return {"Memory and other host resources", std::move(causes)};
}

}  // namespace ddprun
