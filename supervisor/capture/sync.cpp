// A rank's stdout is the launcher's pipe where under torchrun it would be a file, and fsync fails
// on a pipe. The launcher, which has the file, is asked to do it.
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "supervisor/capture/libraries.h"
#include "supervisor/capture/recorder.h"

namespace ddprun::capture {
namespace {

/// Waits as long as fsync would, unless the launcher dies: then an empty message is refused.
int await_answer(long socket) {
  constexpr timespec kProbeInterval{1, 0};
  while (true) {
    pollfd readable{.fd = static_cast<int>(socket), .events = POLLIN};
    timespec limit = kProbeInterval;
    syscall(SYS_ppoll, &readable, 1L, &limit, nullptr, 0L);
    int32_t error = 0;
    if (syscall(SYS_recvfrom, socket, &error, sizeof error, MSG_DONTWAIT, nullptr, nullptr) > 0)
      return error;
    if (syscall(SYS_sendto, socket, "", 0L, MSG_DONTWAIT, nullptr, 0) < 0 && errno != EAGAIN)
      return EINVAL;
  }
}

int ask_launcher(const struct stat& pipe) {
  const long socket = connect_to_launcher();
  if (socket < 0) return EINVAL;
  const SyncRequest request{pipe.st_dev, pipe.st_ino};
  long sent = 0;
  while ((sent = syscall(SYS_write, socket, &request, sizeof request)) < 0 && errno == EINTR) {
  }
  const int error = sent < 0 ? EINVAL : await_answer(socket);
  syscall(SYS_close, socket);
  return error;
}

int sync_with(const char* function, int fd) {
  const int result = reinterpret_cast<int (*)(int)>(next_function(function))(fd);
  if (result == 0 || errno != EINVAL) return result;
  struct stat file{};
  const bool is_pipe = syscall(SYS_fstat, fd, &file) == 0 && S_ISFIFO(file.st_mode);
  const int error = is_pipe ? ask_launcher(file) : EINVAL;
  if (error == 0) return 0;
  errno = error;
  return -1;
}

}  // namespace
}  // namespace ddprun::capture

extern "C" {

[[gnu::visibility("default")]] int fsync(int fd) { return ddprun::capture::sync_with("fsync", fd); }

[[gnu::visibility("default")]] int fdatasync(int fd) {
  return ddprun::capture::sync_with("fdatasync", fd);
}
}
