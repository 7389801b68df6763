// Which programs can be given the library. It is used between vfork and exec, so it allocates
// nothing, and it makes system calls directly, since other preloaded libraries wrap libc's.
#pragma once

#include <elf.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

// The linker's name for the header of the file that this code is in.
extern "C"
    [[gnu::visibility("hidden")]] const Elf64_Ehdr __ehdr_start;  // NOLINT(*-static-initializers)

namespace ddprun::capture {

template <class T>
bool read_at(long fd, size_t offset, T& out) {
  return syscall(SYS_pread64, fd, &out, sizeof out, offset) == sizeof out;
}

inline bool has_glibc_loader(long fd) {
  Elf64_Ehdr file{};
  if (!read_at(fd, 0, file) || memcmp(file.e_ident, __ehdr_start.e_ident, EI_VERSION) != 0 ||
      file.e_machine != __ehdr_start.e_machine) {
    return false;
  }
  Elf64_Phdr segment{};
  for (size_t i = 0; i < file.e_phnum; ++i) {
    if (!read_at(fd, file.e_phoff + i * sizeof segment, segment)) break;
    if (segment.p_type != PT_INTERP) continue;
    char loader[512] = {};
    syscall(SYS_pread64, fd, loader, sizeof loader - 1, segment.p_offset);
    return strstr(loader, "/ld-linux") != nullptr;
  }
  return false;
}

/// Whether the program, or a script's interpreter, is one of glibc for this architecture. Any other
/// would leave LD_PRELOAD in its environment, or print an error about it.
inline bool can_load_library(const char* program) {
  constexpr int kMaxInterpreters = 4;  // the kernel's limits, both
  char first_line[256 + 1];
  for (int depth = 0; depth <= kMaxInterpreters; ++depth) {
    const long fd =
        syscall(SYS_openat, AT_FDCWD, program, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0) return false;
    memset(first_line, 0, sizeof first_line);
    syscall(SYS_pread64, fd, first_line, sizeof first_line - 1, 0L);
    const bool loads = has_glibc_loader(fd);
    syscall(SYS_close, fd);
    if (strncmp(first_line, "#!", 2) != 0) return loads;
    char* interpreter = first_line + 2 + strspn(first_line + 2, " \t");
    interpreter[strcspn(interpreter, " \t\n")] = '\0';
    program = interpreter;
  }
  return false;
}

}  // namespace ddprun::capture
