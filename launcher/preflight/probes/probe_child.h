// A forked process in which a GPU library may print, hang or crash without harm to its parent.
#pragma once

#include <dlfcn.h>
#include <link.h>

#include <chrono>
#include <functional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "launcher/preflight/facts/nvidia_api.h"
#include "supervisor/os/child_task.h"
#include "supervisor/os/environment.h"
#include "supervisor/os/fd.h"

namespace ddprun::preflight {

using Clock = std::chrono::steady_clock;
using Say = std::function<void(const std::string&)>;

/// For where there is no job to say it.
inline void say_on_stderr(const std::string& line) {
  os::write_all(STDERR_FILENO, "ddprun: " + line + "\n");
}

/// How long one call into the driver may take: DDPRUN_DRIVER_TIMEOUT, or 10 s.
std::chrono::milliseconds driver_timeout(const Environment& environment);

/// How long the driver may take to start: minutes, unless DDPRUN_DRIVER_TIMEOUT was lowered.
std::chrono::milliseconds driver_start_timeout(const Environment& environment);

/// "10 s", "0.5 s".
std::string format_seconds(Clock::duration duration);

/// The child's end of the pipe.
class ProbeChannel {
 public:
  explicit ProbeChannel(int fd) : fd_(fd) {}
  /// Names the call about to be made, so that a hang or crash can be placed.
  void step(std::string_view name) const { os::send_to_parent(fd_, false, name); }
  void answer(std::string_view bytes) const { os::send_to_parent(fd_, true, bytes); }

 private:
  int fd_;
};

/// The status of a call whose function the library lacks.
constexpr int kNoSuchFunction = -1;

/// A GPU library, loaded for good. It needs a ProbeChannel, so only a probe child can have one.
class GpuLibrary {
 public:
  GpuLibrary(const std::string& name, const ProbeChannel& channel) : channel_(channel) {
    channel_.step("dlopen of " + name);
    handle_ = ::dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (const char* error = handle_ == nullptr ? ::dlerror() : nullptr) load_error_ = error;
  }

  explicit operator bool() const { return handle_ != nullptr; }
  const std::string& load_error() const { return load_error_; }

  std::string path() const {
    link_map* map = nullptr;
    return ::dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0 ? map->l_name : "";
  }

  /// Added to the name of each later step, as in " for GPU 3".
  void set_subject(std::string subject) { subject_ = std::move(subject); }

  template <typename Signature>
  Signature* find(Symbol<Signature> symbol) const {
    return reinterpret_cast<Signature*>(handle_ ? ::dlsym(handle_, symbol.name) : nullptr);
  }

  template <typename... Parameters>
  int call(Symbol<int(Parameters...)> symbol, std::type_identity_t<Parameters>... arguments) const {
    channel_.step(symbol.name + subject_);
    auto* function = find(symbol);
    return function != nullptr ? function(arguments...) : kNoSuchFunction;
  }

 private:
  const ProbeChannel& channel_;
  void* handle_ = nullptr;
  std::string load_error_;
  std::string subject_;
};

class ProbeChild {
 public:
  /// Runs `body` in a new process, which ends with its parent.
  explicit ProbeChild(const std::function<void(const ProbeChannel&)>& body);
  ProbeChild(const ProbeChild&) = delete;
  ProbeChild& operator=(const ProbeChild&) = delete;
  /// Kills a child that is still there, and waits only a moment for it: it may be in state D.
  ~ProbeChild();

  /// Takes in what any of `children` sends next. False at the deadline, or if all have ended.
  static bool listen(const std::vector<ProbeChild*>& children, Clock::time_point deadline);

  /// Waits for the first answer, for `per_step` after each step and `total` since the start. Calls
  /// that start the driver or a GPU may instead go on until `start_up` has passed.
  /// `on_slow` is called once, after half of `per_step` or 5 s, which a sound driver may take.
  bool await_answer(Clock::duration per_step, Clock::duration total,
                    const std::function<void()>& on_slow, Clock::duration start_up = {});

  /// Gives the child time to release what it holds and leave by itself.
  void await_end(Clock::time_point deadline);

  void kill() const;

  const std::vector<std::string>& answers() const { return answers_; }
  Clock::duration age() const { return Clock::now() - started_; }
  bool ended() const { return !pipe_; }

  /// Why no answer came, such as "died of SIGSEGV in cuInit".
  std::string trouble();

 private:
  void receive();
  void reap_within(Clock::duration patience);

  pid_t pid_ = -1;  // -1 once reaped
  os::Fd pipe_;
  std::string start_error_;
  os::ChildMessageReader messages_;
  std::string step_ = "start-up";
  std::vector<std::string> answers_;
  std::optional<int> wait_status_;
  Clock::time_point started_ = Clock::now();
  Clock::time_point step_started_ = started_;
};

}  // namespace ddprun::preflight
