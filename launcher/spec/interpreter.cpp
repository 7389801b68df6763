#include "launcher/spec/interpreter.h"

#include <fmt/format.h>
#include <sys/auxv.h>

#include <algorithm>
#include <filesystem>

#include "launcher/preflight/preflight.h"
#include "supervisor/base/strings.h"
#include "supervisor/os/files.h"

namespace ddprun {
namespace {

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
    return find_torch_release(*python, environment) ? python : std::nullopt;
  if (os::exists(prefix + "pyvenv.cfg") || os::exists(prefix + "conda-meta")) return python;
  // A system's Python that is on PATH gives way to an activated environment, as its torchrun does.
  return pip_installed_us_under(prefix) && !is_on_path(bin, environment) ? python : std::nullopt;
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

Result<std::string, Finding> find_interpreter(const Environment& environment,
                                              const std::vector<std::string>& own_paths) {
  const std::string named(trim(lookup(environment, "PYTHON_EXEC").value_or("")));
  if (!named.empty()) {
    if (auto path = os::find_program(named, environment)) return *path;
    return Finding{"launch-failed",
                   Severity::error,
                   fmt::format("PYTHON_EXEC names '{}', which is no executable program", named),
                   {},
                   {"set PYTHON_EXEC to one program, without arguments, or unset it"}};
  }
  for (const std::string& path : own_paths) {
    if (auto python = python_beside(path, environment)) return *python;
  }
  for (const char* name : {"python", "python3"}) {
    if (auto python = os::find_program(name, environment)) return *python;
  }
  return Finding{"launch-failed",
                 Severity::error,
                 "neither python nor python3 is on PATH",
                 {},
                 {"activate the job's environment, or set PYTHON_EXEC to its python"}};
}

}  // namespace ddprun
