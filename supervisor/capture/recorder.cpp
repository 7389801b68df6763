// Runs in signal handlers: no allocation, no locks, and system calls made directly, since other
// preloaded libraries wrap libc's.
#include "supervisor/capture/recorder.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <ctime>

#include "supervisor/capture/libc.h"

#pragma weak backtrace
#pragma weak dladdr

namespace ddprun::capture {
namespace {

constexpr unsigned kSecondsPerStep = 2;
constexpr int kMaxFrames = 64;

sockaddr_un launcher;
socklen_t launcher_size;
int local_rank = -1;
int recording_pid;
Record the_record;
alignas(16) char recorder_stack[128 * 1024];
int printing_pid;
Stacks the_stacks;
alignas(16) char printer_stack[64 * 1024];

template <size_t N>
void append(char (&buffer)[N], const char* text) {
  size_t used = strlen(buffer);
  while (*text != '\0' && used + 1 < N) buffer[used++] = *text++;
  buffer[used] = '\0';
}

/// Moves `text` past the number and the one character after it.
uint64_t take_number(const char*& text, unsigned base) {
  uint64_t value = 0;
  for (;; ++text) {
    const bool digit = *text >= '0' && *text <= '9';
    if (!digit && !(base == 16 && *text >= 'a' && *text <= 'f')) break;
    value = value * base + (digit ? *text - '0' : *text - 'a' + 10);
  }
  if (*text != '\0') ++text;
  return value;
}

void skip_field(const char*& text) {
  while (*text != ' ' && *text != '\0') ++text;
  while (*text == ' ') ++text;
}

Room room_at(const char* path) {
  struct statfs info{};
  if (syscall(SYS_statfs, path, &info) != 0) return {-1, -1};
  return {static_cast<int64_t>(info.f_blocks * info.f_bsize),
          static_cast<int64_t>(info.f_bavail * info.f_bsize)};
}

void note_mapping(const char* line, Record& out) {
  const uint64_t start = take_number(line, 16);
  const uint64_t end = take_number(line, 16);
  skip_field(line);
  const uint64_t offset = take_number(line, 16);
  skip_field(line);
  skip_field(line);
  const Fault& fault = out.fault;
  if (fault.program_counter >= start && fault.program_counter < end) append(out.library, line);
  if (fault.code > 0 && fault.address >= start && fault.address < end) {
    out.address_is_mapped = 1;
    out.file_offset = offset + (fault.address - start);
    append(out.mapping, line);
  }
}

void read_mappings(Record& out) {
  const long fd = syscall(SYS_openat, AT_FDCWD, "/proc/self/maps", O_RDONLY);
  char chunk[4096];
  char line[1280];
  size_t length = 0;
  for (long count = 0; (count = syscall(SYS_read, fd, chunk, sizeof chunk)) > 0;) {
    for (long i = 0; i < count; ++i) {
      if (chunk[i] == '\n') {
        line[length] = '\0';
        note_mapping(line, out);
        length = 0;
      } else if (length + 1 < sizeof line) {
        line[length++] = chunk[i];
      }
    }
  }
  syscall(SYS_close, fd);
}

void measure_mapped_file(Record& out) {
  struct stat info{};
  if (syscall(SYS_newfstatat, AT_FDCWD, out.mapping, &info, 0) == 0) {
    if (S_ISREG(info.st_mode)) out.file_size = info.st_size;
    out.filesystem = room_at(out.mapping);
  } else if (char* name = strrchr(out.mapping, '/'); name != out.mapping) {
    *name = '\0';  // the file is unlinked, but its folder tells the filesystem
    out.filesystem = room_at(out.mapping);
    *name = '/';
  }
}

/// Needs the loader's lock and perhaps malloc, either of which the crash may have left taken.
void unwind(Record& out) {
  if (&backtrace == nullptr || &dladdr == nullptr) return;
  void* frames[kMaxFrames];
  const int count = backtrace(frames, kMaxFrames);
  bool below_handlers = false;
  for (int i = 0; i < count; ++i) {
    const bool faulted = reinterpret_cast<uint64_t>(frames[i]) == out.fault.program_counter;
    below_handlers = below_handlers || faulted;
    Dl_info info{};
    // A return address may lie just past the end of its function.
    if (!below_handlers || dladdr(static_cast<char*>(frames[i]) - !faulted, &info) == 0) continue;
    append(out.backtrace, info.dli_fname != nullptr ? info.dli_fname : "");
    append(out.backtrace, "\t");
    append(out.backtrace, info.dli_sname != nullptr ? info.dli_sname : "");
    append(out.backtrace, "\n");
  }
}

void give_up(int) { syscall(SYS_exit, 0); }

/// The helper has its own handlers, so a crash or a deadlock in it costs only the rest of its work.
void prepare_helper() {
  struct sigaction action{};
  action.sa_handler = give_up;
  sigset_t others;
  sigfillset(&others);
  constexpr int kEndings[] = {SIGALRM, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
  for (const int number : kEndings) {
    real_sigaction(number, &action, nullptr);
    sigdelset(&others, number);
  }
  sigprocmask(SIG_SETMASK, &others, nullptr);
}

[[gnu::noinline]] void run_helper() {
  Record& out = the_record;
  prepare_helper();
  for (int fd = 0; fd < 4; ++fd) syscall(SYS_close, fd);  // its own copies, in case none is free
  const long socket = syscall(SYS_socket, AF_UNIX, SOCK_DGRAM, 0);
  const auto send = [&] {
    syscall(SYS_sendto, socket, &out, sizeof out, MSG_NOSIGNAL, &launcher, launcher_size);
    alarm(kSecondsPerStep);
  };
  alarm(kSecondsPerStep);
  out.shm = room_at("/dev/shm");
  read_mappings(out);
  send();
  if (out.mapping[0] == '/') {
    measure_mapped_file(out);
    send();
  }
  unwind(out);
  if (out.backtrace[0] != '\0') send();
  syscall(SYS_exit, 0);
}

/// With vfork the helper stands on this thread's stack, so it unwinds into the faulting frames.
[[gnu::noinline]] void record_through_helper() {
  const pid_t helper = vfork();  // NOLINT(bugprone-unsafe-functions)
  if (helper == 0) run_helper();
  if (helper > 0) syscall(SYS_wait4, helper, nullptr, 0, nullptr);
}

int run_printer(void* print) {
  prepare_helper();
  alarm(kSecondsPerStep);
  const long file = syscall(SYS_memfd_create, "stacks", 0);
  if (file != kStackDescriptor && syscall(SYS_dup3, file, kStackDescriptor, 0) < 0) return 0;
  reinterpret_cast<void (*)()>(print)();
  Stacks& out = the_stacks;
  constexpr long kRoom = sizeof out.text;
  const long size = syscall(SYS_lseek, file, 0L, SEEK_CUR);
  memset(out.text, 0, kRoom);
  syscall(SYS_pread64, file, out.text, kRoom, size > kRoom ? size - kRoom : 0);
  const long socket = syscall(SYS_socket, AF_UNIX, SOCK_DGRAM, 0);
  syscall(SYS_sendto, socket, &out, sizeof out, MSG_NOSIGNAL, &launcher, launcher_size);
  return 0;
}

void pause_briefly() {
  const timespec pause{0, 1'000'000};
  syscall(SYS_nanosleep, &pause, nullptr);
}

/// Closing its files can keep the helper for good where a file system hangs.
void reap_briefly(pid_t helper) {
  for (int i = 0; i < 200 && syscall(SYS_wait4, helper, nullptr, WNOHANG | __WCLONE, nullptr) == 0;
       ++i) {
    pause_briefly();
  }
}

}  // namespace

// A handler's stack may have only a kilobyte or two left. The frame information lets the unwinder
// follow the switch back.
extern "C" [[gnu::visibility("hidden")]] void ddprun_call_on_stack(void (*function)(), void* top);
#if defined(__x86_64__)
asm(R"(
  .pushsection .text
  .hidden ddprun_call_on_stack
  .globl ddprun_call_on_stack
ddprun_call_on_stack:
  .cfi_startproc
  push %rbp
  .cfi_def_cfa_offset 16
  .cfi_offset %rbp, -16
  mov %rsp, %rbp
  .cfi_def_cfa_register %rbp
  mov %rsi, %rsp
  call *%rdi
  leave
  .cfi_def_cfa %rsp, 8
  ret
  .cfi_endproc
  .popsection
)");
#elif defined(__aarch64__)
asm(R"(
  .pushsection .text
  .balign 4
  .hidden ddprun_call_on_stack
  .globl ddprun_call_on_stack
  .type ddprun_call_on_stack, %function
ddprun_call_on_stack:
  .cfi_startproc
  stp x29, x30, [sp, #-16]!
  .cfi_def_cfa_offset 16
  .cfi_offset x29, -16
  .cfi_offset x30, -8
  mov x29, sp
  .cfi_def_cfa_register x29
  mov sp, x1
  blr x0
  mov sp, x29
  ldp x29, x30, [sp], #16
  .cfi_restore x29
  .cfi_restore x30
  .cfi_def_cfa sp, 0
  ret
  .cfi_endproc
  .popsection
)");
#else
extern "C" void ddprun_call_on_stack(void (*function)(), void*) { function(); }
#endif

bool find_launcher() {
  const char* name = getenv(kSocketVariable);
  if (name == nullptr || strlen(name) + 1 >= sizeof launcher.sun_path) return false;
  launcher.sun_family = AF_UNIX;
  memcpy(launcher.sun_path + 1, name, strlen(name) + 1);
  launcher_size = offsetof(sockaddr_un, sun_path) + 1 + strlen(name);
  if (const char* rank = getenv(kRankVariable)) {
    local_rank = static_cast<int>(take_number(rank, 10));
  }
  return true;
}

long connect_to_launcher() {
  const long socket =
      launcher_size > 0 ? syscall(SYS_socket, AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0) : -1;
  if (socket < 0) return -1;
  const sa_family_t any_name = AF_UNIX;
  if (syscall(SYS_bind, socket, &any_name, sizeof any_name) == 0 &&
      syscall(SYS_connect, socket, &launcher, launcher_size) == 0) {
    return socket;
  }
  syscall(SYS_close, socket);
  return -1;
}

void record(const Fault& fault) {
  const int pid = static_cast<int>(syscall(SYS_getpid));
  if (__atomic_exchange_n(&recording_pid, pid, __ATOMIC_SEQ_CST) == pid) {
    // Another thread crashed first, and will end the process when its record is out.
    const timespec pause{3 * kSecondsPerStep, 0};
    syscall(SYS_nanosleep, &pause, nullptr);
    return;
  }
  Record& out = the_record;
  memset(&out, 0, sizeof out);
  out.fault = fault;
  out.pid = pid;
  out.session = static_cast<int>(syscall(SYS_getsid, 0));
  out.local_rank = local_rank;
  out.file_size = -1;
  out.filesystem = {-1, -1};
  const long name = syscall(SYS_openat, AT_FDCWD, "/proc/self/comm", O_RDONLY | O_CLOEXEC);
  syscall(SYS_read, name, out.process_name, sizeof out.process_name - 1);
  syscall(SYS_close, name);
  ddprun_call_on_stack(record_through_helper, recorder_stack + sizeof recorder_stack);
}

void send_without_waiting(const void* message, size_t size) {
  const long socket = syscall(SYS_socket, AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  syscall(SYS_sendto, socket, message, size, MSG_NOSIGNAL | MSG_DONTWAIT, &launcher, launcher_size);
  syscall(SYS_close, socket);
}

void send_printed(void (*print)()) {
  // Before glibc 2.25, which brought getrandom, clone overwrote the calling thread's cached id.
  if (&getrandom == nullptr) return;
  const int pid = static_cast<int>(syscall(SYS_getpid));
  const int error = errno;
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, &before);
  while (__atomic_exchange_n(&printing_pid, pid, __ATOMIC_SEQ_CST) == pid)
    pause_briefly();  // for another thread
  the_stacks.pid = pid;
  // With no signal at its exit, the program neither hears of this child nor finds it in wait().
  const pid_t helper = clone(run_printer, printer_stack + sizeof printer_stack,
                             CLONE_VM | CLONE_VFORK, reinterpret_cast<void*>(print));
  if (helper > 0) reap_briefly(helper);
  __atomic_store_n(&printing_pid, 0, __ATOMIC_SEQ_CST);
  sigprocmask(SIG_SETMASK, &before, nullptr);
  errno = error;
}

}  // namespace ddprun::capture
