#include <algorithm>
#include <array>
#include <cinttypes>
#include <cstdio>

#include "supervisor/base/text.h"
#include "supervisor/diagnosis/blame/rank_failure.h"
#include "supervisor/diagnosis/model/signals.h"
#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

std::string format_address(uint64_t address) {
  std::array<char, 24> buffer{};
  std::snprintf(buffer.data(), buffer.size(), "0x%" PRIx64, address);
  return buffer.data();
}

bool was_sent_by_another(const CrashRecord& crash) {
  return crash.code <= 0 && crash.sender && crash.sender->pid != crash.pid;
}

/// The record of the death that the failure speaks of. For a failure that says little, a child
/// that crashed shortly before is the likely reason.
const CrashRecord* find_record(const RankOutcome& rank, const Failure& failure) {
  constexpr double kRecentSeconds = 15;
  const bool blames_shm =
      failure.cause->id == "shm-exhausted" && failure.confidence != Confidence::confirmed;
  const int signal = blames_shm ? kSigBus : failure.signal;
  const bool says_little =
      failure.weight <= Weight::status && failure.peer_error == PeerError::none;
  const CrashRecord* found = nullptr;
  for (const CrashRecord& crash : rank.crashes) {
    const bool own = crash.pid == rank.pid;
    if (own && rank.aborted_for_stack) continue;
    const bool recent = rank.ended_at && *rank.ended_at - crash.at < kRecentSeconds;
    if (signal != 0 ? crash.signal != signal
                    : !(says_little && recent && is_crash_signal(crash.signal)))
      continue;
    if (own && failure.child.empty()) return &crash;
    if (!found || (!recent && crash.at > found->at)) found = &crash;
  }
  return found;
}

/// abort() and memcpy() die in the C library, which says nothing of whose fault it was.
const NativeFrame* blamed_frame(const CrashRecord& crash) {
  const auto is_telling = [](const NativeFrame& frame) {
    const std::string_view name = scan::file_name(frame.library);
    return !name.empty() && !name.starts_with("libc.so") && !name.starts_with("libc-") &&
           !name.starts_with("libpthread") && !name.starts_with("libstdc++") &&
           !name.starts_with("libgcc_s");
  };
  if (is_telling(crash.location)) return &crash.location;
  const auto frame = std::find_if(crash.backtrace.begin(), crash.backtrace.end(), is_telling);
  if (frame != crash.backtrace.end()) return &*frame;
  return crash.location.library.empty() ? nullptr : &crash.location;
}

std::string describe_native_frame(const NativeFrame& frame) {
  constexpr size_t kFunctionBytes = 80;
  const std::string library(scan::file_name(frame.library));
  return frame.function.empty() ? library
                                : printable(frame.function, kFunctionBytes) + " (" + library + ")";
}

std::string describe_backtrace(const std::vector<NativeFrame>& frames) {
  constexpr size_t kShownFrames = 4;
  std::string text;
  std::string previous;
  size_t shown = 0;
  for (const NativeFrame& frame : frames) {
    const std::string described = describe_native_frame(frame);
    if (described.empty() || described == previous) continue;
    if (++shown > kShownFrames) break;
    text += (text.empty() ? "native stack: " : " < ") + described;
    previous = described;
  }
  return shown > 1 ? text : "";
}

void explain_bus_error(Failure& failure, const CrashRecord& crash) {
  if (!crash.mapping || crash.mapping->path.empty()) {
    if (failure.cause->id != "shm-exhausted") failure.cause = &cause_of_signal(kSigBus);
    failure.confidence = Confidence::likely;
    failure.evidence.push_back("SIGBUS at " + format_address(crash.address) +
                               ", in no file that could be named");
    return;
  }
  const FaultMapping& mapping = *crash.mapping;
  const bool past_end = mapping.file_size && mapping.file_offset >= *mapping.file_size;
  const std::string where = "SIGBUS at offset " + format_bytes(mapping.file_offset) + " of ";
  if (mapping.path.starts_with("/dev/shm/") && !past_end) {
    failure.cause = find_cause("shm-exhausted");
    failure.evidence.push_back(where + mapping.path);
    if (!crash.shm) return;
    failure.evidence.push_back(describe_space("/dev/shm", *crash.shm) + " at that instant");
    if (!is_nearly_full(*crash.shm)) failure.confidence = Confidence::likely;
    return;
  }
  failure.cause = find_cause("mmap-file-fault");
  failure.headline =
      (past_end ? "read past the end of " : "hit a bus error in the mapped file ") + mapping.path;
  // PyTorch's guess about shared memory would only mislead.
  failure.evidence = {
      where + "the mapping" +
      (mapping.file_size ? "; the file is now " + format_bytes(*mapping.file_size) + " long" : "") +
      (mapping.deleted ? "; the file was deleted or replaced" : "")};
  if (!past_end && mapping.filesystem)
    failure.evidence.push_back(describe_space("its filesystem", *mapping.filesystem));
  if (crash.shm && !is_nearly_full(*crash.shm)) {
    failure.ruled_out.push_back("shared memory (" + describe_space("/dev/shm", *crash.shm) + ")");
  }
}

