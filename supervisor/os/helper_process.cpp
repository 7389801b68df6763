#include "supervisor/os/helper_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/read.hpp>
#include <boost/optional.hpp>
#include <csignal>
#include <cstdlib>
#include <list>
#include <type_traits>

// Boost 1.81 uses these names without `std::`.
namespace boost::process::v2 {
using std::decay;           // NOLINT(misc-unused-using-decls)
using std::is_convertible;  // NOLINT(misc-unused-using-decls)
}  // namespace boost::process::v2

#include <boost/process/v2/process.hpp>
#include <boost/process/v2/stdio.hpp>

#include "supervisor/os/files.h"
#include "supervisor/os/signals.h"
#include "supervisor/os/spawn.h"

namespace ddprun::os {
namespace {

namespace process = boost::process::v2;

constexpr size_t kMaxHelpersAtOnce = 16;
constexpr size_t kMaxHelperOutput = 4 << 20;

/// Boost.Process calls this between fork and exec.
struct HelperSetUp {
  template <typename Launcher>
  process::error_code on_exec_setup(Launcher& launcher, const auto&, const char* const*&) const {
    // Out of reach of Ctrl-C, but in our session, which tells it from what the ranks left behind.
    own_session ? ::setsid() : ::setpgid(0, 0);
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    restore_descriptor_limit();
    blocks_signals ? block_all_signals() : restore_signals();
    // After a failed exec Boost calls `exit`, which would run the launcher's clean-up in the copy.
    std::atexit([] { ::_exit(127); });
    launcher.env = environment.pointers();
    return {};
  }

  const ExecStrings& environment;
  bool blocks_signals;
  bool own_session;
};

// A file in memory, unlike a pipe, takes any input whether or not the program reads it.
Fd open_input(const std::string& text) {
  constexpr unsigned kCloseOnExec = 1;
  if (text.empty()) return Fd(::open("/dev/null", O_RDONLY | O_CLOEXEC));
  Fd file(static_cast<int>(::syscall(SYS_memfd_create, "input", kCloseOnExec)));
  if (!write_all(file.get(), text) || ::lseek(file.get(), 0, SEEK_SET) != 0) file.reset();
  return file;
}

/// Only starts it: the launcher's reaper collects every child, so Boost could not wait for one.
Result<pid_t> start_helper(const HelperCommand& command, process::process_stdio&& stdio,
                           bool own_session = false) {
  boost::asio::io_context own;  // Boost tells it of the fork, which would disturb any in use
  const ExecStrings environment(command.environment);
  try {
    process::process helper(own, command.program, command.arguments, stdio,
                            HelperSetUp{environment, command.blocks_signals, own_session});
    const pid_t pid = helper.id();
    helper.detach();
    return pid;
  } catch (const std::exception& error) {
    return Error{"cannot start " + command.program + ": " + error.what()};
  }
}

}  // namespace

std::vector<std::string> run_helpers(const std::vector<HelperCommand>& commands,
                                     Clock::duration deadline) {
  struct Running {
    pid_t pid;
    boost::asio::posix::stream_descriptor output;
  };
  const auto end = Clock::now() + deadline;
  std::vector<std::string> outputs(commands.size());
  boost::asio::io_context io;
  std::list<Running> running;
  for (size_t next = 0; (next < commands.size() || !running.empty()) && Clock::now() < end;) {
    if (next == commands.size() || running.size() == kMaxHelpersAtOnce) {
      io.restart();
      io.run_one_until(end);
      continue;
    }
    std::string& output = outputs[next];
    auto pipe = make_pipe();
    const Fd input = open_input(commands[next].input);
    const auto pid = pipe && input
                         ? start_helper(commands[next], {input.get(), pipe->write.get(), nullptr})
                         : Error{};
    ++next;
    if (!pid) continue;
    const auto helper = running.insert(running.end(), {*pid, {io, pipe->read.release()}});
    boost::asio::async_read(helper->output, boost::asio::dynamic_buffer(output, kMaxHelperOutput),
                            [&running, helper](const auto& ended, size_t) {
                              if (!ended) ::kill(-helper->pid, SIGKILL);  // it says too much
                              running.erase(helper);
                            });
  }
  // These may be stuck in the kernel, so nobody waits for them.
  for (Running& helper : running) {
    ::kill(-helper.pid, SIGKILL);
    helper.output.close();
  }
  io.restart();
  io.poll();  // an unfinished read has left room at the end of its string
  return outputs;
}

Result<HelperPipes> start_piped_helper(const HelperCommand& command) {
  auto input = make_pipe();
  auto output = make_pipe();
  auto errors = make_pipe();
  if (!input || !output || !errors) return errno_error("cannot make a pipe");
  const auto pid = start_helper(
      command, {input->read.get(), output->write.get(), errors->write.get()}, /*own_session=*/true);
  if (!pid) return pid.error();
  return HelperPipes{std::move(input->write), std::move(output->read), std::move(errors->read)};
}

}  // namespace ddprun::os
