/* Dies of SIGSEGV, unless the argument, which picks the circumstances, names another end. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>

void* write_null(void* null) {
  *(volatile int*)null = 1;
  return NULL;
}

static void raise_again(int number) {
  signal(number, SIG_DFL);
  raise(number);
}

void trap(void) { __builtin_trap(); }

int recurse(int depth) { return depth < 0 ? 0 : recurse(depth + 1) + 1; }

/* Leaves a handler only 2 KiB beyond what the kernel puts on the stack. */
static void shrink_signal_stack(void) {
  const size_t page = getauxval(AT_PAGESZ);
  const size_t frame = getauxval(51 /* AT_MINSIGSTKSZ */);
  const size_t size = (frame > 0 ? frame : 8192) + 2048;
  char* guard = mmap(NULL, page + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const stack_t stack = {.ss_sp = guard + page, .ss_size = size};
  if (mprotect(guard, page, PROT_NONE) != 0 || sigaltstack(&stack, NULL) != 0) exit(2);
}

int main(int count, char** arguments) {
  const char* mode = count > 1 ? arguments[1] : "";
  if (strcmp(mode, "handler") == 0) signal(SIGSEGV, raise_again);
  if (strcmp(mode, "trap") == 0) trap();
  if (strcmp(mode, "abort") == 0) abort();
  if (strcmp(mode, "recursion") == 0) return recurse(0);
  if (strcmp(mode, "small-stack") == 0) shrink_signal_stack();
  if (strcmp(mode, "no-descriptors") == 0) {
    const struct rlimit limit = {16, 16};
    setrlimit(RLIMIT_NOFILE, &limit);
    while (open("/dev/null", O_RDONLY) >= 0) continue;
  }
  if (strcmp(mode, "threads") == 0) {
    pthread_t thread;
    for (int i = 0; i < 8; ++i) pthread_create(&thread, NULL, write_null, NULL);
    pthread_join(thread, NULL);
  }
  write_null(NULL);
}
