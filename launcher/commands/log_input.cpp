#include "launcher/commands/log_input.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "supervisor/os/fd.h"
#include "supervisor/os/files.h"
#include "supervisor/os/spawn.h"

namespace ddprun {
namespace {

using TakeBytes = std::function<std::optional<Error>(std::string_view)>;

/// Its first bytes, which stay unread.
std::string peek(int fd) {
  std::string start(4, '\0');
  ssize_t count = ::pread(fd, start.data(), start.size(), ::lseek(fd, 0, SEEK_CUR));
  if (const auto copy = count < 0 ? os::make_pipe() : std::nullopt) {
    count = ::tee(fd, copy->write.get(), start.size(), 0);
    if (count > 0) count = ::read(copy->read.get(), start.data(), start.size());
  }
  return start.substr(0, std::max<ssize_t>(count, 0));
}

std::optional<Error> read_all(int fd, const TakeBytes& take) {
  std::string buffer(64 << 10, '\0');
  for (;;) {
    const ssize_t count = TEMP_FAILURE_RETRY(::read(fd, buffer.data(), buffer.size()));
    if (count < 0) return Error{std::strerror(errno)};
    if (auto error = take(std::string_view(buffer.data(), count)); error || count == 0)
      return error;
  }
}

std::optional<Error> read_through(const std::string& name, int fd, const Environment& environment,
                                  const TakeBytes& take) {
  const auto program = os::find_program(name, environment);
  if (!program) return Error{fmt::format("it is compressed with {}, which is not on PATH", name)};
  auto pipe = os::make_pipe();
  if (!pipe) return Error{std::strerror(errno)};
  const auto pid = os::fork_helper({fd, pipe->write.get()}, [&] {
    ::dup2(fd, STDIN_FILENO);
    ::dup2(pipe->write.get(), STDOUT_FILENO);
    ::execl(program->c_str(), name.c_str(), "-dc", nullptr);
    ::_exit(1);
  });
  if (!pid) return pid.error();
  pipe->write = {};
  std::optional<Error> error = read_all(pipe->read.get(), take);
  pipe->read = {};
  int status = 0;
  TEMP_FAILURE_RETRY(::waitpid(*pid, &status, 0));
  if (!error && status != 0)
    error = Error{fmt::format("{} failed on it; it may be cut short", name)};
  return error;
}

}  // namespace

std::optional<Error> read_unpacked(int fd, const Environment& environment, const TakeBytes& take) {
  constexpr std::pair<std::string_view, const char*> kFormats[] = {
      {"\x1f\x8b", "gzip"}, {"BZh", "bzip2"}, {"\xfd\x37zX", "xz"}, {"\x28\xb5\x2f\xfd", "zstd"}};
  const std::string start = peek(fd);
  for (const auto& [magic, program] : kFormats) {
    if (start.starts_with(magic)) return read_through(program, fd, environment, take);
  }
  return read_all(fd, take);
}

}  // namespace ddprun
