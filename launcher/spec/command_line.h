// Reads a command line as torchrun's argparse does.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "launcher/spec/options.h"
#include "supervisor/base/result.h"
#include "supervisor/os/environment.h"

namespace ddprun {

struct UsageError {
  std::string message;
  int exit_code = 2;  // 2 for syntax, 1 for a bad value
};

/// The flags that were given, on the command line or by their variables. Each value has the form
/// that its option's kind demands.
struct CommandLine {
  struct Given {
    std::string value;
    std::string source;  // the flag or variable, for messages
  };
  std::map<Flag, Given> flags;
  std::optional<std::string> script;
  std::vector<std::string> arguments;
  std::vector<std::string> words;  // all of it, as typed
  size_t script_index = 0;         // in `words`

  bool is_on(Flag flag) const { return text(flag) == "1"; }
  std::optional<std::string> text(Flag flag) const;
  std::optional<int> integer(Flag flag) const;
  std::optional<double> number(Flag flag) const;

  /// "--tee '4': PROBLEM", with exit status 1.
  UsageError bad_value(Flag flag, std::string_view problem) const;
};

enum class Purpose { run, doctor };

Result<CommandLine, UsageError> parse_command_line(const std::vector<std::string>& words,
                                                   const Environment& environment, Purpose purpose);

std::optional<double> parse_number(std::string_view text);

/// In seconds: "90", "90s", "500ms", "10m", "10 min", "1.5h", "1h30m", "2d".
std::optional<double> parse_time(std::string_view text);

}  // namespace ddprun
