#include "supervisor/diagnosis/catalogue/catalogue.h"

namespace ddprun {

CauseGroup general_causes() {
  using enum ClueKind;
  using namespace cause_id;
  std::vector<Cause> causes = {
      {.id = kPythonException,
       .headline = "raised an exception",
       .explanation =
           "A rank's own code or a library raised an exception that fits no other cause. "
           "The report shows it with the last frame of your code.",
       .alternative =
           "the script may have caught this exception, or it may follow from an earlier failure",
       .fixes = {{"fix the error at that line; the rank's output has the whole traceback"}}},

      {.id = kNonzeroExit,
       .headline = "exited with an error code",
       .explanation = "A rank exited with a positive code and no traceback was seen. It called "
                      "sys.exit, or its output went elsewhere or was left out of the log.",
       .alternative = "the reason may be in output that was not seen",
       .patterns = {{"error: unrecognized arguments", faint},
                    {"error: the following arguments are required", faint},
                    {"error: argument --", faint}},
       .fixes = {{"read that rank's last output, and look for a call to sys.exit or exit with this "
                  "code"}}},

      {.id = kWatchdogTimeout,
       .headline = "overran a watchdog timer",
       .explanation = "The script set a deadline with torch.distributed.elastic.timer, and was "
                      "still inside that block when it passed.",
       .fixes = {{"find what the block was waiting for, or give it longer"}}},

      {.id = kUnkillableRank,
       .headline = "outlived SIGKILL",
       .explanation =
           "A process is stuck inside the kernel, in state D, usually in a GPU driver or "
           "on a network filesystem. It keeps its GPU until that call returns.",
       .fixes = {{"look in `dmesg -T` for Xid or filesystem errors; the node may need a GPU reset "
                  "or a reboot"}}},

      {.id = kUnexplainedSigbus,
       .headline = "died of SIGBUS",
       .explanation = "A bus error, shown as exit code -7 or 135, with nothing to say where. The "
                      "two usual causes are shm-exhausted and mmap-file-fault.",
       .alternative =
           "there are two suspects: a full /dev/shm, and a memory-mapped data file (LMDB, "
           "memmap, Arrow) that is truncated or being rewritten",
       .patterns = {{"^Bus error$", signal},
                    {"line #: # Bus error", signal},
                    {"Bus error (core dumped)", signal}},
       .fixes = {{"watch `df -h /dev/shm` while the job runs: if it fills, enlarge it (Docker: "
                  "--shm-size=8g; Kubernetes: a memory emptyDir)"},
                 {"if it stays free, or only one data set fails, check that set's files for size "
                  "and copy them again"},
                 {"ddprun's crash capture tells the two apart by the faulting address"}},
       .names_only_a_symptom = true},

      {.id = kUnexplainedSigkill,
       .headline = "died of SIGKILL",
       .explanation = "Exit code -9 or 137, with no word from the kernel or the scheduler. See "
                      "host-oom, scheduler-preempted and killed-externally.",
       .alternative =
           "the usual sender is the kernel when host memory (not GPU memory) runs out; a "
           "scheduler or `kill -9` looks the same",
       .patterns = {{"^Killed$", signal}, {"line #: # Killed", signal}},
       .fixes = {{"look for the process in `dmesg -T | grep -i 'killed process'`, and watch host "
                  "memory while the job runs"},
                 {"under Slurm, `sacct -j JOB -o state,maxrss,reqmem` shows the memory used",
                  Platform::slurm},
                 {"on Kubernetes, `kubectl describe pod` shows OOMKilled or an eviction",
                  Platform::kubernetes}},
       .names_only_a_symptom = true},

      {.id = kUnknown,
       .headline = "failed, and the cause was not seen",
       .explanation = "Only a wrapper's failure was seen, with neither a rank's message nor a "
                      "status that explains it.",
       .alternative = "the ranks' own messages come before the launcher's traceback",
       .patterns = {{"ChildFailedError", faint},
                    {"ABORT!!! Out of all # trainers", faint},
                    {"Primary job terminated normally, but", faint},
                    {"srun: Job step aborted", faint}},
       .fixes = {{"get the whole output of every node, stdout and stderr, and give it to `ddprun "
                  "explain`"}},
       .whole_job = true,
       .names_only_a_symptom = true}};
  return {"When nothing more specific fits", std::move(causes)};
}

}  // namespace ddprun
