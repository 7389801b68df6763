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
  bool matches(std::string_view line) const;

 private:
  struct Compiled;
  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace ddprun
