#include "launcher/hosts/ssh.h"

#include <fmt/format.h>

#include "launcher/hosts/frames.h"
#include "supervisor/base/strings.h"
#include "supervisor/diagnosis/model/cause_ids.h"

namespace ddprun::hosts {
namespace {

constexpr size_t kQuotedSshLines = 3;

// The login shell may be csh or fish, so this is one quoted line without `!` or a backslash. The
// copy is unlinked before it is written, so nothing stays however the login ends. `test -x` fails
// on a noexec mount.
constexpr char kBootstrap[] =
    R"(exec sh -c 'echo {mark}; )"
    R"(for d in "${{TMPDIR:-/tmp}}" /tmp /var/tmp /dev/shm; do )"
    R"(f=$(mktemp "$d/ddprun.XXXXXX") || continue; )"
    R"(chmod 700 "$f"; test -x "$f" && exec 3<"$f" 4>"$f" && p=/proc/self/fd/3; rm -f "$f"; )"
    R"(test "$p" && break; done; )"
    R"(test "$p" || {{ echo "no temporary folder may hold a program" >&2; exit 1; }}; )"
    R"(head -c {bytes} >&4 && exec 4>&- && test $(wc -c <$p) -eq {bytes} && exec $p {word}')";

}  // namespace

std::vector<std::string> ssh_arguments(const Host& host, size_t program_bytes) {
  std::vector<std::string> arguments = {"-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=20"};
  if (host.port) arguments.insert(arguments.end(), {"-p", std::to_string(*host.port)});
  arguments.push_back(host.name);
  arguments.push_back(fmt::format(kBootstrap, fmt::arg("mark", trim(kLoggedInMark)),
                                  fmt::arg("bytes", program_bytes), fmt::arg("word", kAgentWord)));
  return arguments;
}

std::vector<std::string> quote_ssh(std::string_view said) {
  std::vector<std::string> lines;
  for (const std::string_view line : split(said, '\n')) {
    if (trim(line).empty()) continue;
    if (lines.size() == kQuotedSshLines) lines.erase(lines.begin());
    lines.emplace_back(trim(line));
  }
  return lines;
}

Finding login_failure(const Host& host, std::string_view said) {
  const std::string& name = host.name;
  const std::string target = host.port ? fmt::format("-p {} {}", *host.port, name) : name;
  const auto finding = [&](std::string summary, std::string fix) {
    return Finding{cause_id::kSshFailed, Severity::error,  std::move(summary),
                   quote_ssh(said),      {std::move(fix)}, name};
  };
  if (contains(said, "IDENTIFICATION HAS CHANGED") && contains(said, "verification failed")) {
    return finding(fmt::format("the host key of {} has changed", name),
                   fmt::format("find out why; `ssh {}` shows how to forget the old key", target));
  }
  if (contains(said, "Host key verification failed")) {
    return finding(
        fmt::format("ssh does not know the host key of {}, and would ask about it", name),
        fmt::format("run `ssh {}` once, and accept the key", target));
  }
  if (contains(said, "Permission denied (")) {
    const bool would_ask = contains_any(said, {"password", "keyboard-interactive"});
    return finding(
        fmt::format("{} {}", name,
                    would_ask ? "asks for a password" : "accepts none of your ssh keys"),
        fmt::format("run `ssh-copy-id {}`, or `ssh-add` if your key has a passphrase", target));
  }
  if (contains(said, "Could not resolve hostname")) {
    return finding(fmt::format("{} is unreachable: its name does not resolve", name),
                   "correct the name in the host file, or add it to ~/.ssh/config");
  }
  if (contains(said, "connect to host")) {
    return finding(fmt::format("{} is unreachable by ssh", name),
                   "check that it is up and runs sshd, or take it out of the host file");
  }
  return finding(fmt::format("ssh could not log in to {}", name),
                 fmt::format("make `ssh {} true` work without a question", target));
}

Finding copy_failure(const Host& host, std::string_view said) {
  return {
      cause_id::kHostNotReady,
      Severity::error,
      fmt::format("{} could not run the copy of ddprun that it was sent", host.name),
      quote_ssh(said),
      {"it needs this machine's architecture, and room in a temporary folder that is not noexec",
       "for a missing library or GLIBC version, use the portable build of ddprun"},
      host.name};
}

}  // namespace ddprun::hosts
