#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "launcher/commands/commands.h"
#include "launcher/spec/options.h"
#include "supervisor/diagnosis/catalogue/catalogue.h"

namespace ddprun {
namespace {

bool is_for_doctor(const Option& option) { return option.origin == Option::Origin::doctor; }
bool is_for_jobs(const Option& option) { return !is_for_doctor(option); }
bool takes_value(const Option& option) { return option.kind != Option::Kind::on_off; }

std::string flags_where(bool (*wanted)(const Option&), bool with_letters = false) {
  std::string flags;
  for (const Option& option : all_options()) {
    if (!wanted(option)) continue;
    flags += fmt::format(" --{}", option.name);
    if (with_letters && option.letter != 0) flags += fmt::format(" -{}", option.letter);
  }
  return flags;
}

std::string choices_of(const Option& option) {
  if (option.flag == Flag::nproc_per_node) return "gpu cpu xpu auto";
  if (option.flag == Flag::preload) return "auto";
  if (option.flag == Flag::rdzv_backend) return "static c10d etcd etcd-v2";
  std::string choices(option.kind == Option::Kind::choice ? option.value : "");
  std::ranges::replace(choices, '|', ' ');
  return choices;
}

std::string cause_ids() {
  std::string ids;
  for (const CauseGroup& group : built_in_catalogue().groups()) {
    for (const Cause& cause : group.causes) ids += fmt::format(" {}", cause.id);
  }
  return ids.substr(1);
}

/// For inside single quotes, where the shells differ in how a quote or bracket is escaped.
std::string plain_help(const Option& option) {
  std::string help(option.help);
  std::erase_if(help, [](char each) { return each == '\'' || each == '[' || each == ']'; });
  return help;
}

std::string bash_completion() {
  std::string cases;
  for (const Option& option : all_options()) {
    if (const std::string choices = choices_of(option); !choices.empty())
      cases += fmt::format("  --{}) words='{}' ;;\n", option.name, choices);
  }
  return fmt::format(R"(_ddprun() {{
  local current=${{COMP_WORDS[COMP_CWORD]#=}} command='' flag='' awaited='' words='' files=() i word
  local flags='{job_flags}'
  local take_values='{value_flags} '
  COMPREPLY=()
  ((COMP_CWORD == 1)) || command=${{COMP_WORDS[1]}}
  case $command in
  doctor) flags+='{doctor_flags}' ;;
  explain) flags='--json --last --help' ;;
  runs) flags='--all --by-host --json --help' ;;
  status) flags='--json --stacks --collectives --help' ;;
  *) command='' ;;
  esac
  for ((i = ${{#command}} ? 2 : 1; i < COMP_CWORD; i++)); do
    word=${{COMP_WORDS[i]}}
    if [[ $word == [=:] ]]; then # bash splits words at these
      awaited=$flag
    elif [[ $awaited ]]; then
      awaited=''
    elif [[ $word == -* ]]; then
      flag=${{word//_/-}}
      [[ $take_values != *" $flag "* ]] || awaited=$flag
    elif [[ $command != explain ]]; then
      return 0 # the rest is the script's own
    fi
  done
  case $awaited in
{cases}  '')
    if [[ $current == -* || $command == status || $command == runs ]]; then
      words=$flags current=${{current//_/-}}
    elif [[ $current ]] && [[ $command == explain || $COMP_CWORD == 1 ]]; then
      words='doctor explain runs status'
      [[ ! $command ]] || words='{causes}'
      mapfile -t files < <(compgen -f -- "$current")
      compopt -o filenames 2>/dev/null
    fi
    ;;
  esac
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
  COMPREPLY+=("${{files[@]}}")
}}
complete -o default -o bashdefault -F _ddprun ddprun
)",
                     fmt::arg("job_flags", flags_where(is_for_jobs)),
                     fmt::arg("doctor_flags", flags_where(is_for_doctor)),
                     fmt::arg("value_flags", flags_where(takes_value, /*with_letters=*/true)),
                     fmt::arg("cases", cases), fmt::arg("causes", cause_ids()));
}

std::string zsh_specs(bool (*wanted)(const Option&)) {
  std::string specs;
  for (const Option& option : all_options()) {
    if (!wanted(option)) continue;
    std::string action = option.kind == Option::Kind::path ? "_files" : " ";
    if (const std::string choices = choices_of(option); !choices.empty())
      action = "(" + choices + ")";
    const bool valued = takes_value(option);
    const std::string rest =
        fmt::format("[{}]{}", plain_help(option), valued ? ":value:" + action : "");
    // `!` marks a spelling that is understood and not offered.
    const char* mark = "";
    for (const std::string& spelling : option.spellings()) {
      specs += fmt::format("    '{}{}{}{}'\n", std::exchange(mark, "!"), spelling,
                           valued ? "=" : "", rest);
    }
    if (option.letter != 0)
      specs += fmt::format("    '-{}{}{}'\n", option.letter, valued ? "+" : "", rest);
  }
  return specs;
}

std::string zsh_completion() {
  return fmt::format(R"(#compdef ddprun
_ddprun() {{
  local command flags=(
{job_flags}  )
  if ((CURRENT > 2)) && [[ $words[2] == (doctor|explain|runs|status) ]]; then
    command=$words[2]
    shift words
    ((CURRENT--))
  fi
  case $command in
  explain)
    _arguments '--json[Print the report as JSON]' '--last[Show the newest run]' '*:log:{{_files; compadd {causes}}}'
    return ;;
  runs)
    _arguments '--all[List every run]' '--by-host[Count failures by host]' '--json[Print JSON]'
    return ;;
  status)
    _arguments '--json[Print the jobs as JSON]' '--stacks[Show where the ranks stand]' \
      '--collectives[Show the collective that each rank is in]'
    return ;;
  doctor) flags+=(
{doctor_flags}  ) ;;
  *) ((CURRENT > 2)) || compadd doctor explain runs status ;;
  esac
  _arguments -S -A '-*' -M 'm:_=-' $flags '*:script:_files'
}}
if [[ $funcstack[1] == _ddprun ]]; then _ddprun "$@"; else compdef _ddprun ddprun; fi
)",
                     fmt::arg("job_flags", zsh_specs(is_for_jobs)),
                     fmt::arg("doctor_flags", zsh_specs(is_for_doctor)),
                     fmt::arg("causes", cause_ids()));
}

