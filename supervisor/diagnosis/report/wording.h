// A diagnosis in words. Nothing here changes what was decided.
#pragma once

#include <fmt/format.h>

#include "supervisor/diagnosis/blame/diagnosis.h"

namespace ddprun {

/// With the fixes, and every line printable.
Verdict word(const Analysis& analysis, const Diagnosis& diagnosis);

/// One rank's failure. The summary is to follow the rank's name.
Verdict word_failure(const RankAnalysis& rank, const Catalogue& catalogue);

/// "pid 12 (bash), uid 1000".
std::string describe_sender(const Sender& sender);

template <typename... Arguments>
void add_line(std::vector<std::string>& lines, fmt::format_string<Arguments...> format,
              Arguments&&... arguments) {
  lines.push_back(fmt::format(format, std::forward<Arguments>(arguments)...));
}

}  // namespace ddprun
