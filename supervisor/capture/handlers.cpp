// Stands between a program and its fatal signals without the program noticing. Our handler stays
// installed, `sigaction` shows the program its own, and a signal is recorded only once it is about
// to kill the process, so runtimes that handle faults and carry on pay almost nothing.
//
// The faulthandler that Python starts with is kept out of sight too, and runs only in place of the
// default action. Left to itself it would take a JVM's harmless faults for crashes, and at exit put
// the default action back over the JVM's handler.
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <ctime>

#include "supervisor/capture/inheritance.h"
#include "supervisor/capture/libc.h"
#include "supervisor/capture/python.h"
#include "supervisor/capture/reader_start.h"
#include "supervisor/capture/recorder.h"
#include "supervisor/capture/variables.h"

namespace ddprun::capture {
namespace {

#if defined(__aarch64__)
// A compiler's trap, as in a failed hardening check, is SIGILL on x86-64 but SIGTRAP here.
constexpr int kWatched[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE, SIGABRT, kStackSignal};
#else
constexpr int kWatched[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, kStackSignal};
#endif
constexpr time_t kHandlerSeconds = 60;

struct Slot {
  struct sigaction program;  // the disposition that the program believes it has
  // Handlers such as faulthandler's end by raising the signal again, which loses the address.
  Fault handled;
  time_t handled_at;
  struct sigaction faulthandler;  // SIG_DFL if there is none
  bool expects_faulthandler;

  const struct sigaction& action() const {
    return program.sa_handler == SIG_DFL ? faulthandler : program;
  }
};

Slot slots[NSIG];
pid_t owner;
alignas(16) char overflow_stack[64 * 1024];

pid_t current_pid() { return static_cast<pid_t>(syscall(SYS_getpid)); }

/// False in a vfork child, which shares our memory but not our dispositions.
bool manages(int number) {
  for (const int watched : kWatched) {
    if (number == watched) return owner != 0 && owner == current_pid();
  }
  return false;
}

Fault describe(int number, const siginfo_t& info, [[maybe_unused]] const ucontext_t& context) {
  Fault fault{.signal = number, .code = info.si_code};
  if (info.si_code > 0) {
    fault.address = reinterpret_cast<uint64_t>(info.si_addr);
  } else {
    fault.sender_pid = info.si_pid;
    fault.sender_uid = info.si_uid;
  }
#if defined(__x86_64__)
  fault.program_counter = context.uc_mcontext.gregs[REG_RIP];
  fault.stack_pointer = context.uc_mcontext.gregs[REG_RSP];
#elif defined(__aarch64__)
  fault.program_counter = context.uc_mcontext.pc;
  fault.stack_pointer = context.uc_mcontext.sp;
#endif
  return fault;
}

bool is_raised_again(const Fault& fault) {
  const Slot& slot = slots[fault.signal];
  return fault.code <= 0 && slot.handled.signal != 0 && fault.sender_pid == current_pid() &&
         time(nullptr) - slot.handled_at < kHandlerSeconds;
}

void die(const Fault& fault, siginfo_t* info) {
  const int number = fault.signal;
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, &before);
  if (manages(number)) {
    record(is_raised_again(fault) ? slots[number].handled : fault);
    if (number == SIGABRT) {  // as NCCL's watchdog ends a rank; after a fault, memory is suspect
      send_changed_variables();
      tell_reader_of_abort();
    }
  }