std::string fish_completion() {
  std::string script =
      fmt::format(R"(function __ddprun_in
    set -l words (commandline -opc)
    contains -- "$words[2]" $argv
end
function __ddprun_before_script
    set -l words (commandline -opc)
    __ddprun_in explain runs status; and return 1
    __ddprun_in doctor; and set -e words[2]
    set -l previous ''
    for word in $words[2..-1]
        string match -q -- '-*' $word; or contains -- $previous{value_flags}; or return 1
        set previous (string replace -a -- _ - $word)
    end
    return 0
end
complete -c ddprun -n 'test (count (commandline -opc)) = 1' -a 'doctor explain runs status'
complete -c ddprun -n '__ddprun_in explain' -a '{causes}'
complete -c ddprun -n '__ddprun_in explain runs status' -l json -d 'Print JSON'
complete -c ddprun -n '__ddprun_in explain' -l last -d 'Show the newest run'
complete -c ddprun -n '__ddprun_in runs' -f -l all -d 'List every run'
complete -c ddprun -n '__ddprun_in runs' -f -l by-host -d 'Count failures by host'
complete -c ddprun -n '__ddprun_in status' -f -l stacks -d 'Show where the ranks stand'
complete -c ddprun -n '__ddprun_in status' -f -l collectives -d 'Show the collective that each rank is in'
)",
                  fmt::arg("value_flags", flags_where(takes_value, /*with_letters=*/true)),
                  fmt::arg("causes", cause_ids()));
  for (const Option& option : all_options()) {
    script += fmt::format("complete -c ddprun -n '{}' -l {} -d '{}'",
                          is_for_doctor(option) ? "__ddprun_in doctor" : "__ddprun_before_script",
                          option.name, plain_help(option));
    if (option.letter != 0) script += fmt::format(" -s {}", option.letter);
    if (takes_value(option)) script += option.kind == Option::Kind::path ? " -r" : " -x";
    const std::string choices = choices_of(option);
    script += choices.empty() ? "\n" : fmt::format(" -a '{}'\n", choices);
    // The spelling with underscores is offered only to those who have begun it.
    if (const auto spellings = option.spellings(); spellings.size() > 1) {
      script += fmt::format(
          "complete -c ddprun -n '__ddprun_before_script; and string match -q -- \"*_*\" "
          "(commandline -ct)' -l {}\n",
          spellings[1].substr(2));
    }
    if (const auto spellings = option.spellings(); spellings.size() > 1 && !choices.empty()) {
      script += fmt::format("complete -c ddprun -n '__fish_prev_arg_in {}' -f -a '{}'\n",
                            spellings[1], choices);
    }
  }
  return script;
}

std::string tcsh_completion() {
  std::string names;
  for (const Option& option : all_options()) names += fmt::format("{} ", option.name);
  return fmt::format("complete ddprun 'c/--/({}stacks collectives)/' 'n/*/f/'\n", names);
}

}  // namespace

std::string completion_script(std::string_view shell) {
  if (shell == "zsh") return zsh_completion();
  if (shell == "fish") return fish_completion();
  return shell == "tcsh" ? tcsh_completion() : bash_completion();
}

}  // namespace ddprun
