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
       .details =
           {{.name = "damaged-checkpoint",
             .when = {"PytorchStreamReader failed", "invalid load key", "unexpected EOF, expected",
                      "Error while deserializing header", "file not fully covered"},
             .fixes = {{"the checkpoint is cut short or is no checkpoint; compare its size "
                        "with an earlier one and resume from that"},
                       {"save from one rank only, under a temporary name, and rename the "
                        "file when it is whole"}}},
            {.name = "damaged-checkpoint",
             .when = {"Ran out of input", "pickle data was truncated", "EOFError"},
             .within = {"torch/serialization.py"},
             .fixes = {{"the checkpoint is empty or cut short; resume from an earlier one, "
                        "and let no rank read it while another writes"}}},
            {.name = "weights-only-load",
             .when = {"Weights only load failed"},
             .fixes = {{"since PyTorch 2.6, torch.load refuses other objects than tensors; "
                        "allow their classes with torch.serialization.add_safe_globals, or "
                        "pass weights_only=False if you trust the file"}},
             .fault = Fault::program},
            {.name = "checkpoint-mismatch",
             .when = {"in loading state_dict"},
             .fixes = {{"build the model as it was when this checkpoint was saved; keys "
                        "that start with `module.` were saved from the DDP wrapper"}},
             .fault = Fault::program},
            {.name = "module-version",
             .when = {"cannot import name"},
             .fixes = {{"the module is installed, but its version lacks that name; install "
                        "the version that the importing code needs"}},
             .fault = Fault::program},
            {.name = "script-arguments",
             .when = {"not used by the HfArgumentParser"},
             .fixes = {{"correct the arguments after the script's name"}},
             .fault = Fault::program},
            {.name = "script-config",
             .when = {"omegaconf.errors.", "hydra.errors."},
             .fixes = {{"correct that key in the configuration or its overrides"}},
             .fault = Fault::program},
            {.name = "storage",
             .when = {"Input/output error", "Stale file handle",
                      "Transport endpoint is not connected", "Read-only file system"},
             .fixes = {{"the file system failed, not the script; check that mount on that "
                        "node, and `dmesg -T`"}}},
            {.name = "network",
             .when = {"ConnectionError:", "ConnectionRefusedError", "ConnectTimeout", "ReadTimeout",
                      "URLError", "SSLError", "gaierror", "Network is unreachable"},
             .fixes = {{"a server that the script talks to did not answer; check that this "
                        "node can reach it, or fetch what it serves before the job"}}},
            {.name = "missing-file",
             .when = {"FileNotFoundError"},
             .fixes = {{"check that the path exists on that node; a relative one starts at "
                        "the job's working folder"}}},
            {.name = "bad-data",
             .when = {"UnicodeDecodeError", "JSONDecodeError", "UnidentifiedImageError",
                      "image file is truncated"},
             .fixes = {{"a file that it read is damaged or in another format; log the "
                        "file's name, then mend or skip it"}}},
            {.name = "bug", .fault = Fault::program}}},

      {.id = kNonzeroExit,
       .headline = "exited with an error code",
       .explanation = "A rank exited with a positive code and no traceback was seen. It called "
                      "sys.exit, or its output went elsewhere or was left out of the log.",
       .alternative = "the reason may be in output that was not seen",
       .patterns = {{"error: unrecognized arguments", faint},
                    {"error: the following arguments are required", faint},
                    {"error: argument", faint},
                    {"error: ambiguous option", faint},
                    {"error: no such option", faint},
                    {"^Could not override", faint},
                    {"^Could not append to config", faint},
                    {"^Cannot find primary config", faint},
                    {"^Error parsing override", faint},
                    {"^Error merging override", faint},
                    {"^Available options in", faint}},
       .fixes = {{"read that rank's last output, and look for a call to sys.exit or exit with this "
                  "code"}},
       .details = {{.name = "script-arguments",
                    .when = {"error: "},
                    .headline = "rejected its arguments",
                    .fixes = {{"correct the arguments after the script's name; the launcher's own "
                               "go before it"}},
                    .fault = Fault::program},
                   {.name = "script-config",
                    .when = {"override", "config", "Available options"},
                    .headline = "had its configuration rejected by Hydra",
                    .fixes = {{"correct that key or override; a new key needs a + in front"}},
                    .fault = Fault::program}}},

      {.id = kWorkerVanished,
       .headline = "lost a worker process that ended without a word",
       .explanation = "A process pool, Ray or an inference engine reports only that one of its "
                      "processes is gone. The parent's traceback says nothing of why.",
       .alternative = "the usual reasons are a lack of host memory and a crash in native code",
       .patterns = {{"process pool was terminated abruptly", wrapper},
                    {"TerminatedWorkerError", wrapper},
                    {"subprocesses has abruptly died", wrapper},
                    {"The actor died unexpectedly", wrapper},
                    {"The worker died unexpectedly", wrapper},
                    {"EngineDeadError", wrapper},
                    {"Engine core proc * died unexpectedly", wrapper},
                    {"Engine core initialization failed", wrapper}},
       .fixes = {{"look for the worker in `dmesg -T | grep -i 'killed process'`, and rerun with "
                  "PYTHONFAULTHANDLER=1"}},
       .details =
           {{.name = "ray",
             .when = {"ray.", "actor"},
             .fixes = {{"read that worker's worker-*.err and raylet.out in "
                        "/tmp/ray/session_latest/logs on its node, and `dmesg -T` there"}}}}},

      {.id = kWatchdogTimeout,
       .headline = "overran a watchdog timer",
       .explanation = "The script set a deadline with torch.distributed.elastic.timer, and was "
                      "still inside that block when it passed.",
       .fixes = {{"find what the block was waiting for, or give it longer"}}},

      {.id = kIncompleteCheckpoint,
       .headline = "tripped over an incomplete checkpoint",
       .explanation =
           "An earlier attempt ended while a rank was saving, and this one failed on what "
           "that left. Every restart will, until the script resumes from another.",
       .alternative = "the error may have another reason, and only happen to follow that save",
       .fixes = {{"save under a temporary name, and rename the file or folder when it is whole"}}},

      {.id = kDiverged,
       .headline = "diverged",
       .explanation = "The loss that a rank prints has stayed NaN or infinite. This is a warning, "
                      "unless --fail-on-nan makes it end the attempt.",
       .fixes =
           {{"resume from before that, with a lower learning rate, gradient clipping or bf16"}},
       .whole_job = true},

      {.id = kFailPattern,
       .headline = "printed a line that ends the attempt",
       .explanation = "A line of a rank's output matched --fail-pattern.",
       .fixes = {{"read the output before that line; if it is harmless, narrow the pattern"}}},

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
