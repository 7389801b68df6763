#include "supervisor/diagnosis/blame/machine.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "supervisor/diagnosis/model/exit_status.h"
#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

/// The record of the death that the failure speaks of. For a failure that says little, a child
/// that crashed shortly before is the likely reason.
const CrashRecord* find_record(const RankOutcome& rank, const Failure& failure) {
  constexpr double kRecentSeconds = 15;
  const bool blames_shm =
      failure.cause->id == cause_id::kShmExhausted && failure.confidence != Confidence::confirmed;
  const int signal = blames_shm ? SIGBUS : failure.signal;
  const bool says_little =
      !beats_status(failure.precedence) && failure.peer_error == PeerError::none;
  const CrashRecord* found = nullptr;
  for (const CrashRecord& crash : rank.crashes) {
    const bool own = crash.pid == rank.pid;
    const bool recent = rank.ended_at && *rank.ended_at - crash.at < kRecentSeconds;
    if (signal != 0 ? crash.signal != signal
                    : !(says_little && recent && is_crash_signal(crash.signal)))
      continue;
    if (own && failure.child == Child::none) return &crash;
    if (!found || (!recent && crash.at > found->at)) found = &crash;
  }
  return found;
}

/// The cause that a record shows, and whether it proves it.
std::pair<std::string_view, bool> cause_in(const CrashRecord& crash, const Failure& failure,
                                           const Catalogue& catalogue) {
  using namespace cause_id;
  if (was_sent_by_another(crash)) return {kKilledExternally, true};
  if (crash.signal == SIGBUS) {
    if (!crash.mapping || crash.mapping->path.empty())
      return {failure.cause->id == kShmExhausted ? kShmExhausted : kUnexplainedSigbus, false};
    if (crash.mapping->path.starts_with("/dev/shm/") && !is_past_the_end(*crash.mapping))
      return {kShmExhausted, !crash.shm || is_nearly_full(*crash.shm)};
    // A page of a sparse file gets its block only when it is first written.
    const std::optional<Space>& disk = crash.mapping->filesystem;
    const bool is_full = !is_past_the_end(*crash.mapping) && disk && is_nearly_full(*disk);
    return {is_full ? kDiskFull : kMmapFileFault, true};
  }
  // HAMi wraps every CUDA call, so only a crash in its own code is surely its fault.
  const auto is_vgpu = [](const NativeFrame& frame) {
    return contains(frame.library, "libvgpu.so");
  };
  const NativeFrame* frame = blamed_frame(crash);
  if (frame && (is_vgpu(*frame) || std::ranges::any_of(crash.backtrace, is_vgpu)))
    return {kVgpuFault, is_vgpu(*frame)};
  return {catalogue.of_signal(crash.signal).id, true};
}

/// The kernel's code in a process: clocks, and on Arm the return from every signal handler.
bool is_vdso(std::string_view library) {
  return library == "[vdso]" || library.starts_with("linux-vdso");
}

}  // namespace

bool was_sent_by_another(const CrashRecord& crash) {
  return crash.code <= 0 && crash.sender && crash.sender->pid != crash.pid;
}

bool is_past_the_end(const FaultMapping& mapping) {
  return mapping.file_size && mapping.file_offset >= *mapping.file_size;
}

bool is_our_own(const NativeFrame& frame) {
  return scan::file_name(frame.library).starts_with("libddprun");
}

const NativeFrame* blamed_frame(const CrashRecord& crash) {
  const auto is_telling = [](const NativeFrame& frame) {
    const std::string_view name = scan::file_name(frame.library);
    return !name.empty() && !name.starts_with("libc.so") && !name.starts_with("libc-") &&
           !name.starts_with("libpthread") && !name.starts_with("libstdc++") &&
           !name.starts_with("libgcc_s") && !is_vdso(name) && !is_our_own(frame);
  };
  if (is_telling(crash.location)) return &crash.location;
  const auto frame = std::ranges::find_if(crash.backtrace, is_telling);
  if (frame != crash.backtrace.end()) return &*frame;
  return crash.location.library.empty() || is_our_own(crash.location) ? nullptr : &crash.location;
}

