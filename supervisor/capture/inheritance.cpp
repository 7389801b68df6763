// Runs between vfork and exec: no allocation, no locks, and no change to what the parent can see.
#include "supervisor/capture/inheritance.h"

#include <alloca.h>
#include <spawn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <climits>
#include <cstring>

#include "supervisor/capture/libraries.h"
#include "supervisor/capture/programs.h"
#include "supervisor/capture/record.h"

namespace ddprun::capture {
namespace {

// The copy of an environment lies on the caller's stack.
constexpr size_t kMaxVariables = 4096;
constexpr size_t kMaxPreloadBytes = 8192;
constexpr char kPreloadVariable[] = "LD_PRELOAD";

const char* library_path;  // null unless this process reports to a launcher
struct stat library_file;
char socket_name[108];
char* faulthandler_value;

/// Null unless `entry` sets the variable.
char* value_in(char* entry, const char* name) {
  const size_t length = strlen(name);
  return strncmp(entry, name, length) == 0 && entry[length] == '=' ? entry + length + 1 : nullptr;
}

char* value_of(char* const* environment, const char* name) {
  for (; environment != nullptr && *environment != nullptr; ++environment) {
    if (char* value = value_in(*environment, name)) return value;
  }
  return nullptr;
}

/// Ends a variable at `rest`, in place, so that /proc/PID/environ and main's third argument agree.
/// What follows becomes a filler, because some readers of that file stop at an empty entry.
void cut_value(char* rest) {
  memset(rest, '_', strlen(rest));
  rest[0] = '\0';
  rest[2] = '=';
}

bool read_status(const char* path, struct stat& out) {
  return syscall(SYS_newfstatat, AT_FDCWD, path, &out, 0) == 0;
}

/// A sandbox or a change of user may have hidden the file, or put another in its place.
bool is_library_in_reach() {
  struct stat now{};
  return read_status(library_path, now) && now.st_dev == library_file.st_dev &&
         now.st_ino == library_file.st_ino &&
         syscall(SYS_faccessat, AT_FDCWD, library_path, R_OK | X_OK) == 0;
}

/// Looks at the program that execvp would pick.
bool can_load_library_from_path(const char* name) {
  if (strchr(name, '/') != nullptr) return can_load_library(name);
  const char* folders = value_of(environ, "PATH");
  for (folders = folders != nullptr ? folders : "/bin:/usr/bin";; ++folders) {
    const size_t length = strcspn(folders, ":");
    char path[PATH_MAX];
    if (length + strlen(name) + 2 > sizeof path) return false;
    memcpy(path, folders, length);
    stpcpy(stpcpy(path + length, length > 0 ? "/" : ""), name);
    if (syscall(SYS_faccessat, AT_FDCWD, path, X_OK) == 0) return can_load_library(path);
    folders += length;
    if (*folders == '\0') return false;
  }
}

/// Calls `start` with the environment that `program` is to get.
template <class Start>
int with_library(const char* program, bool (*can_load)(const char*), char* const* environment,
                 Start start) {
  size_t count = 0;
  while (environment != nullptr && environment[count] != nullptr) ++count;
  const char* socket = value_of(environment, kSocketVariable);
  const bool is_another_launchers = socket != nullptr && strcmp(socket, socket_name) != 0;
  if (library_path == nullptr || count == 0 || count > kMaxVariables || is_another_launchers) {
    return start(environment);
  }
  // Whoever removes either variable asks for a program without the library.
  const char* others = value_of(environment, kPreloadVariable);
  const bool adds = socket != nullptr && others != nullptr && strlen(others) < kMaxPreloadBytes &&
                    program != nullptr && can_load(program) && is_library_in_reach();

  char faulthandler[sizeof kFaulthandlerVariable + sizeof kOurFaulthandler];
  stpcpy(stpcpy(stpcpy(faulthandler, kFaulthandlerVariable), "="), adds ? kOurFaulthandler : "");
  char* preload = nullptr;
  if (adds) {
    preload = static_cast<char*>(
        alloca(sizeof kPreloadVariable + strlen(others) + strlen(library_path) + 2));
    char* end = stpcpy(stpcpy(stpcpy(preload, kPreloadVariable), "="), others);
    stpcpy(stpcpy(end, *others != '\0' ? ":" : ""), library_path);
  }
  auto** copy = static_cast<char**>(alloca((count + 1) * sizeof(char*)));
  for (size_t i = 0; i < count; ++i) {
    copy[i] = environment[i];
    if (adds && value_in(copy[i], kPreloadVariable) == others) copy[i] = preload;
    const char* setting = value_in(copy[i], kFaulthandlerVariable);
    if (setting != nullptr && (*setting == '\0' || strcmp(setting, kOurFaulthandler) == 0)) {
      copy[i] = faulthandler;
    }
  }
  copy[count] = nullptr;
  return start(copy);
}

template <class Function>
Function* next(const char* name) {
  return reinterpret_cast<Function*>(next_function(name));
}

int execute(const char* path, char* const* arguments, char* const* environment) {
  return with_library(path, can_load_library, environment, [&](char* const* changed) {
    return next<decltype(execve)>("execve")(path, arguments, changed);
  });
}

int execute_from_path(const char* name, char* const* arguments, char* const* environment) {
  return with_library(name, can_load_library_from_path, environment, [&](char* const* changed) {
    return next<decltype(execvpe)>("execvpe")(name, arguments, changed);
  });
}

}  // namespace

void hide_library() {
  char* setting = value_of(environ, kFaulthandlerVariable);
  if (setting != nullptr && strcmp(setting, kOurFaulthandler) == 0) faulthandler_value = setting;

  const char* path = own_path();
  char* preload = value_of(environ, kPreloadVariable);
  if (path == nullptr || preload == nullptr || strlen(preload) < strlen(path)) return;
  char* last = preload + strlen(preload) - strlen(path);
  if (strcmp(last, path) != 0) return;
  cut_value(last == preload ? last : last - 1);

  const char* socket = value_of(environ, kSocketVariable);
  if (socket == nullptr || strlen(socket) >= sizeof socket_name) return;
  stpcpy(socket_name, socket);
  if (read_status(path, library_file)) library_path = path;
}

void hide_faulthandler_variable() {
  if (faulthandler_value != nullptr) cut_value(faulthandler_value);
  faulthandler_value = nullptr;
}

}  // namespace ddprun::capture

