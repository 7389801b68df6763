#include "supervisor/capture/reader_start.h"

#include <sys/socket.h>

#include <cerrno>
#include <climits>
#include <cstdlib>
#include <cstring>

#include "supervisor/capture/libc.h"
#include "supervisor/capture/libraries.h"
#include "supervisor/capture/reader_link.h"
#include "supervisor/capture/record.h"

#pragma weak dlopen
#pragma weak dlerror

namespace ddprun::capture {
namespace {

struct CallSite {
  const void* address;
  bool is_torch;
};

constexpr int kMaxCallSites = 64;
CallSite call_sites[kMaxCallSites];
int call_site_count;
bool has_tried_reader;
const ReaderHooks* reader;

/// Each place is looked up once, since another thread may be changing the list of libraries.
bool is_called_by_torch(const void* caller) {
  for (const CallSite& site : call_sites) {
    if (__atomic_load_n(&site.address, __ATOMIC_ACQUIRE) == caller) return site.is_torch;
  }
  if (__atomic_load_n(&call_site_count, __ATOMIC_RELAXED) >= kMaxCallSites) return false;
  const int slot = __atomic_fetch_add(&call_site_count, 1, __ATOMIC_RELAXED);
  if (slot >= kMaxCallSites) return false;
  call_sites[slot].is_torch = is_code_of(caller, "libtorch_cpu.so");
  __atomic_store_n(&call_sites[slot].address, caller, __ATOMIC_RELEASE);
  return call_sites[slot].is_torch;
}

/// The capture library's path, with `name` in place of its own.
bool find_reader(const char* name, char (&path)[PATH_MAX]) {
  const char* own = own_path();
  if (own == nullptr || strchr(name, '/') != nullptr || strlen(own) + strlen(name) >= sizeof path)
    return false;
  stpcpy(path, own);
  char* end = strrchr(path, '/');
  if (end == nullptr) return false;
  constexpr size_t kPrefixLength = sizeof kModulePrefix - 1;
  if (strncmp(++end, kModulePrefix, kPrefixLength) == 0) end += kPrefixLength;
  stpcpy(end, name);
  return true;
}

const ReaderHooks* load_reader() {
  const char* setting = getenv(kReaderVariable);
  const char* blank = setting != nullptr ? strchr(setting, ' ') : nullptr;
  if (blank == nullptr || &dlopen == nullptr || &dlsym == nullptr || &dlerror == nullptr) {
    return nullptr;
  }
  static char path[PATH_MAX];
  if (!find_reader(blank + 1, path)) return nullptr;
  using Start = const ReaderHooks*(const char*, const char*);
  void* module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  auto* start = module != nullptr ? reinterpret_cast<Start*>(dlsym(module, kReaderEntry)) : nullptr;
  const ReaderHooks* hooks = start != nullptr ? start(setting, getenv(kRankVariable)) : nullptr;
  dlerror();  // or the program would take a failure of ours for its own
  return hooks;
}

void before_network_call(const void* caller) {
  if (!is_called_by_torch(caller)) return;
  const int error = errno;
  if (!__atomic_exchange_n(&has_tried_reader, true, __ATOMIC_SEQ_CST)) {
    __atomic_store_n(&reader, load_reader(), __ATOMIC_RELEASE);
  }
  if (const auto* hooks = __atomic_load_n(&reader, __ATOMIC_ACQUIRE)) hooks->on_connecting();
  errno = error;
}

template <class Function>
Function* remembered_next(Function*& known, const char* name) {
  Function* function = __atomic_load_n(&known, __ATOMIC_RELAXED);
  if (function == nullptr) function = reinterpret_cast<Function*>(next_function(name));
  __atomic_store_n(&known, function, __ATOMIC_RELAXED);
  return function;
}

int (*next_connect)(int, const sockaddr*, socklen_t);
int (*next_listen)(int, int);

}  // namespace

void tell_reader_of_abort() {
  if (const auto* hooks = __atomic_load_n(&reader, __ATOMIC_ACQUIRE)) hooks->on_abort();
}

}  // namespace ddprun::capture

extern "C" {

[[gnu::visibility("default")]] int connect(int fd, const sockaddr* address, socklen_t size) {
  using namespace ddprun::capture;
  before_network_call(__builtin_return_address(0));
  return remembered_next(next_connect, "connect")(fd, address, size);
}

// Where ranks meet through a file, some never connect, but gloo listens in all.
[[gnu::visibility("default")]] int listen(int fd, int backlog) noexcept {
  using namespace ddprun::capture;
  before_network_call(__builtin_return_address(0));
  return remembered_next(next_listen, "listen")(fd, backlog);
}
}
