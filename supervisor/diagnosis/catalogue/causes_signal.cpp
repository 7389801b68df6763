#include "supervisor/diagnosis/catalogue/catalogue.h"

namespace ddprun {

CauseGroup signal_causes() {
  using enum ClueKind;
  using namespace cause_id;
  // How the ranks took a warning or a stop; blame/farewell.cpp chooses.
  const std::vector<Detail> farewells = {
      {.name = "saved", .fixes = {{"to go on, start the job again from its checkpoint"}}},
      {.name = "requeued"},
      {.name = "no-handler",
       .fixes = {{"in every rank, handle the signal: set a flag, and after the step save and exit"},
                 {"with Hugging Face's Trainer, set enable_jit_checkpoint=True and use --requeue; "
                  "with Lightning, import it in the script that ddprun starts",
                  Platform::slurm}}},
      {.name = "save-cut-short",
       .fixes =
           {{"check the last checkpoint before resuming from it"},
            {"if the time was ample, the rank was stuck, or its handler does not make it exit"}}},
      {.name = "save-failed",
       .fixes = {{"read that rank's output; a rank that has saved should exit with 0, or with any "
                  "status but 1"}}}};
  std::vector<Cause> causes = {
      {.id = kSegfault,
       .headline = "crashed with a segmentation fault",
       .explanation =
           "Native code touched memory that it does not own: SIGSEGV, shown as exit code "
           "-11 or 139. An extension built against another PyTorch is a common reason.",
       .alternative = "the signal does not say which library is at fault; under ddprun, crash "
                      "capture names it",
       .patterns = {{"Segfault encountered", signal},
                    {"Unexpected segmentation fault encountered in worker", signal},
                    {"^Segmentation fault$", signal},
                    {"line #: # Segmentation fault", signal},
                    {"segfault at * ip * sp * error #", signal},
                    {"Segmentation fault (core dumped)", signal},
                    {"Windows fatal exception: access violation", signal}},
       .fixes = {{"rebuild native extensions against the installed PyTorch, or change the version "
                  "of the library that crashed"}}},

      {.id = kAbort,
       .headline = "aborted in native code",
       .explanation = "Native code gave up: SIGABRT, shown as exit code -6 or 134. A failed "
                      "assertion, a damaged heap and an uncaught C++ exception all end this way.",
       .alternative =
           "NCCL timeouts and CUDA errors end in SIGABRT too; read the lines before it, above "
           "all the one with what()",
       .patterns = {{"free(): invalid", signal},
                    {"free(): double free", signal},
                    {"double free or corruption", signal},
                    {"malloc(): corrupted", signal},
                    {"malloc(): invalid", signal},
                    {"malloc(): memory corruption", signal},
                    {"malloc(): unaligned", signal},
                    {"malloc_consolidate():", signal},
                    {"realloc(): invalid", signal},
                    {"munmap_chunk(): invalid pointer", signal},
                    {"corrupted double-linked list", signal},
                    {"corrupted size vs. prev_size", signal},
                    {"stack smashing detected", signal},
                    {"terminate called", faint},
                    {"line #: # Aborted", faint},
                    {"Aborted (core dumped)", faint}},
       .fixes = {{"look for libraries built against different versions of PyTorch or of the C++ "
                  "runtime, and rebuild them"}},
       .details = {{.name = "thread-left-running",
                    .when = {"terminate called without an active exception"},
                    .fixes = {{"a native thread was probably still at work as the program ended: "
                               "call torch.distributed.destroy_process_group(), and close data "
                               "streams, before the script ends"}}}}},

      {.id = kIllegalInstruction,
       .headline = "ran an instruction that this CPU lacks",
       .explanation =
           "SIGILL, shown as exit code -4 or 132. The code was compiled for a newer CPU, "
           "often through an extension cache that unlike nodes share. Compilers also "
           "emit such an instruction as a trap.",
       .alternative =
           "it may be a deliberate trap in the library; under ddprun, crash capture names the "
           "library",
       .patterns = {{"^Illegal instruction$", signal},
                    {"line #: # Illegal instruction", signal},
                    {"Illegal instruction (core dumped)", signal}},
       .fixes = {{"clear ~/.cache/torch_extensions and rebuild native code on this machine; in a "
                  "virtual machine, expose AVX"}}},

      {.id = kArithmeticFault,
       .headline = "divided an integer by zero in native code",
       .explanation = "SIGFPE, shown as exit code -8 or 136. It is not a NaN loss. Old cuBLAS "
                      "releases do this on H20 GPUs.",
       .alternative = "the signal does not say which library is at fault; under ddprun, crash "
                      "capture names it",
       .patterns = {{"^Floating point exception$", signal},
                    {"line #: # Floating point exception", signal},
                    {"Floating point exception (core dumped)", signal}},
       .fixes =
           {{"look for an empty tensor or a zero size reaching the library"},
            {"if cuBLAS is on the stack, put nvidia-cublas-cu12 12.3.4.1 or newer first on the "
             "library path"}}},

      {.id = kTerminalHangup,
       .headline = "was ended by SIGHUP when its terminal closed",
       .explanation =
           "The terminal or SSH session that started the job went away. torchrun installs its own "
           "SIGHUP handler, which undoes nohup; ddprun leaves an ignored SIGHUP ignored.",
       .alternative = "some schedulers also send SIGHUP, to preempt a job",
       .fixes = {{"start long jobs inside tmux, or with `nohup ddprun ...`"}},
       .whole_job = true,
       .is_a_stop = true},

      {.id = kInterrupted,
       .headline = "was interrupted",
       .explanation = "Someone pressed Ctrl-C or sent SIGINT. That is often done to a job that "
                      "hangs, so the report shows where each rank stood.",
       .alternative = "SIGINT can also come from another program",
       .patterns = {{"KeyboardInterrupt", stop}},
       .fixes =
           {{"if the job was stuck, --hang-timeout SECONDS stops it by itself and names the rank"}},
       .whole_job = true,
       .is_a_stop = true},

      {.id = kKilledExternally,
       .headline = "died of a signal sent from outside",
       .explanation =
           "Another process ended the launcher or a rank: a person, a scheduler, a container "
           "runtime or a daemon such as earlyoom. The kernel does not tell who sent SIGKILL.",
       .alternative =
           "the sender may have been a person, a scheduler, a container runtime or a daemon "
           "such as earlyoom or systemd-oomd; SIGKILL may also be the process's own, or "
           "`ulimit -t`'s",
       .patterns = {{"CANCELLED AT #",
                     stop,
                     {"DUE TO TIME", "DUE TO PREEMPTION", "DUE TO JOB REQUEUE", "DUE TO NODE",
                      "TASK FAILURE"}},
                    {"^Terminated$", faint}},
       .fixes =
           {{"find out why it was sent (the system journal may tell), and save a checkpoint on "
             "SIGTERM"},
            {"under Slurm, `sacct -j JOB -o state%30` shows who cancelled the job",
             Platform::slurm},
            {"on Kubernetes, `kubectl describe pod` shows an eviction or deletion",
             Platform::kubernetes}},
       .details = farewells,
       .is_a_stop = true},

      {.id = kWarningSignal,
       .headline = "ended on a warning signal",
       .explanation = "The launcher passed on SIGUSR1 or SIGUSR2, as schedulers send before they "
                      "end a job, and "
                      "ranks left in answer or died of it. They are not restarted, and their "
                      "status is the job's.",
       .alternative =
           "the ranks left long after the signal, so they may have carried on and then failed",
       .fixes = {{"handle the signal in every rank, and resume from the checkpoint that it saves"}},
       .details = farewells,
       .whole_job = true,
       .is_a_stop = true},

      {.id = kSchedulerTimeLimit,
       .headline = "reached its time limit",
       .explanation = "The scheduler ended the job because its time was up. Check that it had not "
                      "hung long before.",
       .alternative = "the scheduler's own record has the reason",
       .patterns = {{"CANCELLED AT * DUE TO TIME LIMIT", scheduler},
                    {"DUE TO TIME LIMIT", scheduler},
                    {"job killed: walltime", scheduler},
                    {"TERM_RUNLIMIT: job killed after reaching LSF", scheduler},
                    {"TERM_RUNLIMIT", scheduler},
                    {"this job is timed-out", scheduler}},
       .printed_by = {"slurmstepd", "JOB ", "STEP ", "PBS: ", "submitit", "LSF"},
       .fixes =
           {{"ask for more with --time, or save on a warning and resume: `ddprun --requeue 10m` "
             "warns the ranks and requeues the job"}},
       .details = farewells,
       .leads_to = {kKilledExternally, kUnexplainedSigkill, kTerminalHangup},
       .whole_job = true,
       .is_a_stop = true},

      {.id = kSchedulerPreempted,
       .headline = "was preempted by the scheduler",
       .explanation = "The scheduler took the nodes back or requeued the job.",
       .alternative = "the scheduler's own record has the reason",
       .patterns = {{"DUE TO PREEMPTION", scheduler},
                    {"DUE TO JOB REQUEUE", scheduler},
                    {"this job is preempted", scheduler},
                    {"TERM_PREEMPT", scheduler}},
       .printed_by = {"slurmstepd", "JOB ", "STEP ", "PBS: ", "submitit", "LSF"},
       .fixes = {{"save a checkpoint on the warning signal and resume from it, or use a partition "
                  "that is not preempted"}},
       .details = farewells,
       .leads_to = {kKilledExternally, kUnexplainedSigkill, kTerminalHangup},
       .whole_job = true,
       .is_a_stop = true}};
  return {"Signals", std::move(causes)};
}

}  // namespace ddprun