// libc's own functions call each other directly, so each that programs use is wrapped.
extern "C" {

[[gnu::visibility("default")]] int execve(const char* path, char* const* arguments,
                                          char* const* environment) noexcept {
  return ddprun::capture::execute(path, arguments, environment);
}

[[gnu::visibility("default")]] int execvpe(const char* name, char* const* arguments,
                                           char* const* environment) noexcept {
  return ddprun::capture::execute_from_path(name, arguments, environment);
}

[[gnu::visibility("default")]] int execv(const char* path, char* const* arguments) noexcept {
  return ddprun::capture::execute(path, arguments, environ);
}

[[gnu::visibility("default")]] int execvp(const char* name, char* const* arguments) noexcept {
  return ddprun::capture::execute_from_path(name, arguments, environ);
}

[[gnu::visibility("default")]] int posix_spawn(pid_t* pid, const char* path,
                                               const posix_spawn_file_actions_t* actions,
                                               const posix_spawnattr_t* attributes,
                                               char* const* arguments, char* const* environment) {
  using namespace ddprun::capture;
  return with_library(path, can_load_library, environment, [&](char* const* changed) {
    return next<decltype(posix_spawn)>("posix_spawn")(pid, path, actions, attributes, arguments,
                                                      changed);
  });
}

[[gnu::visibility("default")]] int posix_spawnp(pid_t* pid, const char* name,
                                                const posix_spawn_file_actions_t* actions,
                                                const posix_spawnattr_t* attributes,
                                                char* const* arguments, char* const* environment) {
  using namespace ddprun::capture;
  return with_library(name, can_load_library_from_path, environment, [&](char* const* changed) {
    return next<decltype(posix_spawnp)>("posix_spawnp")(pid, name, actions, attributes, arguments,
                                                        changed);
  });
}
}
