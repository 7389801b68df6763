#include "launcher/preflight/probes/torch_install.h"

#include <algorithm>

#include "launcher/preflight/probes/file_search.h"
#include "supervisor/base/strings.h"
#include "supervisor/os/files.h"

namespace ddprun::preflight {
namespace {

constexpr size_t kMaxSettingsBytes = 64 << 10;

/// The right side of `name = value` or `name: Type = value`.
std::optional<std::string_view> assigned_value(std::string_view text, std::string_view name) {
  for (const auto line : split(text, '\n')) {
    const size_t equals = line.find('=');
    if (equals == std::string_view::npos) continue;
    if (trim(line.substr(0, line.find_first_of(":="))) == name) {
      return trim(line.substr(equals + 1));
    }
  }
  return std::nullopt;
}

std::string first_quoted(std::string_view text) {
  const size_t open = text.find_first_of("'\"");
  if (open == std::string_view::npos) return "";
  return std::string(text.substr(open + 1, text.find(text[open], open + 1) - open - 1));
}

/// "python3.12". Listing a conda environment's lib folder is slow, so the name is tried first.
std::string library_folder_name(const std::string& prefix, std::string_view executable) {
  std::string name(base_name(executable));
  if (name.starts_with("python3.") && os::is_folder(prefix + "/lib/" + name)) return name;
  std::string longest;  // conda has a link python3.1 beside python3.10
  for (std::string& entry : os::list_folder(prefix + "/lib")) {
    if (entry.starts_with("python3.") && entry.size() > longest.size()) longest = std::move(entry);
  }
  return longest;
}

struct PythonLayout {
  std::string prefix;
  std::vector<std::string> site_folders;  // in the order of sys.path
  bool recognised = false;
  std::string version;
};

void add_base_sites(PythonLayout& layout, const std::string& base, const std::string& name,
                    const Environment& environment) {
  const auto variable = [&](const char* key) { return lookup(environment, key).value_or(""); };
  if (variable("PYTHONNOUSERSITE").empty()) {
    std::string user_base = variable("PYTHONUSERBASE");
    if (user_base.empty()) user_base = variable("HOME") + "/.local";
    layout.site_folders.push_back(user_base + "/lib/" + name + "/site-packages");
  }
  // Debian's folders, then Fedora's, then everyone's.
  layout.site_folders.push_back(base + "/local/lib/" + name + "/dist-packages");
  layout.site_folders.push_back(base + "/lib/python3/dist-packages");
  if (os::exists(base + "/lib64/" + name + "/os.py")) {
    layout.site_folders.push_back(base + "/local/lib64/" + name + "/site-packages");
    layout.site_folders.push_back(base + "/local/lib/" + name + "/site-packages");
    layout.site_folders.push_back(base + "/lib64/" + name + "/site-packages");
    layout.recognised = true;
  }
  layout.site_folders.push_back(base + "/lib/" + name + "/site-packages");
  layout.recognised = layout.recognised || os::exists(base + "/lib/" + name + "/os.py");
}

/// The interpreter that a pyenv shim would run; any other is returned as it is.
std::string behind_pyenv_shim(const std::string& interpreter, const Environment& environment) {
  const std::string shims = parent_folder(interpreter);
  if (base_name(shims) != "shims") return interpreter;
  const std::string pyenv = parent_folder(shims);
  std::string chosen = lookup(environment, "PYENV_VERSION").value_or("");
  for (std::string folder = real_path("."); chosen.empty(); folder = parent_folder(folder)) {
    chosen = os::read_file(folder + "/.python-version", kMaxSettingsBytes).value_or("");
    if (folder == parent_folder(folder)) break;
  }
  if (chosen.empty()) chosen = os::read_file(pyenv + "/version", kMaxSettingsBytes).value_or("");
  const std::string path = pyenv + "/versions/" + chosen.substr(0, chosen.find_first_of(": \r\n")) +
                           "/bin/" + std::string(base_name(interpreter));
  return os::exists(path) ? path : interpreter;
}

PythonLayout read_layout(const std::string& interpreter, const Environment& environment) {
  PythonLayout layout;
  const std::string executable = real_path(interpreter);
  std::string base = parent_folder(parent_folder(executable));

  // Python looks for pyvenv.cfg before it follows any link.
  const std::string venv = parent_folder(real_path(parent_folder(interpreter)));
  const auto settings = os::read_file(venv + "/pyvenv.cfg", kMaxSettingsBytes);
  if (const auto home = assigned_value(settings ? *settings : std::string_view(), "home")) {
    base = parent_folder(real_path(std::string(*home)));
  }
  if (const auto home = lookup(environment, "PYTHONHOME"); home && !home->empty()) {
    base = home->substr(0, home->find(':'));
  }
  layout.prefix = settings ? venv : base;
  const std::string name = library_folder_name(layout.prefix, executable);
  if (name.empty()) return layout;
  layout.version = name.substr(std::min(name.find_first_of("0123456789"), name.size()));
  if (settings) {
    layout.site_folders.push_back(venv + "/lib/" + name + "/site-packages");
    const auto shares = assigned_value(*settings, "include-system-site-packages").value_or("true");
    layout.recognised = shares != "true" && shares != "True";
    if (layout.recognised) return layout;
  }
  add_base_sites(layout, base, name, environment);
  return layout;
}

/// True if the search is over: the folder holds a torch, though perhaps one we cannot read.
bool try_torch_folder(const std::string& folder, PythonFacts& python) {
  if (const auto text = os::read_file(folder + "/version.py", kMaxSettingsBytes)) {
    python.torch = parse_torch_version(*text);
    python.torch->folder = folder;
    return true;
  }
  if (!os::exists(folder + "/__init__.py")) return false;
  python.search_complete = false;
  return true;
}

bool try_path_file(const std::string& site, const std::string& name, PythonFacts& python) {
  const std::string text = os::read_file(site + "/" + name, kMaxSettingsBytes).value_or("");
  for (const auto raw_line : split(text, '\n')) {
    const std::string line(trim(raw_line));
    if (line.empty() || line.starts_with('#')) continue;
    if (!line.starts_with("import ")) {
      const std::string folder = line.starts_with('/') ? line : site + "/" + line;
      if (try_torch_folder(folder + "/torch", python)) return true;
    } else if (line.starts_with("import __editable___torch_")) {
      const std::string module = line.substr(7, line.find(';') - 7);
      const std::string finder = os::read_file(site + "/" + module + ".py").value_or("");
      const size_t key = finder.find("'torch':");
      if (key != std::string::npos &&
          try_torch_folder(first_quoted(finder.substr(key + 8)), python)) {
        return true;
      }
    } else if (contains_any(line, {"addsitedir", "sys.path", "torch"})) {
      python.search_complete = false;
    }
  }
  return false;
}

bool is_architecture(std::string_view word) {
  if (!word.starts_with("sm_") && !word.starts_with("compute_")) return false;
  word.remove_prefix(word.find('_') + 1);
  if (word.ends_with('a') || word.ends_with('f')) word.remove_suffix(1);
  return word.size() >= 2 && word.size() <= 3 && to_integer<unsigned>(word);
}

}  // namespace

TorchInstall parse_torch_version(std::string_view version_py) {
  const auto value = [&](std::string_view name) { return assigned_value(version_py, name); };
  TorchInstall torch;
  torch.version = first_quoted(value("__version__").value_or(""));
  torch.cuda = first_quoted(value("cuda").value_or(""));
  torch.hip = first_quoted(value("hip").value_or(""));
  torch.cpu_only = value("cuda") == "None" && value("hip").value_or("None") == "None" &&
                   value("xpu").value_or("None") == "None";
  return torch;
}

PythonFacts inspect_python(const std::string& interpreter, const Environment& environment) {
  PythonFacts python;
  if (interpreter.empty()) return python;
  const std::string executable = behind_pyenv_shim(interpreter, environment);
  const PythonLayout layout = read_layout(executable, environment);
  python.prefix = layout.prefix;
  python.version = layout.version;
  python.search_complete = layout.recognised && os::read_file(executable, 2) != "#!";
  const auto try_path_entry = [&](const std::string& folder) {
    if (try_torch_folder(folder + "/torch", python)) return true;
    // EasyBuild and Nix put their packages on sys.path from there.
    if (os::exists(folder + "/sitecustomize.py")) python.search_complete = false;
    return false;
  };

  const std::string path = lookup(environment, "PYTHONPATH").value_or("");
  for (const auto entry : split(path, ':')) {
    if (entry.ends_with(".zip") || entry.ends_with(".egg")) python.search_complete = false;
    if (!entry.empty() && try_path_entry(std::string(entry))) return python;
  }
  for (const std::string& site : layout.site_folders) {
    if (try_path_entry(site)) return python;
    auto names = os::list_folder(site);
    std::erase_if(names, [](const std::string& name) { return !name.ends_with(".pth"); });
    std::ranges::sort(names);
    for (const std::string& name : names) {
      if (try_path_file(site, name, python)) return python;
    }
  }
  return python;
}

std::optional<TorchRelease> find_torch_release(const std::string& interpreter,
                                               const Environment& environment) {
  const auto torch = inspect_python(interpreter, environment).torch;
  if (!torch) return std::nullopt;
  const auto parts = split(torch->version, '.');
  if (parts.size() < 2) return std::nullopt;
  const auto major = to_integer(parts[0]);
  const auto minor = to_integer(parts[1].substr(0, parts[1].find_first_not_of("0123456789")));
  if (!major || !minor) return std::nullopt;
  return TorchRelease{*major, *minor};
}

std::vector<std::string> find_architectures(std::string_view library) {
  constexpr size_t kMaxListBytes = 512;
  const auto is_text = [](char byte) { return byte >= ' ' && byte <= '~'; };
  std::vector<std::string> longest;
  for (size_t at = 0; (at = find_bytes(library, "sm_", at)) != std::string_view::npos; at += 3) {
    const std::string_view rest = library.substr(at, kMaxListBytes);
    const auto list = words({rest.begin(), std::ranges::find_if_not(rest, is_text)});
    // In a real wheel the list follows other text directly. A lone word there may end a message.
    if (list.size() == 1 && at > 0 && is_text(library[at - 1])) continue;
    if (list.size() > longest.size() && std::ranges::all_of(list, is_architecture)) {
      longest.assign(list.begin(), list.end());
    }
  }
  return longest;
}

std::string nccl_library_of(const PythonFacts& python, const Environment& environment) {
  for (const std::string& entry : preload_entries(lookup(environment, "LD_PRELOAD").value_or(""))) {
    if (base_name(entry).starts_with("libnccl.so")) return entry;
  }
  // Wheels and conda packages name these folders in an RPATH, which beats LD_LIBRARY_PATH.
  if (python.torch) {
    const std::string& torch = python.torch->folder;
    for (const std::string& folder :
         {parent_folder(torch) + "/nvidia/nccl/lib", torch + "/lib", python.prefix + "/lib"}) {
      if (os::exists(folder + "/libnccl.so.2")) return folder + "/libnccl.so.2";
    }
  }
  return "libnccl.so.2";
}

}  // namespace ddprun::preflight
