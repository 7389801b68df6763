#include "launcher/spec/entry_point.h"

#include <fmt/format.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "launcher/spec/other_launchers.h"
#include "launcher/spec/template.h"
#include "supervisor/base/strings.h"
#include "supervisor/base/text.h"
#include "supervisor/diagnosis/model/cause_ids.h"
#include "supervisor/os/files.h"

namespace ddprun {
namespace {

using Entry = JobShape::Entry;

constexpr std::string_view kWindowsFix =
    "the shell script that starts ddprun has Windows line endings; convert it with dos2unix";

constexpr size_t kMaxLinksFollowed = 40;  // as by the kernel

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

bool is_on_path(const std::string& folder, const Environment& environment) {
  const std::string path = lookup(environment, "PATH").value_or("");
  return std::ranges::any_of(split(path, ':'), [&](std::string_view entry) {
    std::error_code ignored;
    return std::filesystem::equivalent(entry, folder, ignored);
  });
}

bool pip_installed_us_under(const std::string& prefix) {
  return std::ranges::any_of(os::list_folder(prefix + "lib"), [&](const std::string& python) {
    return python.starts_with("python") &&
           os::exists(prefix + "lib/" + python +
                      "/site-packages/ddprun-" DDPRUN_VERSION ".dist-info");
  });
}

std::optional<std::string> python_beside(const std::string& path, const Environment& environment) {
  const std::string bin = folder_of(path);
  if (bin.empty()) return std::nullopt;
  auto python = os::find_program(bin + "python", environment);
  if (!python) python = os::find_program(bin + "python3", environment);
  if (!python) return std::nullopt;

  const std::string prefix = bin + "../";
  // pipx and `uv tool` make an environment for the tool alone.
  if (os::exists(prefix + "pipx_metadata.json") || os::exists(prefix + "uv-receipt.toml"))
    return preflight::find_torch_release(*python, environment) ? python : std::nullopt;
  if (os::exists(prefix + "pyvenv.cfg") || os::exists(prefix + "conda-meta")) return python;
  // A system's Python that is on PATH gives way to an activated environment, as its torchrun does.
  return pip_installed_us_under(prefix) && !is_on_path(bin, environment) ? python : std::nullopt;
}

/// PYTHON_EXEC, else the Python that ddprun was installed for, else the one on PATH.
Result<std::string, Finding> find_interpreter(const Environment& environment,
                                              const std::vector<std::string>& own_paths) {
  const std::string named(trim(lookup(environment, "PYTHON_EXEC").value_or("")));
  if (!named.empty()) {
    if (auto path = os::find_program(named, environment)) return *path;
    return Finding{
        .id = cause_id::kLaunchFailed,
        .severity = Severity::error,
        .summary = fmt::format("PYTHON_EXEC names '{}', which is no executable program", named),
        .fixes = {"set PYTHON_EXEC to one program, without arguments, or unset it"}};
  }
  for (const std::string& path : own_paths) {
    if (auto python = python_beside(path, environment)) return *python;
  }
  for (const char* name : {"python", "python3"}) {
    if (auto python = os::find_program(name, environment)) return *python;
  }
  return Finding{.id = cause_id::kLaunchFailed,
                 .severity = Severity::error,
                 .summary = "neither python nor python3 is on PATH",
                 .fixes = {"activate the job's environment, or set PYTHON_EXEC to its python"}};
}

std::string working_folder() { return os::read_link("/proc/self/cwd").value_or("."); }

Finding missing_target(const std::string& target, Entry kind, const Environment& environment) {
  Finding finding{cause_id::kScriptNotFound, Severity::error};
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
  } else if (kind == Entry::script && os::exists(target)) {
    finding.summary = fmt::format("'{}' is not a Python script", printable(target));
    finding.fixes = {"to run a program as it is, put --no-python before it"};
  } else if (os::exists(target)) {
    finding.summary = fmt::format("'{}' is not an executable file", printable(target));
    finding.fixes = {"run chmod +x on it, or drop --no-python if it is a Python script"};
  } else if (kind == Entry::script && os::exists(as_path + ".py")) {
    finding.fixes = {"it looks like a module's name: put -m before it"};
  } else if (kind == Entry::script && os::find_program(target, environment)) {
    finding.fixes = {"it is a program on PATH: put --no-python before it"};
  } else {
    finding.fixes = {"correct the path, or start ddprun in the folder that holds it"};
  }
  return finding;
}

/// A wrapper may run Python in another folder or container, so only plain Python's is certain.
bool script_is_certainly_missing(const EntryPoint& entry) {
  if (entry.kind != Entry::script || entry.is_wrapped || entry.target.starts_with('-'))
    return false;
  // Python itself, or a project's folder of that name.
  if (is_named_python(entry.target) &&
      (os::is_folder(entry.target) ? !os::exists(entry.target + "/__main__.py") &&
                                         !os::exists(entry.target + "/__main__.pyc")
                                   : os::read_file(entry.target, 4) == "\177ELF"))
    return true;
  return ::access(fill_template(entry.target, {{"local_rank", "0"}}).c_str(), F_OK) != 0 &&
         errno == ENOENT;
}

Entry kind_of_entry(const CommandLine& line) {
  if (!line.script) return Entry::none;
  if (line.is_on(Flag::run_path)) return Entry::script;
  if (line.is_on(Flag::no_python)) return Entry::program;
  return line.is_on(Flag::module) ? Entry::module : Entry::script;
}

/// A #! line that the kernel is certain to misread, as editors on Windows save it.
std::optional<Finding> check_first_line(const std::string& program) {
  constexpr size_t kKernelReads = 256;
  const std::string start = os::read_file(program, kKernelReads).value_or("");
  const std::string_view line = split(start, '\n')[0];
  const bool has_mark = line.starts_with("\xef\xbb\xbf#!");
  // Some interpreters, and `env -S`, do not mind a carriage return after their options.
  const bool has_cr = line.starts_with("#!") && line.ends_with('\r') && !contains(line, " -");
  if (!has_mark && !has_cr) return std::nullopt;
  return Finding{.id = has_mark ? cause_id::kLaunchFailed : cause_id::kCarriageReturn,
                 .severity = Severity::error,
                 .summary = fmt::format(
                     "the #! line of {} {}", printable(program),
                     has_mark ? "starts with a byte-order mark" : "ends in a carriage return"),
                 .fixes = {"it was saved on Windows; convert it with dos2unix"}};
}

void look_for_target(EntryPoint& entry, const Environment& environment) {
  if (entry.kind == Entry::program) {
    entry.program = os::find_program(entry.target, environment).value_or("");
    if (auto finding = check_first_line(entry.program))
      entry.findings.push_back(std::move(*finding));
  }
  const bool named_badly = entry.kind == Entry::module && entry.target.ends_with('\r');
  if (named_badly || (entry.kind == Entry::program && entry.program.empty()) ||
      script_is_certainly_missing(entry)) {
    entry.findings.push_back(missing_target(entry.target, entry.kind, environment));
  } else if (!entry.arguments.empty() && entry.arguments.back().ends_with('\r')) {
    entry.findings.push_back(
        {.id = cause_id::kCarriageReturn,
         .summary = fmt::format("the script's last argument ends in a carriage return: '{}'",
                                printable(entry.arguments.back())),
         .fixes = {std::string(kWindowsFix)}});
  }
}

}  // namespace

std::vector<std::string> find_own_paths() {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto* started_as = reinterpret_cast<const char*>(::getauxval(AT_EXECFN));
  std::vector<std::string> paths = {started_as != nullptr ? started_as : ""};
  while (paths.size() <= kMaxLinksFollowed) {
    const auto target = os::read_link(paths.back());
    if (!target) break;
    paths.push_back(target->starts_with('/') ? *target : folder_of(paths.back()) + *target);
  }
  paths.push_back(os::read_link("/proc/self/exe").value_or(""));
  return paths;
}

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
    entry.torch = preflight::find_torch_release(entry.interpreter, environment);
  } else if (entry.kind != Entry::program) {
    entry.findings.push_back(interpreter.error());
  }
  look_for_target(entry, environment);
  return entry;
}

}  // namespace ddprun
