#include "launcher/spec/entry_point.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "launcher/spec/interpreter.h"
#include "launcher/spec/template.h"
#include "supervisor/base/strings.h"
#include "supervisor/base/text.h"
#include "supervisor/os/files.h"

namespace ddprun {
namespace {

using Entry = JobShape::Entry;

constexpr std::string_view kWindowsFix =
    "the shell script that starts ddprun has Windows line endings; convert it with dos2unix";

std::string working_folder() { return os::read_link("/proc/self/cwd").value_or("."); }

Finding missing_target(const std::string& target, Entry kind) {
  Finding finding{"script-not-found", Severity::error};
  const bool searched = kind == Entry::program && target.find('/') == std::string::npos;
  finding.summary = fmt::format("'{}' {}", printable(target),
                                searched ? "is not a program on PATH" : "does not exist");
  if (!target.starts_with('/')) finding.evidence = {"the working folder is " + working_folder()};

  std::string as_path = target;
  std::ranges::replace(as_path, '.', '/');
  if (target.find('\r') != std::string::npos) {
    finding.summary += ": its name holds a carriage return";
    finding.fixes = {std::string(kWindowsFix)};
  } else if (trim(target).size() != target.size() || target.empty()) {
    finding.summary += ": its name has stray blanks";
    finding.fixes = {"look for a blank after a backslash, or an empty variable, in the command"};
  } else if (searched && os::exists(target)) {
    finding.fixes = {"write it as " + shell_word("./" + target)};
  } else if (os::exists(target)) {
    finding.summary = fmt::format("'{}' is not an executable file", printable(target));
    finding.fixes = {"run chmod +x on it, or drop --no-python if it is a Python script"};
  } else if (kind == Entry::script && os::exists(as_path + ".py")) {
    finding.fixes = {"it looks like a module's name: put -m before it"};
  } else {
    finding.fixes = {"correct the path, or start ddprun in the folder that holds it"};
  }
  return finding;
}

/// A wrapper may run Python in another folder or container, so only plain Python's is certain.
bool script_is_certainly_missing(const EntryPoint& entry) {
  if (entry.kind != Entry::script || entry.is_wrapped || entry.target.starts_with('-'))
    return false;
  return ::access(fill_template(entry.target, {{"local_rank", "0"}}).c_str(), F_OK) != 0 &&
         errno == ENOENT;
}

Entry kind_of_entry(const CommandLine& line) {
  if (!line.script) return Entry::none;
  if (line.is_on(Flag::run_path)) return Entry::script;
  if (line.is_on(Flag::no_python)) return Entry::program;
  return line.is_on(Flag::module) ? Entry::module : Entry::script;
}

void look_for_target(EntryPoint& entry, const Environment& environment) {
  if (entry.kind == Entry::program) {
    entry.program = os::find_program(entry.target, environment).value_or("");
  }
  const bool named_badly = entry.kind == Entry::module && entry.target.ends_with('\r');
  if (named_badly || (entry.kind == Entry::program && entry.program.empty()) ||
      script_is_certainly_missing(entry)) {
    entry.findings.push_back(missing_target(entry.target, entry.kind));
  } else if (!entry.arguments.empty() && entry.arguments.back().ends_with('\r')) {
    entry.findings.push_back(
        {"carriage-return",
         Severity::warning,
         fmt::format("the script's last argument ends in a carriage return: '{}'",
                     printable(entry.arguments.back())),
         {},
         {std::string(kWindowsFix)}});
  }
}

}  // namespace

std::vector<std::string> EntryPoint::argv(int local_rank) const {
  const TemplateValues values = {{"local_rank", std::to_string(local_rank)}};
  std::vector<std::string> words = {kind == Entry::program ? target : interpreter};
  if (kind != Entry::program) {
    words.emplace_back("-u");
    if (kind == Entry::module) words.emplace_back("-m");
    words.push_back(fill_template(target, values));
  }
  if (passes_local_rank) {
    const bool underscore = torch && torch->major < 2;
    words.push_back(fmt::format("--local{}rank={}", underscore ? '_' : '-', local_rank));
  }
  for (const std::string& argument : arguments) words.push_back(fill_template(argument, values));
  return words;
}

Result<EntryPoint, UsageError> find_entry_point(const CommandLine& line,
                                                const Environment& environment,
                                                const std::vector<std::string>& own_paths) {
  EntryPoint entry{kind_of_entry(line), line.script.value_or(""), line.arguments,
                   line.is_on(Flag::legacy_launch) && !line.is_on(Flag::use_env)};
  if (entry.kind == Entry::program && line.is_on(Flag::module)) {
    return UsageError{"--no-python and --module cannot be used together", 1};
  }
  if (entry.passes_local_rank && line.is_on(Flag::no_python)) {
    return UsageError{"with --legacy-launch, --no-python needs --use-env", 1};
  }
  if (const auto interpreter = find_interpreter(environment, own_paths)) {
    entry.program = entry.interpreter = *interpreter;
    entry.is_wrapped = environment.contains("PYTHON_EXEC") &&
                       os::read_file(entry.interpreter, 2).value_or("#!") == "#!";
    entry.torch = find_torch_release(entry.interpreter, environment);
  } else if (entry.kind != Entry::program) {
    entry.findings.push_back(interpreter.error());
  }
  look_for_target(entry, environment);
  return entry;
}

}  // namespace ddprun