void explain_fault(Failure& failure, const CrashRecord& crash) {
  constexpr uint64_t kNullPageBytes = 4096;
  constexpr uint64_t kStackGuardBytes = 64 << 10;
  failure.cause = &cause_of_signal(crash.signal);
  failure.headline = failure.cause->headline;
  if (crash.signal == kSigSegv && crash.code > 0) {
    const uint64_t distance =
        std::max(crash.address, crash.stack_pointer) - std::min(crash.address, crash.stack_pointer);
    std::string fault = "SIGSEGV at address " + format_address(crash.address);
    constexpr int kKernelCode = 0x80;  // SI_KERNEL: a general protection fault has no address
    if (crash.code == kKernelCode) {
      fault = "SIGSEGV through a wild pointer";
    } else if (crash.address < kNullPageBytes) {
      fault += ", a null pointer";
    } else if (distance < kStackGuardBytes) {
      failure.headline = "crashed with a stack overflow";
      fault += ", next to the stack pointer: runaway recursion, or `ulimit -s` is too low";
    }
    failure.evidence.push_back(fault);
  }
  const NativeFrame* frame = blamed_frame(crash);
  if (!frame) return;
  failure.headline += " in " + describe_native_frame(*frame);
  failure.evidence.push_back("the library is " + frame->library);
  // HAMi wraps every CUDA call, so only a crash in its own code is surely its fault.
  const auto is_vgpu = [](const NativeFrame& each) {
    return scan::contains(each.library, "libvgpu.so");
  };
  if (is_vgpu(*frame) || std::any_of(crash.backtrace.begin(), crash.backtrace.end(), is_vgpu)) {
    failure.cause = find_cause("vgpu-fault");
    if (!is_vgpu(*frame)) failure.confidence = Confidence::likely;
  }
}

}  // namespace

void consult_crash_records(Witness& witness) {
  const RankOutcome& rank = *witness.outcome;
  Failure& failure = *witness.failure;
  const CrashRecord* crash = find_record(rank, failure);
  if (!crash) {
    if (is_crash_signal(failure.signal)) {
      failure.evidence.emplace_back(
          witness.node->crash_capture
              ? "crash capture left no record; it could not load, or had no stack to run on"
              : "crash capture was off, or no folder could hold its library, so the crashing "
                "library is not known");
    }
    return;
  }
  const bool was_reported = failure.signal != 0 || failure.cause->id == "shm-exhausted";
  failure.confidence = was_reported ? Confidence::confirmed : Confidence::likely;
  failure.weight = std::max(failure.weight, Weight::crash);
  failure.signal = crash->signal;
  failure.headline.clear();
  if (crash->pid != rank.pid && failure.child.empty()) {
    failure.child = crash->process_name == "pt_data_worker" ? "DataLoader worker" : "child process";
  }
  if (was_sent_by_another(*crash)) {
    failure.cause = find_cause("killed-externally");
    failure.headline =
        "died of " + signal_name(crash->signal) + " sent by " + describe_sender(*crash->sender);
    failure.ruled_out.emplace_back("a crash (another process sent the signal)");
    return;
  }
  crash->signal == kSigBus ? explain_bus_error(failure, *crash) : explain_fault(failure, *crash);
  if (std::string stack = describe_backtrace(crash->backtrace);
      !stack.empty() && crash->signal != kSigBus) {
    failure.evidence.push_back(std::move(stack));
  }
}

}  // namespace ddprun
