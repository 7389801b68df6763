// What travels over the ssh connection between the front, which is the ddprun that the user
// started, and its agent on a host. Both are the same binary, so there is no version.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace ddprun::hosts {

/// Whatever comes before these is the login shell's own.
inline constexpr std::string_view kLoggedInMark = "ddprun-has-logged-in\n";
inline constexpr std::string_view kAgentMark = "ddprun-agent-is-up\n";

/// The first word of the agent's command line, and that of the launcher which it starts.
inline constexpr char kAgentWord[] = "--as-host-agent";
inline constexpr char kLauncherWord[] = "--as-host-launcher";

struct Frame {
  enum class Kind : char {
    // From the front, in this order.
    variable = 'v',  // NAME=VALUE
    word = 'w',      // of the user's command line
    folder = 'f',    // answered by `ready` or `refusal`
    start = 's',     // a `Start`
    signal = 'k',
    close_output = 'c',  // "o" or "e": its reader has gone
    // From the agent.
    ready = 'r',    // a `HostFacts`
    refusal = 'n',  // why the folder cannot be entered
    out = 'o',
    err = 'e',
    message = 'm',  // whole lines of the launcher's own
    report = 'j',
    exit = 'x',  // the launcher's end, in words
    // From both.
    heartbeat = 'h',
  };
  Kind kind;
  std::string payload;

  std::string encode() const;
};

class FrameReader {
 public:
  void add(std::string_view bytes);
  /// Unset until a frame is whole, and for good once the bytes are not frames.
  std::optional<Frame> next();
  bool broken() const { return broken_; }

 private:
  std::string buffer_;
  size_t used_ = 0;
  bool broken_ = false;
};

/// What a non-blocking descriptor holds: empty if nothing yet, and unset at its end.
std::optional<std::string> read_available(int fd);

}  // namespace ddprun::hosts