const std::string* oom_kill_of(const RankAnalysis& rank) {
  const std::string killed = fmt::format("Killed process {} ", rank.outcome->pid.value_or(0));
  for (const std::string& line : rank.node->kernel_log) {
    if (contains(line, killed)) return &line;
  }
  return nullptr;
}

bool is_nearly_full(const Space& space) {
  constexpr uint64_t kAmpleBytes = 64 << 20;
  return space.total_bytes > 0 && space.free_bytes <= std::min(space.total_bytes / 20, kAmpleBytes);
}

std::vector<Volume> full_volumes(const NodeEvidence& node) {
  std::vector<Volume> full = node.volumes;
  std::erase_if(full, [](const Volume& volume) {
    return volume.path == "/dev/shm" || !(volume.free_inodes == 0u || is_nearly_full(volume.space));
  });
  return full;
}

void refine_from_crash_records(RankAnalysis& rank, const Catalogue& catalogue) {
  Failure& failure = *rank.failure;
  const CrashRecord* crash = failure.crash = find_record(*rank.outcome, failure);
  if (!crash) return;
  const bool was_reported = failure.signal != 0 || failure.cause->id == cause_id::kShmExhausted;
  const auto [id, is_proved] = cause_in(*crash, failure, catalogue);
  failure.cause = &catalogue.at(id);
  failure.confidence = was_reported && is_proved ? Confidence::confirmed : Confidence::likely;
  failure.precedence = std::max(failure.precedence, Precedence::crash);
  failure.signal = crash->signal;
  if (crash->pid != rank.outcome->pid && failure.child == Child::none)
    failure.child = crash->process_name == "pt_data_worker" ? Child::loader_worker : Child::process;
}

void refine_from_machine(RankAnalysis& rank, const Catalogue& catalogue) {
  using namespace cause_id;
  const NodeEvidence& node = *rank.node;
  Failure& failure = *rank.failure;
  failure.symptom = failure.cause;
  const std::string_view symptom = failure.cause->id;
  const auto replace_cause = [&](std::string_view id, Confidence confidence = Confidence::likely) {
    failure.cause = &catalogue.at(id);
    failure.confidence = confidence;
  };

  // A count of kills names no victim, so only its time ties it to this rank. A rank learns of a
  // child's death late, and a shell passes it on at once.
  constexpr double kOwnDeathSeconds = 1, kShellSeconds = 3, kParentSeconds = 15,
                   kFaintSeconds = 120;
  const double age = rank.outcome->oom_kill_age.value_or(HUGE_VAL);
  const bool is_own_death = rank.outcome->signal == SIGKILL;
  const double close = is_own_death                   ? kOwnDeathSeconds
                       : failure.child == Child::none ? kShellSeconds
                                                      : kParentSeconds;
  const bool may_be_related = age < (is_own_death ? kOwnDeathSeconds : kFaintSeconds);

  if (symptom == kUnexplainedSigkill) {
    if (oom_kill_of(rank) || (node.cgroup_oom_kills > 0u && age < close)) {
      replace_cause(kHostOom, Confidence::confirmed);
      failure.precedence = Precedence::decisive;
    } else if (may_be_related) {
      replace_cause(kHostOom);
    } else if (node.cgroup_oom_kills || node.machine_oom_kills) {
      replace_cause(kKilledExternally);  // nothing names the sender of SIGKILL
    }
  } else if (scan::is_one_of(symptom, {kPythonException, kWorkerVanished}) &&
             is_vague(failure.precedence) && node.cgroup_oom_kills > 0u && may_be_related) {
    replace_cause(kHostOom);
    failure.child = Child::process;
  } else if (symptom == kUnexplainedSigbus ||
             (symptom == kDiskFull && !failure.crash && full_volumes(node).empty())) {
    if (node.shm_at_peak && is_nearly_full(*node.shm_at_peak)) replace_cause(kShmExhausted);
  }
}

}  // namespace ddprun
