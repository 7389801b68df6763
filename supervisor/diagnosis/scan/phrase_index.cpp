#include "supervisor/diagnosis/scan/phrase_index.h"

#include <algorithm>
#include <csignal>

#include "supervisor/base/text.h"
#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

struct MarkerPhrases {
  Marker marker;
  std::vector<std::string_view> phrases;
};

std::vector<MarkerPhrases> marker_phrases() {
  using enum Marker;
  return {
      {traceback, {"Traceback (most recent call last)"}},
      {chained,
       {"During handling of the above exception", "The above exception was the direct cause",
        "Original Traceback", "terminated with the following error"}},
      {worker,
       {"^Exception in thread", "^Process Process-#:$", "^Process * Process-#:$",
        "^Process * Worker-#:$"}},
      {nccl_warning, {"NCCL WARN"}},
      {uncaught, {"Error executing job with overrides"}},
      {warning,
       {"Warning", "NCCL INFO", "Exception ignored in", "Logging error", "dso_loader", "dlerror",
        "failed call to cuInit"}},
      {recovery,
       {"retrying", "will retry", "skipping", "falling back", "fallback", "ignoring",
        "will be ignored"}},
      {noise,
       {"frame #: ", "Exception raised from", "Compile with `TORCH_USE_CUDA_DSA`",
        "CUDA kernel errors might be", "For debugging consider passing", "Last error:", "HAMI-core",
        "HYDRA_FULL_ERROR", "HIP kernel errors might be", "Compile with `TORCH_USE_HIP_DSA`",
        "^wandb:", "StepId=", "Previous line repeated", "no Python frame"}},
      {progress,
       {"loss #", "epoch #", "step #", "iter #", "iteration #", "training complete",
        "training finished", "finished training"}},
      {dump_thread, {"Thread 0x * (most recent call first)", "Stack (most recent call first)"}},
      {module_list, {"Extension modules:"}},
      {native_message, {"^what(): ", "Assertion * failed", "Check failed:"}},
      {spawn,
       {"torch/multiprocessing/spawn.py", "ProcessRaisedException", "ProcessExitedException",
        "Process # terminated with"}},
      {signal_name,
       {"Fatal Python error:", "died with", "exited on signal",
        "interrupted by signal #:", "Caught signal", "FatalError:", "Signal: Bus", "Signal: Segm",
        "Signal: Floa", "Signal: Ille", "srun: error: * task #", "srun: error: * tasks #",
        "EXIT STRING:", "SIGSEGV (@0x", "SIGBUS (@0x", "SIGFPE (@0x", "SIGILL (@0x",
        "SIGSEGV received at", "^KILLED BY SIGNAL: #"}},
      {worker_signal, {"is killed by signal:"}},
      {child_signal, {"terminated with signal"}},
      {launcher_signal,
       {"Received # death signal", "Process # got signal: #", "Received Signals.SIG",
        "closing signal SIGHUP", "closing signal SIGINT", "Main process received SIG"}},
      {exit_status,
       {"exits with return code = #", "returned non-zero exit status #", "exited with exit code #",
        "terminated with exit code #", "exited with code #", "^Exit code: #$",
        "failed (exitcode: #)", "failed with exit code #", "Container failed * code #",
        "code # log * workerlog", "with PID # terminated with code #"}},
      {negative_status, {"exit code #", "return code #", "with code #", "exit status #"}},
      {xid, {"NVRM: Xid", "SXid (PCI"}},
      {vgpu_ready, {"libvgpu.c:#)]: Initialized"}},
      {failed_rank, {"failed (exitcode: #) local_rank: # (pid: #)"}},
      {summary_host, {"host"}},
      {summary_rank, {"rank : # (local_rank: #)"}},
      {summary_status, {"exitcode : # (pid: #)"}},
      {summary_signal, {"Signal # (SIG * received by PID #"}},
      {named_rank,
       {"noticed that process rank #", "Process name: [[#,#],#]",
        "trainer process with rank=[#] was aborted"}},
      {named_process, {"Process # terminated with", "Container rank # status failed"}},
      {tearing_down,
       {"srun: Terminating StepId", "srun: Terminating job step",
        "Forcefully terminating all other processes"}},
      {job_ended, {"Primary job terminated normally"}},
      {stopping_rank, {"Sending process # closing signal"}},
      {banner,
       {"Setting OMP_NUM_THREADS environment variable", "runner.py:#:main] cmd =",
        "values were not passed to `accelerate launch`", "nohup: ignoring input"}},
      {restart, {"will restart worker group", "attempt # failed * restart # of #"}},
      {success, {"worker group successfully finished"}},
      {launcher, {"torch/distributed/launch.py", "torch/distributed/run.py", "sigkill_handler"}},
      {slurm, {"slurmstepd", "srun: ", "submitit"}},
      {kubernetes, {"svc.cluster.local", "HAMI-core"}},
  };
}

}  // namespace

PhraseIndex::PhraseIndex(const Catalogue& catalogue) : catalogue(catalogue) {
  for (const MarkerPhrases& entry : marker_phrases()) {
    for (const std::string_view phrase : entry.phrases) {
      terms.push_back({entry.marker});
      phrases.add(phrase);
    }
  }
  for (const Cause* cause : catalogue.causes()) {
    for (const Pattern& pattern : cause->patterns) {
      terms.push_back({Marker::none, cause, &pattern});
      phrases.add(pattern.phrase);
    }
  }
}

int signal_named(std::string_view text, size_t matched) {
  constexpr size_t kReach = 48;
  constexpr std::pair<std::string_view, int> kDescriptions[] = {
      {"Segmentation fault", SIGSEGV},
      {"Bus error", SIGBUS},
      {"Illegal instruction", SIGILL},
      {"Floating point exception", SIGFPE},
      {"Floating-point exception", SIGFPE},
      {"Erroneous arithmetic", SIGFPE},
      {"Access to an undefined", SIGBUS},
      {"Aborted", SIGABRT},
      {"Process abort", SIGABRT},
      {"Killed", SIGKILL},
      {"Terminated", SIGTERM},
      {"Termination signal", SIGTERM},
      {"Hangup", SIGHUP}};
  text = text.substr(0, kReach + matched);
  for (const auto& [description, signal] : kDescriptions) {
    if (contains(text, description)) return signal;
  }
  const size_t name = text.find("SIG");
  return name == scan::kNowhere ? 0
                                : signal_number(scan::leading(text.substr(name), scan::is_word));
}

bool reports_hardware_xid(std::string_view line) {
  constexpr int kHardware[] = {48, 62, 64, 74, 79, 94, 95, 119, 120, 140};
  const int xid = scan::number_after(scan::after(line, "Xid"), "): ").value_or(0);
  if (contains(line, "SXid")) return contains(line, ", Fatal,");
  if (xid == 154)
    return contains_any(scan::after(line, " to "), {"Reset Required", "Reboot Required"});
  if (contains(line, "Nonfatal")) return false;  // 144 to 150 may be either
  return (xid >= 143 && xid <= 150) || std::ranges::count(kHardware, xid) > 0;
}

}  // namespace ddprun
