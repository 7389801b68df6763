#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "supervisor/base/result.h"

namespace ddprun {

/// A Perl-style regular expression, searched for in the first 4 KiB of a line.
class ProgressPattern {
 public:
  static Result<ProgressPattern> compile(const std::string& expression);
  /// `if_too_hard` is the answer where matching gives up; choose the one that stops no job.
  bool matches(std::string_view line, bool if_too_hard = true) const;

 private:
  struct Compiled;
  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace ddprun
