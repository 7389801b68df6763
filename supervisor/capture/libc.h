// The library is linked against no libc, so that it loads into programs of any glibc version and
// of musl. What only some of them have is weak.
#pragma once

#include <dlfcn.h>

#include <csignal>

extern "C" {
[[gnu::weak]] int __sigaction(int, const struct sigaction*, struct sigaction*);
[[gnu::weak]] int __register_atfork(void (*)(), void (*)(), void (*)(), void*);
[[gnu::weak]] ssize_t getrandom(void*, size_t, unsigned);
sighandler_t bsd_signal(int, sighandler_t) noexcept;
}
#pragma weak dlsym

namespace ddprun::capture {

inline bool is_glibc() { return &__sigaction != nullptr && &__register_atfork != nullptr; }

/// With glibc this avoids dlsym, which vGPU libraries wrap in a way that breaks RTLD_NEXT.
inline int real_sigaction(int number, const struct sigaction* action, struct sigaction* old) {
  if (is_glibc()) return __sigaction(number, action, old);
  return reinterpret_cast<decltype(&__sigaction)>(dlsym(RTLD_NEXT, "sigaction"))(number, action,
                                                                                 old);
}

}  // namespace ddprun::capture
