#include "launcher/spec/output_spec.h"

#include <algorithm>

#include "supervisor/base/strings.h"

namespace ddprun {
namespace {

std::optional<int> parse_streams(std::string_view text) {
  const auto streams = to_integer(text);
  return streams && *streams >= 0 && *streams <= 3 ? streams : std::nullopt;
}

std::optional<StreamChoice> parse_stream_choice(std::string_view text) {
  if (const auto streams = parse_streams(text)) return StreamChoice{*streams};
  StreamChoice choice;
  for (const auto entry : split(text, ',')) {
    const auto halves = split(entry, ':');
    const auto rank = to_integer(halves.front());
    const auto streams = parse_streams(halves.back());
    if (halves.size() != 2 || !rank || *rank < 0 || !streams) return std::nullopt;
    choice.by_local_rank[*rank] = *streams;
  }
  return choice;
}

/// ",," is a comma within a filter.
std::vector<std::string> parse_filters(const std::optional<std::string>& text) {
  if (!text) return {};
  std::vector<std::string> filters(1);
  for (size_t i = 0; i < text->size(); ++i) {
    if ((*text)[i] != ',') {
      filters.back() += (*text)[i];
    } else if ((*text)[i + 1] == ',') {
      filters.back() += (*text)[i++];
    } else {
      filters.emplace_back();
    }
  }
  return filters;
}

}  // namespace

bool StreamChoice::has(int local_rank, int stream) const {
  const auto own = by_local_rank.find(local_rank);
  return ((own != by_local_rank.end() ? own->second : everyone) & stream) != 0;
}

bool StreamChoice::any() const {
  return everyone != 0 ||
         std::ranges::any_of(by_local_rank, [](const auto& entry) { return entry.second != 0; });
}

Result<OutputSpec, UsageError> read_output_spec(const CommandLine& line,
                                                const Environment& environment) {
  OutputSpec spec{.log_dir = line.text(Flag::log_dir),
                  .out_filters = parse_filters(line.text(Flag::duplicate_stdout_filters)),
                  .err_filters = parse_filters(line.text(Flag::duplicate_stderr_filters)),
                  .captured = !line.is_on(Flag::no_output_capture)};
  if (spec.log_dir == "") spec.log_dir.reset();
  for (const auto& [flag, choice] :
       {std::pair(Flag::redirects, &spec.redirects), std::pair(Flag::tee, &spec.tee)}) {
    const auto parsed = parse_stream_choice(line.text(flag).value_or("0"));
    if (!parsed) {
      return line.bad_value(flag,
                            "give 0, 1 (stdout), 2 (stderr), 3 (both), or a map like 0:1,1:3");
    }
    *choice = *parsed;
  }
  if (const auto shown = line.text(Flag::local_ranks_filter).value_or(""); !shown.empty()) {
    for (const auto entry : split(shown, ',')) {
      const auto rank = to_integer(entry);
      if (!rank) return line.bad_value(Flag::local_ranks_filter, "give local ranks, like 0,1,2");
      spec.shown_ranks.insert(*rank);
    }
  }
  for (const auto& candidate : {line.text(Flag::log_line_prefix_template),
                                lookup(environment, "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE"),
                                std::optional<std::string>("[${role_name}${local_rank}]:")}) {
    if (spec.prefix_template.empty()) spec.prefix_template = candidate.value_or("");
  }
  return spec;
}

}  // namespace ddprun
