// The report that ddprun itself printed, found again in a saved log.
#pragma once

#include <optional>
#include <string_view>

#include "supervisor/diagnosis/catalogue/catalogue.h"
#include "supervisor/diagnosis/model/verdict.h"

namespace ddprun {

/// The launcher saw crash records and counters that the log lacks, so its verdict stands.
class PrintedReportReader {
 public:
  enum class Part { none, report, finding };

  /// Takes a line without its prefixes, and says what it belongs to.
  Part read(std::string_view line, const Catalogue& catalogue);

  /// The last one read.
  std::optional<Verdict> verdict;

 private:
  Part inside_ = Part::none;
};

}  // namespace ddprun
