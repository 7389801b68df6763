#include "launcher/preflight/probes/script_hints.h"

#include <algorithm>
#include <cctype>
#include <vector>

#include "launcher/preflight/probes/file_search.h"
#include "supervisor/base/strings.h"

namespace ddprun::preflight {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

/// Two copies of a script with parts blanked out, so that offsets and line numbers still agree.
struct PythonText {
  std::string text;  // without comments and triple-quoted strings
  std::string code;  // without the content of other strings either
};

void blank_out(std::string& text, size_t begin, size_t end) {
  std::replace_if(text.begin() + begin, text.begin() + end, [](char c) { return c != '\n'; }, ' ');
}

/// One past the string that opens at `start` with `quote`.
size_t end_of_string(std::string_view source, size_t start, std::string_view quote) {
  for (size_t at = start + quote.size(); at < source.size(); ++at) {
    if (source[at] == '\\') {
      ++at;
    } else if (source[at] == '\n' && quote.size() == 1) {
      return at;
    } else if (source[at] == quote[0] && source.substr(at).starts_with(quote)) {
      return at + quote.size();
    }
  }
  return source.size();
}

PythonText strip_python(std::string_view source) {
  PythonText python{std::string(source), std::string(source)};
  for (size_t at = 0; at < source.size();) {
    const char mark = source[at];
    if (mark != '#' && mark != '"' && mark != '\'') {
      ++at;
      continue;
    }
    const bool comment = mark == '#';
    const bool triple = source.substr(at, 3) == std::string(3, mark);
    const size_t end = comment ? std::min(source.find('\n', at), source.size())
                               : end_of_string(source, at, source.substr(at, triple ? 3 : 1));
    blank_out(python.code, at, end);
    if (comment || triple) blank_out(python.text, at, end);
    at = end;
  }
  return python;
}

bool is_name_letter(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

/// Where `name(` is called: not defined, and not the tail of a longer or dotted name.
size_t find_call(std::string_view code, const std::string& name) {
  for (size_t at = 0; (at = find_bytes(code, name + "(", at)) != kNowhere; ++at) {
    const bool is_tail = at > 0 && (is_name_letter(code[at - 1]) || code[at - 1] == '.');
    if (!is_tail && !code.substr(0, at).ends_with("def ")) return at;
  }
  return kNowhere;
}

/// The argument text of each call to a function whose name ends in `name`.
std::vector<std::string_view> arguments_of(const PythonText& python, const std::string& name) {
  std::vector<std::string_view> calls;
  for (size_t at = 0; (at = find_bytes(python.code, name + "(", at)) != kNowhere;) {
    const size_t begin = at + name.size() + 1;
    at = begin;
    for (int depth = 1; at < python.code.size() && depth > 0; ++at) {
      if (python.code[at] == '(') ++depth;
      if (python.code[at] == ')') --depth;
    }
    calls.push_back(std::string_view(python.text).substr(begin, at - begin));
  }
  return calls;
}

bool has_literal(std::string_view text, const std::string& word) {
  return contains(text, '"' + word + '"') || contains(text, '\'' + word + '\'');
}

/// Whether `target` stands before `=` anywhere.
bool is_assigned(std::string_view text, std::string_view target) {
  for (size_t at = 0; (at = find_bytes(text, target, at)) != kNowhere;) {
    at += target.size();
    const std::string_view rest = trim(text.substr(at));
    if (rest.starts_with('=') && !rest.starts_with("==")) return true;
  }
  return false;
}

bool names_launcher_variable(std::string_view text) {
  return has_literal(text, "RANK") || has_literal(text, "WORLD_SIZE") ||
         contains_any(text, {"LOCAL_RANK", "TORCHELASTIC_", "is_torchelastic_launched"});
}

bool is_condition(std::string_view line) {
  line = trim(line);
  return !contains(line, "__name__") &&
         (line.starts_with("if ") || line.starts_with("elif ") || line.starts_with("else"));
}

/// Whether the last of `lines` runs only under some condition.
bool is_conditional(const std::vector<std::string_view>& lines) {
  size_t depth = kNowhere;
  for (auto line = lines.rbegin(); line != lines.rend(); ++line) {
    const size_t indent = line->find_first_not_of(" \t\r");
    if (indent >= depth || (*line)[indent] == ')') continue;
    if (is_condition(*line)) return true;
    depth = indent;
  }
  return false;
}

void find_spawn(const PythonText& python, ScriptHints& hints) {
  if (!contains_any(python.code, {"spawn(", "start_processes(", "elastic_launch("})) return;
  std::vector<std::string> names = {"elastic_launch"};
  std::vector<std::string> modules = {"mp", "multiprocessing", "torch.multiprocessing"};
  for (const auto line : split(python.code, '\n')) {
    const auto words = ddprun::words(line);
    if (words.size() < 4) continue;
    const bool from_torch = words[0] == "from" && words[1].starts_with("torch.multiprocessing");
    if (from_torch && names.size() == 1) names.insert(names.end(), {"spawn", "start_processes"});
    const bool renames =
        contains_any(line, {"torch.multiprocessing as ", "import multiprocessing as "});
    if (renames && modules.size() < 8) modules.emplace_back(words.back());
  }
  for (const std::string& module : modules) {
    names.insert(names.end(), {module + ".spawn", module + ".start_processes"});
  }
  for (const std::string& name : names) {
    const size_t at = find_call(python.code, name);
    if (at == kNowhere) continue;
    const auto lines_up_to_call = split(std::string_view(python.code).substr(0, at + 1), '\n');
    const auto asks_who_started_it = [](std::string_view line) {
      return is_condition(line) && names_launcher_variable(line);
    };
    hints.spawn_call = name;
    hints.spawn_line = static_cast<int>(lines_up_to_call.size());
    hints.spawn_is_guarded =
        std::ranges::any_of(split(python.text, '\n'), asks_who_started_it) ||
        (is_conditional(lines_up_to_call) && names_launcher_variable(python.text));
    return;
  }
}

void find_local_rank_option(const PythonText& python, ScriptHints& hints) {
  for (const std::string_view call : arguments_of(python, "add_argument")) {
    const bool dash = has_literal(call, "--local-rank");
    const bool underscore = has_literal(call, "--local_rank");
    hints.accepts_local_rank_dash |= dash;
    hints.accepts_local_rank_underscore |= underscore;
    hints.requires_local_rank |= (dash || underscore) && contains(call, "required=True");
  }
  // These read LOCAL_RANK, or add the option, on the script's behalf.
  const bool has_helper = contains_any(python.code, {"deepspeed", "accelerate", "transformers",
                                                     "lightning", "init_dist", "setup_dist"});
  const bool has_other_source = has_helper ||
                                contains_any(python.text, {"LOCAL_RANK", "sys.argv"}) ||
                                is_assigned(python.code, ".local_rank");
  hints.relies_on_local_rank =
      (hints.accepts_local_rank_dash || hints.accepts_local_rank_underscore) &&
      contains(python.code, ".local_rank") && !has_other_source;
  hints.rejects_other_options = contains(python.code, "ArgumentParser(") &&
                                contains(python.code, ".parse_args()") && !has_helper &&
                                !contains_any(python.code, {"sys.argv", "parents="});
}

bool imports_torch_at_top(std::string_view code) {
  if (contains_any(code, {"sys.path", "addsitedir"})) return false;
  return std::ranges::any_of(split(code, '\n'), [](std::string_view line) {
    if (!line.starts_with("import ") && !line.starts_with("from ")) return false;
    const std::string_view module = trim(line.substr(line.find(' ')));
    return module.starts_with("torch") && (module.size() == 5 || !is_name_letter(module[5]));
  });
}

}  // namespace

ScriptHints read_script_hints(std::string_view source) {
  ScriptHints hints;
  if (source.size() > kMaxScriptBytes) return hints;
  const PythonText python = strip_python(source);
  hints.imports_torch = imports_torch_at_top(python.code);
  hints.picks_gpus = is_assigned(python.text, "CUDA_VISIBLE_DEVICES']") ||
                     is_assigned(python.text, "CUDA_VISIBLE_DEVICES\"]");
  hints.has_loader_workers =
      contains(python.code, "num_workers=") && !contains(python.code, "num_workers=0");

  const auto groups = arguments_of(python, "init_process_group");
  const bool has_other_path =
      contains_any(python.text, {"gloo", "is_available", "device_count", "torch_npu", "use_cuda"});
  hints.needs_nccl = !has_other_path && std::ranges::any_of(groups, [](std::string_view call) {
    return has_literal(call, "nccl") && !contains(call, " else ");
  });
  const auto names_gloo = [](std::string_view text) { return has_literal(text, "gloo"); };
  const bool names_nccl = contains(python.text, "nccl");
  hints.avoids_nccl = !names_nccl && std::ranges::any_of(groups, names_gloo);
  // A framework may train on GPUs while the script keeps a gloo group on the side.
  const bool has_side_group = std::ranges::any_of(arguments_of(python, "new_group"), names_gloo);
  hints.gloo_only = names_gloo(python.text) && !names_nccl && !contains(python.text, "cuda") &&
                    (hints.avoids_nccl || !has_side_group);
  find_spawn(python, hints);
  find_local_rank_option(python, hints);
  return hints;
}

}  // namespace ddprun::preflight
