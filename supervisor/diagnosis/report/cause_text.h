// A cause in words, for `ddprun explain CAUSE-ID` and the manual.
#pragma once

#include "supervisor/diagnosis/catalogue/catalogue.h"

namespace ddprun {

std::string describe_cause(const Cause& cause);

/// Its first few phrases, as a reader would meet them.
std::vector<std::string> sample_messages(const Cause& cause);

/// Breaks at spaces. The first line starts with `first`, the others with `indent`.
std::string wrap(std::string_view text, std::string_view first, std::string_view indent,
                 size_t width);

}  // namespace ddprun