  // Delivered on return, with the same details and registers, so status and core are unchanged.
  const struct sigaction fatal{};
  real_sigaction(number, &fatal, nullptr);
  const long thread = syscall(SYS_gettid);
  if (syscall(SYS_rt_tgsigqueueinfo, current_pid(), thread, number, info) != 0) {
    syscall(SYS_tgkill, current_pid(), thread, number);
  }
  sigprocmask(SIG_SETMASK, &before, nullptr);
}

bool is_stack_request(const siginfo_t* info) {
  return info != nullptr && info->si_code == SI_QUEUE && info->si_value.sival_int == kStackRequest;
}

void install(int number, const struct sigaction& believed);

void on_signal(int number, siginfo_t* info, void* context) {
  Slot& slot = slots[number];
  const struct sigaction program = slot.action();
  if (program.sa_handler == SIG_IGN) return;
  if (number == kStackSignal) {
    if (is_stack_request(info)) return send_python_stacks();
    if (program.sa_handler == SIG_DFL) return;
  }
  // Code that found this handler behind our back may chain to it without the details.
  const Fault fault = info != nullptr && context != nullptr
                          ? describe(number, *info, *static_cast<ucontext_t*>(context))
                          : Fault{.signal = number};
  if (program.sa_handler == SIG_DFL) return die(fault, info);

  const bool outermost = !is_raised_again(fault);
  if (outermost) {
    slot.handled = fault;
    slot.handled_at = time(nullptr);
  }
  if ((program.sa_flags & SA_RESETHAND) != 0 && manages(number)) install(number, {});
  program.sa_sigaction(number, info, context);  // a one-argument handler ignores the rest
  const bool recovered = slot.action().sa_handler == program.sa_handler;
  if (outermost && recovered) slot.handled.signal = 0;
}

void install(int number, const struct sigaction& believed) {
  slots[number].program = believed;
  const struct sigaction program = slots[number].action();
  struct sigaction actual = program;
  // A handler would interrupt system calls for nothing.
  if (number == kStackSignal && program.sa_handler == SIG_DFL && !has_stack_printer()) {
    real_sigaction(number, &actual, nullptr);
    return;
  }
  if (program.sa_handler != SIG_IGN) {  // being ignored must survive an exec
    actual.sa_sigaction = on_signal;
    actual.sa_flags = static_cast<int>((program.sa_flags & ~SA_RESETHAND) | SA_SIGINFO);
  }
  if (program.sa_handler == SIG_DFL) actual.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART;
  real_sigaction(number, &actual, nullptr);
}

/// Never runs. Given to faulthandler as the handler before its own, it marks the call that ends it.
void before_faulthandler(int) {}

/// It is installed while Python starts, with these flags, and keeps what was there before.
bool is_faulthandler(const struct sigaction* action, const struct sigaction* old) {
  return action != nullptr && old != nullptr && (action->sa_flags & ~SA_ONSTACK) == SA_NODEFER &&
         is_python_starting();
}

void on_faulthandler_started() {
  hide_faulthandler_variable();
  borrow_stack_printer();
  install(kStackSignal, slots[kStackSignal].program);
}

int change_disposition(int number, const struct sigaction* action, struct sigaction* old) {
  if (take_stack_printer(number, action)) return 0;
  const bool ends_faulthandler = action != nullptr && action->sa_handler == before_faulthandler;
  if (!manages(number)) {
    const int result =
        real_sigaction(number, ends_faulthandler ? &slots[number].program : action, old);
    if (result == 0 && old != nullptr && old->sa_sigaction == on_signal) {
      *old = slots[number].program;
    }
    return result;
  }
  struct sigaction previous{};
  real_sigaction(number, nullptr, &previous);
  Slot& slot = slots[number];
  if (previous.sa_sigaction == on_signal) previous = slot.program;
  if (slot.expects_faulthandler && is_faulthandler(action, old)) {
    slot.expects_faulthandler = false;
    slot.faulthandler = *action;
    install(number, previous);
    previous.sa_handler = before_faulthandler;
    if (number == SIGSEGV) on_faulthandler_started();
  } else if (ends_faulthandler) {
    slot.faulthandler = {};
    install(number, previous);
  } else if (action != nullptr) {
    install(number, action->sa_sigaction == on_signal ? slot.program : *action);
  }
  if (old != nullptr) *old = previous;
  return 0;
}

sighandler_t change_handler(int number, sighandler_t handler, int flags) {
  if (handler == SIG_ERR) {
    errno = EINVAL;
    return SIG_ERR;
  }
  struct sigaction action{};
  struct sigaction old{};
  action.sa_handler = handler;
  action.sa_flags = flags;
  return change_disposition(number, &action, &old) == 0 ? old.sa_handler : SIG_ERR;
}

void adopt_process() { owner = current_pid(); }

[[gnu::constructor]] void start_capture() {
  hide_library();
  const bool is_python = is_python_starting();
  if (!is_python) hide_faulthandler_variable();  // it may yet load Python, unknown to us
  if (!is_glibc() || !find_launcher()) return;
  adopt_process();
  remember_variables();
  __register_atfork(nullptr, nullptr, adopt_process, nullptr);
  stack_t stack{};
  if (sigaltstack(nullptr, &stack) == 0 && (stack.ss_flags & SS_DISABLE) != 0) {
    stack = {.ss_sp = overflow_stack, .ss_flags = 0, .ss_size = sizeof overflow_stack};
    sigaltstack(&stack, nullptr);
  }
  for (const int number : kWatched) {
    slots[number].expects_faulthandler = is_python && number != kStackSignal && number != SIGTRAP;
    struct sigaction current{};
    real_sigaction(number, nullptr, &current);
    install(number, current);
  }
}

}  // namespace
}  // namespace ddprun::capture

extern "C" {

[[gnu::visibility("default")]] int sigaction(int number, const struct sigaction* action,
                                             struct sigaction* old) noexcept {
  return ddprun::capture::change_disposition(number, action, old);
}

[[gnu::visibility("default")]] sighandler_t signal(int number, sighandler_t handler) noexcept {
  // libc keeps a table of which signals interrupt calls, so other signals go through it.
  if (!ddprun::capture::manages(number)) return bsd_signal(number, handler);
  return ddprun::capture::change_handler(number, handler, SA_RESTART);
}

// What `signal` compiles to in strict ISO C.
[[gnu::visibility("default")]] sighandler_t __sysv_signal(int number,
                                                          sighandler_t handler) noexcept {
  return ddprun::capture::change_handler(number, handler,
                                         static_cast<int>(SA_RESETHAND | SA_NODEFER));
}
}
